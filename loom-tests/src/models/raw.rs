//! The building blocks that publish memory.

use std::sync::Arc;

use crate::harness::{Witness, explore, spawn};
use crate::scheduler::raw::{Chain, OnceBox};

/// A value that only its maker, and then one other thread, may touch.
fn made_by(maker: usize) -> (usize, Witness) {
    (maker, Witness::new())
}

#[test]
fn racing_makers_of_a_box_agree_on_one() {
    explore(4, &[0, 1], || {
        let cell = Arc::new(OnceBox::default());
        let get = |cell: &OnceBox<(usize, Witness)>, own| {
            let (maker, contents) = cell.get_or_init(|| Box::new(made_by(own)));
            if *maker != own {
                contents.touch();
            }
            *maker
        };
        let other = Arc::clone(&cell);
        let racer = spawn(move || get(&other, 1));
        let maker = get(&cell, 0);
        assert_eq!(racer.join().unwrap(), maker);
        maker
    });
}

#[test]
fn a_cursor_brings_its_item_and_never_goes_back() {
    explore(4, &[0, 1, 2], || {
        let chain = Arc::new(Chain::<_, 1>::new(made_by(0)));
        let other = Arc::clone(&chain);
        let reader = spawn(move || {
            let place = other.at(0);
            let (number, contents) = place.item();
            contents.touch();
            place.advance();
            *number
        });
        let mut place = chain.at(0);
        for number in 1..3 {
            place.append(made_by(number));
            place = place.advance();
        }
        let read = reader.join().unwrap();
        assert_eq!(chain.at(0).item().0, 2);
        read
    });
}
