//! A future as a processor.

use std::pin::Pin;
use std::task::{self, Waker};

use super::{Context, Error, Events, Handle, Processor, ProcessorId, ProcessorOptions};

/// Boxed, so that all futures together count as one type of processor.
struct Task {
    /// `None` once it has ended: flags that come with the stop must not poll it again.
    future: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    waker: Waker,
}

impl Processor for Task {
    fn run(&mut self, events: Events, _: &mut Context<'_>) -> Events {
        let mut cx = task::Context::from_waker(&self.waker);
        let is_woken = events != Events::STOPPED;
        let ended = (self.future).take_if(|it| is_woken && it.as_mut().poll(&mut cx).is_ready());
        ended.map_or(Events::empty(), |_| Events::STOPPED)
    }
}

impl Handle {
    /// Runs a future as a processor, with the name, group and lane in `options`.
    ///
    /// Each poll is a run, so it must be short and must not block. The processor stops when the future
    /// ends, and [`stop`](Self::stop) drops the future. [`join`](Self::join) waits for either. There
    /// is no reactor here: sockets and timers need the runtime that they come from.
    ///
    /// ```
    /// use turnwheel::{ProcessorOptions, Scheduler};
    ///
    /// let scheduler = Scheduler::builder().build()?;
    /// let (done, result) = std::sync::mpsc::channel();
    /// let options = ProcessorOptions::new().name("lease renewal");
    /// scheduler.handle().spawn(options, async move { _ = done.send(7) })?;
    /// assert_eq!(result.recv()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`register_with`](Self::register_with).
    pub fn spawn(
        &self,
        options: ProcessorOptions,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> Result<ProcessorId, Error> {
        let reservation = self.reserve(options)?;
        let waker = self.waker(reservation.id(), Events::REQUEST);
        // The first poll waits for the start.
        waker.wake_by_ref();
        reservation.start(Task {
            future: Some(Box::pin(future)),
            waker,
        })
    }
}
