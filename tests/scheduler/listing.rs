//! The listing shows each processor as it is, without waiting for any.

use turnwheel::{GroupOptions, Handle, ProcessorId, ProcessorOptions, ProcessorState, mailbox};

use crate::support::*;

fn depth(handle: &Handle, id: ProcessorId) -> Option<usize> {
    let mut listed = handle.processors().into_iter();
    listed.find(|it| it.id == id).unwrap().mailbox_depth
}

#[test]
fn each_state_is_shown_while_the_worker_is_stuck() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let _blocked = block_all(&handle);
        let _reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let [_idle, ready, stopping] = [(); 3].map(|()| probe(&handle).0);
        handle.schedule(ready, A).unwrap();
        handle.stop(stopping).unwrap();
        let states = || -> Vec<_> { handle.processors().iter().map(|it| it.state).collect() };
        use ProcessorState::*;
        assert_eq!(states(), [Running, Reserved, Idle, Ready, Stopping]);
        handle.broadcast(A);
        assert_eq!(states(), [Running, Reserved, Ready, Ready, Stopping]);
    });
}

#[test]
fn names_groups_and_priority_are_shown_until_the_processor_has_gone() {
    let (mut stepper, handle) = stepped(pool(1));
    let tenant = handle.create_group(GroupOptions::new().name("t")).unwrap();
    let options = ProcessorOptions::new().name("r1").group(&tenant);
    let (first, plain) = (probe_with(&handle, options.priority(true)), probe(&handle));
    let listed = handle.processors();
    let shown = (listed.iter()).map(|it| (it.id, it.name.as_deref(), it.group.name(), it.priority));
    assert!(shown.eq([
        (first.0, Some("r1"), Some("t"), true),
        (plain.0, None, Some("default"), false)
    ]));
    handle.stop(first.0).unwrap();
    handle.broadcast(A);
    settle(&mut stepper);
    let shown = handle.processors().into_iter().map(|it| (it.id, it.state));
    assert!(shown.eq([(plain.0, ProcessorState::Idle)]));
}

#[test]
fn the_depth_is_that_of_all_open_mailboxes_whatever_they_hold() {
    let (_stepper, handle) = stepped(pool(1));
    let (id, _) = probe_with(&handle, ProcessorOptions::new().name("r1"));
    assert_eq!(depth(&handle, id), None);
    let limits = mailbox::Builder::new(1000);
    let (numbers, mut receiver) = limits.build(&handle, id, DATA);
    (0..300).for_each(|number| numbers.try_send(number).unwrap());
    {
        let local = std::rc::Rc::new(7);
        let (borrowed, _receiver) = limits.build(&handle, id, DATA);
        borrowed.try_send(&local).unwrap();
        assert_eq!(depth(&handle, id), Some(301));
    }
    receiver.try_recv().unwrap();
    assert_eq!(depth(&handle, id), Some(299));
    drop(receiver);
    assert_eq!(depth(&handle, id), Some(0));
}

#[test]
fn a_mailbox_of_another_scheduler_or_of_a_bare_processor_is_not_counted() {
    let [(_ours, handle), (_theirs, other)] = [(); 2].map(|()| stepped(pool(1)));
    let named = || ProcessorOptions::new().name("r1");
    let (id, foreign) = (
        probe_with(&handle, named()).0,
        probe_with(&other, named()).0,
    );
    let bare = probe(&handle).0;
    let _mailboxes = [foreign, bare].map(|id| mailbox::Builder::new(1).build::<u8>(&handle, id, A));
    assert_eq!([depth(&handle, id), depth(&handle, bare)], [None; 2]);
}

#[test]
fn those_that_were_dropped_just_before_a_long_run_are_not_shown() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let (sender, listings) = log();
        let lister = on_event(&handle, ProcessorOptions::new(), move |cx| {
            let ids = cx.handle().processors().into_iter().map(|it| it.id);
            sender.send(Vec::from_iter(ids)).unwrap();
        });
        let blocked = block_all(&handle);
        let expected = [lister, blocked.ids[0]];
        (0..8).for_each(|_| handle.stop(probe(&handle).0).unwrap());
        handle.schedule(lister, A).unwrap();
        drop(blocked);
        assert_eq!(listings.next(), expected);
    });
}
