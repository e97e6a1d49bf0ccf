//! What the generator offered, what the processors counted, and whether the two agree.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use turnwheel::Recording;

use super::hog::Hogs;
use crate::system;

/// Counted by the generator.
#[derive(Default)]
pub struct Offered {
    pub writes: u64,
    pub bytes: u64,
    pub reads: u64,
    pub replies: u64,
    pub broadcasts: u64,
    pub started: u64,
    /// Requests that no run had seen when the generator gave up waiting. Shutdown would deliver
    /// them, and so hide a lost wake-up.
    pub stranded: u64,
}

/// Counted inside a processor, and added up when it stops.
#[derive(Default, Clone, Copy)]
pub struct Counted {
    pub writes: u64,
    pub bytes: u64,
    pub reads: u64,
    pub ticks: u64,
    pub stopped: u64,
    pub missed_a_broadcast: u64,
}

impl Counted {
    pub fn add(&mut self, other: &Self) {
        self.writes += other.writes;
        self.bytes += other.bytes;
        self.reads += other.reads;
        self.ticks += other.ticks;
        self.stopped += other.stopped;
        self.missed_a_broadcast += other.missed_a_broadcast;
    }
}

/// One sentence for each thing that does not add up.
fn discrepancies(offered: &Offered, counted: &Counted) -> Vec<String> {
    [
        ("writes delivered", offered.writes, counted.writes),
        ("bytes delivered", offered.bytes, counted.bytes),
        ("reads run", offered.reads, counted.reads),
        ("reads answered", offered.reads, offered.replies),
        ("processors stopped", offered.started, counted.stopped),
        (
            "processors that missed a broadcast",
            0,
            counted.missed_a_broadcast,
        ),
        ("requests left waiting", 0, offered.stranded),
    ]
    .into_iter()
    .filter(|(_, expected, found)| expected != found)
    .map(|(what, expected, found)| format!("{what}: {found}, expected {expected}"))
    .collect()
}

/// Times in nanoseconds, to three significant digits.
#[derive(Clone)]
pub struct Times(pub Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        Self(Histogram::new_with_bounds(1, HOUR, 3).expect("the bounds are valid constants"))
    }
}

impl Times {
    pub fn p99(&self) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(0.99))
    }

    pub fn record(&mut self, time: Duration) {
        self.0
            .saturating_record(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
    }
}

/// One worker's part of a run.
#[derive(Default, Clone)]
pub struct WorkerTotals {
    pub runs: u64,
    pub requests: u64,
    pub cpu: Duration,
    /// The requests' cost, and the time that the worker lost its core for while paying it.
    pub work: Duration,
    pub descheduled: Duration,
    pub flood_work: Duration,
    pub background_work: Duration,
    pub waits: Times,
    /// From the processors that stopped on this worker.
    pub counted: Counted,
}

pub struct TenantTotals {
    pub name: String,
    pub waits: Histogram<u64>,
    /// None without groups.
    pub cpu: Option<Duration>,
}

/// Everything known about a finished run.
#[derive(Default)]
pub struct Outcome {
    pub processors: u64,
    pub planned: u64,
    pub elapsed: Duration,
    pub offered: Offered,
    pub workers: Vec<WorkerTotals>,
    pub worker_cpus: Vec<Option<usize>>,
    pub pool_cpu: Duration,
    pub tenants: Vec<TenantTotals>,
    pub hogs: Hogs,
    pub recording: Option<Recording>,
    /// How long after they were due requests were sent.
    pub lateness: Times,
    pub resident_bytes: Option<u64>,
}

impl Outcome {
    pub fn waits(&self) -> Times {
        let mut waits = Times::default();
        (self.workers.iter()).for_each(|worker| waits.0 += &worker.waits.0);
        waits
    }

    pub fn total(&self, time: impl Fn(&WorkerTotals) -> Duration) -> Duration {
        self.workers.iter().map(time).sum()
    }

    /// The part of their busy time for which the workers had no core.
    pub fn descheduled_percent(&self) -> f64 {
        let (work, lost) = (
            self.total(|worker| worker.work),
            self.total(|worker| worker.descheduled),
        );
        system::cpu_percent(lost, work + lost)
    }

    pub fn counted(&self) -> Counted {
        let mut counted = Counted::default();
        (self.workers.iter()).for_each(|worker| counted.add(&worker.counted));
        counted
    }

    pub fn unaccounted(&self) -> Vec<String> {
        discrepancies(&self.offered, &self.counted())
    }

    pub fn ensure_accounted_for(&self) -> Result<()> {
        let unaccounted = self.unaccounted().join("; ");
        ensure!(
            unaccounted.is_empty(),
            "events are unaccounted for: {unaccounted}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_loss_is_named() {
        let offered = || Offered {
            writes: 5,
            bytes: 50,
            reads: 2,
            replies: 2,
            started: 3,
            ..Offered::default()
        };
        let counted = Counted {
            writes: 5,
            bytes: 50,
            reads: 2,
            stopped: 3,
            ..Counted::default()
        };
        assert!(discrepancies(&offered(), &counted).is_empty());

        for (offered, counted, sentence) in [
            (
                offered(),
                Counted {
                    writes: 4,
                    ..counted
                },
                "writes delivered: 4, expected 5",
            ),
            (
                offered(),
                Counted {
                    bytes: 51,
                    ..counted
                },
                "bytes delivered: 51, expected 50",
            ),
            (
                offered(),
                Counted {
                    reads: 1,
                    ..counted
                },
                "reads run: 1, expected 2",
            ),
            (
                offered(),
                Counted {
                    stopped: 2,
                    ..counted
                },
                "processors stopped: 2, expected 3",
            ),
            (
                offered(),
                Counted {
                    missed_a_broadcast: 1,
                    ..counted
                },
                "processors that missed a broadcast: 1, expected 0",
            ),
            (
                Offered {
                    replies: 1,
                    ..offered()
                },
                counted,
                "reads answered: 1, expected 2",
            ),
            (
                Offered {
                    stranded: 1,
                    ..offered()
                },
                counted,
                "requests left waiting: 1, expected 0",
            ),
        ] {
            assert_eq!(discrepancies(&offered, &counted), [sentence]);
        }
    }
}
