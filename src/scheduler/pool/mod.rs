//! Driving the workers: on pinned threads, or step by step.

mod builder;
mod pinning;
mod spawner;
mod stepper;
mod threads;
pub(crate) mod timer_thread;

pub use builder::Builder;
pub use pinning::Pinning;
pub use spawner::ThreadKind;
pub use stepper::Stepper;
pub use threads::Scheduler;
