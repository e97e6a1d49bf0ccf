//! The scheduler's contract, tested through its public API.
//!
//! Tests on real threads run under a watchdog on pools of one worker, two, and more workers than
//! CPUs. They count runs and drops, and never assert that something was fast. Tests that need the
//! process to themselves are in `tests/scheduler_*.rs`.

mod support;
mod tenants;

mod background;
mod blocking_fairness;
mod blocking_lane;
mod builder;
mod delivery;
mod fairness;
mod futures;
mod group_commit;
mod groups;
mod ids;
mod join;
mod listing;
mod mailbox;
mod mailbox_fairness;
mod mailbox_routing;
mod mailbox_waiting;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "metrics")]
mod metrics_export;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod os_refusals;
mod panics;
#[cfg(target_os = "linux")]
mod pinning;
mod priority;
mod profiles;
mod reentrancy;
mod requests;
mod scale;
mod shares_property;
mod shutdown;
mod stalled_callbacks;
mod stalls;
mod stealing;
mod step_mode;
mod stop;
mod stress;
mod thread_settings;
mod ticks;
mod timer_wheel;
mod timers;
mod turns;
mod wakers;
