//! Small programs whose outcomes the memory model fixes. Each must show all of them, and no other.

use std::sync::Arc;

use super::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, fence};
use crate::harness::{explore, spawn, unexplored};

/// One thread of store buffering: it sets its own flag, and then reads the other's.
type Side = fn(&AtomicU32, &AtomicU32) -> u32;

fn store_then_load(own: &AtomicU32, store: Ordering, other: &AtomicU32, load: Ordering) -> u32 {
    own.store(1, store);
    other.load(load)
}

fn fenced(own: &AtomicU32, order: Ordering, other: &AtomicU32) -> u32 {
    own.store(1, Relaxed);
    fence(order);
    other.load(Relaxed)
}

fn unrelated_exchange() {
    AtomicU32::new(0)
        .compare_exchange(0, 1, SeqCst, SeqCst)
        .unwrap();
}

const ORDERED: [Side; 5] = [
    |own, other| store_then_load(own, SeqCst, other, SeqCst),
    |own, other| fenced(own, SeqCst, other),
    |own, other| own.fetch_or(1, SeqCst) + other.load(SeqCst),
    |own, other| own.compare_exchange(0, 1, SeqCst, Relaxed).unwrap() + other.load(SeqCst),
    |own, other| own.swap(1, SeqCst) + other.fetch_update(SeqCst, SeqCst, |_| None).unwrap_err(),
];

const UNORDERED: [Side; 8] = [
    |own, other| store_then_load(own, Release, other, SeqCst),
    |own, other| store_then_load(own, SeqCst, other, Acquire),
    |own, other| fenced(own, AcqRel, other),
    |own, other| own.fetch_or(1, AcqRel) + other.load(SeqCst),
    |own, other| own.compare_exchange(0, 1, AcqRel, SeqCst).unwrap() + other.load(SeqCst),
    |own, other| {
        unrelated_exchange();
        store_then_load(own, Release, other, SeqCst)
    },
    |own, other| {
        own.store(1, Release);
        unrelated_exchange();
        other.load(SeqCst)
    },
    |own, other| {
        own.store(1, SeqCst);
        unrelated_exchange();
        other.load(Acquire)
    },
];

fn store_buffering(left: Side, right: Side, expected: &[(u32, u32)]) {
    explore(3, expected, move || {
        let flags = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
        let shared = Arc::clone(&flags);
        let other = spawn(move || right(&shared[1], &shared[0]));
        (left(&flags[0], &flags[1]), other.join().unwrap())
    });
}

#[test]
fn one_of_two_ordered_sides_sees_the_other() {
    for left in ORDERED {
        for right in ORDERED {
            store_buffering(left, right, &[(0, 1), (1, 0), (1, 1)]);
        }
    }
}

#[test]
fn one_weak_side_lets_both_miss() {
    for weak in UNORDERED {
        for strong in ORDERED {
            store_buffering(weak, strong, &[(0, 0), (0, 1), (1, 0), (1, 1)]);
            store_buffering(strong, weak, &[(0, 0), (0, 1), (1, 0), (1, 1)]);
        }
    }
}

/// The store and the fence are on different threads, joined by a release and an acquire.
#[test]
fn a_fence_orders_the_stores_that_it_acquired() {
    for (publish, expected) in [(Release, &[false][..]), (Relaxed, &[false, true])] {
        explore(3, expected, move || {
            let cells = Arc::new([(); 3].map(|()| AtomicBool::new(false)));
            let [writer, fencer] = [(); 2].map(|()| Arc::clone(&cells));
            let writer = spawn(move || {
                writer[0].store(true, Relaxed);
                writer[1].store(true, publish);
            });
            let fencer = spawn(move || {
                let is_published = fencer[1].load(Acquire);
                fence(SeqCst);
                is_published && !fencer[2].load(Relaxed)
            });
            cells[2].store(true, SeqCst);
            let missed = !cells[0].load(SeqCst);
            writer.join().unwrap();
            fencer.join().unwrap() && missed
        });
    }
}

/// A value that comes round again is still a newer write, and carries its release.
#[test]
fn an_equal_older_value_is_not_mistaken_for_the_newest() {
    explore(3, &[false], || {
        let cells = Arc::new([(); 3].map(|()| AtomicU32::new(0)));
        let shared = Arc::clone(&cells);
        let visitor = spawn(move || {
            let [busy, wanted, data] = &*shared;
            let entered = store_then_load(busy, SeqCst, wanted, SeqCst) == 0;
            data.store(1, Relaxed);
            busy.store(0, Release);
            entered
        });
        let [busy, wanted, data] = &*cells;
        let is_free = store_then_load(wanted, SeqCst, busy, SeqCst) == 0;
        let is_stale = data.load(Relaxed) == 0;
        visitor.join().unwrap() && is_free && is_stale
    });
}

#[test]
fn an_exchange_compares_values_and_not_writes() {
    explore(3, &[0, 1], || {
        let cell = Arc::new(AtomicU32::new(0));
        let shared = Arc::clone(&cell);
        let other = spawn(move || shared.swap(0, Relaxed));
        assert_eq!(cell.compare_exchange(0, 1, Relaxed, Relaxed), Ok(0));
        other.join().unwrap()
    });
}

#[test]
fn a_stale_read_in_the_set_up_does_not_end_the_search() {
    explore(3, &[0, 1], || {
        let cell = Arc::new(AtomicU32::new(0));
        let (first, second) = (Arc::clone(&cell), Arc::clone(&cell));
        unexplored(|| {
            spawn(move || first.store(2, SeqCst));
            loom::thread::yield_now();
            assert_eq!(cell.load(SeqCst), 2);
        });
        let other = spawn(move || second.swap(3, Relaxed));
        let old = cell.swap(3, Relaxed);
        other.join().unwrap();
        old - 2
    });
}

#[test]
fn each_width_wraps_as_the_real_one_does() {
    explore(1, &[()], || {
        let byte = AtomicU8::new(255);
        assert_eq!(byte.fetch_add(2, Relaxed), 255);
        assert_eq!(byte.compare_exchange_weak(1, 7, Relaxed, Relaxed), Ok(1));
        assert_eq!(byte.compare_exchange(1, 9, Relaxed, Relaxed), Err(7));
        let half = AtomicU16::default();
        half.fetch_sub(1, Relaxed);
        assert_eq!(half.fetch_min(5, Relaxed), u16::MAX);
        assert_eq!(half.fetch_xor(1, Relaxed), 5);
        assert_eq!(half.load(Relaxed), 4);
        let flag = AtomicBool::new(true);
        flag.fetch_nand(true, Relaxed);
        assert!(!flag.load(Relaxed));
        let (pointer, mut target) = (AtomicPtr::default(), 0);
        assert!(pointer.swap(&raw mut target, Relaxed).is_null());
        assert_eq!(pointer.load(Relaxed), &raw mut target);
    });
}
