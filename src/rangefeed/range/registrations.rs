//! Who is registered on a range.

use std::mem;
use std::sync::Arc;

use crate::rangefeed::filter::Filter;
use crate::rangefeed::outbox::Outbox;
use crate::sync::Mutex;

const ALWAYS_NARROW_UP_TO: usize = 256;

pub(crate) type DepartureHook = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Registrations(Mutex<State>);

#[derive(Default)]
struct State {
    /// By serial. One that has departed stays while its buffer can be evicted, and then leaves a
    /// hole, so that a departure moves no other.
    places: Vec<Place>,
    holes: usize,
    present: usize,
    /// Since the host last narrowed its filter.
    departures: usize,
    on_departure: Option<DepartureHook>,
    hook_is_wanted: bool,
    hook_is_running: bool,
}

struct Place {
    serial: u64,
    outbox: Option<Arc<Outbox>>,
    is_present: bool,
}

impl State {
    fn place(&mut self, serial: u64) -> Option<&mut Place> {
        let found = self.places.binary_search_by_key(&serial, |it| it.serial);
        self.places.get_mut(found.ok()?)
    }
}

impl Registrations {
    pub(crate) fn new(on_departure: Option<DepartureHook>) -> Self {
        Self(Mutex::new(State {
            on_departure,
            ..State::default()
        }))
    }

    /// How many have not departed.
    pub(crate) fn count(&self) -> usize {
        self.0.lock().present
    }

    pub(crate) fn get(&self, serial: u64) -> Option<Arc<Outbox>> {
        self.0.lock().place(serial)?.outbox.clone()
    }

    /// Every outbox that may hold bytes, by serial.
    pub(crate) fn outboxes(&self) -> Vec<Arc<Outbox>> {
        let state = self.0.lock();
        state
            .places
            .iter()
            .filter_map(|it| it.outbox.clone())
            .collect()
    }

    /// The narrowest filter that serves all registrations, even those still in the queue.
    pub(crate) fn filter(&self) -> Filter {
        let state = self.0.lock();
        let present = state.places.iter().filter(|it| it.is_present);
        let mut outboxes: Vec<_> = present.filter_map(|it| it.outbox.clone()).collect();
        drop(state);
        outboxes.sort_unstable_by(|a, b| a.span.cmp(&b.span));
        let mut filter = Filter::default();
        for outbox in outboxes {
            filter.widen(&outbox.span, outbox.diff);
        }
        filter
    }

    /// The filter, unless so few of very many have departed that it would hardly be narrower. So
    /// a host that asks after every departure pays a constant for each.
    pub(crate) fn narrower_filter(&self) -> Option<Filter> {
        let mut state = self.0.lock();
        if state.present > ALWAYS_NARROW_UP_TO && state.departures < state.present / 8 {
            return None;
        }
        state.departures = 0;
        drop(state);
        Some(self.filter())
    }

    /// Adds an outbox whose serial is the highest so far.
    pub(crate) fn push(&self, outbox: &Arc<Outbox>) {
        let mut state = self.0.lock();
        if state.places.is_empty() {
            state.places.reserve_exact(1);
        }
        state.places.push(Place {
            serial: outbox.serial,
            outbox: Some(Arc::clone(outbox)),
            is_present: true,
        });
        state.present += 1;
    }

    /// Undoes a `push`.
    pub(crate) fn withdraw(&self, outbox: &Outbox) {
        self.depart(outbox, true);
    }

    /// Returns whether the registration counted until now.
    pub(crate) fn depart(&self, outbox: &Outbox, is_empty: bool) -> bool {
        let mut state = self.0.lock();
        let Some(place) = state.place(outbox.serial) else {
            return false;
        };
        let was_present = mem::take(&mut place.is_present);
        let leaves_hole = place.outbox.take_if(|_| is_empty).is_some();
        state.present -= usize::from(was_present);
        state.departures += usize::from(was_present);
        state.holes += usize::from(leaves_hole);
        if state.holes * 2 > state.places.len() {
            state.places.retain(|it| it.outbox.is_some());
            state.places.shrink_to_fit();
            state.holes = 0;
        }
        was_present
    }

    /// Forgets everything, when the processor ends.
    pub(crate) fn take_all(&self) -> (Vec<Arc<Outbox>>, Option<DepartureHook>) {
        let state = mem::take(&mut *self.0.lock());
        let outboxes = state.places.into_iter().filter_map(|it| it.outbox);
        (outboxes.collect(), state.on_departure)
    }

    /// The hook, unless a call of it is waiting or running: one that hangs holds one thread.
    pub(crate) fn queue_hook(&self) -> Option<DepartureHook> {
        let mut state = self.0.lock();
        let is_busy = mem::replace(&mut state.hook_is_wanted, true) || state.hook_is_running;
        state.on_departure.as_ref().filter(|_| !is_busy).cloned()
    }

    pub(crate) fn begin_hook(&self) {
        let mut state = self.0.lock();
        (state.hook_is_wanted, state.hook_is_running) = (false, true);
    }

    /// The hook, if a registration departed while it ran.
    pub(crate) fn end_hook(&self) -> Option<DepartureHook> {
        let mut state = self.0.lock();
        state.hook_is_running = false;
        let hook = state.on_departure.as_ref();
        hook.filter(|_| state.hook_is_wanted).cloned()
    }
}
