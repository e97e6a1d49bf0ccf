//! The queue that any thread can push to, on its own.

use std::sync::Arc;

use crate::harness::{explore, spawn, ticket};
use crate::scheduler::queue::batch::Batch;
use crate::scheduler::queue::inbox::Inbox;
use crate::scheduler::table::Ticket;

fn pop_all(queue: &Inbox) -> Vec<u32> {
    std::iter::from_fn(|| queue.pop().map(Ticket::into_raw)).collect()
}

fn pusher(queue: &Arc<Inbox>, index: u32) -> loom::thread::JoinHandle<()> {
    let queue = Arc::clone(queue);
    spawn(move || queue.push(ticket(index)))
}

#[test]
fn producers_and_a_consumer_keep_each_producers_order() {
    explore(3, &[vec![1, 2, 3], vec![1, 3, 2], vec![3, 1, 2]], || {
        let queue = Arc::new(Inbox::with_room(3));
        let other = pusher(&queue, 3);
        let reader = Arc::clone(&queue);
        let consumer = spawn(move || pop_all(&reader));
        queue.push(ticket(1));
        queue.push(ticket(2));
        other.join().unwrap();
        let mut popped = consumer.join().unwrap();
        popped.extend(pop_all(&queue));
        popped
    });
}

/// Wherever the other producer is descheduled, this one's entry can be popped at once.
#[test]
fn a_producer_in_mid_push_hides_nothing() {
    explore(4, &[false, true], || {
        let queue = Arc::new(Inbox::with_room(3));
        let other = pusher(&queue, 2);
        queue.push(ticket(1));
        let popped = pop_all(&queue);
        assert!(popped.contains(&1));
        other.join().unwrap();
        assert_eq!(popped.len() + pop_all(&queue).len(), 2);
        popped.contains(&2)
    });
}

/// The slow producer's tail hint may land more than a lap late.
#[test]
fn laps_pass_under_a_slow_producer() {
    explore(2, &[()], || {
        let queue = Arc::new(Inbox::with_room(3));
        let other = pusher(&queue, 9);
        let mut popped = Vec::new();
        for index in 0..6 {
            queue.push(ticket(index));
            popped.extend(pop_all(&queue));
        }
        other.join().unwrap();
        queue.push(ticket(6));
        popped.extend(pop_all(&queue));
        assert_eq!(popped.len(), 8);
        popped.retain(|&index| index != 9);
        assert_eq!(popped, [0, 1, 2, 3, 4, 5, 6]);
    });
}

/// The slow consumer's cell may be filled again before its CAS.
#[test]
fn two_consumers_never_share_an_entry() {
    explore(4, &[None, Some(0), Some(1), Some(2)], || {
        let queue = Arc::new(Inbox::with_room(1));
        queue.push(ticket(0));
        let reader = Arc::clone(&queue);
        let thief = spawn(move || reader.pop().map(Ticket::into_raw));
        let mut popped = pop_all(&queue);
        for index in 1..3 {
            queue.push(ticket(index));
            popped.extend(pop_all(&queue));
        }
        let stolen = thief.join().unwrap();
        popped.extend(stolen);
        popped.sort_unstable();
        assert_eq!(popped, [0, 1, 2]);
        stolen
    });
}

#[test]
fn growth_loses_and_reorders_nothing() {
    explore(3, &[vec![1, 2, 3], vec![1, 3, 2]], || {
        let queue = Arc::new(Inbox::with_room(3));
        queue.push(ticket(1));
        let other = pusher(&queue, 3);
        let reader = Arc::clone(&queue);
        let consumer = spawn(move || pop_all(&reader));
        queue.reserve(4);
        queue.push(ticket(2));
        other.join().unwrap();
        let mut popped = consumer.join().unwrap();
        popped.extend(pop_all(&queue));
        popped
    });
}

#[test]
fn a_producer_follows_two_growths() {
    explore(4, &[vec![1, 2], vec![2, 1]], || {
        let queue = Arc::new(Inbox::with_room(1));
        let other = pusher(&queue, 2);
        queue.reserve(2);
        queue.push(ticket(1));
        queue.reserve(4);
        other.join().unwrap();
        pop_all(&queue)
    });
}

#[test]
fn a_batch_ends_at_a_seal_and_shares_no_entry() {
    explore(4, &[vec![], vec![1, 2], vec![2], vec![3]], || {
        let queue = Arc::new(Inbox::with_room(3));
        queue.push(ticket(1));
        queue.push(ticket(2));
        queue.reserve(4);
        queue.push(ticket(3));
        let reader = Arc::clone(&queue);
        let thief = spawn(move || {
            let mut batch = Batch::default();
            reader.pop_into(&mut batch, 3);
            Vec::from_iter(batch.map(Ticket::into_raw))
        });
        let mut popped = pop_all(&queue);
        let stolen = thief.join().unwrap();
        popped.extend(&stolen);
        popped.sort_unstable();
        assert_eq!(popped, [1, 2, 3]);
        stolen
    });
}

/// A head or a hint that comes with no more than its value could lead to a cell of an earlier lap,
/// which the inbox asserts against.
#[test]
fn a_position_comes_with_the_cells_before_it() {
    fn at_the_hint(queue: &Inbox, index: u32) {
        if let Err(ticket) = queue.try_push(ticket(index), |_| false) {
            queue.push(ticket);
        }
    }
    let pushes: [fn(&Inbox, u32); 2] = [|queue, index| queue.push(ticket(index)), at_the_hint];
    for push in pushes {
        explore(1, &[5], move || {
            let queue = Arc::new(Inbox::with_room(3));
            let other = Arc::clone(&queue);
            let latecomer = spawn(move || push(&other, 4));
            let mut popped = 0;
            for index in 0..4 {
                push(&queue, index);
                popped += pop_all(&queue).len();
            }
            latecomer.join().unwrap();
            popped + pop_all(&queue).len()
        });
    }
    explore(2, &[false, true], || {
        let queue = Arc::new(Inbox::with_room(1));
        let other = Arc::clone(&queue);
        let onlooker = spawn(move || other.is_empty());
        for index in 0..2 {
            queue.push(ticket(index));
            assert_eq!(pop_all(&queue), [index]);
        }
        onlooker.join().unwrap()
    });
}
