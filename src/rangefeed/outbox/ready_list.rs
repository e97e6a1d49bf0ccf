use std::mem;
use std::task::{Poll, Waker};

use crate::sync::Mutex;

/// The members of a set that have something to read.
#[derive(Default)]
pub(crate) struct ReadyList(Mutex<Ready>);

#[derive(Default)]
struct Ready {
    slots: Vec<usize>,
    waker: Option<Waker>,
}

impl ReadyList {
    /// Returns the consumer's waker, if it waits.
    #[inline]
    pub(crate) fn push(&self, slot: usize) -> Option<Waker> {
        let mut ready = self.0.lock();
        ready.slots.push(slot);
        ready.waker.take()
    }

    /// Exchanges the listed slots for `empty`.
    #[inline]
    pub(crate) fn swap(&self, empty: &mut Vec<usize>) {
        mem::swap(&mut self.0.lock().slots, empty);
    }

    /// Ready if a slot is listed. Otherwise the next `push` returns `waker`.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut ready = self.0.lock();
        let (_unused_waker, poll) = match ready.slots.is_empty() {
            true => (ready.waker.replace(waker), Poll::Pending),
            false => (Some(waker), Poll::Ready(())),
        };
        drop(ready);
        poll
    }

    pub(crate) fn take_waker(&self) -> Option<Waker> {
        self.0.lock().waker.take()
    }
}
