//! The thread that fires timers and ticks, and starts the threads of the blocking lane. It is no
//! worker and is not pinned, so that a blocked worker delays none of these.

use std::thread::JoinHandle;

use super::spawner::{Spawner, ThreadKind};
use crate::scheduler::time::TIMERS_PER_ROUND;
use crate::scheduler::{Handle, blocking};

pub(crate) fn keep_time(handle: &Handle, spawner: &Spawner) {
    let shared = handle.shared();
    let (ready, timers, mut lane) = (&shared.ready, &shared.timers, Vec::new());
    let mut extra = Vec::new();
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
        start_extra_thread(handle, spawner, &mut extra);
        timers.alarm.sleep(&ready.clock, timers.next_due());
    }
    let what = "a waker or Drop of work that the shutdown refused";
    (shared.reporter.callbacks).watch(what, || shared.refuse_all_waiting_work());
    for thread in lane.into_iter().chain(extra.into_iter().flatten()) {
        let _ = thread.join();
    }
}

/// Starts one in each round, so that a crowd of them delays no timer.
fn start_extra_thread(
    handle: &Handle,
    spawner: &Spawner,
    threads: &mut Vec<Option<JoinHandle<()>>>,
) {
    let shared = handle.shared();
    let Some(body) = shared.blocking.extra.next_wanted() else {
        return;
    };
    let is_vacant = |it: &Option<JoinHandle<()>>| it.as_ref().is_none_or(JoinHandle::is_finished);
    let place = threads.iter().position(is_vacant).unwrap_or_else(|| {
        threads.push(None);
        threads.len() - 1
    });
    // Joined by its successor, as it may still be dropping the host's thread-locals.
    let former = threads[place].take();
    let prepare = move || drop(former.map(JoinHandle::join));
    let kind = ThreadKind::Blocking(shared.config.blocking_threads.saturating_add(place));
    threads[place] = spawner.spawn(handle, kind, prepare, |_| body()).ok();
    shared.timers.alarm.ring();
}
