//! Per-worker state, and the hooks that let many runs share one flush.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use turnwheel::{Builder, Context, Events, Handle, ProcessorId, ProcessorOptions, WorkerState};

use crate::support::*;

/// Collects the processors that wrote, and acknowledges them with `B` at each flush.
struct WriteBatch {
    worker: usize,
    writers: Vec<ProcessorId>,
    flushes: mpsc::Sender<usize>,
}

impl WorkerState for WriteBatch {
    fn end_batch(&mut self, handle: &Handle) {
        if !self.writers.is_empty() {
            self.flushes.send(self.writers.len()).unwrap();
            handle.schedule_many(&self.writers, B);
            self.writers.clear();
        }
    }
}

fn batching(workers: usize, runs: u32, time: Duration) -> (Builder, Log<usize>) {
    let (flushes, sizes) = log();
    let state = move |worker| WriteBatch {
        worker,
        writers: Vec::new(),
        flushes: flushes.clone(),
    };
    (
        pool(workers).worker_state(state).batch_limits(runs, time),
        sizes,
    )
}

/// Writes on `A` and in its last run, and counts acknowledgements.
fn writer(handle: &Handle, work: Duration, acknowledged: &Counter) -> ProcessorId {
    let acknowledged = acknowledged.clone();
    let processor = move |events: Events, cx: &mut Context<'_>| {
        if events.intersects(A | STOPPED) {
            busy_for(work);
            let (id, worker) = (cx.id(), cx.worker());
            let batch = cx.worker_state::<WriteBatch>().unwrap();
            assert_eq!(batch.worker, worker);
            batch.writers.push(id);
        }
        acknowledged.add(usize::from(events.contains(B)));
        DONE
    };
    handle.register(processor).unwrap()
}

/// The size of each flush, when `count` writers become ready together.
fn flush_sizes(
    workers: usize,
    (runs, time): (u32, Duration),
    count: usize,
    work: Duration,
) -> Vec<usize> {
    let (builder, sizes) = batching(workers, runs, time);
    let (_scheduler, handle) = start(builder);
    let acknowledged = Counter::default();
    let ids: Vec<_> = (0..count)
        .map(|_| writer(&handle, work, &acknowledged))
        .collect();
    let blocked = block_all(&handle);
    handle.schedule_many(&ids, A);
    drop(blocked);
    acknowledged.wait_for(count);
    let sizes = sizes.so_far();
    assert_eq!(sizes.iter().sum::<usize>(), count);
    sizes
}

#[test]
fn a_thousand_processors_share_one_flush() {
    watchdog(|| assert_eq!(flush_sizes(1, (2000, HOUR), 1000, Duration::ZERO), [1000]));
}

#[test]
fn a_batch_is_bounded_in_runs() {
    each_size(|workers| {
        for limit in [1, 7, 100] {
            let sizes = flush_sizes(workers, (limit, HOUR), 1000, Duration::ZERO);
            let largest = *sizes.iter().max().unwrap() as u32;
            // Many workers may each run out of work before they reach the limit.
            assert!(
                largest == limit || (workers > 1 && largest < limit),
                "{sizes:?}"
            );
        }
    });
}

#[test]
fn a_batch_is_bounded_in_time() {
    each_size(|workers| {
        let sizes = flush_sizes(workers, (u32::MAX, MS), 100, MS / 2);
        // The clock may be read sparingly, but slow runs must not stretch a batch many times over.
        assert!(sizes.iter().all(|&size| size <= 20), "{sizes:?}");
    });
}

#[test]
fn a_lone_write_is_flushed_without_waiting_for_a_limit() {
    each_size(|workers| {
        let (builder, _sizes) = batching(workers, u32::MAX, Duration::MAX);
        let (_scheduler, handle) = start(builder);
        let acknowledged = Counter::default();
        let id = writer(&handle, Duration::ZERO, &acknowledged);
        for round in 1..=50 {
            handle.schedule(id, A).unwrap();
            acknowledged.wait_for(round);
        }
    });
}

#[test]
fn a_worker_that_is_never_idle_still_flushes() {
    each_size(|workers| {
        let (builder, _sizes) = batching(workers, u32::MAX, MS);
        let (_scheduler, handle) = start(builder);
        let (hot_runs, acknowledged) = (Arc::default(), Counter::default());
        (0..4 * workers).for_each(|shard| _ = always_ready(&handle, on_shard(shard), &hot_runs));
        handle
            .schedule(writer(&handle, Duration::ZERO, &acknowledged), A)
            .unwrap();
        acknowledged.wait_for(1);
    });
}

#[test]
fn what_the_last_runs_wrote_is_flushed_before_shutdown_returns() {
    each_size(|workers| {
        let (builder, sizes) = batching(workers, u32::MAX, HOUR);
        let (scheduler, handle) = start(builder);
        (0..100).for_each(|_| _ = writer(&handle, Duration::ZERO, &Counter::default()));
        scheduler.shutdown();
        assert_eq!(sizes.so_far().iter().sum::<usize>(), 100);
    });
    let (builder, sizes) = batching(2, u32::MAX, HOUR);
    let (stepper, handle) = stepped(builder);
    (0..100).for_each(|_| _ = writer(&handle, Duration::ZERO, &Counter::default()));
    stepper.shutdown();
    assert_eq!(sizes.so_far().iter().sum::<usize>(), 100);
}

#[test]
fn step_mode_is_not_idle_until_the_hooks_have_run() {
    let (builder, _sizes) = batching(3, u32::MAX, HOUR);
    let (mut stepper, handle) = stepped(builder);
    let acknowledged = Counter::default();
    (0..30).for_each(|_| {
        handle
            .schedule(writer(&handle, Duration::ZERO, &acknowledged), A)
            .unwrap()
    });
    settle(&mut stepper);
    assert_eq!(acknowledged.get(), 30);
}

#[test]
fn work_scheduled_just_before_sleeping_is_run() {
    struct Deferred(Option<ProcessorId>);
    impl WorkerState for Deferred {
        fn before_sleep(&mut self, handle: &Handle) {
            let _ = self.0.take().map(|id| handle.schedule(id, B));
        }
    }
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).worker_state(|_| Deferred(None)));
        let (target, runs) = probe(&handle);
        let id = on_event(&handle, ProcessorOptions::new(), move |cx| {
            cx.worker_state::<Deferred>().unwrap().0 = Some(target)
        });
        for _ in 0..50 {
            handle.schedule(id, A).unwrap();
            assert_eq!(runs.next(), B);
        }
    });
}

#[test]
fn each_worker_has_one_state_which_is_dropped_at_shutdown() {
    struct Owned(#[expect(dead_code)] OnDrop);
    impl WorkerState for Owned {}
    each_size(|workers| {
        let dropped = Counter::default();
        let counted = dropped.clone();
        let (scheduler, handle) =
            start(pool(workers).worker_state(move |_| Owned(counted.token())));
        let lookup = |_: &mut Probe, cx: &mut Context<'_>| {
            (
                cx.worker_state::<Owned>().is_some(),
                cx.worker_state::<WriteBatch>().is_some(),
            )
        };
        assert_eq!(
            handle.request(probe(&handle).0, lookup).unwrap().wait(),
            Ok((true, false))
        );
        scheduler.shutdown();
        assert_eq!(dropped.get(), workers);
    });
}
