use std::collections::BTreeMap;

use crate::rangefeed::reader::{Reader, WeakReader};
use crate::sync::Mutex;

/// The readers that a store has heard of, while they last.
#[derive(Default)]
pub(crate) struct Readers(Mutex<State>);

#[derive(Default)]
struct State {
    by_id: BTreeMap<u64, WeakReader>,
    /// The length at which to forget those that have gone.
    prune_at: usize,
}

impl Readers {
    pub(crate) fn insert(&self, reader: &Reader) {
        let mut state = self.0.lock();
        state.by_id.insert(reader.id(), reader.downgrade());
        if state.by_id.len() > state.prune_at {
            state.by_id.retain(|_, reader| reader.upgrade().is_some());
            state.prune_at = 2 * state.by_id.len();
        }
    }

    pub(crate) fn all(&self) -> Vec<Reader> {
        let state = self.0.lock();
        state
            .by_id
            .values()
            .filter_map(WeakReader::upgrade)
            .collect()
    }
}
