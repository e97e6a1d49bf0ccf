//! What the tests of groups share.

use std::time::Duration;

use turnwheel::{
    Context, Events, Group, GroupOptions, Handle, ProcessorId, ProcessorOptions, Stepper, mailbox,
};

use crate::support::*;

type Route = fn(&Handle, ProcessorId);

/// The ways to make a processor ready at once.
pub const ROUTES: [(&str, Route); 5] = [
    ("schedule", |handle, id| handle.schedule(id, B).unwrap()),
    ("schedule_many", |handle, id| {
        _ = handle.schedule_many(&[id], B)
    }),
    ("broadcast", |handle, _| handle.broadcast(B)),
    ("mailbox", |handle, id| {
        let (sender, _receiver) = mailbox::Builder::new(1).build(handle, id, B);
        sender.try_send(()).unwrap();
    }),
    ("run", |handle, id| {
        let wake =
            move |_: Events, cx: &mut Context<'_>| cx.schedule(id, B).map_or(DONE, |()| DONE);
        let waker = handle.register_with(ProcessorOptions::new().priority(true), wake);
        handle.stop(waker.unwrap()).unwrap();
    }),
];

pub fn with_shares(handle: &Handle, shares: u32) -> Group {
    (handle.create_group(GroupOptions::new().shares(shares))).unwrap()
}

pub fn member(group: &Group) -> ProcessorOptions {
    ProcessorOptions::new().group(group)
}

/// Makes the present run of step mode cost this much in all, whatever its budget.
pub fn spend(cx: &mut Context<'_>, micros: u32) {
    (1..micros).for_each(|_| _ = cx.has_budget());
}

/// Starts a processor that is always ready, and whose runs cost this much in step mode.
pub fn hog(handle: &Handle, options: ProcessorOptions, micros: u32) -> ProcessorId {
    let processor = move |_: Events, cx: &mut Context<'_>| {
        spend(cx, micros);
        A
    };
    let id = handle.register_with(options, processor).unwrap();
    handle.schedule(id, A).unwrap();
    id
}

/// Starts two processors that wake each other as an outside thread would, through their home's inbox.
pub fn pair(handle: &Handle, options: ProcessorOptions, micros: u32) {
    let places = [(); 2].map(|()| handle.reserve(options.clone()).unwrap());
    let ids = places.each_ref().map(|place| place.id());
    for (place, peer) in places.into_iter().zip([ids[1], ids[0]]) {
        let processor = move |_: Events, cx: &mut Context<'_>| {
            spend(cx, micros);
            _ = cx.handle().schedule(peer, A);
            DONE
        };
        place.start(processor).unwrap();
    }
    handle.schedule(ids[0], A).unwrap();
}

/// Steps until the groups have had `time` between them, and returns each one's part of it.
pub fn parts(stepper: &mut Stepper, groups: &[Group], time: Duration) -> Vec<f64> {
    let before: Vec<_> = groups.iter().map(Group::cpu_time).collect();
    let used = || (groups.iter().zip(&before)).map(|(group, before)| group.cpu_time() - *before);
    while used().sum::<Duration>() < time {
        assert!(!stepper.run_until_idle(50));
    }
    let total = used().sum();
    used().map(|time| time.div_duration_f64(total)).collect()
}

/// Each group's part of the next 50 ms is within two points.
#[track_caller]
pub fn assert_parts(stepper: &mut Stepper, groups: &[Group], expected: &[f64]) {
    let parts = parts(stepper, groups, 50 * MS);
    let is_close = |(part, expected): (&f64, &f64)| (part - expected).abs() < 0.02;
    assert!(
        parts.iter().zip(expected).all(is_close),
        "{parts:?}, not {expected:?}"
    );
}
