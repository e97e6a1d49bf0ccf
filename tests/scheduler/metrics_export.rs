//! Metrics for groups, for windows, and for Prometheus.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use turnwheel::{Group, GroupOptions, Handle, Metrics, ProcessorOptions, Stepper};

use crate::support::*;

fn group(handle: &Handle, name: &str) -> Group {
    handle.create_group(GroupOptions::new().name(name)).unwrap()
}

/// Makes `runs` runs in a group, each after `wait`.
fn run_after(stepper: &mut Stepper, group: &Group, runs: usize, wait: Duration) {
    let handle = stepper.handle();
    let register = |_| on_event(&handle, ProcessorOptions::new().group(group), |_| ());
    let ids: Vec<_> = (0..runs).map(register).collect();
    handle.schedule_many(&ids, A);
    stepper.advance(wait);
    settle(stepper);
}

/// The series of a page. Checks that none comes twice, and that each follows its one `TYPE` line.
fn parse(metrics: &Metrics) -> BTreeMap<String, f64> {
    let page = metrics.to_prometheus();
    let (mut series, mut families, mut family) = (BTreeMap::new(), HashSet::new(), "");
    for line in page.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (name, value) = line.rsplit_once(' ').unwrap();
        if let Some(name) = name.strip_prefix("# TYPE ") {
            assert!(families.insert(name), "{line}");
            family = name;
        } else {
            assert!(name.starts_with(family), "{line}");
            let earlier = series.insert(name.to_owned(), value.parse().unwrap());
            assert_eq!(earlier, None, "{line}");
        }
    }
    series
}

#[test]
fn each_group_has_its_own_time_runs_and_waits() {
    let (mut stepper, handle) = stepped(pool(2));
    let waits = [MS / 1000, 3 * MS, 700 * MS, 100_000 * MS];
    let groups = waits.map(|_| group(&handle, "tenant"));
    groups[0].set_shares(7).unwrap();
    for (group, wait) in groups.iter().zip(waits) {
        run_after(&mut stepper, group, 50, wait);
    }
    let metrics = handle.metrics();
    let default = &metrics.groups[0];
    assert_eq!((default.id, default.runs, default.shares), (0, 0, 100));
    assert_eq!((metrics.groups.len(), metrics.groups[1].shares), (5, 7));
    for ((seen, group), wait) in metrics.groups[1..].iter().zip(&groups).zip(waits) {
        assert_eq!((seen.runs, seen.cpu_time), (50, group.cpu_time()));
        let median = seen.queue_wait.quantile(0.5);
        assert!(median.abs_diff(wait) <= wait / 8, "{median:?} for {wait:?}");
    }
    let busy: Duration = metrics.workers.iter().map(|worker| worker.busy).sum();
    assert_eq!(busy, 200 * MS / 1000, "a microsecond for each run");
}

#[test]
fn a_new_group_inherits_nothing_from_those_that_have_ended() {
    let (mut stepper, handle) = stepped(pool(1));
    for made in 1..200 {
        let group = group(&handle, "short-lived");
        let groups = handle.metrics().groups;
        let [_, new] = &groups[..] else {
            panic!("{groups:?}")
        };
        assert_eq!((new.id, new.runs, new.queue_wait.samples()), (made, 0, 0));
        run_after(&mut stepper, &group, 2, MS);
        handle.broadcast(STOPPED);
        settle(&mut stepper);
    }
}

#[test]
fn a_window_has_only_its_own_counts_and_the_present_depths() {
    let (mut stepper, handle) = stepped(pool(1));
    let old = group(&handle, "old");
    run_after(&mut stepper, &old, 30, 900 * MS);
    let (id, _) = probe(&handle);
    drop(handle.request(id, |_: &mut Probe, _| ()).unwrap());
    settle(&mut stepper);
    let earlier = handle.metrics();

    run_after(&mut stepper, &old, 20, 2 * MS);
    run_after(&mut stepper, &group(&handle, "new"), 10, 2 * MS);
    let now = handle.metrics();
    let recent = now.since(&earlier);
    assert_eq!((recent.elapsed, recent.processors), (4 * MS, 61));
    assert_eq!((recent.workers[0].runs, recent.requests), (30, 0));
    assert!(recent.groups.iter().map(|it| it.runs).eq([0, 20, 10]));
    for waits in [&recent.queue_wait, &recent.groups[1].queue_wait] {
        assert!(waits.samples() > 0 && waits.max() < 3 * MS, "{waits:?}");
    }

    let foreign = stepped(pool(3)).1.metrics();
    for empty in [now.since(&now), earlier.since(&now), foreign.since(&now)] {
        assert!(empty.workers.iter().all(|worker| worker.runs == 0));
        assert_eq!(empty.queue_wait.max(), Duration::ZERO);
    }
}

#[test]
fn a_window_shows_a_few_long_waits_after_many_quick_runs() {
    each_pool(|handle| {
        let (quick, runs) = (Default::default(), Counter::default());
        let flood = always_ready(handle, ProcessorOptions::new(), &quick);
        eventually(|| quick.load(Ordering::SeqCst) > 50_000);
        handle.stop(flood).unwrap();
        eventually(|| handle.metrics().processors == 0);
        let earlier = handle.metrics();

        let blocked = block_all(handle);
        for _ in 0..20 {
            let id = counting(handle, ProcessorOptions::new(), &runs);
            handle.schedule(id, A).unwrap();
        }
        std::thread::sleep(100 * MS);
        drop(blocked);
        runs.wait_for(20);
        eventually(|| handle.metrics().since(&earlier).queue_wait.quantile(0.9) >= 99 * MS);
    });
}

#[test]
fn buckets_are_cumulative_and_hold_each_run_on_the_right_side() {
    let (mut stepper, handle) = stepped(pool(1));
    let (tenant, edge) = (group(&handle, "t"), Duration::from_nanos(1 << 20));
    let step = Duration::from_nanos(64);
    for wait in [edge - step, edge + step, edge + step, 60_000 * MS] {
        run_after(&mut stepper, &tenant, 1, wait);
    }
    let series = parse(&handle.metrics());
    let labels = r#"group="t",group_id="1""#;
    for (le, runs) in [
        ("0.000262144", 0.0),
        ("0.001048576", 1.0),
        ("0.004194304", 3.0),
        ("17.179869184", 3.0),
        ("+Inf", 4.0),
    ] {
        let pool = format!("turnwheel_queue_wait_seconds_bucket{{le=\"{le}\"}}");
        let own = format!("turnwheel_group_queue_wait_seconds_bucket{{{labels},le=\"{le}\"}}");
        assert_eq!([series[&pool], series[&own]], [runs; 2], "{le}");
    }
    assert_eq!(series["turnwheel_queue_wait_seconds_count"], 4.0);
    assert!((series["turnwheel_queue_wait_seconds_sum"] - 60.0).abs() < 0.6);
    assert_eq!(series["turnwheel_runs_total"], 4.0);
    assert_eq!(series[r#"turnwheel_worker_runs_total{worker="0"}"#], 4.0);
}

#[test]
fn group_names_stay_text_and_never_give_one_series_twice() {
    let (_stepper, handle) = stepped(pool(2));
    let _named = ["a\"} 1\n\\n é", "default", "", "twin", "twin"].map(|name| group(&handle, name));
    let _unnamed = [(); 2].map(|()| handle.create_group(GroupOptions::new()).unwrap());
    let series = parse(&handle.metrics());
    let is_shares = |name: &&String| name.starts_with("turnwheel_group_shares");
    assert_eq!(series.keys().filter(is_shares).count(), 8);
    let escaped = r#"turnwheel_group_shares{group="a\"} 1\n\\n é",group_id="1"}"#;
    assert_eq!(series[escaped], 100.0);
}
