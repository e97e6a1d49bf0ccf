//! The engines behind shared interfaces, so that a workload is written once.
//!
//! Everything is generic: no engine pays for a dynamic call that it would not make anyway.

mod actors;
mod channels;
mod mutex_pool;
mod pool;
mod runtimes;
mod tokio_pool;
mod turnwheel_pool;

pub use self::actors::{Actor, Actors, Message, Tasks, Then};
pub use self::channels::{Channel, LockedVec, Mpsc};
pub use self::mutex_pool::{MutexActors, MutexPool};
pub use self::pool::{After, Job, Placement, Pool, Tenant};
pub use self::runtimes::Runtimes;
pub use self::tokio_pool::TokioPool;
pub use self::turnwheel_pool::TurnwheelPool;

/// Calls `function::<P>(trial, arguments..)` with the pool of the trial's engine.
macro_rules! on_engine {
    ($function:ident($trial:expr $(, $argument:expr)*)) => {{
        use $crate::compare::engines::{MutexPool, TokioPool, TurnwheelPool};
        use $crate::compare::trial::Engine;
        match $trial.engine {
            Engine::Turnwheel | Engine::NoGroups => $function::<TurnwheelPool>($trial $(, $argument)*),
            Engine::Mutex => $function::<MutexPool>($trial $(, $argument)*),
            _ => $function::<TokioPool>($trial $(, $argument)*),
        }
    }};
}
pub(super) use on_engine;

/// Calls `function::<A>(trial, arguments..)` with the actors of the trial's engine.
macro_rules! on_actors {
    ($function:ident($trial:expr $(, $argument:expr)*)) => {{
        use $crate::compare::engines::{LockedVec, Mpsc, MutexActors, Tasks};
        use $crate::compare::trial::Engine;
        match $trial.engine {
            Engine::Turnwheel => $function::<turnwheel::Handle>($trial $(, $argument)*),
            Engine::Mutex => $function::<MutexActors>($trial $(, $argument)*),
            Engine::TokioVec | Engine::TokioLocalVec => {
                $function::<Tasks<LockedVec>>($trial $(, $argument)*)
            }
            _ => $function::<Tasks<Mpsc>>($trial $(, $argument)*),
        }
    }};
}
pub(super) use on_actors;
