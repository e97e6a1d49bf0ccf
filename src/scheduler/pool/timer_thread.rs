//! The one thread that is neither a worker nor pinned. It fires timers and ticks, looks for
//! stalls, and starts the threads of the blocking lane, so that a blocked worker delays none of these.

use super::threads::spawn;
use crate::scheduler::Handle;
use crate::scheduler::role::Role;
use crate::scheduler::services::StallWatch;

pub(super) fn keep_time(handle: &Handle, role: Role) {
    let shared = handle.shared();
    let mut stalls = shared
        .config
        .stall_threshold
        .map(|limit| StallWatch::new(limit, handle.workers()));
    let mut lane = Vec::new();
    while !shared.is_finished() {
        shared.fire_due();
        shared.staff_blocking_lane(|| {
            let thread = spawn(
                handle,
                format_args!("job{}", lane.len()),
                role,
                Handle::serve_jobs,
            );
            thread.map(|thread| lane.push(thread)).is_ok()
        });
        if let Some(stalls) = &mut stalls {
            stalls.poll(shared);
        }
        shared.wait_until_due(stalls.as_ref().map(StallWatch::poll_interval));
    }
    shared.detach_all();
    for thread in lane {
        let _ = thread.join();
    }
}
