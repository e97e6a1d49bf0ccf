use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, vec};

use super::fanout::Fanout;
use super::resolved::{Advance, Tracker};
use crate::Context;
use crate::kv::{RangeDeletion, Span, Sst, Timestamp};
use crate::rangefeed::error::Violation;
use crate::rangefeed::event::Event;
use crate::rangefeed::range::{Change, Done, Entry, Range};

/// A step that visits no buffer takes about as long as a look at the clock, so few are followed by one.
const STEPS_PER_LOOK: u32 = 16;

/// What a processor remembers between runs.
#[derive(Default)]
pub(super) struct Flags {
    /// Data came since the last tick, so the buffers are worth keeping.
    pub busy: bool,
    /// Buffers may have room to free, or a catch-up scan may need cutting off.
    pub untidy: bool,
    /// No data came before the tick that is being tidied up after.
    pub is_idle: bool,
    pub tick_requested: bool,
    pub pushing: bool,
}

/// One pass over the FIFO.
pub(super) struct Run<'a, 'cx> {
    pub range: &'a Arc<Range>,
    pub tracker: &'a mut Tracker,
    pub flags: &'a mut Flags,
    pub fanout: Fanout<'a>,
    pub done: Done,
    pub cx: &'a mut Context<'cx>,
}

impl Run<'_, '_> {
    /// Works on the entries in place, because moving them is a large part of an op's cost.
    pub(super) fn handle_all(&mut self, taken: &mut VecDeque<Entry>) -> Result<(), Violation> {
        if self.fanout.is_behind() && !self.finish_deliveries() {
            return Ok(());
        }
        let mut finished = 0;
        for entry in taken.iter_mut() {
            if let Entry::Op(change) = entry {
                self.apply(change, true)?;
                self.done.data_entries += 1;
            } else if !self.handle(entry)? {
                break;
            }
            finished += 1;
            if !self.charge_step() {
                break;
            }
        }
        taken.drain(..finished);
        Ok(())
    }

    /// Charges one step and the buffers that it visited. Returns whether the run may go on.
    #[inline]
    fn charge_step(&mut self) -> bool {
        self.charge() && (!self.fanout.is_behind() || self.finish_deliveries())
    }

    #[cold]
    fn finish_deliveries(&mut self) -> bool {
        while self.fanout.is_behind() {
            self.fanout.catch_up();
            if !self.charge() {
                return false;
            }
        }
        true
    }

    #[inline]
    fn charge(&mut self) -> bool {
        let work = 1 + mem::take(&mut self.fanout.work);
        self.cx.charge(u32::try_from(work).unwrap_or(u32::MAX));
        let left = self.cx.remaining();
        let is_quick = work == 1 && !left.is_multiple_of(STEPS_PER_LOOK);
        is_quick || self.cx.has_budget()
    }

    /// Returns `false` if the budget ended inside the entry.
    fn handle(&mut self, entry: &mut Entry) -> Result<bool, Violation> {
        let is_charged = matches!(entry, Entry::Batch(_));
        if let Entry::Batch(changes) | Entry::Learned(changes) = entry {
            let is_finished = self.apply_batch(changes, is_charged)?;
            self.done.data_entries += u32::from(is_finished && is_charged);
            return Ok(is_finished);
        }
        if matches!(entry, Entry::Disconnect(_) | Entry::Sync(_)) {
            self.fanout.flush();
            if !self.finish_deliveries() {
                return Ok(false);
            }
        }
        if let Entry::Disconnect(request) = entry {
            while self.fanout.disconnect_one(&request.span, &request.reason) {
                if !self.charge() {
                    return Ok(false);
                }
            }
        }
        match mem::replace(entry, Entry::Closed(Timestamp::ZERO)) {
            Entry::Op(_) | Entry::Batch(_) | Entry::Learned(_) => {}
            Entry::Sst(sst) => {
                self.done.data_entries += 1;
                self.apply_sst(sst)?;
            }
            Entry::Closed(closed) => {
                let advance = self.tracker.forward_closed(closed);
                self.publish(advance)?;
            }
            Entry::Initialise => {
                self.tracker.initialise()?;
                // Even with no rise: a stream that was cut off may be waiting to hear.
                self.fanout.checkpoint(self.tracker.published());
            }
            Entry::Register(outbox) => {
                self.done.requests += 1;
                self.flags.untidy |= outbox.is_scanning();
                self.fanout.register(outbox, self.tracker.published());
            }
            Entry::Disconnect(_) => self.done.requests += 1,
            Entry::Sync(marker) => {
                self.done.requests += 1;
                self.range.release(mem::take(&mut self.fanout.freed_bytes));
                marker.complete(Ok(()));
            }
            Entry::Unregister(outbox) => self.fanout.unregister(&outbox),
            Entry::Spawn(job) => self.range.spawn(job),
            Entry::PushFinished => self.flags.pushing = false,
        }
        Ok(true)
    }

    fn apply_batch(
        &mut self,
        changes: &mut vec::IntoIter<Change>,
        is_charged: bool,
    ) -> Result<bool, Violation> {
        while let Some(mut change) = changes.next() {
            self.apply(&mut change, is_charged)?;
            if changes.len() > 0 && !self.charge_step() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Only changes that emit nothing come without a charge.
    #[inline(always)]
    fn apply(&mut self, change: &mut Change, is_charged: bool) -> Result<(), Violation> {
        let raised = match change {
            Change::Write(write) => {
                let raised = self.tracker.apply_write(write.timestamp(), write.txn())?;
                self.fanout.value(write)?;
                raised
            }
            Change::DeleteRange(RangeDeletion { span, timestamp }) => {
                self.apply_deletion(span.clone(), *timestamp)?;
                None
            }
            _ => {
                self.fanout.freed_bytes += if is_charged { change.charge() } else { 0 };
                self.tracker.apply(change)?
            }
        };
        self.publish(Ok(raised))
    }

    fn apply_deletion(&mut self, span: Span, timestamp: Timestamp) -> Result<(), Violation> {
        self.tracker.check_write(timestamp)?;
        if !self.range.span.contains(&span) {
            return Err(Violation::DeletionOutsideSpan { span });
        }
        self.fanout
            .spanning(&span.clone(), Event::DeleteRange { span, timestamp });
        Ok(())
    }

    fn apply_sst(&mut self, sst: Sst) -> Result<(), Violation> {
        self.tracker.check_write(sst.timestamp)?;
        if sst.data.is_empty() {
            return Err(Violation::EmptySst);
        }
        self.fanout.spanning(&sst.span.clone(), Event::Sst(sst));
        Ok(())
    }

    #[inline]
    fn publish(&mut self, advance: Advance) -> Result<(), Violation> {
        if advance?.is_some() {
            self.fanout.checkpoint(self.tracker.published());
        }
        Ok(())
    }
}
