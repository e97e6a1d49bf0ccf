//! Weighs the simulation against the real runs, and says what the answer rests on.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::load::grouped;

/// The p99 waits of a real run, and of the simulation of the same requests.
#[derive(Serialize)]
pub struct Check {
    pub workers: usize,
    #[serde(rename = "measured_p99_us", serialize_with = "micros")]
    pub measured: Duration,
    #[serde(rename = "simulated_p99_us", serialize_with = "micros")]
    pub simulated: Duration,
    pub descheduled_percent: f64,
}

impl Check {
    /// Whether others took so much of the workers' cores that a miss says little.
    fn is_disturbed(&self) -> bool {
        self.descheduled_percent > 10.0
    }
}

#[derive(Serialize)]
pub struct Evidence {
    #[serde(rename = "target_p99_us", serialize_with = "micros")]
    pub target: Duration,
    /// The fewest workers that meet the target in the simulation, or else the most that it tried.
    #[serde(rename = "simulated_workers")]
    pub estimate: usize,
    #[serde(rename = "simulated_p99_us", serialize_with = "micros")]
    pub estimated_p99: Duration,
    pub cores: usize,
    /// In order of their workers.
    pub checks: Vec<Check>,
    pub checked_requests: u64,
    pub requests: u64,
}

fn micros<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_nanos() as f64 / 1e3)
}

#[derive(Serialize)]
pub struct Answer {
    workers_needed: Option<usize>,
    sizing: Basis,
}

#[derive(Serialize)]
struct Basis {
    simulated: bool,
    notes: Vec<String>,
    #[serde(flatten)]
    evidence: Evidence,
}

impl From<Evidence> for Answer {
    fn from(evidence: Evidence) -> Self {
        let (target, mut notes) = (evidence.target, Vec::new());
        let may_be_enough = |check: &&Check| {
            check.measured <= target || (check.is_disturbed() && check.simulated <= target)
        };
        let measured = (evidence.conclusive_checks().find(may_be_enough))
            .filter(|check| check.measured <= target)
            .map(|check| check.workers);
        let workers_needed = measured.or_else(|| evidence.simulated_answer(&mut notes));
        for check in evidence.checks.iter().filter(|check| check.is_disturbed()) {
            notes.push(format!(
                "The real pool of {} lost its cores for {:.0}% of its busy time, so its waits are too long.",
                check.workers, check.descheduled_percent
            ));
        }
        Self {
            workers_needed,
            sizing: Basis {
                simulated: measured.is_none(),
                notes,
                evidence,
            },
        }
    }
}

impl Evidence {
    fn checks_with_enough_cores(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.workers <= self.cores)
    }

    /// Real runs of the whole trace.
    fn conclusive_checks(&self) -> impl Iterator<Item = &Check> {
        (self.checks_with_enough_cores()).filter(|_| self.checked_requests == self.requests)
    }

    fn simulated_answer(&self, notes: &mut Vec<String>) -> Option<usize> {
        let Self {
            target,
            estimate,
            estimated_p99,
            cores,
            ..
        } = *self;
        if estimated_p99 > target {
            notes.push(format!(
                "Even a pool of {estimate} has a p99 of {estimated_p99:.1?}. A range runs on one worker at a time: \
                 look for a hot key or a burst of rows with one time, or raise --ranges."
            ));
            return None;
        }
        // After a narrow miss the next size will do. After a wide one, size is not the trouble.
        let narrow_miss = (self.conclusive_checks())
            .filter(|check| check.workers >= estimate && check.simulated > target / 2)
            .take_while(|check| !check.is_disturbed())
            .last();
        let workers = narrow_miss.map_or(estimate, |check| check.workers + 1);
        if workers > cores {
            notes.push(format!(
                "That is more than the cores here ({cores}), so it can only be simulated."
            ));
        }
        let missed = (self.checks_with_enough_cores()).find(|check| {
            check.workers == workers && check.measured > target && check.simulated <= target
        });
        if let Some(Check { measured, .. }) = missed {
            notes.push(format!(
                "The real run of that size missed the target, with {measured:.1?}: this machine is busy, \
                 or the target is below its own pauses."
            ));
        }
        Some(workers)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Basis {
            simulated,
            notes,
            evidence,
        } = &self.sizing;
        let [checked, requests] = [evidence.checked_requests, evidence.requests].map(grouped);
        if checked == requests {
            writeln!(
                f,
                "\nThe real runs replayed the whole trace. The report above is of one of them."
            )?;
        } else {
            writeln!(
                f,
                "\nThe real runs replayed the busiest stretch, {checked} of {requests} requests (see --check-for).\n\
                 The report above is of one of them. The answer below is for the whole trace."
            )?;
        }
        writeln!(f, "workers   measured p99   simulated p99")?;
        for Check {
            workers,
            measured,
            simulated,
            ..
        } in &evidence.checks
        {
            writeln!(f, "{workers:>7}{measured:>15.1?}{simulated:>16.1?}")?;
        }
        writeln!(
            f,
            "\nWorkers needed for a p99 wait of {:?}: {} ({})",
            evidence.target,
            self.workers_needed
                .map_or("no number is enough".to_owned(), |workers| workers
                    .to_string()),
            if *simulated {
                "by simulation"
            } else {
                "measured"
            }
        )?;
        notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a target of 20 ms on two cores. Each check is a measured and a simulated p99.
    fn evidence(estimate: (usize, u64), checks: [(u64, u64); 2], is_whole: bool) -> Evidence {
        let check = |(workers, (measured, simulated))| Check {
            workers,
            measured: Duration::from_millis(measured),
            simulated: Duration::from_millis(simulated),
            descheduled_percent: 0.0,
        };
        Evidence {
            target: Duration::from_millis(20),
            estimate: estimate.0,
            estimated_p99: Duration::from_millis(estimate.1),
            cores: 2,
            checks: (1..).zip(checks).map(check).collect(),
            checked_requests: 10,
            requests: if is_whole { 10 } else { 99 },
        }
    }

    #[test]
    fn a_miss_on_a_busy_machine_does_not_raise_the_answer() {
        let mut evidence = evidence((1, 19), [(30, 19), (15, 9)], true);
        evidence.checks[0].descheduled_percent = 33.0;
        let text = Answer::from(evidence).to_string();
        assert!(
            text.contains(": 1 (by simulation)") && text.contains("for 33% of"),
            "{text}"
        );
    }

    #[test]
    fn real_runs_of_the_whole_trace_overrule_the_simulation() {
        for (estimate, checks, is_whole, expected) in [
            ((1, 5), [(6, 5), (3, 2)], true, ": 1 (measured)\n"),
            ((1, 19), [(21, 19), (9, 8)], true, ": 2 (measured)\n"),
            ((3, 14), [(42, 44), (19, 22)], true, ": 2 (measured)\n"),
            (
                (3, 14),
                [(9, 9), (5, 5)],
                false,
                ": 3 (by simulation)\nThat is more",
            ),
            (
                (2, 19),
                [(40, 39), (21, 19)],
                true,
                ": 3 (by simulation)\nThat is more",
            ),
            (
                (1, 1),
                [(30, 1), (40, 1)],
                true,
                ": 1 (by simulation)\nThe real run of that size missed",
            ),
            (
                (64, 90),
                [(99, 99), (95, 95)],
                true,
                ": no number is enough (by simulation)\nEven",
            ),
        ] {
            let text = Answer::from(evidence(estimate, checks, is_whole)).to_string();
            assert!(text.contains(expected), "{expected}: {text}");
        }
    }
}
