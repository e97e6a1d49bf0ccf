//! Which streams to poll, so that the idle ones cost nothing.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::kv::Bytes;
use crate::sync::Mutex;

/// Hands out streams in rounds, each at most once a round. A stream is named by its first key.
#[derive(Default)]
pub(super) struct ReadySet {
    round: VecDeque<Bytes>,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    next_round: BTreeSet<Bytes>,
    consumer: Option<Waker>,
}

struct StreamWaker {
    key: Bytes,
    shared: Arc<Mutex<Shared>>,
}

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let consumer = {
            let mut shared = self.shared.lock();
            shared.next_round.insert(self.key.clone());
            shared.consumer.take()
        };
        if let Some(consumer) = consumer {
            consumer.wake();
        }
    }
}

impl ReadySet {
    /// A waker that puts `key` in the next round.
    pub(super) fn waker(&self, key: Bytes) -> Waker {
        let shared = self.shared.clone();
        Arc::new(StreamWaker { key, shared }).into()
    }

    /// Puts `key` in the next round.
    pub(super) fn insert(&mut self, key: Bytes) {
        self.shared.lock().next_round.insert(key);
    }

    /// The stream whose turn it is. It may have ended since it was woken.
    pub(super) fn current(&self) -> Option<&Bytes> {
        self.round.front()
    }

    pub(super) fn end_turn(&mut self) {
        self.round.pop_front();
    }

    /// Begins the next round. If it would be empty, returns false, and `consumer` is woken later.
    pub(super) fn next_round(&mut self, consumer: &Waker) -> bool {
        // Cloned and dropped outside the lock, as both run the consumer's code.
        let mut consumer = Some(consumer.clone());
        let mut shared = self.shared.lock();
        let keys = mem::take(&mut shared.next_round);
        if keys.is_empty() {
            mem::swap(&mut shared.consumer, &mut consumer);
        }
        drop(shared);
        self.round.extend(keys);
        !self.round.is_empty()
    }
}
