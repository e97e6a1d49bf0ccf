//! Who holds the catch-up permits, and whose turn is next.
//!
//! Three parties could keep a feed from its permit:
//!
//! - **A scan with a slow or paused reader.** Once it has had its turn and somebody waits, it is
//!   *set aside*: it keeps its snapshot and goes on at its reader's pace, and its permit passes on.
//!   A reader's turn begins with its permit, as its registration may wait for a stuck range.
//! - **A greedy reader.** The reader with the fewest open scans goes first, equals take turns, and
//!   a named one never has more open than there are permits.
//! - **A waiter that is no longer polled.** A permit is only *offered* to a waiter that has shown
//!   itself alive by a second poll. If an offer lapses, all must show that again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::task::Waker;

/// How long a scan keeps its permit against waiters, in nanoseconds.
const TURN: u64 = 250_000_000;
/// How long an offer stands.
const OFFER: u64 = 100_000_000;
/// Each scan that is set aside holds a snapshot and a page.
const MAX_SET_ASIDE: usize = 1024;
/// Beyond this many, the room is kept for readers that have no scan open.
const MAX_SET_ASIDE_FOR_MORE: usize = 256;

/// A reader's ID. All requests without a reader take turns as one.
pub(super) type Who = Option<u64>;
/// Names a request, and then its permit. A lower one is older.
pub(super) type Ticket = u64;

#[derive(Default)]
pub(super) struct Ledger {
    permits: usize,
    /// Neither held nor offered.
    free: usize,
    last_ticket: Ticket,
    /// Each reader's offers, permits and scans that are set aside.
    open: BTreeMap<Who, usize>,
    /// The scans that still hold their permits, and since when.
    scans: BTreeMap<Ticket, u64>,
    set_aside: BTreeSet<Ticket>,
    /// Waiters that have been polled once. All are woken when a permit could be had, or is offered.
    unproven: BTreeMap<Ticket, Waker>,
    line: BTreeMap<Who, Queue>,
    offers: BTreeMap<Ticket, (Who, u64)>,
    /// Waiters whose offer lapsed. A slow one would miss every offer, so it needs none.
    late: BTreeSet<Ticket>,
    /// To be woken, or just dropped, after the lock.
    pub to_wake: Vec<Waker>,
    pub to_drop: Vec<Waker>,
    pub check_is_due: bool,
}

/// One reader's waiters. It is never left empty.
#[derive(Default)]
struct Queue {
    waiters: BTreeMap<Ticket, Waker>,
    /// Drawn when the reader was last served, so that its older tickets do not overtake for ever.
    served: Ticket,
}

impl Queue {
    fn place(&self) -> Option<Ticket> {
        Some(self.served.max(*self.waiters.keys().next()?))
    }
}

impl Ledger {
    pub(super) fn new(permits: usize) -> Self {
        Self {
            permits,
            free: permits,
            ..Self::default()
        }
    }

    pub(super) fn free(&self) -> usize {
        self.free + self.offers.len()
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.set_aside.len() >= MAX_SET_ASIDE
    }

    pub(super) fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Takes a permit if it is this request's turn, or else enlists `waker`.
    pub(super) fn poll(
        &mut self,
        who: Who,
        ticket: Ticket,
        waker: Waker,
        is_first_poll: bool,
        now: u64,
    ) -> bool {
        self.leave_line(who, ticket);
        if self.late.contains(&ticket) && self.has_room_for(who) && self.make_free(who, u64::MAX) {
            self.offer(who, ticket, now);
        }
        if !self.offers.contains_key(&ticket) {
            // With no waker yet, an offer made right here wakes nobody.
            self.join_line(who, ticket, Waker::noop().clone());
            self.make_offers(now);
        }
        if self.offers.remove(&ticket).is_some() {
            self.late.remove(&ticket);
            self.to_drop.push(waker);
            if who.is_some() {
                self.begin_scan(ticket, now);
            }
            return true;
        }
        if is_first_poll {
            self.leave_line(who, ticket);
            self.unproven.insert(ticket, waker);
        } else {
            self.join_line(who, ticket, waker);
        }
        false
    }

    /// Forgets a request, and takes back any offer to it.
    pub(super) fn withdraw(&mut self, who: Who, ticket: Ticket) {
        self.leave_line(who, ticket);
        self.late.remove(&ticket);
        if self.offers.remove(&ticket).is_some() {
            self.release(who, ticket);
        }
    }

    /// Begins a permit's turn, unless it has begun.
    pub(super) fn begin_scan(&mut self, ticket: Ticket, now: u64) {
        if !self.set_aside.contains(&ticket) {
            self.scans.entry(ticket).or_insert(now);
        }
    }

    pub(super) fn release(&mut self, who: Who, ticket: Ticket) {
        self.scans.remove(&ticket);
        self.free += usize::from(!self.set_aside.remove(&ticket));
        if let Some(open) = self.open.get_mut(&who) {
            *open -= 1;
            if *open == 0 {
                self.open.remove(&who);
            }
        }
    }

    /// Takes back the offers that have lapsed. One lapse clears the line of every paused waiter.
    pub(super) fn check(&mut self, now: u64) {
        let offers = self.offers.iter();
        let lapsed = offers.filter(|(_, (_, since))| now.saturating_sub(*since) >= OFFER);
        let lapsed: Vec<_> = lapsed.map(|(ticket, (who, _))| (*who, *ticket)).collect();
        if !lapsed.is_empty() {
            let line = mem::take(&mut self.line).into_values();
            self.to_wake
                .extend(line.flat_map(|it| it.waiters.into_values()));
        }
        for (who, ticket) in lapsed {
            self.withdraw(who, ticket);
            self.late.insert(ticket);
        }
    }

    /// Follows every change. Returns whether time alone could help a waiter.
    pub(super) fn settle(&mut self, now: u64) -> bool {
        self.make_offers(now);
        if self.free > 0 || self.scan_past_its_turn(now).is_some() {
            self.wake_unproven();
        }
        let awaits_turn = !self.unproven.is_empty()
            || self
                .next_in_line()
                .is_some_and(|who| self.may_set_aside(who));
        !self.offers.is_empty() || (awaits_turn && !self.scans.is_empty())
    }

    fn make_offers(&mut self, now: u64) {
        while let Some(who) = self.next_in_line()
            && self.make_free(who, now)
            && let Some(queue) = self.line.get_mut(&who)
            && let Some((ticket, waker)) = queue.waiters.pop_first()
        {
            self.last_ticket += 1;
            queue.served = self.last_ticket;
            self.to_wake.push(waker);
            self.leave_line(who, ticket);
            self.offer(who, ticket, now);
        }
    }

    fn offer(&mut self, who: Who, ticket: Ticket, now: u64) {
        self.free -= 1;
        *self.open.entry(who).or_default() += 1;
        self.offers.insert(ticket, (who, now));
        self.late.remove(&ticket);
        // Or they could not join the line until it had run out.
        self.wake_unproven();
    }

    fn wake_unproven(&mut self) {
        let unproven = mem::take(&mut self.unproven);
        self.to_wake.extend(unproven.into_values());
    }

    fn join_line(&mut self, who: Who, ticket: Ticket, waker: Waker) {
        let queue = self.line.entry(who).or_default();
        queue.waiters.insert(ticket, waker);
    }

    fn leave_line(&mut self, who: Who, ticket: Ticket) {
        self.to_drop.extend(self.unproven.remove(&ticket));
        if let Some(Queue { waiters, .. }) = self.line.get_mut(&who) {
            self.to_drop.extend(waiters.remove(&ticket));
            if waiters.is_empty() {
                self.line.remove(&who);
            }
        }
    }

    fn next_in_line(&self) -> Option<Who> {
        let eligible = self.line.iter().filter(|(who, _)| self.has_room_for(**who));
        let next = eligible.min_by_key(|(who, queue)| {
            (
                !self.may_set_aside(**who),
                self.open_of(**who),
                queue.place(),
            )
        });
        next.map(|(who, _)| *who)
    }

    fn open_of(&self, who: Who) -> usize {
        self.open.get(&who).copied().unwrap_or(0)
    }

    fn has_room_for(&self, who: Who) -> bool {
        who.is_none() || self.open_of(who) < self.permits
    }

    fn may_set_aside(&self, who: Who) -> bool {
        let has_scans = who.is_some() && self.open_of(who) > 0;
        self.set_aside.len()
            < if has_scans {
                MAX_SET_ASIDE_FOR_MORE
            } else {
                MAX_SET_ASIDE
            }
    }

    fn scan_past_its_turn(&self, now: u64) -> Option<Ticket> {
        let (ticket, since) = self.scans.iter().min_by_key(|(_, since)| **since)?;
        (now.saturating_sub(*since) >= TURN).then_some(*ticket)
    }

    /// Whether a permit is free, if need be by setting a scan aside for `who`.
    fn make_free(&mut self, who: Who, now: u64) -> bool {
        if self.free == 0
            && self.may_set_aside(who)
            && let Some(ticket) = self.scan_past_its_turn(now)
        {
            self.scans.remove(&ticket);
            self.set_aside.insert(ticket);
            self.free += 1;
        }
        self.free > 0
    }
}
