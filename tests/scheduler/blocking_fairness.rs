//! How owners and groups share the blocking lane.

use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};

use turnwheel::{Error, Group, GroupOptions, Handle, ProcessorId, ProcessorOptions, Report};

use crate::support::*;

fn group(handle: &Handle, options: GroupOptions) -> Group {
    handle.create_group(options).unwrap()
}

fn owner_in(handle: &Handle, group: &Group) -> ProcessorId {
    on_event(handle, ProcessorOptions::new().group(group), |_| ())
}

fn owner(handle: &Handle) -> ProcessorId {
    owner_in(handle, &handle.default_group())
}

/// Queues jobs that log their owner as they run.
fn queue(handle: &Handle, owner: ProcessorId, jobs: usize, log: &mpsc::Sender<ProcessorId>) {
    for _ in 0..jobs {
        let log = log.clone();
        let job = move |_: &_| _ = log.send(owner);
        handle.spawn_blocking(owner, DONE, job).unwrap();
    }
}

fn hold(handle: &Handle, owner: ProcessorId, jobs: usize, gate: &Gate) {
    for _ in 0..jobs {
        let gate = gate.clone();
        let job = move |_: &_| gate.pass();
        handle.spawn_blocking(owner, DONE, job).unwrap();
    }
}

fn count(order: &[ProcessorId], owners: &[ProcessorId]) -> usize {
    order.iter().filter(|id| owners.contains(id)).count()
}

#[test]
fn a_newcomer_gets_the_next_free_thread_ahead_of_a_flood() {
    for has_own_group in [false, true] {
        watchdog(move || {
            let (_scheduler, handle) = start(pool(1).blocking_threads(1));
            let (gate, (sender, order)) = (Gate::default(), log());
            let (key, flooder) = (gate.key(), owner(&handle));
            hold(&handle, flooder, 1, &gate);
            queue(&handle, flooder, 1600, &sender);
            gate.arrived.wait_for(1);
            let newcomer = match has_own_group {
                true => owner_in(&handle, &group(&handle, GroupOptions::new())),
                false => owner(&handle),
            };
            queue(&handle, newcomer, 1, &sender);
            drop(key);
            assert_eq!(order.next(), newcomer);
        });
    }
}

#[test]
fn one_owner_leaves_a_thread_to_the_others() {
    for threads in [2, 3, 16] {
        watchdog(move || {
            let (_scheduler, handle) = start(pool(1).blocking_threads(threads));
            let gate = Gate::default();
            let key = gate.key();
            hold(&handle, owner(&handle), 100, &gate);
            gate.arrived.wait_for(threads - 1);
            for _ in 0..3 {
                let job = handle.spawn_blocking(owner(&handle), DONE, |_| 7);
                assert_eq!(job.unwrap().wait(), Ok(7));
            }
            assert_eq!(gate.arrived.get(), threads - 1);
            drop(key);
            gate.arrived.wait_for(100);
        });
    }
}

#[test]
fn as_many_owners_as_threads_run_at_once_in_one_group_or_many() {
    for (groups, is_background) in [(1, false), (1, true), (3, false), (8, true)] {
        watchdog(move || {
            let (_scheduler, handle) = start(pool(1).blocking_threads(8));
            let options = GroupOptions::new().background(is_background);
            let groups = Vec::from_iter((0..groups).map(|_| group(&handle, options.clone())));
            let barrier = Arc::new(Barrier::new(8));
            let meet = |group| {
                let barrier = Arc::clone(&barrier);
                let job = move |_: &_| barrier.wait().is_leader();
                handle.spawn_blocking(owner_in(&handle, group), DONE, job)
            };
            let jobs = Vec::from_iter(groups.iter().cycle().take(8).map(meet));
            let leaders = jobs.into_iter().map(|job| job.unwrap().wait().unwrap());
            assert_eq!(leaders.filter(|&is_leader| is_leader).count(), 1);
        });
    }
}

#[test]
fn shares_count_whatever_the_number_of_owners_and_owners_take_turns() {
    let (mut stepper, handle) = stepped(pool(2));
    let [large, small] = [300, 100].map(|it| group(&handle, GroupOptions::new().shares(it)));
    let (lone, (sender, order)) = (owner_in(&handle, &large), log());
    let crowd = [(); 10].map(|()| owner_in(&handle, &small));
    (crowd.iter()).for_each(|&id| queue(&handle, id, 100, &sender));
    queue(&handle, lone, 1000, &sender);
    settle(&mut stepper);
    let mut order = order.so_far();
    assert!(count(&order[..400], &[lone]).abs_diff(300) <= 1);
    order.retain(|&id| id != lone);
    assert_eq!(order, crowd.repeat(100));
}

#[test]
fn shares_count_time_and_not_jobs() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1).blocking_threads(1));
        let (gate, (sender, spans)) = (Gate::default(), log());
        let key = gate.key();
        hold(&handle, owner(&handle), 1, &gate);
        gate.arrived.wait_for(1);
        for (is_slow, jobs) in [(true, 2), (false, 20)] {
            let id = owner_in(&handle, &group(&handle, GroupOptions::new()));
            for _ in 0..jobs {
                let sender = sender.clone();
                let job = move |_: &_| {
                    let _ = sender.send((is_slow, Instant::now()));
                    std::thread::sleep(u32::from(is_slow) * 200 * MS);
                };
                handle.spawn_blocking(id, DONE, job).unwrap();
            }
        }
        drop(key);
        let starts = Vec::from_iter((0..22).map(|_| spans.next()));
        assert!(starts[0].0 && !starts[1].0);
        // The second slow job is last, unless the machine has made the quick ones as slow.
        let second = starts.iter().rposition(|&(is_slow, _)| is_slow).unwrap();
        assert!(second == 21 || starts[second].1 - starts[0].1 >= 400 * MS);
    });
}

#[test]
fn a_group_saves_up_nothing_and_waiting_jobs_follow_their_owner() {
    let (mut stepper, handle) = stepped(pool(1));
    let (late, (sender, order)) = (group(&handle, GroupOptions::new()), log());
    let (steady, latecomer) = (owner(&handle), owner_in(&handle, &late));
    let mut next = |jobs| {
        (0..jobs).for_each(|_| assert!(stepper.step()));
        count(&order.so_far(), &[latecomer])
    };
    queue(&handle, latecomer, 1, &sender);
    queue(&handle, steady, 2000, &sender);
    assert_eq!(next(500), 1);
    queue(&handle, latecomer, 1000, &sender);
    assert!(next(100).abs_diff(50) <= 1);
    late.set_shares(900).unwrap();
    assert!(next(100).abs_diff(90) <= 5);
    let background = group(&handle, GroupOptions::new().background(true));
    handle.set_group(latecomer, &background).unwrap();
    assert_eq!(next(99), 0);
    assert_eq!(next(901), 10);
    handle.stop(steady).unwrap();
    settle(&mut stepper);
    assert!(count(&order.so_far(), &[latecomer]) > 800);
}

#[test]
fn a_seed_fixes_the_order_and_every_job_of_a_live_owner_runs() {
    let simulate = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stepper = pool(3).build_stepped(seed).unwrap();
        let (handle, (sender, order)) = (stepper.handle(), log());
        let options = |number| GroupOptions::new().background(number == 0);
        let groups = [0, 1, 2, 3].map(|number| group(&handle, options(number)));
        let mut owners = [0, 1, 2, 3, 1, 2].map(|it| (owner_in(&handle, &groups[it]), 0));
        for _ in 0..500 {
            let (id, jobs) = &mut owners[random.usize(..6)];
            let group = &groups[random.usize(..4)];
            match random.u8(..20) {
                0 => handle.set_group(*id, group).unwrap(),
                1 => group.set_shares(random.u32(1..=10_000)).unwrap(),
                2 => {
                    handle.stop(*id).unwrap();
                    (*id, *jobs) = (owner_in(&handle, group), 0);
                }
                3..8 => {
                    queue(&handle, *id, 3, &sender);
                    *jobs += 3;
                }
                _ => _ = stepper.step(),
            }
        }
        settle(&mut stepper);
        let order = order.so_far();
        (owners.iter()).for_each(|&(id, jobs)| assert_eq!(count(&order, &[id]), jobs));
        Vec::from_iter(order.iter().map(ProcessorId::to_string))
    };
    (0..20).for_each(|seed| assert_eq!(simulate(seed), simulate(seed), "seed {seed}"));
}

#[test]
fn greedy_owners_leave_room_in_the_queue_which_still_has_a_limit() {
    let (_stepper, handle) = stepped(pool(1).max_jobs(64));
    let fill = |_| {
        let id = owner(&handle);
        let refusals = (0..).map(|_| handle.spawn_blocking(id, DONE, |_| ()).err());
        refusals
            .take_while(|it| *it != Some(Error::TooManyJobs))
            .count()
    };
    let accepted = Vec::from_iter((0..9).map(fill));
    assert_eq!(accepted, [64, 32, 16, 8, 4, 2, 1, 1, 0]);
}

#[test]
fn the_limit_on_jobs_is_exact_while_no_owner_has_more_than_its_part() {
    for (limit, owners) in [(1, 2), (10, 100), (64, 2), (64, 5)] {
        let (mut stepper, handle) = stepped(pool(1).max_jobs(limit));
        let owners = Vec::from_iter((0..owners).map(|_| owner(&handle)));
        for _ in 0..2 {
            let in_turn = owners.iter().cycle().take(1000);
            let accepted = in_turn.filter(|&&id| handle.spawn_blocking(id, DONE, |_| ()).is_ok());
            assert_eq!(accepted.count(), limit);
            settle(&mut stepper);
        }
    }
}

#[cfg(feature = "metrics")]
#[test]
fn the_many_jobs_of_a_stopped_owner_leave_the_lane_a_few_at_a_time() {
    watchdog(|| {
        const MANY: usize = 5000;
        let (_scheduler, handle) = start(pool(1).blocking_threads(1));
        let (gate, (sender, left)) = (Gate::default(), log());
        let (_key, id) = (gate.key(), owner(&handle));
        hold(&handle, owner(&handle), 1, &gate);
        gate.arrived.wait_for(1);
        let inner = handle.clone();
        let first = OnDrop::new(move || _ = sender.send(inner.metrics().jobs_queued));
        let spawn = |held: Option<OnDrop>| handle.spawn_blocking(id, DONE, move |_| drop(held));
        let mut jobs = vec![spawn(Some(first))];
        jobs.extend((1..MANY).map(|_| spawn(None)));
        handle.stop(id).unwrap();
        assert!(left.next() > MANY - 1000);
        for job in jobs {
            assert_eq!(job.unwrap().wait(), Err(Error::Gone));
        }
    });
}

type Wait = fn(turnwheel::Reply<u32>) -> Result<u32, Error>;

/// Has a job on every thread that its owners may hold, and lets each wait for a job of its own.
fn wait_on_every_thread(threads: usize, owners: usize, wait: Wait) -> Vec<Result<u32, Error>> {
    let (_scheduler, handle) = start(pool(1).blocking_threads(threads));
    let parents = if owners == 1 { threads - 1 } else { threads }.max(1);
    let owners = Vec::from_iter((0..owners).map(|_| owner(&handle)));
    let barrier = Arc::new(Barrier::new(parents));
    let parent = |&id| {
        let (inner, barrier) = (handle.clone(), Arc::clone(&barrier));
        let job = move |_: &_| {
            barrier.wait();
            wait(inner.spawn_blocking(id, DONE, |_| 7)?)
        };
        handle.spawn_blocking(id, DONE, job).unwrap()
    };
    let jobs = Vec::from_iter(owners.iter().cycle().take(parents).map(parent));
    jobs.into_iter().map(|job| job.wait().unwrap()).collect()
}

#[test]
fn jobs_that_wait_for_jobs_on_every_thread_finish_or_are_refused() {
    for (threads, owners) in [(1, 1), (2, 1), (16, 1), (16, 2), (16, 16)] {
        watchdog(move || {
            for wait in [turnwheel::Reply::wait, futures_lite::future::block_on] as [Wait; 2] {
                let results = wait_on_every_thread(threads, owners, wait);
                assert!(results.iter().all(|&it| it == Ok(7)), "{results:?}");
            }
            let mut results = wait_on_every_thread(threads, owners, |mut it| it.wait_timeout(HOUR));
            results.retain(Result::is_err);
            assert_eq!(results, [Err(Error::WouldDeadlock)]);
        });
    }
}

#[test]
fn a_job_run_by_its_waiter_raises_its_flag_and_keeps_its_panic_to_itself() {
    watchdog(|| {
        let (builder, reports) = with_reports(pool(1).blocking_threads(1));
        let (_scheduler, handle) = start(builder);
        let (inner, (other, runs)) = (handle.clone(), probe(&handle));
        let parent = move |_: &_| {
            inner
                .spawn_blocking::<()>(other, B, |_| panic!("in a job"))?
                .wait()
        };
        let job = handle.spawn_blocking(owner(&handle), DONE, parent);
        assert_eq!(job.unwrap().wait(), Ok(Err(Error::Panicked)));
        assert_eq!(runs.next(), B);
        assert!(matches!(reports.recv(), Ok(Report::Panic { id, .. }) if id == Some(other)));
    });
}

#[test]
fn a_chain_of_waiting_jobs_has_a_limit() {
    fn descend(handle: Handle, id: ProcessorId, left: u32) -> Result<(), Error> {
        let inner = handle.clone();
        match left {
            0 => Ok(()),
            _ => {
                (handle.spawn_blocking(id, DONE, move |_| descend(inner, id, left - 1))?).wait()?
            }
        }
    }
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1).blocking_threads(1));
        let results = [32, 33].map(|depth| descend(handle.clone(), owner(&handle), depth));
        assert_eq!(results, [Ok(()), Err(Error::WouldDeadlock)]);
    });
}

#[test]
fn stalled_jobs_that_hold_all_that_they_can_are_reported_once() {
    const THRESHOLD: Duration = Duration::from_millis(20);
    // Three owners hold the three threads; or one holds the two that it may, and has another job.
    for (owners, jobs, running) in [(3, 1, 3), (1, 3, 2)] {
        watchdog(move || {
            let builder = pool(1).blocking_threads(3).stall_threshold(THRESHOLD);
            let (builder, reports) = with_reports(builder);
            let ((_scheduler, handle), gate) = (start(builder), Gate::default());
            let _key = gate.key();
            let ids = Vec::from_iter((0..owners).map(|_| owner(&handle)));
            (ids.iter()).for_each(|&id| hold(&handle, id, jobs, &gate));
            let is_of_lane = |report: &Report| matches!(report, Report::LaneStalled { .. });
            let report = reports.iter().find(is_of_lane).unwrap();
            let Report::LaneStalled {
                owners,
                waiting,
                elapsed,
                ..
            } = &report
            else {
                panic!("{report}");
            };
            assert_eq!((count(owners, &ids), *waiting), (running, 3 - running));
            assert!(*elapsed >= THRESHOLD);
            hold(&handle, ids[0], 1, &gate);
            std::thread::sleep(3 * THRESHOLD);
            assert_eq!(reports.try_iter().find(is_of_lane), None);
        });
    }
}
