//! What can go wrong.

use std::{fmt, io};

use super::{Callback, ProcessorId};

/// Why the scheduler refused a call, or could not complete it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Error {
    /// The processor has been stopped, or has panicked.
    Gone,
    /// The scheduler is shutting down, or has done so.
    ShuttingDown,
    /// The ID came from another scheduler.
    ForeignId,
    /// [`Builder::max_processors`](crate::Builder::max_processors) is reached, or the
    /// limit of 1,024 distinct processor types.
    TooManyProcessors,
    /// [`Builder::max_requests`](crate::Builder::max_requests) is reached for this processor.
    TooManyRequests,
    /// [`Builder::max_timers`](crate::Builder::max_timers) is reached.
    TooManyTimers,
    /// [`Builder::max_jobs`](crate::Builder::max_jobs) leaves no room for this owner.
    TooManyJobs,
    /// The call would have to wait, on a worker or in step mode, or in a job for one that cannot start.
    WouldDeadlock,
    /// The timeout passed first.
    TimedOut,
    /// The processor is not of the type that the request names.
    WrongType,
    /// The request or job panicked.
    Panicked,
    /// The OS refused a thread for the blocking lane.
    ThreadSpawn,
    /// The [`Reply`](crate::Reply) has given its result already.
    AlreadyTaken,
    /// A group's shares must be from 1 to 10,000.
    InvalidShares,
    /// The scheduler has 4,096 groups besides the default one.
    TooManyGroups,
    /// The [`Group`](crate::Group) came from another scheduler.
    ForeignGroup,
    /// The [`Timer`](crate::Timer) has fired, been cancelled, or ended with its processor.
    TimerEnded,
    /// 64 profiles and recordings are under way.
    TooManyProfiles,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gone => "the processor is gone",
            Self::ShuttingDown => "the scheduler is shutting down",
            Self::ForeignId => "the processor ID belongs to another scheduler",
            Self::TooManyProcessors => "the scheduler has max_processors, or 1,024 types of them",
            Self::TooManyRequests => "the processor has max_requests waiting",
            Self::TooManyTimers => "the scheduler has max_timers pending",
            Self::TooManyJobs => "max_jobs leaves no room for another job of this owner",
            Self::WouldDeadlock => {
                "cannot wait on a worker thread, in step mode, or for a job that cannot start"
            }
            Self::TimedOut => "timed out",
            Self::WrongType => "the processor is not of the type that the request names",
            Self::Panicked => "the request or job panicked",
            Self::ThreadSpawn => "the OS refused a thread for the blocking lane",
            Self::AlreadyTaken => "the reply's result was taken already",
            Self::InvalidShares => "a group's shares must be from 1 to 10,000",
            Self::TooManyGroups => "the scheduler has 4,096 groups",
            Self::ForeignGroup => "the group belongs to another scheduler",
            Self::TimerEnded => "the timer has fired, been cancelled or ended with its processor",
            Self::TooManyProfiles => "64 profiles and recordings are under way",
        })
    }
}

impl std::error::Error for Error {}

/// Why a scheduler could not be built.
#[derive(Debug)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is out of range.
    #[non_exhaustive]
    InvalidSetting {
        /// The [`Builder`](crate::Builder) method that took it.
        name: &'static str,
        /// What it must be.
        expected: &'static str,
    },
    /// A CPU in [`Pinning::Cores`](crate::Pinning::Cores) is not one that the building thread
    /// may use, or the OS refused to pin to it.
    #[non_exhaustive]
    CpuUnavailable {
        /// The CPU's number.
        cpu: usize,
    },
    /// The OS refused a thread.
    ThreadSpawn(io::Error),
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidSetting { name, expected } => write!(f, "{name} must be {expected}"),
            Self::CpuUnavailable { cpu } => write!(f, "cannot pin a worker to CPU {cpu}"),
            Self::ThreadSpawn(_) => f.write_str("the OS refused to start a thread"),
        }
    }
}

impl std::error::Error for BuildError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::ThreadSpawn(cause) => Some(cause),
            _ => None,
        }
    }
}

/// Why [`Scheduler::shutdown_timeout`](crate::Scheduler::shutdown_timeout) returned before
/// every thread had ended. The shutdown goes on in the background.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShutdownError {
    /// The timeout passed.
    #[non_exhaustive]
    TimedOut {
        /// The processors not yet dropped, and the owners of jobs still running. Beyond 65,536,
        /// those that are only waiting for their last run are left out.
        stragglers: Vec<ProcessorId>,
        /// Your code that was under way outside any run or job, such as a hook.
        callbacks: Vec<Callback>,
    },
    /// The call came from a worker, or from another of this scheduler's own threads.
    WouldDeadlock,
}

impl ShutdownError {
    /// The processors that held the shutdown up, if it timed out.
    pub fn stragglers(&self) -> &[ProcessorId] {
        match self {
            Self::TimedOut { stragglers, .. } => stragglers,
            Self::WouldDeadlock => &[],
        }
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 8;
        let Self::TimedOut {
            stragglers,
            callbacks,
        } = self
        else {
            return f.write_str(
                "cannot wait for a shutdown on a worker or on the scheduler's own thread",
            );
        };
        write!(f, "shutdown timed out; stragglers: {}", stragglers.len())?;
        for id in stragglers.iter().take(NAMED) {
            write!(f, ", processor {id}")?;
        }
        if stragglers.len() > NAMED {
            f.write_str(", ...")?;
        }
        for callback in callbacks.iter().take(NAMED) {
            write!(f, "; {callback}")?;
        }
        f.write_str(if callbacks.len() > NAMED { "; ..." } else { "" })
    }
}

impl std::error::Error for ShutdownError {}
