//! The memory that many ranges share.

use std::mem;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use crate::sync::Mutex;

/// A refusal enlists its waiter under the lock that a release takes, so no release is missed.
pub(crate) struct Pool {
    pub limit: usize,
    account: CachePadded<Mutex<Account>>,
}

#[derive(Default)]
struct Account {
    used: usize,
    /// At most one for each thread that writes.
    waiters: Vec<Waker>,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Self {
        let account = CachePadded::default();
        Self { limit, account }
    }

    pub(crate) fn used(&self) -> usize {
        self.account.lock().used
    }

    /// Takes `bytes`, and `advance` more while the pool is nearly empty, and returns the sum.
    /// Otherwise returns how many are missing, and has the next release wake `waiter`.
    #[inline]
    pub(crate) fn take(
        &self,
        bytes: usize,
        advance: usize,
        waiter: Option<&Waker>,
    ) -> Result<usize, usize> {
        let mut account = self.account.lock();
        let free = self.limit - account.used;
        if bytes <= free {
            let spare = (self.limit / 8).saturating_sub(account.used + bytes);
            let taken = bytes + advance.min(spare);
            account.used += taken;
            return Ok(taken);
        }
        if let Some(waiter) = waiter
            && account.waiters.iter().all(|it| !it.will_wake(waiter))
        {
            account.waiters.push(waiter.clone());
        }
        Err(bytes - free)
    }

    pub(crate) fn release(&self, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let mut account = self.account.lock();
        account.used -= bytes;
        let waiters = mem::take(&mut account.waiters);
        drop(account);
        waiters.into_iter().for_each(Waker::wake);
    }
}
