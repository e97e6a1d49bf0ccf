//! Runs a simulation over the seeds that the environment chooses. The changefeed tests use it too.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `TURNWHEEL_SEEDS` seeds from `TURNWHEEL_FIRST_SEED` on, and returns how many.
pub fn for_each_seed(default_count: u64, mut run: impl FnMut(u64)) -> u64 {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().expect(name));
    let first: u64 = setting("TURNWHEEL_FIRST_SEED", 0);
    let count = setting("TURNWHEEL_SEEDS", default_count);
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        if catch_unwind(AssertUnwindSafe(|| run(seed))).is_err() {
            panic!("repeat with TURNWHEEL_FIRST_SEED={seed} TURNWHEEL_SEEDS=1");
        }
    }
    count
}
