//! What the scheduler allocates. The allocator counts the whole process, so the checks run one after
//! another as a single test.

#[path = "common/allocator.rs"]
mod allocator;
#[path = "scheduler/support.rs"]
mod support;

use std::sync::{Arc, Mutex};

use support::*;
use turnwheel::mailbox::{self, ByteBudget};
use turnwheel::{Context, Events, Handle, ProcessorId, ProcessorOptions, WorkerState};

/// Returns the growth in live bytes since it was made.
fn meter() -> impl Fn() -> usize {
    let start = allocator::of_process().live_bytes;
    move || usize::try_from(allocator::of_process().live_bytes - start).unwrap_or(0)
}

#[test]
fn allocation() {
    each_size(steady_state_scheduling_allocates_nothing);
    watchdog(memory_follows_the_number_registered);
    watchdog(an_idle_mailbox_is_small_and_holds_no_buffer);
    watchdog(a_lone_small_message_allocates_nothing);
    watchdog(a_mailbox_that_stays_busy_allocates_nothing);
    watchdog(a_request_and_the_wait_for_its_reply_are_one_allocation);
    watchdog(cancelled_timers_and_finished_requests_leave_nothing);
    each_size(a_scheduler_frees_everything);
    watchdog_for(5 * PATIENCE, " (churn)", a_million_lifetimes_leak_nothing);
}

fn steady_state_scheduling_allocates_nothing(workers: usize) {
    struct Batch;
    impl WorkerState for Batch {}
    const COUNT: usize = 3000;
    const RELAY: Events = Events::USER_2;

    let (_scheduler, handle) = start(pool(workers).worker_state(|_| Batch));
    // A worker may allocate while it starts, so each must have run something.
    drop(block_all(&handle));
    let (runs, mut ids) = (Counter::default(), Vec::<ProcessorId>::new());
    for number in 0..COUNT {
        let (runs, previous) = (runs.clone(), ids.last().copied());
        let processor = move |events: Events, cx: &mut Context<'_>| {
            if let Some(previous) = previous.filter(|_| events == RELAY) {
                cx.schedule(previous, RELAY).unwrap();
            }
            runs.add(usize::from(events != B));
            if events == B { A } else { DONE }
        };
        ids.push(
            handle
                .register_with(
                    ProcessorOptions::new().priority(number % 10 == 0),
                    processor,
                )
                .unwrap(),
        );
    }
    let wakers: Vec<_> = ids.iter().map(|&id| handle.waker(id, A)).collect();
    let routes: [(&str, &dyn Fn()); 6] = [
        ("schedule", &|| {
            ids.iter().for_each(|&id| handle.schedule(id, A).unwrap())
        }),
        ("schedule_many", &|| _ = handle.schedule_many(&ids, A)),
        ("broadcast", &|| handle.broadcast(A)),
        ("returned flags", &|| _ = handle.schedule_many(&ids, B)),
        ("relay", &|| handle.schedule(ids[COUNT - 1], RELAY).unwrap()),
        ("wakers", &|| {
            wakers.iter().for_each(|waker| waker.wake_by_ref())
        }),
    ];
    let wave = |route: &dyn Fn()| {
        let target = runs.get() + COUNT;
        route();
        runs.wait_for(target);
    };
    // The warm-up includes the deepest that the queues can get.
    let blocked = block_all(&handle);
    handle.schedule_many(&ids, A);
    drop(blocked);
    runs.wait_for(COUNT);
    routes.iter().for_each(|(_, route)| wave(route));
    for (name, route) in routes {
        let before = allocator::of_process().allocations;
        (0..5).for_each(|_| wave(route));
        assert_eq!(
            allocator::of_process().allocations - before,
            0,
            "allocations by {name}"
        );
    }
}

fn memory_follows_the_number_registered() {
    let grown = meter();
    let (mut stepper, handle) = stepped(pool(2));
    assert!(
        grown() < 1 << 20,
        "an empty scheduler takes {} bytes",
        grown()
    );
    for _ in 0..100_000 {
        on_event(&handle, ProcessorOptions::new(), |_| ());
    }
    handle.broadcast(A);
    settle(&mut stepper);
    assert!(
        grown() / 100_000 < 128,
        "{} bytes for each processor",
        grown() / 100_000
    );
}

fn an_idle_mailbox_is_small_and_holds_no_buffer() {
    let (mut stepper, handle) = stepped(pool(1));
    let id = on_event(&handle, ProcessorOptions::new(), |_| ());
    let plain = mailbox::Builder::new(4096);
    for limits in [plain.clone(), plain.budget(&ByteBudget::new(usize::MAX))] {
        let grown = meter();
        let mut mailbox = limits.build::<[u8; 1024]>(&handle, id, DATA);
        let idle = grown();
        assert!(
            idle + size_of_val(&mailbox) < 128,
            "{idle} bytes and handles of {}",
            size_of_val(&mailbox)
        );

        while mailbox.0.try_send([0; 1024]).is_ok() {}
        drop(Polled::pending(mailbox.0.send_async([0; 1024])));
        while mailbox.1.try_recv().is_some() {}
        settle(&mut stepper);
        assert_eq!(grown(), idle, "after a burst");
    }
}

fn a_lone_small_message_allocates_nothing() {
    let (mut stepper, handle) = stepped(pool(1));
    let sender = consumer(&handle, &mailbox::Builder::new(8), drop::<[u64; 4]>);
    let mut send = || {
        sender.send([7; 4]).unwrap();
        settle(&mut stepper);
    };
    send();
    let before = allocator::of_process().allocations;
    (0..100).for_each(|_| send());
    assert_eq!(allocator::of_process().allocations - before, 0);
}

fn a_mailbox_that_stays_busy_allocates_nothing() {
    let (_stepper, handle) = stepped(pool(1));
    let id = on_event(&handle, ProcessorOptions::new(), |_| ());
    let (sender, mut receiver) = mailbox::Builder::new(4096).build(&handle, id, DATA);
    (0..100).for_each(|_| sender.try_send([7_u64; 4]).unwrap());
    let mut flow = || {
        for _ in 0..10_000 {
            sender.try_send([7; 4]).unwrap();
            receiver.try_recv().unwrap();
        }
    };
    flow();
    let before = allocator::of_process().allocations;
    flow();
    assert_eq!(allocator::of_process().allocations - before, 0);
}

fn a_request_and_the_wait_for_its_reply_are_one_allocation() {
    let (_scheduler, handle) = start(pool(1));
    let (id, _) = probe(&handle);
    let ask = || {
        let slow = |_: &mut Probe, _: &mut Context<'_>| std::thread::sleep(MS);
        handle.request(id, slow).unwrap().wait().unwrap();
    };
    // The first request and the first wait that blocks set up what the later ones reuse.
    let blocked = block_all(&handle);
    let first = handle.request(id, |_: &mut Probe, _| ());
    assert!(first.unwrap().wait_timeout(MS).is_err());
    drop(blocked);
    ask();
    let before = allocator::of_thread().allocations;
    (0..50).for_each(|_| ask());
    assert_eq!(allocator::of_thread().allocations - before, 50);
}

fn cancelled_timers_and_finished_requests_leave_nothing() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, _) = probe(&handle);
    let grown = meter();
    for _ in 0..20_000 {
        assert!(handle.cancel_timer(handle.schedule_after(id, A, HOUR).unwrap()));
        drop((
            handle.request(id, |_: &mut Probe, _| ()).unwrap(),
            handle.spawn_blocking(id, A, |_| ()).unwrap(),
        ));
        let _ = (handle.set_ticks(id, true), handle.set_ticks(id, false));
        settle(&mut stepper);
    }
    assert!(grown() < 64 << 10, "{} bytes remain", grown());
}

/// Registers a processor that uses every service, and holds a handle as real ones do.
fn busy_processor(handle: &Handle, dropped: &Counter) -> ProcessorId {
    let reservation = handle
        .reserve(
            ProcessorOptions::new()
                .name("range")
                .priority(true)
                .ticks(true),
        )
        .unwrap();
    let id = reservation.id();
    let (sender, mut receiver) = mailbox::Builder::new(4).build(handle, id, DATA);
    sender.try_send(handle.waker(id, A)).unwrap();
    handle.schedule_after(id, A, HOUR).unwrap();
    let [for_request, for_job] = [(); 2].map(|()| handle.clone());
    let replies = (
        handle.request(id, move |_: &mut Probe, _| for_request),
        handle.spawn_blocking(id, A, move |_| for_job),
    );
    let owned = (sender, replies, dropped.token());
    let processor = move |_: Events, cx: &mut Context<'_>| {
        let _owned = &owned;
        receiver.drain(cx, |_, _| ())
    };
    reservation.start(processor).unwrap()
}

fn a_scheduler_frees_everything(workers: usize) {
    let life = || {
        let (scheduler, handle) = start(pool(workers).stall_threshold(HOUR));
        let dropped = Counter::default();
        (0..1000).for_each(|_| _ = busy_processor(&handle, &dropped));
        scheduler.shutdown();
    };
    // The first sets up whatever the standard library keeps for the process. It also keeps a little
    // for each thread that has waited on a channel, which `build` does only if a worker starts slowly.
    life();
    let (_sender, silent) = std::sync::mpsc::channel::<()>();
    assert!(silent.recv_timeout(10 * MS).is_err());
    let grown = meter();
    (0..3).for_each(|_| life());
    assert_eq!(grown(), 0);
}

fn a_million_lifetimes_leak_nothing() {
    const WAVE: usize = 1000;
    let (_scheduler, handle) = start(pool(2));
    let (dropped, mut stale) = (Counter::default(), Vec::with_capacity(1_010_000));
    let mut wave = || {
        let first = stale.len();
        let token = Arc::new(Mutex::new(dropped.token()));
        let target = dropped.get() + 21;
        for number in 0..WAVE {
            let token = Arc::clone(&token);
            let plain = || on_event(&handle, ProcessorOptions::new(), move |_| _ = &token);
            stale.push(if number % 50 == 0 {
                busy_processor(&handle, &dropped)
            } else {
                plain()
            });
        }
        drop(token);
        handle.schedule_many(&stale[first..], A | STOPPED);
        dropped.wait_for(target);
    };
    (0..10).for_each(|_| wave());
    let grown = meter();
    (0..1000).for_each(|_| wave());
    assert!(
        grown() < 256 << 10,
        "{} bytes remain after a million lifetimes",
        grown()
    );
    assert_eq!(handle.schedule_many(&stale, A), 0);
}
