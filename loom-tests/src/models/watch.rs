//! The watch thread outlives the pool's other threads, and then ends.

use crate::harness::{Log, explore, scheduler, spawn, unexplored};
use crate::scheduler::observe::{WatchedThread, watch_for_stalls};

#[test]
fn the_watch_thread_ends_after_the_last_of_the_others() {
    explore(3, &[[0, 1], [1, 0]], || {
        let (handle, _workers) = unexplored(scheduler::<1>);
        let ended = Log::new();
        let threads = [0, 1].map(|number| {
            let watched = WatchedThread::new(&handle.shared().reporter.callbacks);
            let ended = ended.clone();
            spawn(move || {
                let _watched = watched;
                loom::thread::yield_now();
                ended.push(number);
            })
        });
        watch_for_stalls(handle.shared(), 1);
        let order: [u8; 2] = ended.entries().try_into().expect("it ended too soon");
        threads.into_iter().for_each(|it| it.join().unwrap());
        order
    });
}
