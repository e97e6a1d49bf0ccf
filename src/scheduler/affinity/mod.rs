//! Where the calling thread runs.
//!
//! Two things keep pools apart. At the start each claims CPUs that no other has (`pool::pinning`).
//! That cannot see into other containers, or tell which workers will be busy, so a worker that
//! waits for its CPU while another is idle also moves there (`crowding`).

mod crowding;
pub(crate) mod os;

use std::cell::RefCell;
use std::sync::Arc;

use core_affinity::CoreId;

use self::crowding::CrowdWatch;
use super::clock::Nanos;

thread_local! {
    static PINNED: RefCell<Option<Pinned>> = const { RefCell::new(None) };
}

struct Pinned {
    cpu: usize,
    /// The CPUs of the thread that built the pool.
    allowed: Arc<[usize]>,
    /// `None` for a thread that must stay where it is.
    watch: Option<CrowdWatch>,
}

fn move_to(cpu: usize) -> bool {
    core_affinity::set_for_current(CoreId { id: cpu })
}

/// False if the OS refuses. A thread that may move tries `allowed` in order.
pub(crate) fn pin(cpu: usize, allowed: Arc<[usize]>, may_move: bool) -> bool {
    let is_pinned = move_to(cpu);
    PINNED.set(is_pinned.then(|| Pinned {
        cpu,
        watch: (may_move && allowed.len() > 1).then(|| CrowdWatch::new(cpu, &allowed)),
        allowed,
    }));
    is_pinned
}

/// For a worker to call now and then, with the time for which it has been busy.
pub(crate) fn avoid_crowding(busy: Nanos) {
    // A stepper may be dropped after the thread's locals.
    let _ = PINNED.try_with(|pinned| {
        if let Some(pinned) = &mut *pinned.borrow_mut()
            && let Some(watch) = &mut pinned.watch
            && let Some(better) = watch.better_cpu(pinned.cpu, busy)
            && move_to(better)
        {
            pinned.cpu = better;
        }
    });
}

/// Calls `start` with this worker's pinning lifted, so that a thread which it starts may use all
/// the CPUs of the thread that built the scheduler.
///
/// On Linux a new thread inherits its parent's pinning. Wrap any call in a run that may start one,
/// such as tokio's `spawn_blocking`. That costs two system calls. On other threads and other
/// systems this only calls `start`.
///
/// ```
/// use turnwheel::{Context, Events};
///
/// let run = |_: Events, _: &mut Context<'_>| {
///     turnwheel::unpinned(|| std::thread::spawn(|| println!("on any CPU")));
///     Events::empty()
/// };
/// ```
pub fn unpinned<R>(start: impl FnOnce() -> R) -> R {
    struct Repin(Option<Pinned>);
    impl Drop for Repin {
        fn drop(&mut self) {
            PINNED.set(self.0.take().filter(|pinned| move_to(pinned.cpu)));
        }
    }
    // Taken, so that a call inside `start` leaves the pinning lifted.
    let _repin = PINNED.try_with(RefCell::take).ok().flatten().map(|pinned| {
        os::allow_cpus(&pinned.allowed);
        Repin(Some(pinned))
    });
    start()
}
