//! A sink blocks, so changefeeds and the requests about them run on threads, not on the workers.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;
use std::{io, thread};

/// The simulation's threads take turns, in its own time.
pub(crate) trait Threads: Send + Sync {
    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<()>;

    fn now(&self) -> Instant;

    /// It ends this thread's current or next `park_until`.
    fn waker(&self) -> Waker;

    /// May return early.
    fn park_until(&self, deadline: Instant);
}

pub(crate) struct OsThreads;

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Threads for OsThreads {
    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let builder = thread::Builder::new().name(name.into());
        builder.spawn(body).map(drop)
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn waker(&self) -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }

    fn park_until(&self, deadline: Instant) {
        thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
