use super::super::Reader;
use super::*;
use crate::{Group, GroupOptions};

fn group(stepper: &Stepper, shares: u32) -> Group {
    let options = GroupOptions::new().shares(shares);
    stepper.handle().create_group(options).unwrap()
}

fn catch_up_in(
    rig: &Rig,
    feed: &mut Rangefeed,
    group: &Group,
    history: impl Snapshot,
) -> Result<Subscription, Error> {
    let reader = Reader::new("tenant", at(1));
    reader.set_group(group);
    let permit = rig.hub.catch_up_permit_for(&reader).wait()?;
    feed.register(Registration::new(whole()).catch_up(at(1), permit, history))
}

#[test]
fn a_feed_runs_in_its_own_group_or_else_in_the_hubs() {
    let stepper = Scheduler::builder().build_stepped(1).unwrap();
    let [of_hub, of_range] = [(); 2].map(|()| group(&stepper, 100));
    let hub = Hub::builder().group(&of_hub);
    let hub = hub.build(&stepper.handle(), || NOW).unwrap();
    let mut rig = Rig { stepper, hub };
    let mut ordinary = start(&rig.hub);
    let range = rig.hub.range(whole(), at(1)).group(&of_range);
    let mut own = range.start(NoTransactions, NoTransactions).unwrap();
    rig.settle();
    let groups = [of_hub, of_range, rig.stepper.handle().default_group()];
    for (feed, expected) in [
        (&mut ordinary, [true, false, false]),
        (&mut own, [false, true, false]),
    ] {
        let before = groups.clone().map(|it| it.cpu_time());
        rig.ingest(feed, write("k", 5));
        assert_eq!(
            [0, 1, 2].map(|i| groups[i].cpu_time() > before[i]),
            expected
        );
    }
}

#[test]
fn a_scan_in_its_readers_group_needs_one_processor_while_it_lasts() {
    // The tick, the range and one scan.
    let mut rig = Rig::on(Scheduler::builder().max_processors(3), Hub::builder());
    let (mut feed, tenant) = (start(&rig.hub), group(&rig.stepper, 100));
    for _ in 0..2 {
        let mut scan = || catch_up_in(&rig, &mut feed, &tenant, History::of(&[("a", 2)]));
        let mut subscription = scan().unwrap();
        assert_eq!(scan().err(), Some(Error::Overloaded));
        rig.settle();
        assert_eq!(read(&mut subscription), "a@2 R0");
    }

    let elsewhere = Scheduler::builder().build_stepped(1).unwrap();
    let refusal = catch_up_in(&rig, &mut feed, &group(&elsewhere, 100), History::default());
    assert_eq!(
        refusal.err(),
        Some(Error::Scheduler(crate::Error::ForeignGroup))
    );
    assert_eq!((feed.error(), rig.hub.catch_up_permits_free()), (None, 16));
}

#[test]
fn scans_share_the_blocking_lane_by_their_readers_groups() {
    let mut rig = Rig::new(Hub::builder().scan_page_bytes(1));
    let mut feed = start(&rig.hub);
    let [small, large] = [100, 1000].map(|shares| group(&rig.stepper, shares));
    // All at the start, so that no page waits for its reader.
    let version = |key: u8| Version {
        key: vec![b'a', key].into(),
        timestamp: at(1),
        value: None,
        provisional: false,
    };
    let history = History {
        versions: (0..100).map(version).collect(),
        ..History::default()
    };
    let mut scans = [&small, &small, &large, &large]
        .map(|group| catch_up_in(&rig, &mut feed, group, history.clone()).unwrap());
    let mut ended_at = [0; 4];
    for step in (1..).take_while(|_| rig.stepper.step()) {
        for (scan, ended_at) in scans.iter_mut().zip(&mut ended_at) {
            if read(scan) == "R0" {
                *ended_at = step;
            }
        }
    }
    let [small_first, _, _, large_last] = ended_at;
    assert!(
        0 < large_last && large_last * 3 < small_first * 2,
        "{ended_at:?}"
    );
}
