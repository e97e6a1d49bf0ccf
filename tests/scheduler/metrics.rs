//! Metrics count what happened, and can be read at any time.

use std::time::Duration;

use turnwheel::{Metrics, ProcessorOptions, WorkerMetrics, WorkerState, mailbox};

use crate::support::*;

fn total(metrics: &Metrics, field: fn(&WorkerMetrics) -> u64) -> u64 {
    metrics.workers.iter().map(field).sum()
}

#[test]
fn a_new_scheduler_has_zeros_to_show() {
    let (_stepper, handle) = stepped(pool(3));
    let metrics = handle.metrics();
    assert_eq!(
        (
            metrics.workers.len(),
            metrics.processors,
            total(&metrics, |worker| worker.runs)
        ),
        (3, 0, 0)
    );
    for latencies in [&metrics.queue_wait, &metrics.run_time] {
        assert_eq!(latencies.samples(), 0);
        assert_eq!(
            [latencies.mean(), latencies.max(), latencies.quantile(0.5)],
            [Duration::ZERO; 3]
        );
    }
}

#[test]
fn runs_depth_and_processors_are_exact_and_readable_while_every_worker_is_stuck() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (runs, blocked) = (Counter::default(), block_all(&handle));
        for number in 0..100 {
            handle
                .schedule(
                    counting(
                        &handle,
                        ProcessorOptions::new().priority(number < 10),
                        &runs,
                    ),
                    A,
                )
                .unwrap();
        }
        let metrics = handle.metrics();
        let depth = total(&metrics, |worker| worker.queue_depth as u64);
        assert_eq!(
            (metrics.processors, depth, metrics.priority_queue_depth),
            (100 + workers, 90, 10)
        );
        drop(blocked);
        runs.wait_for(100);
        eventually(|| total(&handle.metrics(), |worker| worker.runs) == 100 + workers as u64);
        assert_eq!(total(&handle.metrics(), |worker| worker.priority_runs), 10);
        eventually(|| {
            handle
                .metrics()
                .workers
                .iter()
                .all(|worker| worker.sleeps > 0 && worker.queue_depth == 0)
        });

        scheduler.shutdown();
        let metrics = handle.metrics();
        assert_eq!(
            (metrics.processors, total(&metrics, |worker| worker.runs)),
            (0, 2 * (100 + workers as u64))
        );
    });
}

#[test]
fn steals_and_stalls_are_counted() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2).stall_threshold(MS));
        let (runs, _blocked) = (Counter::default(), block_workers(&handle, 1));
        (0..2).for_each(|shard| {
            handle
                .schedule(counting(&handle, on_shard(shard), &runs), A)
                .unwrap()
        });
        runs.wait_for(2);
        eventually(|| {
            total(&handle.metrics(), |worker| worker.steals) > 0 && handle.metrics().stalls > 0
        });
    });
}

#[test]
fn waiting_and_running_are_timed_apart() {
    // On the virtual clock a run takes no time, and the wait is what the test makes it.
    let (mut stepper, handle) = stepped(pool(1));
    let ids: Vec<_> = (0..2000)
        .map(|_| on_event(&handle, ProcessorOptions::new(), |_| ()))
        .collect();
    for _ in 0..5 {
        ids.iter().for_each(|&id| handle.schedule(id, A).unwrap());
        stepper.advance(500 * MS);
        settle(&mut stepper);
    }
    let Metrics {
        queue_wait,
        run_time,
        ..
    } = handle.metrics();
    assert!(
        (1..2000).contains(&queue_wait.samples()),
        "{} samples of 10,000 runs",
        queue_wait.samples()
    );
    for wait in [
        queue_wait.quantile(0.5),
        queue_wait.mean(),
        queue_wait.max(),
    ] {
        assert!(wait.abs_diff(500 * MS) < 25 * MS, "{wait:?}");
    }
    assert!(run_time.samples() > 0 && run_time.max() < MS);
    for odd in [-1.0, 2.0, f64::NAN, f64::INFINITY] {
        assert!(queue_wait.quantile(odd) <= queue_wait.max());
    }
}

#[test]
fn run_time_and_wait_are_sampled_on_real_threads() {
    each_pool(|handle| {
        let (runs, work) = (Counter::default(), Duration::from_micros(20));
        let register = |_| {
            let runs = runs.clone();
            on_event(handle, ProcessorOptions::new(), move |_| {
                busy_for(work);
                runs.add(1);
            })
        };
        let ids: Vec<_> = (0..20_000).map(register).collect();
        let blocked = block_all(handle);
        ids.iter().for_each(|&id| handle.schedule(id, A).unwrap());
        busy_for(5 * MS);
        drop(blocked);
        runs.wait_for(ids.len());
        eventually(|| {
            handle.metrics().run_time.samples() > 0 && handle.metrics().queue_wait.samples() > 0
        });
        assert!(handle.metrics().run_time.quantile(0.5) >= work * 9 / 10);
        assert!(handle.metrics().queue_wait.max() >= 4 * MS);
    });
}

#[test]
fn each_service_is_counted() {
    struct Batch;
    impl WorkerState for Batch {}
    let (mut stepper, handle) = stepped(
        pool(1)
            .tick_period(MS)
            .worker_state(|_| Batch)
            .on_report(drop),
    );
    let (id, _) = probe_with(&handle, ProcessorOptions::new().ticks(true));
    handle
        .schedule(
            on_event(&handle, ProcessorOptions::new(), |_| panic!("in a run")),
            A,
        )
        .unwrap();
    (0..2).for_each(|_| drop(handle.request(id, |_: &mut Probe, _| ()).unwrap()));
    (0..3).for_each(|_| drop(handle.spawn_blocking(id, A, |_| ()).unwrap()));
    let timers =
        [MS, MS, MS, MS, MS, HOUR].map(|delay| handle.schedule_after(id, A, delay).unwrap());
    handle.cancel_timer(timers[0]);
    let (sender, _receiver) = mailbox::Builder::new(1).build(&handle, id, DATA);
    assert_eq!((0..6).filter(|_| sender.send(()).is_err()).count(), 5);
    let before = handle.metrics();
    assert_eq!(
        (before.timers_pending, before.jobs_queued, before.jobs_done),
        (5, 3, 0)
    );

    for _ in 0..6 {
        stepper.advance(MS);
        settle(&mut stepper);
    }
    let after = handle.metrics();
    assert_eq!(
        [
            after.panics,
            after.requests,
            after.jobs_done,
            after.timers_fired,
            after.mailbox_refusals,
            after.ticks
        ],
        [1, 2, 3, 4, 5, 6]
    );
    assert_eq!(
        [
            after.processors,
            after.timers_pending,
            after.jobs_queued,
            after.jobs_running
        ],
        [1, 1, 0, 0]
    );
    assert!(after.workers[0].batches >= 6);
}

#[test]
fn a_job_counts_as_running_while_it_runs() {
    each_pool(|handle| {
        let inner = handle.clone();
        let job = handle.spawn_blocking(probe(handle).0, A, move |_| inner.metrics().jobs_running);
        assert_eq!(job.unwrap().wait(), Ok(1));
    });
}

#[test]
fn counters_never_fall_while_the_pool_is_busy() {
    each_pool(|handle| {
        let hot_runs = std::sync::Arc::default();
        (0..50).for_each(|_| _ = always_ready(handle, ProcessorOptions::new(), &hot_runs));
        let mut last = (0, 0);
        while last.0 < 20_000 || last.1 == 0 {
            let metrics = handle.metrics();
            let now = (
                total(&metrics, |worker| worker.runs),
                metrics.run_time.samples(),
            );
            assert!(
                now.0 >= last.0 && now.1 >= last.1,
                "{last:?} fell to {now:?}"
            );
            last = now;
        }
    });
}
