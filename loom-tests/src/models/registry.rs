//! The limit on processors, the end of a shutdown, and what a newcomer sees of a broadcast.

use std::sync::Arc;

use crate::harness::*;
use crate::parts::Slots;
use crate::scheduler::table::{Claim, Post, SlotRef};
use crate::scheduler::{Context, Error, Events, ProcessorOptions};

const A: Events = Events::USER_0;
const B: Events = Events::USER_1;

#[test]
fn shards_share_the_limit_exactly() {
    explore(4, &[0, 1], || {
        let slots = Arc::new(Slots::with_limit(1, 2));
        let other = Arc::clone(&slots);
        let racer = spawn(move || other.reserve(1).err());
        let refusals = [slots.reserve(0).err(), racer.join().unwrap()];
        assert!(refusals.contains(&Some(Error::TooManyProcessors)));
        refusals.iter().position(Option::is_none).unwrap()
    });
}

#[test]
fn a_slot_that_is_counted_out_can_be_had() {
    explore(4, &[false, true], || {
        let slots = Arc::new(Slots::with_limit(1, 1));
        let ((reserved, old), other) = (slots.reserve(0).unwrap(), Arc::clone(&slots));
        let leaver = spawn(move || other.release(reserved, false));
        let new = slots.reserve(0).map(|(_, id)| id.index);
        leaver.join().unwrap();
        assert!([Ok(old.index), Err(Error::TooManyProcessors)].contains(&new));
        new.is_ok()
    });
}

/// Gives the shard whose processor went last, or else 2 for the closer.
#[test]
fn one_caller_completes_a_shutdown_and_sees_every_drop() {
    explore(3, &[0, 1, 2], || {
        let slots = Arc::new(Slots::new(2));
        let drops = [Witness::new(), Witness::new()];
        let live = [0, 1].map(|shard| {
            slots.registry.admit().unwrap();
            (shard, slots.reserve(shard).unwrap().0)
        });
        slots.registry.close(&slots.table);
        let see = |is_last: bool, drops: &[Witness; 2]| {
            drops.iter().filter(|_| is_last).for_each(Witness::touch);
            is_last
        };
        let workers = live.map(|(shard, reserved)| {
            let (slots, drops) = (Arc::clone(&slots), drops.clone());
            spawn(move || {
                drops[shard].touch();
                see(slots.release(reserved, true), &drops)
            })
        });
        let closer = see(slots.registry.end_closing(), &drops);
        let [first, second] = workers.map(|worker| worker.join().unwrap());
        let lasts = [first, second, closer];
        assert_eq!(lasts.iter().filter(|&&is_last| is_last).count(), 1);
        lasts.iter().position(|&is_last| is_last).unwrap()
    });
}

#[test]
fn a_finished_shutdown_has_dropped_its_processors() {
    explore(2, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let state = Witness::new();
        let owned = state.clone();
        let processor = move |_: Events, _: &mut Context<'_>| {
            owned.touch();
            Events::empty()
        };
        handle.register(processor).unwrap();
        shut_down(&handle);
        let other = handle.clone();
        let onlooker = spawn(move || other.shared().is_finished().then(|| state.touch()));
        worker.work(&handle);
        onlooker.join().unwrap().is_some()
    });
}

/// The slot may be vacated and not yet released, so that no lock orders the two.
#[test]
fn a_join_that_need_not_wait_sees_the_last_run() {
    explore_including(2, true, || {
        let (handle, [mut worker]) = scheduler();
        let state = Witness::new();
        let owned = state.clone();
        let processor = move |_: Events, _: &mut Context<'_>| {
            owned.touch();
            Events::empty()
        };
        let (id, other) = (handle.register(processor).unwrap(), handle.clone());
        handle.stop(id).unwrap();
        let joiner = spawn(move || other.join(id).unwrap().try_take().map(|_| state.touch()));
        drain(&handle, &mut worker);
        joiner.join().unwrap().is_some()
    });
}

/// One reservation starts and another is dropped. Neither may hold up the shutdown or outlive it.
#[test]
fn a_shutdown_races_with_the_ends_of_reservations() {
    explore(2, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let [started, dropped] = [(); 2].map(|()| handle.reserve(ProcessorOptions::new()).unwrap());
        let other = handle.clone();
        let closer = spawn(move || shut_down(&other));
        let (processor, log) = recorder();
        let has_started = started.start(processor).is_ok();
        drop(dropped);
        closer.join().unwrap();
        loom::skip_branch();
        assert_eq!(handle.shared().is_finished(), !has_started);
        drain(&handle, &mut worker);

        assert!(handle.shared().is_finished());
        let last_run = Vec::from_iter(has_started.then_some(Events::STOPPED));
        assert_eq!(log.entries(), last_run);
        has_started
    });
}

/// Even once the slot has another occupant.
#[test]
fn a_refusal_carries_what_came_before_the_stop() {
    let attempts: [fn(SlotRef<'_>) -> bool; 3] = [
        |slot| !slot.snapshot().accepts(1),
        |slot| matches!(slot.post(1, Post::events(A)), Claim::Refused),
        |slot| !slot.set_priority(1, true),
    ];
    for is_refused in attempts {
        explore(2, &[false, true], move || {
            let shared = Arc::new((Slots::new(1), Witness::new()));
            let (slots, reason) = &*shared;
            let ((reserved, id), other) = (slots.reserve(0).unwrap(), Arc::clone(&shared));
            let latecomer = spawn(move || {
                let (slots, reason) = &*other;
                is_refused(slots.table.slot_of(id).unwrap()).then(|| reason.touch())
            });
            reason.touch();
            let slot = slots.table.slot_of(id).unwrap();
            _ = slot.post(id.generation, Post::events(Events::STOPPED));
            slots.release(reserved, false);
            assert_eq!(slots.reserve(0).unwrap().1.index, id.index);
            latecomer.join().unwrap().is_some()
        });
    }
}

/// A processor that registers during a broadcast gets the flag at once or never, and not with some
/// later run. Its shard has `earlier` reservations, and `leaving` of them go right after it came.
fn register_during_a_broadcast(earlier: usize, leaving: usize) {
    explore_including(2, true, move || {
        let (handle, [mut worker]) = scheduler();
        let reserve = |_| handle.reserve(ProcessorOptions::new()).unwrap();
        let mut reservations = Vec::from_iter((0..earlier).map(reserve));
        let other = handle.clone();
        let sweeper = spawn(move || {
            other.broadcast(A);
            drain(&other, &mut worker);
            worker
        });
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();
        reservations.truncate(earlier - leaving);
        let mut worker = sweeper.join().unwrap();
        loom::skip_branch();
        drain(&handle, &mut worker);
        handle.schedule(id, B).unwrap();
        drain(&handle, &mut worker);

        let runs = log.entries();
        assert!(runs == [A, B] || runs == [B], "{runs:?}");
        finish(&handle, worker);
        runs.len() == 2
    });
}

#[test]
fn a_broadcast_races_with_a_shards_first_processor() {
    register_during_a_broadcast(0, 0);
}

#[test]
fn a_broadcast_races_with_one_that_comes_and_one_that_goes() {
    register_during_a_broadcast(1, 1);
}

#[test]
fn a_broadcast_races_with_a_new_block() {
    register_during_a_broadcast(3, 0);
}
