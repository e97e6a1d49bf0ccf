//! Choosing the workers' CPUs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::thread::available_parallelism;

use crate::scheduler::BuildError;
use crate::scheduler::affinity::{self, os};

/// Where Linux has a directory for each CPU.
const CPU_DIRECTORIES: &str = "/sys/devices/system/cpu";

/// Which CPUs the workers run on. More workers than CPUs wrap round.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// The CPUs that the building thread may use. If the OS refuses, that is
    /// [reported](crate::Report::PinningRefused) and the worker runs unpinned.
    ///
    /// On Linux it takes separate physical cores before their siblings, and passes over CPUs that
    /// other pools have. A busy worker that waits for its CPU while another is idle moves there.
    /// Under a CPU quota that is smaller than the mask, it does not pin.
    #[default]
    Auto,
    /// Leaves it to the OS.
    Off,
    /// These CPUs, in order. One that cannot be used is a [`BuildError`].
    Cores(Vec<usize>),
}

/// Where one worker is to run.
pub(super) struct Placement {
    pub(super) cpu: usize,
    pub(super) is_explicit: bool,
    allowed: Arc<[usize]>,
    /// Tells other pools that the CPU is taken, until it is dropped.
    _claim: Option<File>,
}

impl Placement {
    /// False if the OS refuses.
    pub(super) fn pin_this_thread(&self) -> bool {
        affinity::pin(self.cpu, Arc::clone(&self.allowed), !self.is_explicit)
    }
}

/// It knows of cgroup quotas, which the affinity mask does not show.
fn available_cpus() -> usize {
    available_parallelism().map_or(1, NonZero::get)
}

fn allowed_cpus() -> Vec<usize> {
    match core_affinity::get_core_ids() {
        Some(cores) if !cores.is_empty() => cores.into_iter().map(|core| core.id).collect(),
        // A platform that cannot say will refuse to pin, which is then reported.
        _ => (0..available_cpus()).collect(),
    }
}

impl Pinning {
    pub(super) fn default_workers(&self) -> usize {
        match self {
            Self::Cores(cpus) => cpus.len().max(1),
            _ => available_cpus(),
        }
    }

    /// A placement for each worker, or none at all.
    pub(super) fn plan(&self, workers: usize) -> Result<Vec<Placement>, BuildError> {
        match self {
            Self::Off => Ok(Vec::new()),
            Self::Auto => {
                let directories = Path::new(CPU_DIRECTORIES);
                Ok(choose(
                    directories,
                    allowed_cpus(),
                    available_cpus(),
                    workers,
                ))
            }
            Self::Cores(cpus) if cpus.is_empty() => Err(BuildError::InvalidSetting {
                name: "pinning",
                expected: "a list of at least one CPU",
            }),
            Self::Cores(cpus) => {
                let allowed: Arc<[usize]> = allowed_cpus().into();
                // The check also keeps out the huge numbers on which core_affinity aborts.
                if let Some(&cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
                    return Err(BuildError::CpuUnavailable { cpu });
                }
                let place = |&cpu| Placement {
                    cpu,
                    is_explicit: true,
                    allowed: Arc::clone(&allowed),
                    _claim: claim(Path::new(CPU_DIRECTORIES), cpu),
                };
                Ok(cpus.iter().cycle().take(workers).map(place).collect())
            }
        }
    }
}

fn choose(directories: &Path, allowed: Vec<usize>, quota: usize, workers: usize) -> Vec<Placement> {
    // Such a mask is shared with other containers, whose pools would all pick the same CPUs.
    if quota < allowed.len() {
        return Vec::new();
    }
    let allowed = cores_before_siblings(directories, allowed);
    // A pool that covers all CPUs makes none of them worse than another.
    let wanted = if workers < allowed.len() { workers } else { 0 };
    let claims = (allowed.iter()).filter_map(|&cpu| Some((cpu, Some(claim(directories, cpu)?))));
    let claims = Vec::from_iter(claims.take(wanted));
    let is_unclaimed = |cpu: &usize| claims.iter().all(|(claimed, _)| claimed != cpu);
    let others = Vec::from_iter(allowed.iter().copied().filter(is_unclaimed));
    let others = others.into_iter().cycle().map(|cpu| (cpu, None));
    let place = |(cpu, _claim)| Placement {
        cpu,
        is_explicit: false,
        allowed: Arc::clone(&allowed),
        _claim,
    };
    (claims.into_iter().chain(others).take(workers).map(place)).collect()
}

fn cores_before_siblings(directories: &Path, cpus: Vec<usize>) -> Arc<[usize]> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    let rank = |cpu: usize| {
        // The CPUs of one core all give the same list.
        let siblings = directories.join(format!("cpu{cpu}/topology/thread_siblings_list"));
        let core = fs::read_to_string(siblings).unwrap_or_else(|_| cpu.to_string());
        (*seen.entry(core).and_modify(|n| *n += 1).or_default(), cpu)
    };
    let mut ranked = Vec::from_iter(cpus.into_iter().map(rank));
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, cpu)| cpu).collect()
}

/// Locks the CPU's own directory, so there is no file to make, and none for a crash to leave behind.
fn claim(directories: &Path, cpu: usize) -> Option<File> {
    let directory = File::open(directories.join(format!("cpu{cpu}")));
    directory.ok().filter(os::try_lock)
}

#[cfg(all(test, target_os = "linux", not(turnwheel_loom)))]
mod tests {
    use super::*;

    /// Three cores, each with two CPUs whose numbers are neighbours.
    fn machine() -> tempfile::TempDir {
        let machine = tempfile::tempdir().unwrap();
        for cpu in 0..6 {
            let topology = machine.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&topology).unwrap();
            let siblings = format!("{}-{}\n", cpu & !1, cpu | 1);
            fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
        }
        machine
    }

    fn cpus(plan: &[Placement]) -> Vec<usize> {
        plan.iter().map(|placement| placement.cpu).collect()
    }

    #[test]
    fn cores_come_before_their_siblings_within_the_mask() {
        let machine = machine();
        let plan = |mask: &[usize], workers| cpus(&choose(machine.path(), mask.into(), 6, workers));
        assert_eq!(plan(&[0, 1, 2, 3, 4, 5], 8), [0, 2, 4, 1, 3, 5, 0, 2]);
        assert_eq!(plan(&[0, 1, 3], 2), [0, 3]);
        assert_eq!(plan(&[7, 8, 9], 2), [7, 8], "with no topology to read");
    }

    #[test]
    fn pools_pass_over_each_others_cpus_while_they_last() {
        let machine = machine();
        let plan = |workers| choose(machine.path(), (0..6).collect(), 6, workers);
        let [_whole, first, second, third] = [6, 2, 3, 3].map(plan);
        assert_eq!(cpus(&first), [0, 2]);
        assert_eq!(cpus(&second), [4, 1, 3]);
        assert_eq!(cpus(&third), [5, 0, 2]);
        drop(second);
        assert_eq!(cpus(&plan(1)), [4]);
    }

    #[test]
    fn a_quota_below_the_mask_turns_pinning_off() {
        assert!(choose(machine().path(), (0..6).collect(), 5, 2).is_empty());
    }
}
