//! The node's ranges, by key and by ID. A new directory cuts the key space evenly, and splits cut
//! it further. Ranges never merge, so a range ends where the next begins.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use turnwheel::ProcessorId;
use turnwheel::kv::Span;
use turnwheel::mailbox::Sender;

use crate::cluster::Position;
use crate::feeds::RangeFeed;
use crate::replica::Input;

/// With `--ranges N`, those below N are the first ranges, and N is the liveness range. A range
/// that was split off has a random ID with the top bit set.
pub(crate) type RangeId = u64;

pub(crate) const MAX_KEY_BYTES: usize = 4096;
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;
/// No split is begun beyond this. A promise names every range, and has to fit in a frame.
pub(crate) const MAX_RANGES: usize = 120_000;
/// Above every key that can be stored.
pub(crate) const END_OF_KEYS: Bytes = Bytes::from_static(&[0xff; MAX_KEY_BYTES + 1]);
const MAX_EARLY_MESSAGES: usize = 256;

/// What the rest of the node sees of a replica.
pub(crate) struct LocalRange {
    pub id: RangeId,
    pub start: Bytes,
    pub processor: ProcessorId,
    pub mailbox: Sender<Input>,
    pub position: Mutex<Position>,
    /// The node that leads as far as this replica knows, or zero.
    pub leader: AtomicU64,
    /// The liveness range has none.
    pub feed: Option<RangeFeed>,
}

impl LocalRange {
    pub fn is_led_here(&self) -> bool {
        self.position.lock().leads_up_to.is_some()
    }

    pub fn feed(&self) -> &RangeFeed {
        self.feed.as_ref().expect("the range holds keys")
    }
}

pub(crate) struct Ranges {
    liveness: RangeId,
    maps: RwLock<Maps>,
}

#[derive(Default)]
struct Maps {
    by_start: BTreeMap<Bytes, Arc<LocalRange>>,
    by_id: HashMap<RangeId, Arc<LocalRange>>,
    /// The latest messages for ranges that this node has yet to split off.
    early: VecDeque<(RangeId, Input)>,
}

impl Maps {
    fn containing(&self, key: &[u8]) -> &Arc<LocalRange> {
        let up_to_key = (Bound::Unbounded, Bound::Included(key));
        let last = self.by_start.range::<[u8], _>(up_to_key).next_back();
        last.expect("a range starts at the empty key").1
    }
}

impl Ranges {
    pub fn new(first_ranges: u32) -> Self {
        Self {
            liveness: first_ranges.into(),
            maps: RwLock::default(),
        }
    }

    pub fn liveness(&self) -> RangeId {
        self.liveness
    }

    /// Without the liveness range.
    pub fn count(&self) -> usize {
        self.maps.read().by_start.len()
    }

    pub fn insert(&self, range: Arc<LocalRange>) {
        let mut maps = self.maps.write();
        for (id, input) in std::mem::take(&mut maps.early) {
            match id == range.id {
                true => _ = range.mailbox.try_send(input),
                false => maps.early.push_back((id, input)),
            }
        }
        if range.id != self.liveness {
            maps.by_start
                .insert(range.start.clone(), Arc::clone(&range));
        }
        maps.by_id.insert(range.id, range);
    }

    pub fn get(&self, id: RangeId) -> Option<Arc<LocalRange>> {
        self.maps.read().by_id.get(&id).cloned()
    }

    pub fn containing(&self, key: &[u8]) -> Arc<LocalRange> {
        Arc::clone(self.maps.read().containing(key))
    }

    pub fn begins_at(&self, key: &[u8]) -> bool {
        self.maps.read().by_start.contains_key(key)
    }

    pub fn span(&self, range: &LocalRange) -> Span {
        let later = (Bound::Excluded(&range.start[..]), Bound::Unbounded);
        let maps = self.maps.read();
        let next = maps.by_start.range::<[u8], _>(later).next();
        let end = next.map_or(END_OF_KEYS, |(start, _)| start.clone());
        Span::new(range.start.clone(), end).expect("the starts ascend")
    }

    /// Visits the ranges that overlap `span`, in order. No split takes effect meanwhile.
    pub fn visit(&self, span: &Span, mut visit: impl FnMut(&Arc<LocalRange>)) {
        let maps = self.maps.read();
        let first = &maps.containing(span.start()).start;
        for (_, range) in maps.by_start.range::<Bytes, _>(first..span.end()) {
            visit(range);
        }
    }

    pub fn overlapping(&self, span: &Span) -> Vec<Arc<LocalRange>> {
        let mut ranges = Vec::new();
        self.visit(span, |range| ranges.push(Arc::clone(range)));
        ranges
    }

    /// In the order of their keys, and then the liveness range.
    pub fn all(&self) -> Vec<Arc<LocalRange>> {
        let mut ranges = self.overlapping(&all_keys());
        ranges.extend(self.get(self.liveness));
        ranges
    }

    pub fn processors(&self) -> Vec<ProcessorId> {
        self.all().iter().map(|range| range.processor).collect()
    }

    /// Passes a peer's message on. False if it is dropped.
    ///
    /// The first to split a range asks for votes at once, often just before the others have split.
    /// Keeping such messages, which are small, saves the new range a timeout.
    pub fn deliver(&self, id: RangeId, input: Input) -> bool {
        if let Some(range) = self.maps.read().by_id.get(&id) {
            return range.mailbox.try_send(input).is_ok();
        }
        let mut maps = self.maps.write();
        if let Some(range) = maps.by_id.get(&id) {
            return range.mailbox.try_send(input).is_ok();
        }
        if input.asks_for_vote() {
            if maps.early.len() == MAX_EARLY_MESSAGES {
                maps.early.pop_front();
            }
            maps.early.push_back((id, input));
        }
        true
    }
}

pub(crate) fn all_keys() -> Span {
    Span::new(Bytes::new(), END_OF_KEYS).expect("the end is not empty")
}

/// Where each of a new directory's ranges begins. They divide the keys by their first four bytes.
pub(crate) fn first_starts(count: u32) -> impl Iterator<Item = (Bytes, RangeId)> {
    (0..u64::from(count)).map(move |range| {
        let prefix = (range << 32).div_ceil(u64::from(count)) as u32;
        let mut key = prefix.to_be_bytes().to_vec();
        // A short key counts as padded with zeros, so "a" belongs with "a\0\0\0".
        while key.pop_if(|byte| *byte == 0).is_some() {}
        (key.into(), range)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored logs depend on this rule.
    #[test]
    fn the_first_ranges_divide_keys_by_their_first_four_bytes() {
        for count in [1, 3, 256, 10_000] {
            let starts = BTreeMap::from_iter(first_starts(count));
            let bounds = starts.keys().map(|start| start.to_vec());
            let short = (0..=255).flat_map(|byte| [vec![byte], vec![byte, 0], vec![byte, 255]]);
            for key in bounds.chain(short).chain([vec![0xff; MAX_KEY_BYTES]]) {
                let padded = [&key[..], &[0; 4]].concat();
                let prefix = u32::from_be_bytes(*padded.first_chunk().unwrap());
                let (_, &range) = starts.range(..=Bytes::from(key)).next_back().unwrap();
                assert_eq!(range, (u64::from(prefix) * u64::from(count)) >> 32);
            }
        }
    }
}
