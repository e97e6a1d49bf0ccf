//! The timer thread's sleep, and timers against a stop. The clock stands still and no sleep has a
//! timeout, so a timer that is due at once fires only if the thread is told.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::harness::*;
use crate::scheduler::pool::timer_thread::keep_time;
use crate::scheduler::{Error, Events, Handle, ProcessorId, ProcessorOptions};

const A: Events = Events::USER_0;
const LATER: Duration = Duration::from_secs(1);
/// Each yield lets the timer thread take a step, and a few rounds take far fewer than these.
const STEPS_TO_FIRE: usize = 500;

/// `set` must make a timer due now. The timer thread is starting, looking or asleep.
fn timer_thread_against(set: fn(&Handle, ProcessorId)) {
    explore(2, &[()], move || {
        let (handle, [_worker]) = scheduler();
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let (id, other) = (reservation.id(), handle.clone());
        let timer_thread = spawn(move || keep_time(&other, &Default::default()));
        set(&handle, id);
        // This thread only waits from here on, with no fence that could do the alarm's work.
        let has_fired = (0..STEPS_TO_FIRE).any(|_| {
            loom::thread::yield_now();
            handle.shared().timers.fired.load(Relaxed) > 0
        });
        assert!(has_fired, "the timer thread sleeps on");
        loom::skip_branch();
        shut_down(&handle);
        timer_thread.join().unwrap();
    });
}

#[test]
fn a_first_timer_wakes_the_timer_thread() {
    timer_thread_against(|handle, id| _ = handle.schedule_after(id, A, Duration::ZERO).unwrap());
}

#[test]
fn a_timer_that_is_brought_forward_shortens_the_sleep() {
    timer_thread_against(|handle, id| {
        let timer = handle.schedule_after(id, A, LATER).unwrap();
        handle.reset_timer(timer, Duration::ZERO).unwrap();
    });
}

/// The slot's next occupant gets nothing, and the limit on timers gets its permit back.
#[test]
fn timers_and_ticks_end_with_their_processor() {
    explore(3, &[0, 1, 2], || {
        let (handle, [_worker]) = scheduler();
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let (id, other) = (reservation.id(), handle.clone());
        let successor = spawn(move || {
            drop(reservation);
            other.reserve(ProcessorOptions::new()).unwrap()
        });
        let timer = handle.schedule_after(id, A, LATER);
        let ticks = handle.set_ticks(id, true);
        let successor = successor.join().unwrap();
        loom::skip_branch();

        assert!(matches!(ticks, Ok(()) | Err(Error::Gone)));
        assert!(!timer.is_ok_and(|timer| handle.cancel_timer(timer)));
        let shared = handle.shared();
        shared.ready.clock.advance(LATER);
        shared.timers.fire(&shared.ready, usize::MAX);
        let slot = shared.ready.table.slot_of(successor.id()).unwrap();
        assert_eq!(slot.snapshot().events(), Events::empty());
        usize::from(timer.is_ok()) + usize::from(ticks.is_ok())
    });
}

/// The timer thread posts after it has let go of the agenda's lock.
#[test]
fn what_is_fired_reaches_no_later_occupant() {
    explore(3, &[false, true], || {
        let (handle, [_worker]) = scheduler();
        let reservation = handle.reserve(ProcessorOptions::new().ticks(true)).unwrap();
        handle.schedule_after(reservation.id(), A, LATER).unwrap();
        let (shared, other) = (handle.shared(), handle.clone());
        shared.ready.clock.advance(LATER);
        let successor = spawn(move || {
            drop(reservation);
            other.reserve(ProcessorOptions::new()).unwrap()
        });
        shared.timers.fire(&shared.ready, usize::MAX);
        let successor = successor.join().unwrap();

        let slot = shared.ready.table.slot_of(successor.id()).unwrap();
        assert_eq!(slot.snapshot().events(), Events::empty());
        shared.timers.fired.load(Relaxed) > 0
    });
}
