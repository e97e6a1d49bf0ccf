use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem, ptr};

use futures_core::Stream;

use super::subscription::Subscription;
use crate::prefetch::prefetch;
use crate::rangefeed::contain::wake;
use crate::rangefeed::error::Error;
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::Pool;
use crate::rangefeed::outbox::{Item, Listener, ReadyList, Rest};
use crate::wait::poll_for;
use crate::{Handle, is_worker_thread};

/// `drain` takes from members until it holds this many items, then settles with the pool once.
const GROUP_ITEMS: usize = 32;

/// How many turns ahead `drain` prefetches a member, and twice as far ahead its slot.
const LOOKAHEAD: usize = 4;

/// Many subscriptions, read by one thread or task. Each has a key of the caller's choice.
///
/// Members with something to read take turns, and idle ones cost nothing. A member leaves after
/// its terminal status. As a [`Stream`], the set yields `None` while it is empty.
///
/// ```
/// # use std::time::Duration;
/// # use turnwheel::kv::*;
/// # use turnwheel::rangefeed::*;
/// # let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// # let hub = Hub::builder().build(&scheduler.handle(), SystemClock)?;
/// # let span = Span::new("a", "z")?;
/// # let mut feed = hub.range(span.clone(), Timestamp::ZERO).start(NoTransactions, NoTransactions)?;
/// let mut set = SubscriptionSet::new();
/// set.insert("left", feed.register(Registration::new(Span::new("a", "m")?))?);
/// set.insert("right", feed.register(Registration::new(Span::new("m", "z")?))?);
/// # drop(feed);
/// while !set.is_empty() {
///     set.wait(Duration::MAX)?;
///     set.drain(|name, next| match next {
///         Ok(event) => println!("{name}: {event:?}"),
///         Err(status) => println!("{name} has ended: {status}"),
///     });
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SubscriptionSet<K> {
    slots: Vec<Slot<K>>,
    free_slots: Vec<usize>,
    by_key: HashMap<K, usize>,
    ready: Arc<ReadyList>,
    /// The slots whose turn comes in this round, and in the next.
    round: VecDeque<usize>,
    next_round: Vec<usize>,
    /// The member that `try_recv` read last.
    in_hand: Option<usize>,
    /// Items that `drain` has taken, and whose they are.
    taken: VecDeque<Item>,
    shares: VecDeque<Share>,
    scheduler: Option<Handle>,
}

struct Slot<K> {
    member: Option<(K, Subscription)>,
    /// It is in `round` or `next_round`.
    has_turn: bool,
}

struct Share {
    slot: usize,
    items: usize,
    rest: Rest,
}

impl<K> Default for SubscriptionSet<K> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            free_slots: Vec::new(),
            by_key: HashMap::new(),
            ready: Arc::default(),
            round: VecDeque::new(),
            next_round: Vec::new(),
            in_hand: None,
            taken: VecDeque::new(),
            shares: VecDeque::new(),
            scheduler: None,
        }
    }
}

impl<K: Clone + Eq + Hash> SubscriptionSet<K> {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Whether the set has no members.
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// Adds a member, and cancels any that had the same key.
    pub fn insert(&mut self, key: K, subscription: Subscription) {
        self.remove(&key);
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                member: None,
                has_turn: false,
            });
            self.slots.len() - 1
        });
        subscription.outbox.listen(Listener::Set {
            ready: Arc::clone(&self.ready),
            slot,
            armed: false,
        });
        self.scheduler = Some(subscription.range.store.scheduler.clone());
        self.by_key.insert(key.clone(), slot);
        self.slots[slot].member = Some((key, subscription));
        self.give_turn(slot);
        // A task that polled before this must come back for the new member.
        wake(self.ready.take_waker());
    }

    /// Cancels a member. Returns whether there was one with this key.
    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.abort_interrupted();
        let slot = self.by_key.get(key).copied();
        slot.and_then(|slot| self.vacate(slot)).is_some()
    }

    /// The next event or terminal status of some member, if one is ready.
    #[inline]
    pub fn try_recv(&mut self) -> Option<(K, Result<Event, Error>)> {
        // A member keeps its turn while it has events in hand.
        if let Some(slot) = self.in_hand
            && let Some((key, subscription)) = &mut self.slots[slot].member
            && let Some(event) = subscription.pop_hand()
        {
            return Some((key.clone(), Ok(event)));
        }
        self.recv_from_next()
    }

    fn recv_from_next(&mut self) -> Option<(K, Result<Event, Error>)> {
        self.abort_interrupted();
        self.in_hand = None;
        while self.begin_round() {
            let Some((slot, (key, subscription))) =
                Self::take_turn(&mut self.round, &mut self.slots)
            else {
                continue;
            };
            let next = match subscription.pop_hand() {
                Some(event) => (Some(event), Rest::More),
                None => subscription.pop(),
            };
            match next {
                (Some(event), rest) => {
                    let key = key.clone();
                    if !matches!(rest, Rest::Nothing) {
                        self.in_hand = Some(slot);
                        self.give_turn(slot);
                    }
                    return Some((key, Ok(event)));
                }
                (None, Rest::Ended(status)) => return Some((self.vacate(slot)?, Err(*status))),
                (None, Rest::More) => self.give_turn(slot),
                (None, Rest::Nothing) => {}
            }
        }
        None
    }

    /// Gives each member that is ready one turn, in which all its events and any terminal status go
    /// to `each`. Returns the number of calls, which is zero only if nothing was ready.
    ///
    /// This is the fastest way to read. If `each` panics, the members whose events were in hand
    /// end with [`Error::Panicked`].
    pub fn drain(&mut self, mut each: impl FnMut(&K, Result<&Event, Error>)) -> usize {
        self.abort_interrupted();
        let mut calls = 0;
        while calls == 0 && self.begin_round() {
            while !self.round.is_empty() {
                self.take_group();
                calls += self.visit_group(&mut each);
            }
        }
        calls
    }

    /// Blocks until a member may have something to read. Returns `false` after `timeout`, all of
    /// which an empty set waits.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if the call would have to wait inside a run or in step mode.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool, Error> {
        let can_block =
            !is_worker_thread() && self.scheduler.as_ref().is_none_or(Handle::can_block);
        Ok(poll_for(can_block, timeout, |cx| self.poll_ready(cx))?.is_some())
    }

    /// The async form of [`wait`](Self::wait). With a waker from [`Handle::waker`], a processor can
    /// be the consumer.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.abort_interrupted();
        if !self.round.is_empty() || !self.next_round.is_empty() {
            return Poll::Ready(());
        }
        self.ready.poll(cx.waker())
    }

    fn give_turn(&mut self, slot: usize) {
        if !mem::replace(&mut self.slots[slot].has_turn, true) {
            self.next_round.push(slot);
        }
    }

    /// Starts the next round if this one is over. Returns whether anyone has a turn.
    fn begin_round(&mut self) -> bool {
        if self.round.is_empty() {
            self.round.extend(self.next_round.drain(..));
            self.ready.swap(&mut self.next_round);
            for slot in self.next_round.drain(..) {
                if !mem::replace(&mut self.slots[slot].has_turn, true) {
                    self.round.push_back(slot);
                }
            }
        }
        !self.round.is_empty()
    }

    /// Uses up the turn of the next member in the round.
    fn take_turn<'a>(
        round: &mut VecDeque<usize>,
        slots: &'a mut [Slot<K>],
    ) -> Option<(usize, &'a mut (K, Subscription))> {
        loop {
            let slot = round.pop_front()?;
            slots[slot].has_turn = false;
            if slots[slot].member.is_some() {
                return Some((slot, slots[slot].member.as_mut()?));
            }
        }
    }

    fn vacate(&mut self, slot: usize) -> Option<K> {
        let (key, _cancelled) = self.slots[slot].member.take()?;
        self.by_key.remove(&key);
        self.free_slots.push(slot);
        Some(key)
    }

    /// Takes the items of the next few members, and returns their bytes before any callback runs.
    fn take_group(&mut self) {
        let mut debt = 0;
        while let Some((slot, (_, subscription))) =
            Self::take_turn(&mut self.round, &mut self.slots)
        {
            let before = self.taken.len();
            let (rest, owed) = subscription.take_all(&mut self.taken);
            let items = self.taken.len() - before;
            self.shares.push_back(Share { slot, items, rest });
            debt += owed;
            self.prefetch_ahead();
            // Members that follow each other on one pool settle with it together.
            let is_full = self.taken.len() >= GROUP_ITEMS;
            let pool = self.pool_of(slot);
            let next = self.round.front().and_then(|next| self.pool_of(*next));
            if let Some(pool) =
                pool.filter(|pool| is_full || !next.is_some_and(|next| ptr::eq(*pool, next)))
            {
                pool.release(mem::take(&mut debt));
            }
            if is_full {
                break;
            }
        }
    }

    #[inline]
    fn prefetch_ahead(&self) {
        let ahead = |turns| self.slots.get(*self.round.get(turns)?);
        if let Some((_, subscription)) = ahead(LOOKAHEAD).and_then(|it| it.member.as_ref()) {
            subscription.prefetch();
        }
        if let Some(slot) = ahead(2 * LOOKAHEAD) {
            prefetch(&slot.member);
            prefetch(&slot.has_turn);
        }
    }

    fn pool_of(&self, slot: usize) -> Option<&Pool> {
        let (_, subscription) = self.slots[slot].member.as_ref()?;
        Some(subscription.range.pool())
    }

    fn visit_group(&mut self, each: &mut impl FnMut(&K, Result<&Event, Error>)) -> usize {
        let (mut calls, mut first) = (0, 0);
        // A share stays listed while its callbacks run; see `abort_interrupted`.
        while let Some(&Share { slot, items, .. }) = self.shares.front() {
            if let Some((key, subscription)) = &self.slots[slot].member {
                for item in self.taken.range(first..first + items) {
                    calls += subscription.visit(item, &mut |event| each(key, Ok(event)));
                }
            }
            first += items;
            match self.shares.pop_front().map(|share| share.rest) {
                Some(Rest::Ended(status)) => {
                    if let Some(key) = self.vacate(slot) {
                        calls += 1;
                        each(&key, Err(*status));
                    }
                }
                Some(Rest::More) => self.give_turn(slot),
                Some(Rest::Nothing) | None => {}
            }
        }
        self.taken.clear();
        calls
    }

    /// After a panic in `drain`, ends the members that lost events, so that none goes on past a gap.
    #[inline]
    fn abort_interrupted(&mut self) {
        self.taken.clear();
        while let Some(Share { slot, .. }) = self.shares.pop_front() {
            if let Some((_, subscription)) = &self.slots[slot].member {
                subscription.abort(Error::Panicked);
            }
            self.give_turn(slot);
        }
    }
}

// Keys are never pinned.
impl<K> Unpin for SubscriptionSet<K> {}

impl<K: Clone + Eq + Hash> Stream for SubscriptionSet<K> {
    type Item = (K, Result<Event, Error>);

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let next = self.try_recv();
            if next.is_some() || self.is_empty() {
                return Poll::Ready(next);
            }
            std::task::ready!(self.poll_ready(cx));
        }
    }
}

impl<K> fmt::Debug for SubscriptionSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubscriptionSet")
            .field("len", &self.by_key.len())
            .finish_non_exhaustive()
    }
}
