//! A processor's last work: ending its registrations, one at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::vec;

use super::routes::Routes;
use crate::rangefeed::error::Error;
use crate::rangefeed::outbox::{Ending, Outbox};
use crate::rangefeed::range::{DepartureHook, Entry, Range};

pub(super) struct Closing {
    reason: Error,
    unhandled: VecDeque<Entry>,
    outboxes: vec::IntoIter<Arc<Outbox>>,
    /// They complete last, when every stream has ended.
    markers: Vec<Entry>,
    hook: Option<DepartureHook>,
}

impl Closing {
    /// `fallback` is the reason if none has been given, and `unhandled` is what the processor had
    /// taken from its queue.
    pub(super) fn begin(range: &Range, fallback: Error, mut unhandled: VecDeque<Entry>) -> Self {
        let reason = range.close(fallback, &mut unhandled);
        let (outboxes, hook) = range.registrations.take_all();
        Self {
            reason,
            unhandled,
            outboxes: outboxes.into_iter(),
            markers: Vec::new(),
            hook,
        }
    }

    /// Does a constant amount of work. Returns whether there is more.
    pub(super) fn step(&mut self, range: &Arc<Range>, routes: &mut Routes) -> bool {
        // Disconnects are still carried out: a permanent reason must not hide behind a passing one.
        if let Some(Entry::Disconnect(request)) = self.unhandled.front()
            && let Some(outbox) = routes.take_overlapping(&request.span)
        {
            range.end_stream(&outbox, request.reason.clone(), Ending::Abort);
        } else if let Some(entry) = self.unhandled.pop_front() {
            match entry {
                Entry::Register(outbox) => routes.index.insert(outbox),
                Entry::Sync(_) => self.markers.push(entry),
                _ => {}
            }
        } else if let Some(outbox) = self.outboxes.next() {
            let ending = match self.reason.is_cut_off() {
                true => Ending::Overrun,
                false => Ending::Stop,
            };
            routes.remove(&outbox);
            range.end_stream(&outbox, self.reason.clone(), ending);
        } else if let Some(marker) = self.markers.pop() {
            marker.discard(&self.reason);
        } else {
            range.call_hook(self.hook.take());
            return false;
        }
        true
    }
}
