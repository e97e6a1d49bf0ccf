//! The ring that only its worker fills, on its own. It has two cells here.

use std::sync::Arc;

use crate::harness::{explore, spawn};
use crate::scheduler::ready::local::LocalRing;

/// The owner refills each cell while the thief may still be reading it.
#[test]
fn a_thief_gets_no_entry_twice_and_no_stale_one() {
    let batches = [vec![], vec![1], vec![1, 2], vec![2], vec![2, 3], vec![3]];
    explore(4, &batches, || {
        let ring = Arc::new(LocalRing::new());
        let push = |index| {
            let back = ring.back();
            back.stage(0, index);
            back.publish(1);
        };
        let pop = || ring.pop().map(|popped| popped.index);
        let victim = Arc::clone(&ring);
        let thief = spawn(move || {
            let mut batch = [0; 2];
            let count = victim.pop_many(2, |offset, index| batch[offset] = index);
            batch[..count].to_vec()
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
