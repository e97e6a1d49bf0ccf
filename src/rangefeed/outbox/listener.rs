use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::ready_list::ReadyList;

/// Who is to hear that a stream has something to read.
#[derive(Default)]
pub(crate) enum Listener {
    #[default]
    Nobody,
    Task(Waker),
    Set {
        ready: Arc<ReadyList>,
        slot: usize,
        /// The set has read everything, and must be told of more.
        armed: bool,
    },
}

impl Listener {
    /// Returns the waker that the caller must wake.
    #[inline]
    pub(super) fn tell(&mut self) -> Option<Waker> {
        if let Self::Set { ready, slot, armed } = self {
            return mem::take(armed).then(|| ready.push(*slot))?;
        }
        match mem::take(self) {
            Self::Task(waker) => Some(waker),
            _ => None,
        }
    }

    /// The reader has found nothing more.
    #[inline]
    pub(super) fn arm(&mut self) {
        if let Self::Set { armed, .. } = self {
            *armed = true;
        }
    }
}
