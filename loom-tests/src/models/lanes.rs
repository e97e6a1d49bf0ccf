//! A worker's own queue against a worker on its way to sleep, with no runs around them. The
//! sleeper's thread ends once it has seen work or been woken, so a lost wake-up deadlocks.

use std::sync::Arc;

use crate::harness::{explore_including, spawn};
use crate::parts::start;
use crate::scheduler::clock::Clock;
use crate::scheduler::queue::{LocalQueue, ReadyQueue};
use crate::scheduler::table::{Registry, Table};
use crate::scheduler::{Events, Group, GroupOptions, ProcessorId};

const A: Events = Events::USER_0;

type Ids = [ProcessorId; 2];

/// `set_up` comes before the sleeper starts, and `leave_work` must leave some waiting.
fn sleeper_against<T: 'static>(
    preemptions: usize,
    set_up: fn(&Arc<ReadyQueue>, Ids) -> T,
    leave_work: fn(&LocalQueue<'_>, Ids, T),
) {
    explore_including(preemptions, true, move || {
        let (ready, owners) = ReadyQueue::new(Table::new(2, 2), 2, Clock::stepped());
        let (ready, registry) = (Arc::new(ready), Registry::<()>::new(2, 2));
        let ids = [(); 2].map(|()| {
            let make_room = |shard, slots| ready.make_room(shard, slots);
            let (reserved, id) = registry.reserve(&ready.table, 0, 0, make_room).unwrap();
            start(&ready.table, reserved);
            id
        });
        let prepared = set_up(&ready, ids);
        let other = Arc::clone(&ready);
        let sleeper = spawn(move || other.sleep.sleep(1, || other.find_work().is_some()));
        leave_work(&LocalQueue::new(&ready, &owners[0]), ids, prepared);
        sleeper.join().unwrap()
    });
}

fn new_group(ready: &ReadyQueue, members: &[ProcessorId], is_background: bool) -> Group {
    let options = GroupOptions::new().background(is_background);
    let group = Group::create(&ready.groups, options).unwrap();
    let number = group.number_in(&ready.groups).unwrap();
    (members.iter()).for_each(|id| ready.groups.assign(id.index, number));
    group
}

/// Queues processors as a worker does between runs: with no word to anyone yet.
fn requeue(queue: &LocalQueue<'_>, ids: &[ProcessorId]) {
    for &id in ids {
        let slot = queue.ready.table.slot_of(id).unwrap();
        queue.push(slot.claim_idle(id.generation).unwrap());
    }
}

fn begin_next(queue: &LocalQueue<'_>) {
    assert!(queue.begin(queue.pop().unwrap()).is_some());
}

#[test]
fn a_push_from_a_run_is_seen() {
    sleeper_against(
        3,
        |_, _| (),
        |queue, [id, _], ()| queue.schedule(id, A).unwrap(),
    );
}

#[test]
fn a_pop_stands_in_for_the_fence() {
    sleeper_against(
        3,
        |_, _| (),
        |queue, ids, ()| {
            requeue(queue, &ids);
            begin_next(queue);
        },
    );
}

/// The entries are in neither the inbox nor a lane for a moment, and the pop is from one lane of two.
#[test]
fn sorting_hides_nothing() {
    sleeper_against(
        3,
        |ready, ids| {
            assert!(ids.iter().all(|&id| ready.schedule(id, A).is_ok()));
            new_group(ready, &ids[1..], true)
        },
        |queue, _, _group| {
            assert_eq!(queue.sort_inbox(), 2);
            begin_next(queue);
        },
    );
}

/// The worker listed the group to answer a call, and has never had a lane for it.
#[test]
fn a_lane_that_is_served_before_its_first_push_is_seen() {
    sleeper_against(
        3,
        |ready, ids| new_group(ready, &ids, false),
        |queue, ids, group| {
            queue.end_service(|_| false);
            queue.list_waiting(group.number_in(&queue.ready.groups).unwrap());
            queue.serve_next(false).unwrap();
            requeue(queue, &ids);
            begin_next(queue);
        },
    );
}

/// The new group's bit is in a word of `listed` that no one has had to look at.
#[test]
fn a_move_to_a_new_group_hides_nothing() {
    sleeper_against(
        2,
        |ready, [id, spare]| {
            let (first, other) = (new_group(ready, &[spare], true), Arc::clone(ready));
            (first, spawn(move || new_group(&other, &[id], false)))
        },
        |queue, [id, _], (_first, mover)| {
            queue.schedule(id, A).unwrap();
            mover.join().unwrap();
        },
    );
}
