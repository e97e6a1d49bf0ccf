//! Who is registered on a range, and telling the host when that changes.

use std::mem;
use std::sync::Arc;

use super::entry::{Disconnect, Entry};
use super::member::Member;
use super::outbox::{Ending, Outbox};
use super::range::Range;
use super::ticker::Job;
use super::wait::lock;
use super::{Error, Filter};

pub(super) type DepartureHook = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub(super) struct Roster {
    /// By serial. One that has departed stays, marked `false`, while its buffer can be evicted.
    outboxes: Vec<(Arc<Outbox>, bool)>,
    registrations: usize,
    on_departure: Option<DepartureHook>,
    hook_is_queued: bool,
}

impl Range {
    /// Ends every registration, and tells the host for the last time.
    pub(super) fn dismiss_all(self: &Arc<Self>, reason: &Error) {
        let roster = mem::take(&mut *lock(&self.roster));
        for (outbox, _) in &roster.outboxes {
            Member::new(self, outbox).end(reason.clone(), Ending::Stop);
        }
        if let Some(hook) = roster.on_departure {
            self.call_hook(hook);
        }
    }

    /// Carries out disconnects that the processor will never get to. A permanent reason must not be
    /// hidden behind a retryable one.
    pub(super) fn disconnect_now(self: &Arc<Self>, requests: &[&Disconnect]) {
        if requests.is_empty() {
            return;
        }
        for outbox in self.outboxes() {
            if let Some(request) = requests.iter().find(|it| it.applies_to(&outbox)) {
                Member::new(self, &outbox).end(request.reason.clone(), Ending::Abort);
            }
        }
    }

    pub(super) fn registrations(&self) -> usize {
        lock(&self.roster).registrations
    }

    /// Every outbox that may hold bytes.
    pub(super) fn outboxes(&self) -> Vec<Arc<Outbox>> {
        let roster = lock(&self.roster);
        let outboxes = roster.outboxes.iter();
        outboxes.map(|(outbox, _)| Arc::clone(outbox)).collect()
    }

    /// The narrowest filter that serves all registrations, even those still in the queue.
    pub(super) fn filter(&self) -> Filter {
        let roster = lock(&self.roster);
        let present = roster.outboxes.iter().filter(|(_, present)| *present);
        let mut outboxes: Vec<_> = present.map(|(outbox, _)| Arc::clone(outbox)).collect();
        drop(roster);
        outboxes.sort_unstable_by(|a, b| a.span.cmp(&b.span));
        let mut filter = Filter::default();
        for outbox in outboxes {
            filter.widen(&outbox.span, outbox.diff);
        }
        filter
    }

    /// Adds an outbox whose serial is the highest so far.
    pub(super) fn enrol(&self, outbox: &Arc<Outbox>) -> Result<(), Error> {
        // The roster comes first: if `close` misses the outbox there, `send` fails.
        let mut roster = lock(&self.roster);
        if roster.outboxes.is_empty() {
            roster.outboxes.reserve_exact(1);
        }
        roster.outboxes.push((Arc::clone(outbox), true));
        roster.registrations += 1;
        drop(roster);
        let sent = self.send(Entry::Register(Arc::clone(outbox)));
        sent.inspect_err(|_| {
            lock(&self.roster).depart(outbox, true);
        })
    }

    /// Notes that a registration has ended, and `is_empty` if it holds no events. It is idempotent.
    pub(super) fn depart(self: &Arc<Self>, outbox: &Arc<Outbox>, is_empty: bool) {
        let mut roster = lock(&self.roster);
        if !roster.depart(outbox, is_empty) {
            return;
        }
        let hook = match mem::replace(&mut roster.hook_is_queued, true) {
            true => None,
            false => roster.on_departure.clone(),
        };
        drop(roster);
        // A processor that has ended has no index to clean.
        let _ = self.send(Entry::Unregister(Arc::clone(outbox)));
        if let Some(hook) = hook {
            self.call_hook(hook);
        }
    }

    fn call_hook(self: &Arc<Self>, hook: DepartureHook) {
        let (range, ticker) = (Arc::clone(self), &self.store.ticker);
        let job: Job = Box::new(move |_| {
            lock(&range.roster).hook_is_queued = false;
            hook();
        });
        ticker.spawn(ticker.id(), job);
    }
}

impl Roster {
    pub(super) fn new(on_departure: Option<DepartureHook>) -> Self {
        Self {
            on_departure,
            ..Self::default()
        }
    }

    /// Returns whether the registration counted until now.
    fn depart(&mut self, outbox: &Arc<Outbox>, is_empty: bool) -> bool {
        let serial_of = |(listed, _): &(Arc<Outbox>, bool)| listed.serial;
        let Ok(place) = self
            .outboxes
            .binary_search_by_key(&outbox.serial, serial_of)
        else {
            return false;
        };
        let was_present = mem::take(&mut self.outboxes[place].1);
        self.registrations -= usize::from(was_present);
        if is_empty {
            self.outboxes.remove(place);
            if self.outboxes.len() < self.outboxes.capacity() / 4 {
                self.outboxes.shrink_to_fit();
            }
        }
        was_present
    }
}
