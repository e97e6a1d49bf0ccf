//! The priority lane: its wait does not grow with the backlog, and ordinary work keeps a share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use turnwheel::{Error, Handle, ProcessorId, ProcessorOptions, mailbox};

use crate::support::*;
use crate::tenants::*;

/// The most ordinary runs that may go ahead of a priority one, whatever the backlog.
const BOUND: usize = 64;

fn urgent() -> ProcessorOptions {
    ProcessorOptions::new().priority(true)
}

#[test]
fn the_wait_does_not_grow_with_the_backlog() {
    each_pool(|handle| {
        let runs = Arc::default();
        for added in [100, 10_000] {
            (0..added).for_each(|_| _ = always_ready(handle, ProcessorOptions::new(), &runs));
            // The median: a priority run that the OS holds up uses the lane's part of the time.
            let mut waits = [(); 11].map(|()| worst_wait(handle, urgent(), &runs, 1));
            let wait = *waits.select_nth_unstable(5).1;
            // With more workers, the others go on counting while the OS holds one back.
            assert!(
                handle.workers() > 1 || wait <= BOUND,
                "{wait} ordinary runs went ahead"
            );
        }
    });
}

#[test]
fn every_route_to_a_priority_processor_passes_the_backlog() {
    type Route = fn(&Handle, ProcessorId);
    let routes: [(&str, Route); 7] = [
        ("schedule", |handle, id| handle.schedule(id, B).unwrap()),
        ("schedule_many", |handle, id| {
            _ = handle.schedule_many(&[id], B)
        }),
        ("broadcast", |handle, _| handle.broadcast(B)),
        ("timer", |handle, id| {
            _ = handle.schedule_after(id, B, MS).unwrap()
        }),
        ("tick", |handle, id| handle.set_ticks(id, true).unwrap()),
        ("mailbox", |handle, id| {
            let (sender, _receiver) = mailbox::Builder::new(1).build(handle, id, B);
            sender.try_send(()).unwrap();
        }),
        ("run", |handle, id| {
            handle
                .schedule(
                    on_event(handle, urgent(), move |cx| cx.schedule(id, B).unwrap()),
                    B,
                )
                .unwrap()
        }),
    ];
    for workers in [1, 3] {
        for (name, route) in routes {
            let (mut stepper, handle) = stepped(pool(workers).tick_period(MS));
            let runs = Arc::<AtomicUsize>::default();
            (0..5000).for_each(|_| _ = always_ready(&handle, ProcessorOptions::new(), &runs));
            let (id, log) = probe_with(&handle, urgent());
            route(&handle, id);
            stepper.advance(MS);
            while log.so_far().is_empty() {
                assert!(stepper.step());
            }
            let wait = runs.load(SeqCst);
            assert!(
                wait <= workers * BOUND,
                "{wait} ordinary runs went ahead of a {name} on {workers} workers"
            );
        }
    }
}

#[test]
fn a_priority_processor_passes_a_broadcast_in_progress() {
    let (mut stepper, handle) = stepped(pool(1));
    let runs = Counter::default();
    (0..5000).for_each(|_| _ = counting(&handle, ProcessorOptions::new(), &runs));
    handle.broadcast(A);
    let (id, log) = probe_with(&handle, urgent());
    while runs.get() < 4000 {
        let before = runs.get();
        handle.schedule(id, B).unwrap();
        while log.so_far().is_empty() {
            assert!(stepper.step());
        }
        assert!(runs.get() - before <= BOUND);
        assert!(stepper.step());
    }
}

#[test]
fn ordinary_work_keeps_a_share_under_a_priority_flood() {
    let (mut stepper, handle) = stepped(pool(1));
    let [flood, ordinary] = [(); 2].map(|()| Arc::<AtomicUsize>::default());
    (0..500).for_each(|_| _ = always_ready(&handle, urgent(), &flood));
    always_ready(&handle, ProcessorOptions::new(), &ordinary);
    assert!(!stepper.run_until_idle(10_000));
    let (flood, ordinary) = (flood.load(SeqCst), ordinary.load(SeqCst));
    assert!(
        flood >= ordinary && (ordinary + 1) * 4 >= flood,
        "{ordinary} ordinary runs to {flood} priority runs"
    );
}

#[test]
fn ordinary_events_and_broadcasts_get_through_a_priority_flood() {
    each_pool(|handle| {
        let (flood, runs) = (Arc::default(), Counter::default());
        (0..100).for_each(|_| _ = always_ready(handle, urgent(), &flood));
        let ids: Vec<_> = (0..500)
            .map(|_| counting(handle, ProcessorOptions::new(), &runs))
            .collect();
        handle.schedule_many(&ids, A);
        runs.wait_for(500);
        handle.broadcast(B);
        runs.wait_for(1000);
    });
}

#[test]
fn the_lanes_limit_is_four_fifths_of_the_time_whatever_the_runs_cost() {
    for (urgent_cost, ordinary_cost) in [(1, 1), (1, 500), (500, 1)] {
        let (mut stepper, handle) = stepped(pool(1));
        let groups = [1, 10_000].map(|shares| with_shares(&handle, shares));
        (0..5).for_each(|_| _ = hog(&handle, urgent().group(&groups[0]), urgent_cost));
        hog(&handle, member(&groups[1]), ordinary_cost);
        assert_parts(&mut stepper, &groups, &[0.8, 0.2]);
    }
}

#[test]
fn a_burst_of_quick_priority_runs_waits_for_one_slow_ordinary_run() {
    let (mut stepper, handle) = stepped(pool(1));
    hog(&handle, ProcessorOptions::new(), 1000);
    let runs = Counter::default();
    let burst: Vec<_> = (0..1000)
        .map(|_| counting(&handle, urgent(), &runs))
        .collect();
    handle.schedule_many(&burst, A);
    assert!(!stepper.run_until_idle(1001));
    assert_eq!(runs.get(), 1000);
}

#[test]
fn a_processor_moves_into_the_lane_and_out_again() {
    let (mut stepper, handle) = stepped(pool(1));
    let others = Arc::<AtomicUsize>::default();
    (0..1000).for_each(|_| _ = always_ready(&handle, ProcessorOptions::new(), &others));
    let (id, runs) = probe(&handle);
    for priority in [true, false, true, true, false] {
        handle.set_priority(id, priority).unwrap();
        let before = others.load(SeqCst);
        handle.schedule(id, B).unwrap();
        while runs.so_far().is_empty() {
            assert!(stepper.step());
        }
        assert_eq!(others.load(SeqCst) - before <= 1, priority);
    }
    handle.stop(id).unwrap();
    assert_eq!(handle.set_priority(id, true), Err(Error::Gone));
}

#[test]
fn the_lane_has_room_for_all_who_join_it_while_they_wait_or_run() {
    each_pool(|handle| {
        let runs = Counter::default();
        let flip = |number: usize| {
            let (runs, mut left) = (runs.clone(), 20);
            on_event(handle, ProcessorOptions::new(), move |cx| {
                left -= 1;
                runs.add(1);
                (cx.handle()
                    .set_priority(cx.id(), !(number + left).is_multiple_of(3)))
                .unwrap();
                cx.schedule(cx.id(), if left > 0 { A } else { STOPPED })
                    .unwrap();
            })
        };
        for number in 0..1000 {
            handle.schedule(flip(number), A).unwrap();
        }
        runs.wait_for(20_000);
    });
}
