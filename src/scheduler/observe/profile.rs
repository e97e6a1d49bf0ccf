//! Finding the processors that take the most time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tap::{Names, Sink, Tapping};
use crate::scheduler::clock::Nanos;
use crate::scheduler::{Error, Handle, ProcessorId};

/// The most processors that one worker keeps count of. It fills a table of 8,192.
const MAX_TALLIED: usize = 7_168;
/// The caller naps for this part of the time so far, which bounds the error in a run that began
/// before the window.
const NAP_DIVISOR: u32 = 32;
const SHORTEST_NAP: Duration = Duration::from_micros(200);
/// How late it can be to notice a shutdown.
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// Who had the workers during a window. See [`Handle::profile`].
#[derive(Debug, Clone)]
pub struct Profile {
    hottest_first: Vec<ProfileEntry>,
}

/// One processor's part of a [`Profile`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// The processor.
    pub id: ProcessorId,
    /// Its name, if it has one and was still there at the end of the window.
    pub name: Option<Arc<str>>,
    /// The elapsed time of its runs and requests within the window, on all workers.
    pub time: Duration,
    /// The runs that lay wholly or partly within the window.
    pub runs: u64,
}

impl Profile {
    pub(crate) fn take(handle: &Handle, window: Duration) -> Result<Self, Error> {
        if !handle.can_block() {
            return Err(Error::WouldDeadlock);
        }
        let shared = handle.shared();
        let mut tapping = Tapping::start(handle, |_| Tally::default())?;
        let start = Instant::now();
        while let Some(left) = window.checked_sub(start.elapsed()) {
            let nap = (start.elapsed() / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP);
            std::thread::sleep(nap.min(left));
            if shared.ready.table.is_closed() {
                return Err(Error::ShuttingDown);
            }
            tapping.look();
        }
        let mut totals = HashMap::<ProcessorId, Count>::new();
        for (id, count) in (tapping.finish().into_iter()).flat_map(|tally: Tally| tally.counts) {
            let total = totals.entry(id).or_default();
            total.time += count.time;
            total.runs += count.runs;
        }
        let entry = |(id, count): (ProcessorId, Count)| ProfileEntry {
            id,
            name: shared.attachments.name(id),
            time: Duration::from_nanos(count.time),
            runs: count.runs,
        };
        let mut hottest_first: Vec<_> = totals.into_iter().map(entry).collect();
        hottest_first.sort_unstable_by_key(|entry| (Reverse(entry.time), entry.id));
        Ok(Self { hottest_first })
    }

    /// Up to `count` processors, the one that took the most time first.
    pub fn hottest(&self, count: usize) -> Vec<ProfileEntry> {
        self.hottest_first.iter().take(count).cloned().collect()
    }
}

#[derive(Default)]
struct Count {
    time: Nanos,
    runs: u64,
    /// The most time that it can have had before, and been forgotten.
    forgotten: Nanos,
}

impl Count {
    fn most_time(&self) -> Nanos {
        self.time + self.forgotten
    }
}

/// One worker's counts, by the Space-Saving method. When the table is full the cooler half goes, and
/// newcomers are ranked as if they were the hottest of those. So many short runs add up, however
/// many others come between them, and no count is short by more than `2 / MAX_TALLIED` of the total.
#[derive(Default)]
struct Tally {
    counts: HashMap<ProcessorId, Count>,
    forgotten: Nanos,
}

impl Tally {
    fn forget_cooler_half(&mut self) {
        // Drained and refilled: removing in place leaves marks that would make the table grow.
        let mut counts: Vec<_> = self.counts.drain().collect();
        let (_, (_, median), hotter) =
            counts.select_nth_unstable_by_key(MAX_TALLIED / 2, |(_, count)| count.most_time());
        self.forgotten = median.most_time();
        let first_kept = MAX_TALLIED - hotter.len();
        self.counts.extend(counts.drain(first_kept..));
    }
}

impl Sink for Tally {
    fn add(&mut self, id: ProcessorId, _: &Names, start: Nanos, end: Nanos) {
        if self.counts.len() == MAX_TALLIED {
            self.forget_cooler_half();
        }
        let count = self.counts.entry(id).or_insert(Count {
            forgotten: self.forgotten,
            ..Count::default()
        });
        count.time += end - start;
        count.runs += 1;
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn short_runs_add_up_among_a_crowd_of_longer_ones_in_bounded_memory() {
        let id = |index| ProcessorId {
            index,
            generation: 1,
            scheduler: 0,
        };
        let (mut tally, names) = (Tally::default(), Names::default());
        for stranger in 1..=100_000 {
            tally.add(id(stranger), &names, 0, 1_000);
            // It starts when the table is full, with runs a fiftieth as long.
            if stranger > 20_000 && stranger % 40 == 0 {
                tally.add(id(0), &names, 0, 20);
            }
        }
        assert!(tally.counts.capacity() <= MAX_TALLIED);
        let hottest = tally.counts.iter().max_by_key(|(_, count)| count.time);
        let (&hottest, count) = hottest.unwrap();
        assert_eq!(hottest, id(0));
        assert!(count.time <= 40_000 && count.most_time() >= 40_000);
    }
}
