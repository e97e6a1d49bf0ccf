//! However many registrations a range has, a run keeps to its budget.

use std::task::Context;

use super::readers::WakeCount;
use super::*;

const CROWD: usize = 5000;

/// The most subscribers that one step wakes after `act`, and what the last of them reads.
fn busiest_step(act: impl FnOnce(&mut Option<Rangefeed>)) -> (usize, String) {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut crowd: Vec<_> = (0..CROWD).map(|_| subscribe(&mut feed, whole())).collect();
    rig.settle();
    let wakes = WakeCount::new();
    for subscription in &mut crowd {
        assert_eq!(read(subscription), "R0");
        let cx = &mut Context::from_waker(&wakes.waker);
        assert!(subscription.poll_ready(cx).is_pending());
    }
    let mut feed = Some(feed);
    act(&mut feed);
    let (mut woken, mut busiest) = (0, 0);
    while rig.stepper.step() {
        busiest = busiest.max(wakes.get() - woken);
        woken = wakes.get();
    }
    assert_eq!(woken, CROWD);
    (busiest, read(&mut crowd[CROWD - 1]))
}

#[test]
fn what_concerns_every_registration_is_spread_over_runs() {
    type Act = fn(&mut Rangefeed) -> Result<(), Error>;
    let acts: [(Act, _); 3] = [
        (|feed| feed.disconnect(whole(), Error::Merge), "Merge"),
        (|feed| feed.forward_closed(at(5)), "R5"),
        (|feed| feed.ingest([write("k", 5)]), "k@5"),
    ];
    for (act, expected) in acts {
        let (busiest, seen) = busiest_step(|feed| act(feed.as_mut().unwrap()).unwrap());
        assert_eq!(seen, expected);
        assert!(busiest <= CROWD / 3, "{busiest} for {expected}");
    }
    let (busiest, seen) = busiest_step(|feed| *feed = None);
    assert_eq!(seen, "Closed");
    assert!(busiest <= CROWD / 3, "{busiest}");
}
