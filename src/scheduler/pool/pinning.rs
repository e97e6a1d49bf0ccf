//! Choosing the workers' CPUs.

use std::num::NonZero;
use std::thread::available_parallelism;

use core_affinity::CoreId;

use crate::scheduler::BuildError;

/// Which CPUs the workers run on. More workers than CPUs wrap round.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// The CPUs that the building thread may use, in order. If the OS refuses, that is
    /// [reported](crate::Report::PinningRefused) and the worker runs unpinned.
    #[default]
    Auto,
    /// Leaves it to the OS.
    Off,
    /// These CPUs, in order. One that cannot be used is a [`BuildError`].
    Cores(Vec<usize>),
}

pub(super) struct Plan {
    cpus: Vec<usize>,
    pub(super) is_explicit: bool,
}

fn available_cpus() -> usize {
    available_parallelism().map_or(1, NonZero::get)
}

impl Pinning {
    pub(super) fn plan(&self) -> Result<Plan, BuildError> {
        let allowed = || match core_affinity::get_core_ids() {
            Some(cores) if !cores.is_empty() => cores.into_iter().map(|core| core.id).collect(),
            // A platform that cannot say will refuse to pin, which is then reported.
            _ => (0..available_cpus()).collect::<Vec<usize>>(),
        };
        match self {
            Self::Off => Ok(Plan {
                cpus: Vec::new(),
                is_explicit: false,
            }),
            Self::Auto => Ok(Plan {
                cpus: allowed(),
                is_explicit: false,
            }),
            Self::Cores(cpus) if cpus.is_empty() => Err(BuildError::InvalidSetting {
                name: "pinning",
                expected: "a list of at least one CPU",
            }),
            // The check also keeps out the huge numbers on which core_affinity aborts.
            Self::Cores(cpus) => {
                let allowed = allowed();
                match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
                    Some(&cpu) => Err(BuildError::CpuUnavailable { cpu }),
                    None => Ok(Plan {
                        cpus: cpus.clone(),
                        is_explicit: true,
                    }),
                }
            }
        }
    }
}

impl Plan {
    /// `available_parallelism` knows of cgroup quotas, which the affinity mask does not show.
    pub(super) fn default_workers(&self) -> usize {
        if self.is_explicit {
            self.cpus.len()
        } else {
            available_cpus()
        }
    }

    pub(super) fn cpu(&self, worker: usize) -> Option<usize> {
        self.cpus.get(worker.checked_rem(self.cpus.len())?).copied()
    }
}

pub(super) fn pin_this_thread(cpu: usize) -> bool {
    core_affinity::set_for_current(CoreId { id: cpu })
}
