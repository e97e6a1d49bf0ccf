//! The one thread that is neither a worker nor pinned. It fires timers and ticks, looks for
//! stalls, and starts the threads of the blocking lane, so that a blocked worker delays none of these.

use super::spawner::{Spawner, ThreadKind};
use crate::scheduler::clock::Nanos;
use crate::scheduler::observe::StallWatch;
use crate::scheduler::time::TIMERS_PER_ROUND;
use crate::scheduler::{Handle, blocking};

pub(super) fn keep_time(handle: &Handle, spawner: &Spawner) {
    let shared = handle.shared();
    let (ready, timers, threshold) = (&shared.ready, &shared.timers, shared.config.stall_threshold);
    let mut stalls = threshold.map(|threshold| StallWatch::new(threshold, handle.workers()));
    let (mut lane, mut lane_watch) = (Vec::new(), blocking::LaneWatch::default());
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
        if let Some(stalls) = &mut stalls {
            stalls.poll(shared);
        }
        // A worker that wakes after this look rings the alarm.
        let poll = threshold.filter(|_| !ready.sleep.all_asleep());
        let next_poll = poll.map_or(Nanos::MAX, |threshold| {
            (ready.clock.now()).saturating_add(StallWatch::poll_interval(threshold))
        });
        let next_poll = next_poll.min(lane_watch.poll(shared).unwrap_or(Nanos::MAX));
        (timers.alarm).sleep(&ready.clock, timers.next_due().min(next_poll));
    }
    shared.refuse_all_waiting_work();
    for thread in lane {
        let _ = thread.join();
    }
}
