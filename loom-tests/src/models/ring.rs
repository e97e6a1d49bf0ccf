//! The ring that only its worker fills, on its own.

use std::iter::once;
use std::sync::Arc;

use crate::harness::{explore, spawn, ticket};
use crate::scheduler::queue::batch::Batch;
use crate::scheduler::queue::ring::{Ring, RingKey};
use crate::scheduler::table::Ticket;

/// The owner refills each cell while the thief may still be reading it.
#[test]
fn a_thief_gets_no_entry_twice_and_no_stale_one() {
    steal_from_a_ring_of(2);
}

/// The thief may read the old buffer or the new one.
#[test]
fn growth_under_a_thief_loses_nothing() {
    steal_from_a_ring_of(1);
}

fn steal_from_a_ring_of(cells: usize) {
    let batches = [vec![], vec![1], vec![1, 2], vec![2], vec![2, 3], vec![3]];
    explore(4, &batches, move || {
        let key = RingKey::new();
        let ring = Arc::new(Ring::new(&key, cells));
        let push = |index| ring.back(&key).extend(once(ticket(index)));
        let pop = || ring.pop().map(Ticket::into_raw);
        let victim = Arc::clone(&ring);
        let thief = spawn(move || {
            let mut batch = Batch::default();
            victim.pop_into(&mut batch, 2);
            Vec::from_iter(batch.map(Ticket::into_raw))
        });
        push(1);
        push(2);
        let mut popped = Vec::from_iter(pop());
        push(3);
        popped.extend(std::iter::from_fn(pop));
        let stolen = thief.join().unwrap();
        popped.extend(&stolen);
        popped.sort_unstable();
        assert_eq!(popped, [1, 2, 3]);
        stolen
    });
}
