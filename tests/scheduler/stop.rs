//! `STOPPED` comes once and last, and calls that race with it all return.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use turnwheel::{Context, Error, Events, Handle, ProcessorId, ProcessorOptions, mailbox};

use crate::support::*;

#[test]
fn stopped_carries_the_pending_flags_and_then_the_processor_is_dropped() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        let blocked = block_all(handle);
        handle.schedule(id, A).unwrap();
        handle.broadcast(B);
        handle.stop(id).unwrap();
        drop(blocked);
        assert_eq!(runs.until_dropped(), [A | B | STOPPED]);
    });
}

#[test]
fn a_broadcast_after_stop_does_not_revive_the_processor() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    handle.stop(id).unwrap();
    handle.broadcast(A);
    settle(&mut stepper);
    let runs = runs.until_dropped();
    assert!(runs.len() == 1 && runs[0].contains(STOPPED), "{runs:?}");
}

fn every_error(handle: &Handle, id: ProcessorId) -> [Option<Error>; 7] {
    [
        handle.schedule(id, A).err(),
        handle.check(id).err(),
        handle.stop(id).err(),
        handle.set_ticks(id, true).err(),
        handle.schedule_after(id, A, MS).err(),
        handle.request(id, |_: &mut Probe, _| ()).err(),
        handle.spawn_blocking(id, A, |_| ()).err(),
    ]
}

#[test]
fn calls_fail_from_the_moment_of_stop_and_say_why() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let [(stopped, runs), (live, _)] = [(); 2].map(|()| probe(&handle));
        let blocked = block_all(&handle);
        handle.stop(stopped).unwrap();
        assert_eq!(every_error(&handle, stopped), [Some(Error::Gone); 7]);
        drop(blocked);
        assert_eq!(runs.until_dropped(), [STOPPED]);
        assert_eq!(every_error(&handle, stopped), [Some(Error::Gone); 7]);

        let (_other_scheduler, other) = start(pool(1));
        assert_eq!(every_error(&other, live), [Some(Error::ForeignId); 7]);
        scheduler.shutdown();
        assert_eq!(every_error(&handle, live), [Some(Error::ShuttingDown); 7]);
    });
}

#[test]
fn a_stop_during_a_run_keeps_what_that_run_left_unfinished() {
    each_pool(|handle| {
        let (gate, (sender, runs)) = (Gate::default(), log());
        let (key, inside) = (gate.key(), gate.clone());
        let id = handle
            .register(move |events: Events, _: &mut Context<'_>| {
                sender.send(events).unwrap();
                inside.pass();
                B
            })
            .unwrap();
        handle.schedule(id, A).unwrap();
        gate.arrived.wait_for(1);
        handle.stop(id).unwrap();
        drop(key);
        // What the last run returns is ignored.
        assert_eq!(runs.until_dropped(), [A, B | STOPPED]);
    });
}

#[test]
fn every_way_of_raising_stopped_is_a_stop() {
    let (mut stepper, handle) = stepped(pool(2));
    let ways: [&dyn Fn(ProcessorId); 5] = [
        &|id| handle.schedule(id, A | STOPPED).unwrap(),
        &|id| _ = handle.schedule_many(&[id], A | STOPPED),
        &|_| handle.broadcast(A | STOPPED),
        &|id| handle.waker(id, A | STOPPED).wake(),
        &|id| _ = handle.schedule_after(id, A | STOPPED, MS).unwrap(),
    ];
    for (number, way) in ways.into_iter().enumerate() {
        let (id, runs) = probe(&handle);
        way(id);
        stepper.advance(HOUR);
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [A | STOPPED], "way {number}");
        assert_eq!(handle.schedule(id, A), Err(Error::Gone), "way {number}");
    }
}

#[test]
fn a_processor_that_returns_stopped_still_gets_its_last_run() {
    each_pool(|handle| {
        let (sender, runs) = log();
        let id = handle
            .register(move |events: Events, _: &mut Context<'_>| {
                sender.send(events).unwrap();
                B | STOPPED
            })
            .unwrap();
        handle.schedule(id, A).unwrap();
        assert_eq!(runs.until_dropped(), [A, B | STOPPED]);
        assert_eq!(handle.check(id), Err(Error::Gone));
    });
}

#[test]
fn a_reservation_stopped_before_its_start_drops_its_processor_once() {
    each_pool(|handle| {
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        handle.schedule(reservation.id(), A).unwrap();
        handle.stop(reservation.id()).unwrap();
        let (processor, runs) = Probe::new();
        reservation.start(processor).unwrap();
        assert_eq!(runs.until_dropped(), [A | STOPPED]);
    });
}

#[test]
fn of_racing_stops_one_wins_and_every_accepted_flag_arrives() {
    each_pool(|handle| {
        let probes: Vec<_> = (0..2000).map(|_| probe(handle)).collect();
        let ids: Vec<_> = probes.iter().map(|(id, _)| *id).collect();
        let line = Barrier::new(3);
        let race = |events| {
            line.wait();
            ids.iter()
                .map(|&id| handle.schedule(id, events).is_ok())
                .collect::<Vec<_>>()
        };
        let [flagged, first, second] = thread::scope(|scope| {
            [A, STOPPED, STOPPED]
                .map(|events| scope.spawn(move || race(events)))
                .map(|racer| racer.join().unwrap())
        });
        for (at, (_, runs)) in probes.iter().enumerate() {
            let runs = runs.until_dropped();
            assert_ne!(first[at], second[at]);
            assert_eq!(runs.iter().any(|events| events.contains(A)), flagged[at]);
            assert_eq!(
                runs.iter().position(|events| events.contains(STOPPED)),
                Some(runs.len() - 1)
            );
        }
    });
}

#[derive(Default)]
struct Ledger {
    made: Counter,
    dropped: Counter,
    accepted: Counter,
    seen: Counter,
}

impl Ledger {
    fn payload(&self) -> OnDrop {
        self.made.add(1);
        self.dropped.token()
    }
}

#[test]
fn calls_that_race_with_stop_and_shutdown_return_and_drop_each_payload_once() {
    each_size(|workers| {
        for round in 0..25 {
            let (scheduler, handle) = start(pool(workers));
            let ledger = Arc::new(Ledger::default());
            let newest = Mutex::new(None);
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| while use_one_processor(&handle, &ledger, &newest).is_ok() {});
                }
                ledger.accepted.wait_for(1);
                for _ in 0..round {
                    let _ = newest.lock().unwrap().map(|id| handle.stop(id));
                    thread::yield_now();
                }
                scheduler.shutdown();
            });
            assert_eq!(ledger.dropped.get(), ledger.made.get());
            assert_eq!(ledger.seen.get(), ledger.accepted.get());
        }
    });
}

/// Counts as accepted each message, each request that returned a result and the last run itself.
fn use_one_processor(
    handle: &Handle,
    ledger: &Arc<Ledger>,
    newest: &Mutex<Option<ProcessorId>>,
) -> Result<(), Error> {
    struct Racer(
        mailbox::Receiver<OnDrop>,
        Counter,
        #[expect(dead_code)] OnDrop,
    );
    impl turnwheel::Processor for Racer {
        fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
            self.1.add(usize::from(events.contains(STOPPED)));
            if events.contains(DATA) {
                self.0.drain(cx, |_, _| self.1.add(1))
            } else {
                DONE
            }
        }
    }
    let reservation = handle.reserve(ProcessorOptions::new())?;
    let (sender, receiver) = mailbox::Builder::new(2).build(handle, reservation.id(), DATA);
    let id = reservation.start(Racer(receiver, ledger.seen.clone(), ledger.payload()))?;
    ledger.accepted.add(1);
    *newest.lock().unwrap() = Some(id);
    for _ in 0..4 {
        let _ = handle.schedule(id, A);
        ledger
            .accepted
            .add(usize::from(sender.send(ledger.payload()).is_ok()));
    }
    let payload = ledger.payload();
    let reply = handle.request(id, move |racer: &mut Racer, _| {
        racer.1.add(1);
        payload
    });
    let _ = handle.stop(id);
    ledger
        .accepted
        .add(usize::from(reply.and_then(|reply| reply.wait()).is_ok()));
    Ok(())
}
