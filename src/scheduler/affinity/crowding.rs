//! Noticing, from Linux's `/proc`, that a pinned thread waits for its CPU while another is idle.
//! It runs on a worker, so it allocates nothing. Without those files it never finds a better CPU.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::time::Instant;

use crate::scheduler::clock::{Nanos, nanos};

/// The busy time between two looks: enough for several of the ticks that idle time is counted in.
const WINDOW: Nanos = 40_000_000;
const TICK: Nanos = 10_000_000;
/// Room for one line of `/proc/stat`, with its name and ten numbers.
const LINE_BYTES: usize = 224;

struct Cpu {
    number: usize,
    idle_ticks: u64,
    /// It was idle for most of the time between the last two surveys.
    is_idle: bool,
}

pub(super) struct CrowdWatch {
    home: usize,
    /// The best first.
    cpus: Vec<Cpu>,
    /// At the last look: the time spent busy, and that spent waiting for the CPU.
    busy: Nanos,
    waited: Nanos,
    /// When `cpus` were surveyed, if at the last look.
    surveyed: Option<Instant>,
    buffer: Box<[u8]>,
}

fn read<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}

impl CrowdWatch {
    pub(super) fn new(home: usize, allowed: &[usize]) -> Self {
        let cpu = |&number| Cpu {
            number,
            idle_ticks: 0,
            is_idle: false,
        };
        let lines = allowed.iter().max().map_or(0, |last| last + 2);
        Self {
            home,
            cpus: allowed.iter().map(cpu).collect(),
            busy: 0,
            waited: 0,
            surveyed: None,
            buffer: vec![0; lines * LINE_BYTES].into(),
        }
    }

    pub(super) fn better_cpu(&mut self, current: usize, busy: Nanos) -> Option<usize> {
        let window = busy.saturating_sub(self.busy);
        if window < WINDOW {
            return None;
        }
        self.busy = busy;
        let schedstat = read("/proc/thread-self/schedstat", &mut self.buffer)?;
        let waited: Nanos = schedstat.split(' ').nth(1)?.parse().ok()?;
        let is_crowded = waited.saturating_sub(self.waited) > window / 4;
        self.waited = waited;
        let earlier = self.surveyed.take();
        if !is_crowded && current == self.home {
            return None;
        }
        let stat = read("/proc/stat", &mut self.buffer)?;
        let now = *self.surveyed.insert(Instant::now());
        survey(&mut self.cpus, stat, earlier.map(|then| nanos(now - then)));
        // If both of two rivals moved, they would meet again.
        let may_leave = is_crowded && RandomState::new().hash_one(now).is_multiple_of(2);
        self.choose(current, may_leave)
    }

    /// Home comes first, so that a pool spreads out again when the crowd has gone.
    fn choose(&self, current: usize, may_leave: bool) -> Option<usize> {
        let idle = self.cpus.iter().filter(|cpu| cpu.is_idle);
        let mut idle = idle.map(|cpu| cpu.number).filter(|&cpu| cpu != current);
        let home = idle.clone().find(|&cpu| cpu == self.home);
        home.or(idle.next().filter(|_| may_leave))
    }
}

fn survey(cpus: &mut [Cpu], stat: &str, elapsed: Option<Nanos>) {
    cpus.iter_mut().for_each(|cpu| cpu.is_idle = false);
    for (number, idle_ticks) in stat.lines().filter_map(idle_ticks) {
        if let Some(cpu) = cpus.iter_mut().find(|cpu| cpu.number == number) {
            let idle = idle_ticks.saturating_sub(cpu.idle_ticks) * TICK;
            cpu.is_idle = elapsed.is_some_and(|elapsed| idle > elapsed / 3 * 2);
            cpu.idle_ticks = idle_ticks;
        }
    }
}

/// From `cpuN user nice system idle iowait ...`. A CPU that waits for I/O is free too.
fn idle_ticks(line: &str) -> Option<(usize, u64)> {
    let mut fields = line.strip_prefix("cpu")?.split(' ');
    let cpu = fields.next()?.parse().ok()?;
    let ticks = fields
        .skip(3)
        .take(2)
        .map(|field| field.parse::<u64>().ok());
    Some((cpu, ticks.sum::<Option<u64>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_leaves_only_for_an_allowed_cpu_that_was_idle_and_goes_home_when_it_can() {
        let mut watch = CrowdWatch::new(1, &[1, 3, 2]);
        let mut look = |idle: [u64; 4], elapsed| {
            let line = |cpu: usize| format!("cpu{cpu} 7 7 7 {} 9 7 7 7 0 0\n", idle[cpu]);
            let lines = String::from_iter((0..4).map(line));
            let stat = format!("cpu  1 1 1 99999 1 1 1 1 0 0\n{lines}intr 5 0 0 0 0 0");
            survey(&mut watch.cpus, &stat, elapsed);
            [(1, false), (1, true), (3, false)].map(|(cpu, may_leave)| watch.choose(cpu, may_leave))
        };
        let elapsed = Some(10 * TICK);
        assert_eq!(look([100, 100, 100, 100], None), [None; 3]);
        assert_eq!(look([110, 100, 105, 100], elapsed), [None; 3]);
        assert_eq!(look([120, 100, 115, 109], elapsed), [None, Some(3), None]);
        assert_eq!(look([120, 110, 115, 109], elapsed), [None, None, Some(1)]);
    }
}
