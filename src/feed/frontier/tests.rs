use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::Range;

use proptest::prelude::*;

use super::*;

const KEYS: u8 = 16;

fn span(keys: &Range<u8>) -> Span {
    Span::new(vec![keys.start], vec![keys.end]).unwrap()
}

/// The naive model: one timestamp for each key.
#[derive(Default)]
struct Model([Option<Timestamp>; KEYS as usize]);

impl Model {
    fn update(&mut self, keys: &Range<u8>, f: impl Fn(Option<Timestamp>) -> Option<Timestamp>) {
        for key in keys.clone().map(usize::from) {
            self.0[key] = f(self.0[key]);
        }
    }

    fn minimum(&self) -> Timestamp {
        self.0.into_iter().flatten().min().unwrap_or_default()
    }

    fn entries_in(&self, keys: &Range<u8>) -> Vec<(Span, Timestamp)> {
        let keys: Vec<u8> = keys.clone().collect();
        let at = |key: u8| self.0[usize::from(key)];
        keys.chunk_by(|&left, &right| at(left) == at(right))
            .filter_map(|run| Some((span(&(run[0]..run[run.len() - 1] + 1)), at(run[0])?)))
            .collect()
    }
}

#[derive(Clone, Debug)]
enum Change {
    Add(Timestamp),
    Forward(Timestamp),
    Remove,
}

fn any_keys() -> impl Strategy<Value = Range<u8>> {
    (0..KEYS, 0..KEYS).prop_map(|(a, b)| a.min(b)..a.max(b) + 1)
}

fn any_change() -> impl Strategy<Value = Change> {
    let timestamp = || (0..6u64, 0..2u32).prop_map(|(wall, logical)| Timestamp::new(wall, logical));
    prop_oneof![
        2 => timestamp().prop_map(Change::Add),
        4 => timestamp().prop_map(Change::Forward),
        1 => Just(Change::Remove),
    ]
}

proptest! {
    #[test]
    fn agrees_with_a_naive_model(
        steps in prop::collection::vec((any_change(), any_keys(), any_keys()), 1..50),
    ) {
        let (mut frontier, mut model) = (Frontier::new(), Model::default());
        for (change, keys, probe) in steps {
            match change {
                Change::Add(to) => {
                    frontier.add(&span(&keys), to);
                    model.update(&keys, |old| old.max(Some(to)));
                }
                Change::Forward(to) => {
                    let before = model.minimum();
                    model.update(&keys, |old| old.map(|old| old.max(to)));
                    prop_assert_eq!(frontier.forward(&span(&keys), to), model.minimum() > before);
                }
                Change::Remove => {
                    frontier.remove(&span(&keys));
                    model.update(&keys, |_| None);
                }
            }
            let entries = model.entries_in(&(0..KEYS));
            let lagging = entries.iter().find(|(_, at)| *at == model.minimum());
            prop_assert_eq!(frontier.timestamp(), model.minimum());
            prop_assert_eq!(frontier.lagging_span(), lagging.map(|(span, _)| span.clone()));
            prop_assert_eq!(frontier.len(), entries.len());
            prop_assert_eq!(&frontier.entries().collect::<Vec<_>>(), &entries);
            prop_assert_eq!(&frontier, &Frontier::from_iter(entries));
            let clipped: Vec<_> = frontier.entries_in(&span(&probe)).collect();
            prop_assert_eq!(clipped, model.entries_in(&probe));
            let between_keys = [probe.start, 7];
            prop_assert_eq!(frontier.timestamp_at(&between_keys), model.0[usize::from(probe.start)]);
        }
    }
}

thread_local! {
    static KEY_OPERATIONS: Cell<u64> = const { Cell::new(0) };
}

/// A key that counts its comparisons and clones.
#[derive(Default, Eq)]
struct Counted(u32);

fn count() {
    KEY_OPERATIONS.set(KEY_OPERATIONS.get() + 1);
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        count();
        Self(self.0)
    }
}

impl Ord for Counted {
    fn cmp(&self, other: &Self) -> Ordering {
        count();
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Counted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Counted {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

/// The most key operations taken by any round of one call of each method, among `spans` entries.
fn worst_round(spans: u32) -> u64 {
    let bounds = |index: u32| (Counted(4 * index), Counted(4 * index + 4));
    // Neighbours alternate, so they stay apart, and half of all entries tie for the minimum.
    let initial = |index: u32| Timestamp::from_wall(u64::from(index % 2));
    let mut runs = Runs::default();
    for index in 0..spans {
        let (start, end) = bounds(index);
        runs.add(&start, &end, initial(index));
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let round = |_| {
        let index = rng.u32(..spans);
        let (start, end) = bounds(index);
        let (inner_start, inner_end) = (Counted(start.0 + 1), Counted(end.0 - 1));
        KEY_OPERATIONS.set(0);
        runs.forward(&inner_start, &inner_end, Timestamp::from_wall(8));
        assert_eq!(runs.within(&start, &end).count(), 3);
        runs.forward(&start, &end, Timestamp::from_wall(9));
        assert_eq!(runs.timestamp_at(&start), Some(Timestamp::from_wall(9)));
        runs.remove(&start, &end);
        runs.add(&start, &end, initial(index));
        assert_eq!(runs.lowest().map(|(.., at)| at), Some(Timestamp::ZERO));
        KEY_OPERATIONS.get()
    };
    let worst = (0..500).map(round).max().unwrap();
    assert_eq!(runs.len(), spans as usize);
    worst
}

#[test]
fn work_is_logarithmic_at_100_000_spans() {
    // 316 is the square root of 100,000: a logarithm doubles, and a scan grows 316-fold.
    let (small, large) = (worst_round(316), worst_round(100_000));
    println!("key operations in the worst round: {small} at 316 spans, {large} at 100,000");
    assert!(large < 3 * small, "{small} grew to {large}");
}
