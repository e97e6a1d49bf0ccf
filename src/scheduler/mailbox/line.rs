//! The senders that wait for room in a mailbox, or for bytes in a budget.
//!
//! Whatever is freed is *promised* to as many waiters as it fits, and they are woken. A waiter takes
//! nothing until it comes back, so a cancelled send has nothing to return.
//!
//! Others may overtake a waiter at first, which keeps things moving while it wakes. Once they have
//! taken as much as it needs, it is *due*: promises are then kept, and what is freed is held back
//! until the oldest waiter fits.
//!
//! Two parties could make that last for ever, and only time tells slow from stalled. A woken future
//! may never be polled: its promise lapses. A mailbox may never return its bytes: the holding back
//! lapses, and starts again only when some of those bytes move. Each setback doubles the patience.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{panic, thread};

use super::target::call_after;
use super::waiter::{Bell, Ticket};
use crate::scheduler::Handle;
use crate::scheduler::report::contain;
use crate::sync::{Arc, Mutex, MutexGuard};

const TICK: Duration = Duration::from_millis(5);
/// Patience runs from one whole tick to 2⁶ of them.
const MAX_DOUBLINGS: u8 = 6;

#[derive(Clone, Default)]
pub(super) struct Line(Arc<Mutex<Waiting>>);

struct Place {
    bell: Arc<Bell>,
    need: usize,
    /// The line's `passed` when this waiter arrived.
    arrival: u128,
    setbacks: u8,
    /// Ticks for which it has kept others waiting: by not coming back, or by not fitting.
    ticks: u32,
}

impl Place {
    /// Counts a tick. The first may be only a moment away, so it is a gift.
    fn has_outstayed(&mut self) -> bool {
        self.ticks += 1;
        self.ticks > 1 << self.setbacks.min(MAX_DOUBLINGS)
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    free: usize,
    asleep: BTreeMap<Ticket, Place>,
    by_need: BTreeSet<(usize, Ticket)>,
    woken: BTreeMap<Ticket, Place>,
    /// The needs of the woken.
    promised: usize,
    /// Senders that wait in a budget's line, and are in a mailbox's only to hear of its closing.
    watchers: BTreeMap<Ticket, Arc<Bell>>,
    /// All that has been taken.
    passed: u128,
    /// Set while a stalled holder is thought to put needs above this out of reach.
    ceiling: Option<usize>,
    /// Goes up with each new ceiling, to tell what was taken before it from what was taken since.
    era: u32,
    has_timer: bool,
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.asleep.is_empty() && self.woken.is_empty() && self.watchers.is_empty()
    }

    /// Whether `need` out of `free` may go to this sender now.
    pub(super) fn allows(&self, need: usize, free: usize, ticket: Option<Ticket>) -> bool {
        if ticket.is_some_and(|ticket| self.woken.contains_key(&ticket)) {
            return need <= free;
        }
        let held_back = match self.oldest_due() {
            Some(oldest) if Some(oldest.bell.ticket) == ticket => self.promised,
            Some(oldest) => self.promised.saturating_add(oldest.need),
            None if self.is_promise_due() => self.promised,
            None => 0,
        };
        need <= free.saturating_sub(held_back)
    }

    /// Notes that a sender has taken something. Returns the era to give it back with.
    pub(super) fn taken(&mut self, amount: usize) -> u32 {
        self.passed += amount as u128;
        self.era
    }

    /// Notes that something has come back, which shows that its holder is not stalled.
    pub(super) fn returned(&mut self, era: u32) {
        if era < self.era {
            self.ceiling = None;
        }
        if let Some(oldest) = self.oldest_mut() {
            oldest.ticks = 0;
        }
    }

    /// Puts a sender to sleep. One that was here already keeps what it has waited.
    pub(super) fn join(&mut self, bell: &Arc<Bell>, need: usize, setbacks: u8) {
        let mut place = Place {
            bell: Arc::clone(bell),
            need,
            arrival: self.passed,
            setbacks,
            ticks: 0,
        };
        if let Some(earlier) = self.remove(bell.ticket) {
            (place.arrival, place.ticks) = (earlier.arrival, earlier.ticks);
            place.setbacks = setbacks.max(earlier.setbacks);
        }
        self.by_need.insert((need, bell.ticket));
        self.asleep.insert(bell.ticket, place);
    }

    pub(super) fn watch(&mut self, bell: &Arc<Bell>) {
        self.watchers.insert(bell.ticket, Arc::clone(bell));
    }

    pub(super) fn unwatch(&mut self, ticket: Ticket) {
        self.watchers.remove(&ticket);
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.remove(ticket);
    }

    /// Wakes everyone, with no promise.
    pub(super) fn dismiss_all(&mut self, wakeups: &mut Wakeups) {
        self.dismiss_up_to(usize::MAX, wakeups);
        let watchers = std::mem::take(&mut self.watchers);
        wakeups.chores().bells.extend(watchers.into_values());
    }

    fn dismiss_up_to(&mut self, need: usize, wakeups: &mut Wakeups) {
        while let Some(place) = self.smallest_within(need).and_then(|it| self.remove(it)) {
            wakeups.chores().bells.push(place.bell);
        }
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Place> {
        if let Some(place) = self.woken.remove(&ticket) {
            self.promised -= place.need;
            return Some(place);
        }
        let place = self.asleep.remove(&ticket)?;
        self.by_need.remove(&(place.need, ticket));
        Some(place)
    }

    fn is_due(&self, place: &Place) -> bool {
        place.setbacks > 0 || self.passed - place.arrival >= place.need as u128
    }

    fn is_promise_due(&self) -> bool {
        self.woken.values().next().is_some_and(|it| self.is_due(it))
    }

    /// The oldest sleeper whose need is not out of reach.
    fn oldest(&self) -> Option<&Place> {
        let ceiling = self.ceiling.unwrap_or(usize::MAX);
        self.smallest_within(ceiling)?;
        self.asleep.values().find(|place| place.need <= ceiling)
    }

    fn oldest_mut(&mut self) -> Option<&mut Place> {
        let ticket = self.oldest()?.bell.ticket;
        self.asleep.get_mut(&ticket)
    }

    fn oldest_due(&self) -> Option<&Place> {
        self.oldest().filter(|oldest| self.is_due(oldest))
    }

    fn smallest_within(&self, amount: usize) -> Option<Ticket> {
        let &(need, ticket) = self.by_need.first()?;
        (need <= amount).then_some(ticket)
    }

    fn next_to_wake(&self) -> Option<Ticket> {
        let available = self.free.saturating_sub(self.promised);
        match self.oldest() {
            Some(oldest) if oldest.need <= available => Some(oldest.bell.ticket),
            Some(oldest) if self.is_due(oldest) => self.smallest_within(0),
            _ => self.smallest_within(available),
        }
    }

    /// The sleeper for which something that is free is being held back.
    fn claimant(&self) -> Option<&Place> {
        self.oldest_due().filter(|_| self.free > self.promised)
    }

    /// A waiter that others are waiting on.
    fn hold_up(&self) -> Option<&Place> {
        let is_missed = !self.asleep.is_empty() || self.is_promise_due();
        (self.woken.values().next().filter(|_| is_missed)).or_else(|| self.claimant())
    }

    /// Ends the promises and the holding back that have lasted too long, or all of them.
    fn lapse(&mut self, all: bool, wakeups: &mut Wakeups) {
        let (free, woken) = (self.free, self.woken.len());
        let mut has_lapsed = false;
        if self.claimant().is_some()
            && let Some(claimant) = self.oldest_mut()
            && claimant.need > free
            && (claimant.has_outstayed() || all)
        {
            (claimant.setbacks, claimant.ticks) = (claimant.setbacks.saturating_add(1), 0);
            (self.ceiling, self.era) = (Some(free), self.era.saturating_add(1));
            has_lapsed = true;
        }
        self.woken.retain(|_, it| !(it.has_outstayed() || all));
        self.promised = self.woken.values().map(|place| place.need).sum();
        if has_lapsed || self.woken.len() < woken {
            // Not one by one: the next thousand may be futures of the same stalled task.
            self.dismiss_up_to(free, wakeups);
        }
    }
}

impl Line {
    pub(super) fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock()
    }

    /// Says how much room a mailbox has. False if nobody waits any more.
    #[cold]
    pub(super) fn offer(&self, free: usize, wakeups: &mut Wakeups) -> bool {
        let mut waiting = self.lock();
        self.serve(&mut waiting, free, wakeups);
        !waiting.is_empty()
    }

    /// Wakes those whom `free` is enough for. Follows every change, before the unlock.
    pub(super) fn serve(&self, waiting: &mut Waiting, free: usize, wakeups: &mut Wakeups) {
        waiting.free = free;
        while let Some(mut place) = waiting.next_to_wake().and_then(|it| waiting.remove(it)) {
            wakeups.chores().bells.push(Arc::clone(&place.bell));
            place.ticks = 0;
            waiting.promised += place.need;
            waiting.woken.insert(place.bell.ticket, place);
        }
        if waiting.asleep.is_empty() {
            waiting.ceiling = None;
        }
        if !waiting.has_timer
            && let Some(place) = waiting.hold_up()
        {
            let timer = (self.clone(), place.bell.handle.clone());
            wakeups.chores().timers.push(timer);
            waiting.has_timer = true;
        }
    }

    /// A timer that is not on time has been refused or cut short, and the next would be too.
    fn tick(&self, is_on_time: bool) {
        let mut wakeups = Wakeups::default();
        let mut waiting = self.lock();
        waiting.has_timer = false;
        waiting.lapse(!is_on_time, &mut wakeups);
        let free = waiting.free;
        self.serve(&mut waiting, free, &mut wakeups);
    }
}

/// What a change to a line leaves to be done with no lock held, as it runs the user's code. Dropping
/// this does it, so declare it before the guard.
#[derive(Default)]
pub(super) struct Wakeups(Option<Box<Chores>>);

#[derive(Default)]
struct Chores {
    bells: Vec<Arc<Bell>>,
    timers: Vec<(Line, Handle)>,
}

impl Wakeups {
    fn chores(&mut self) -> &mut Chores {
        self.0.get_or_insert_default()
    }
}

impl Drop for Chores {
    fn drop(&mut self) {
        for (line, handle) in self.timers.drain(..) {
            call_after(&handle, TICK, move |is_on_time| line.tick(is_on_time));
        }
        // Nothing would wake these senders again, so one's panic must not cost the others their call.
        let rung = self
            .bells
            .drain(..)
            .map(|bell| contain(move || bell.ring()));
        let panics: Vec<_> = rung.filter_map(Result::err).collect();
        if let Some(first) = panics.into_iter().next().filter(|_| !thread::panicking()) {
            panic::resume_unwind(first);
        }
    }
}
