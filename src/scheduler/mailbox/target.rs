//! All that mailboxes ask of the scheduler.

use std::time::Duration;

use super::error::SendErrorKind;
use crate::prefetch::prefetch;
use crate::scheduler::table::{Post, SlotRef};
use crate::scheduler::{Context, Events, Handle, ProcessorId, ProcessorOptions};

/// The processor and the flag that a mailbox raises.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) handle: Handle,
    pub(super) id: ProcessorId,
    pub(super) flag: Events,
}

impl Target {
    pub(super) fn has_valid_flag(&self) -> bool {
        !self.flag.is_empty() && !self.flag.contains(Events::STOPPED)
    }

    pub(super) fn check(&self) -> Result<(), SendErrorKind> {
        if !self.has_valid_flag() {
            return Err(SendErrorKind::InvalidFlag);
        }
        (self.handle.check(self.id)).map_err(SendErrorKind::from_scheduler)
    }

    /// The processor's slot, for `raise`. Call it before the lock, so that the two cache misses overlap.
    #[inline(always)]
    pub(super) fn locate(&self) -> Option<SlotRef<'_>> {
        let slot = self.handle.shared().ready.table.slot_of(self.id).ok()?;
        prefetch(&*slot);
        Some(slot)
    }

    /// Raises the flag. Returns the rest of the job, which is to be called after unlocking, or the
    /// worker that it wakes would run into the lock.
    ///
    /// Call it under the mailbox's lock, and push afterwards. If it succeeds, the run that it promises
    /// can't look at the queue before the push; if it fails, the message never went in. See the
    /// `send_races_with_stop` model.
    #[inline(always)]
    pub(super) fn raise<'a>(
        &'a self,
        slot: Option<SlotRef<'a>>,
        has_messages: bool,
    ) -> Result<impl FnOnce(), SendErrorKind> {
        let ready = &self.handle.shared().ready;
        // A flag that is seen waiting need not be written again. Elsewhere that would lose wake-ups,
        // but here the lock decides: a run takes its flags before it drains, so if its drain came
        // before this send, the load sees them taken. See the
        // `a_send_that_finds_its_flag_waiting_is_not_lost` model.
        let is_waiting = |slot: SlotRef<'_>| {
            let state = slot.snapshot();
            state.accepts(self.id.generation) && state.events().contains(self.flag)
        };
        let claimed = match slot {
            Some(slot) if has_messages && is_waiting(slot) => None,
            _ => match slot.and_then(|slot| slot.claim_idle(self.id.generation)) {
                Some(mut runnable) => {
                    runnable.carry(self.flag);
                    Some(ready.claimed(runnable, false))
                }
                None => (ready.claim(self.id, Post::events(self.flag)))
                    .map_err(SendErrorKind::from_scheduler)?,
            },
        };
        Ok(move || {
            if let Some(claimed) = claimed {
                claimed.enqueue();
            }
        })
    }

    #[cold]
    pub(super) fn count_refusal(&self) {
        self.handle.count_mailbox_refusal();
    }
}

/// Calls `action` with true after `delay`, or with false as soon as it is clear that it can't.
pub(super) fn call_after(
    handle: &Handle,
    delay: Duration,
    action: impl FnOnce(bool) + Send + 'static,
) {
    struct Pending<F: FnOnce(bool)>(Option<F>);
    impl<F: FnOnce(bool)> Pending<F> {
        fn call(&mut self, is_on_time: bool) {
            if let Some(action) = self.0.take() {
                action(is_on_time);
            }
        }
    }
    impl<F: FnOnce(bool)> Drop for Pending<F> {
        fn drop(&mut self) {
            self.call(false);
        }
    }
    let mut pending = Pending(Some(action));
    let alarm = move |events: Events, _: &mut Context<'_>| {
        if events.contains(Events::STOPPED) {
            pending.call(events.contains(Events::REQUEST));
        }
        Events::empty()
    };
    // With priority, or the delay would grow with the queue of a busy pool.
    let options = ProcessorOptions::new().name("mailbox timer").priority(true);
    if let Ok(id) = handle.register_with(options, alarm)
        && (handle.schedule_after(id, Events::REQUEST | Events::STOPPED, delay)).is_err()
    {
        let _ = handle.stop(id);
    }
}
