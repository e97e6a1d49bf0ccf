//! The settings that a running scheduler reads. `Builder` documents them.

use super::BuildError;
use super::clock::Nanos;

const MAX_WORKERS: usize = 4096;
const MILLISECOND: Nanos = 1_000_000;

#[derive(Debug, Clone)]
pub(crate) struct Config {
    pub(crate) workers: usize,
    pub(crate) max_processors: usize,
    pub(crate) max_requests: usize,
    pub(crate) max_timers: usize,
    pub(crate) max_jobs: usize,
    pub(crate) blocking_threads: usize,
    pub(crate) run_budget: u32,
    pub(crate) time_slice: Nanos,
    pub(crate) spin: Nanos,
    pub(crate) tick_period: Nanos,
    pub(crate) stall_threshold: Option<Nanos>,
    pub(crate) batch_runs: u32,
    pub(crate) batch_time: Nanos,
    pub(crate) thread_name: String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: 1,
            max_processors: 1 << 23,
            max_requests: 1 << 12,
            max_timers: 1 << 22,
            max_jobs: 1 << 20,
            blocking_threads: 16,
            run_budget: 256,
            time_slice: MILLISECOND,
            spin: 30_000,
            tick_period: 100 * MILLISECOND,
            stall_threshold: None,
            batch_runs: 1024,
            batch_time: MILLISECOND,
            thread_name: "turnwheel".to_owned(),
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), BuildError> {
        const POSITIVE: &str = "above zero";
        let rules = [
            (
                "workers",
                "from 1 to 4096",
                (1..=MAX_WORKERS).contains(&self.workers),
            ),
            ("max_processors", POSITIVE, self.max_processors > 0),
            ("max_requests", POSITIVE, self.max_requests > 0),
            ("max_timers", POSITIVE, self.max_timers > 0),
            ("max_jobs", POSITIVE, self.max_jobs > 0),
            ("blocking_threads", POSITIVE, self.blocking_threads > 0),
            ("run_budget", POSITIVE, self.run_budget > 0),
            ("time_slice", POSITIVE, self.time_slice > 0),
            ("tick_period", POSITIVE, self.tick_period > 0),
            ("stall_threshold", POSITIVE, self.stall_threshold != Some(0)),
            (
                "batch_limits",
                POSITIVE,
                self.batch_runs > 0 && self.batch_time > 0,
            ),
            (
                "thread_name",
                "free of NUL bytes",
                !self.thread_name.contains('\0'),
            ),
        ];
        match rules.into_iter().find(|&(_, _, holds)| !holds) {
            Some((name, expected, _)) => Err(BuildError::InvalidSetting { name, expected }),
            None => Ok(()),
        }
    }
}
