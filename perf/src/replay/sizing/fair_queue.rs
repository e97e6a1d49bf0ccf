//! The simulation's ready ranges, served as by groups with equal shares.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

#[derive(Default)]
struct Group {
    ready: VecDeque<u32>,
    served: Duration,
}

pub struct FairQueue {
    groups: Vec<Group>,
    /// The groups that have ready ranges, by the time that they have been served.
    turns: BinaryHeap<Reverse<(Duration, usize)>>,
    last_served: Duration,
}

impl FairQueue {
    pub fn new(groups: usize) -> Self {
        Self {
            groups: (0..groups).map(|_| Group::default()).collect(),
            turns: BinaryHeap::new(),
            last_served: Duration::ZERO,
        }
    }

    pub fn push(&mut self, index: usize, range: u32) {
        let group = &mut self.groups[index];
        if group.ready.is_empty() {
            // An idle group saves up no credit.
            group.served = group.served.max(self.last_served);
            self.turns.push(Reverse((group.served, index)));
        }
        group.ready.push_back(range);
    }

    /// Hands the next range, if there is one, to `run`, and charges its group the time returned.
    pub fn serve(&mut self, run: impl FnOnce(u32) -> Duration) {
        let Some(Reverse((served, index))) = self.turns.pop() else {
            return;
        };
        self.last_served = served;
        let group = &mut self.groups[index];
        group.served += group.ready.pop_front().map(run).unwrap_or_default();
        if !group.ready.is_empty() {
            self.turns.push(Reverse((group.served, index)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_get_equal_time_from_when_they_wake() {
        let (mut queue, mut order) = (FairQueue::new(2), Vec::new());
        let mut serve = |queue: &mut FairQueue, runs: usize| {
            for _ in 0..runs {
                queue.serve(|range| {
                    order.push(range);
                    Duration::from_millis(if range < 10 { 2 } else { 1 })
                });
            }
        };
        (0..6).for_each(|range| queue.push(0, range));
        serve(&mut queue, 3);
        (10..16).for_each(|range| queue.push(1, range));
        serve(&mut queue, 10);
        assert_eq!(order, [0, 1, 2, 10, 11, 3, 12, 13, 4, 14, 15, 5]);
    }
}
