//! How finely a worker cuts its time.

use crate::scheduler::clock::Nanos;

const MICROSECOND: Nanos = 1_000;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// The most runs between two readings of the stopwatch: how late a worker can be to notice
    /// that its quick runs have turned slow.
    pub(super) max_stride: u32,
    /// The same beside a worker that was stuck at the last look.
    pub(super) wary_stride: u32,
    /// The same while no other worker is awake, and so none can need help.
    pub(super) lone_stride: u32,
    /// How often it looks at the other shards.
    pub(super) look_interval: Nanos,
    /// How long it serves one group, unless another becomes ready.
    pub(super) quantum: Nanos,
    /// The burst that the priority lane may take at once.
    pub(super) priority_burst: Nanos,
    /// What it saves up against single runs that overshoot, as when the OS holds the worker back.
    pub(super) priority_reserve: Nanos,
    /// How long background work keeps its budget in one of its rare turns under a full load.
    pub(super) background_turn: Nanos,
}

impl Pace {
    /// A run counts as a microsecond, and tests take thousands of steps, not millions.
    pub(super) const STEPPED: Self = Self {
        max_stride: 1,
        wary_stride: 1,
        lone_stride: 1,
        look_interval: 64 * MICROSECOND,
        quantum: 0,
        priority_burst: 4 * MICROSECOND,
        priority_reserve: 0,
        background_turn: 10 * MICROSECOND,
    };

    pub(super) fn real(workers: usize) -> Self {
        Self {
            max_stride: 20,
            wary_stride: 8,
            lone_stride: 32,
            look_interval: 500 * MICROSECOND,
            // Each quantum writes to its group's account, which all workers share.
            quantum: (4 * workers as Nanos).max(50) * MICROSECOND,
            priority_burst: 2_000 * MICROSECOND,
            priority_reserve: 20_000 * MICROSECOND,
            background_turn: 100 * MICROSECOND,
        }
    }
}
