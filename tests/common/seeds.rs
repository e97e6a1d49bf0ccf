//! The seeds of every randomised test: `TURNWHEEL_SEEDS` of them, from `TURNWHEEL_FIRST_SEED` on.
//! Include it with `#[path]`.

#![allow(dead_code, reason = "each test binary uses a different part")]

use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

pub fn first_seed() -> u64 {
    env_number("TURNWHEEL_FIRST_SEED", 0)
}

/// Runs each seed, says how to repeat one that fails, and returns how many ran.
pub fn for_each_seed(default_count: u64, mut run: impl FnMut(u64)) -> u64 {
    let (first, count) = (first_seed(), env_number("TURNWHEEL_SEEDS", default_count));
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        if catch_unwind(AssertUnwindSafe(|| run(seed))).is_err() {
            panic!("repeat with TURNWHEEL_FIRST_SEED={seed} TURNWHEEL_SEEDS=1");
        }
    }
    count
}
