//! How the key space is cut into ranges: evenly, by a key's first four bytes.

use std::ops::Range;

use turnwheel::kv::Span;

/// Ranges `0..count` hold keys. Range `count` is the liveness range, which holds none.
pub(crate) type RangeId = u32;

pub(crate) const MAX_KEY_BYTES: usize = 4096;
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranges {
    pub count: u32,
}

impl Ranges {
    pub fn liveness(self) -> RangeId {
        self.count
    }

    pub fn containing(self, key: &[u8]) -> RangeId {
        let mut prefix = [0; 4];
        let length = key.len().min(4);
        prefix[..length].copy_from_slice(&key[..length]);
        ((u64::from(u32::from_be_bytes(prefix)) * u64::from(self.count)) >> 32) as RangeId
    }

    pub fn span(self, range: RangeId) -> Span {
        Span::new(self.start(range), self.start(range + 1)).expect("the starts ascend")
    }

    pub fn overlapping(self, span: &Span) -> Range<RangeId> {
        let last = self.containing(span.end());
        let reaches_last = self.start(last) < *span.end();
        self.containing(span.start())..last + u32::from(reaches_last)
    }

    /// The first key of `range`. For `count`, a key above all that can be stored.
    pub fn start(self, range: RangeId) -> Vec<u8> {
        if range == self.count {
            return vec![0xff; MAX_KEY_BYTES + 1];
        }
        let prefix = (u64::from(range) << 32).div_ceil(u64::from(self.count)) as u32;
        let mut key = prefix.to_be_bytes().to_vec();
        // `containing` pads short keys with zeros, so "a" belongs with "a\0\0\0".
        while key.pop_if(|byte| *byte == 0).is_some() {}
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_lies_between_the_bounds_of_its_range() {
        for count in [1, 3, 256, 10_000] {
            let ranges = Ranges { count };
            let bounds = (0..count).map(|range| ranges.start(range));
            let short = (0..=255).flat_map(|byte| [vec![byte], vec![byte, 0], vec![byte, 255]]);
            for key in bounds.chain(short).chain([vec![0xff; MAX_KEY_BYTES]]) {
                let range = ranges.containing(&key);
                assert!(ranges.start(range) <= key && key < ranges.start(range + 1));
            }
        }
    }
}
