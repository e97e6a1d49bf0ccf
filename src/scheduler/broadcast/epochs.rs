//! Which flags were broadcast when.

use crate::scheduler::Events;
use crate::scheduler::bits::ones;
use crate::sync::{AtomicU32, AtomicU64, Mutex, Ordering};

/// The last two epochs that carried one flag. The newer may not be published yet.
struct History {
    newer: AtomicU64,
    older: AtomicU64,
}

pub(crate) struct Epochs {
    epoch: AtomicU64,
    flags_used: AtomicU32,
    histories: Box<[History]>,
    /// Its lock makes broadcasters take turns. Readers never take it.
    is_closed: Mutex<bool>,
}

impl Epochs {
    pub(crate) fn new() -> Self {
        let history = |_| History {
            newer: AtomicU64::new(0),
            older: AtomicU64::new(0),
        };
        Self {
            epoch: AtomicU64::new(0),
            flags_used: AtomicU32::new(0),
            histories: (0..u32::BITS).map(history).collect(),
            is_closed: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn current(&self) -> u64 {
        // Acquire pairs with the store in `publish`: it carries the histories and the caller's writes.
        // SeqCst is for the holder of a turn (see `visit`) and for a registration (see `sweep`).
        self.epoch.load(Ordering::SeqCst)
    }

    /// Refuses all further broadcasts, whose sweeps could keep the workers from ending. Every
    /// processor must be stopped first, or one could accept a post and miss an earlier broadcast.
    pub(crate) fn close(&self) {
        *self.is_closed.lock() = true;
    }

    /// False once closed.
    pub(crate) fn publish(&self, events: Events) -> bool {
        let is_closed = self.is_closed.lock();
        if *is_closed {
            return false;
        }
        let epoch = self.epoch.load(Ordering::Relaxed) + 1;
        self.flags_used.store(
            self.flags_used.load(Ordering::Relaxed) | events.bits(),
            Ordering::Relaxed,
        );
        for history in ones(events.bits()).map(|bit| &self.histories[bit as usize]) {
            history
                .older
                .store(history.newer.load(Ordering::Relaxed), Ordering::Relaxed);
            // Release pairs with `since`: it carries `older`.
            history.newer.store(epoch, Ordering::Release);
        }
        // SeqCst orders it before the broadcaster's look for sleepers.
        self.epoch.store(epoch, Ordering::SeqCst);
        true
    }

    /// The current epoch, and exactly the flags broadcast after `seen` and up to it.
    pub(crate) fn since(&self, seen: u64) -> (u64, Events) {
        'retry: loop {
            let epoch = self.current();
            let mut missed = 0;
            for bit in ones(self.flags_used.load(Ordering::Relaxed)) {
                let history = &self.histories[bit as usize];
                let mut last = history.newer.load(Ordering::Acquire);
                if last > epoch {
                    // This is the value that went with `newer`, or a later one, which is too new.
                    last = history.older.load(Ordering::Relaxed);
                }
                if last > epoch {
                    // A whole broadcast has been published since the epoch was read.
                    continue 'retry;
                }
                missed |= u32::from(last > seen) << bit;
            }
            return (epoch, Events::from_bits_retain(missed));
        }
    }
}
