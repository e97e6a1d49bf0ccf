//! The thread that fires timers and ticks, and starts the threads of the blocking lane. It is no
//! worker and is not pinned, so that a blocked worker delays none of these.

use super::spawner::{Spawner, ThreadKind};
use crate::scheduler::time::TIMERS_PER_ROUND;
use crate::scheduler::{Handle, blocking};

pub(crate) fn keep_time(handle: &Handle, spawner: &Spawner) {
    let shared = handle.shared();
    let (ready, timers, mut lane) = (&shared.ready, &shared.timers, Vec::new());
    loop {
        timers.alarm.reset();
        if shared.is_finished() {
            break;
        }
        shared.go_on_closing();
        timers.fire(ready, TIMERS_PER_ROUND);
        blocking::staff(shared, || {
            let kind = ThreadKind::Blocking(lane.len());
            let thread = spawner.spawn(handle, kind, || (), blocking::serve);
            thread.map(|thread| lane.push(thread)).is_ok()
        });
        timers.alarm.sleep(&ready.clock, timers.next_due());
    }
    let what = "a waker or Drop of work that the shutdown refused";
    (shared.reporter.callbacks).watch(what, || shared.refuse_all_waiting_work());
    for thread in lane {
        let _ = thread.join();
    }
}
