//! Blocking reads and writes of the system range.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::oneshot;
use turnwheel::kv::Timestamp;

use super::{Batch, Threads};
use crate::host::Host;
use crate::replica::{Input, Outcome, REQUEST_TIMEOUT, Write};
use crate::storage::encode;

/// Why a request about tables or changefeeds was not carried out.
#[derive(Debug)]
pub(crate) enum Failure {
    Invalid(String),
    NotFound(String),
    Conflict(String),
    Gone(String),
    TooLarge(String),
    Unavailable(String),
    Internal(String),
}

impl Failure {
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(format!("{error:#}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(cause)
        | Self::NotFound(cause)
        | Self::Conflict(cause)
        | Self::Gone(cause)
        | Self::TooLarge(cause)
        | Self::Unavailable(cause)
        | Self::Internal(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Failure {}

/// A host, for a thread that may wait.
#[derive(Clone)]
pub(crate) struct Session {
    pub host: Arc<Host>,
    pub threads: Arc<dyn Threads>,
}

impl Session {
    /// When a request that begins now gives up.
    pub fn deadline(&self) -> Instant {
        self.threads.now() + REQUEST_TIMEOUT
    }

    /// `None` if the deadline comes first.
    pub fn wait<T>(&self, future: impl Future<Output = T>, deadline: Instant) -> Option<T> {
        let (mut future, waker) = (pin!(future), self.threads.waker());
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return Some(output),
                Poll::Pending if self.threads.now() >= deadline => return None,
                Poll::Pending => self.threads.park_until(deadline),
            }
        }
    }

    pub fn sleep(&self, time: Duration) {
        self.wait(std::future::pending::<()>(), self.threads.now() + time);
    }

    /// A timestamp at which the store shows every write that was acknowledged before this call.
    pub fn catch_up(&self, deadline: Instant) -> Result<Timestamp, Failure> {
        let read = |client| Input::Read(Bytes::new(), client);
        self.ask(read, deadline, "timed out waiting for a quorum")?;
        Ok(self.host.system.published())
    }

    /// The timestamp of the batch's last write, or `None` if a guard did not hold.
    pub fn commit(&self, batch: &Batch, deadline: Instant) -> Result<Option<Timestamp>, Failure> {
        if self.host.is_overloaded() {
            let cause = "overloaded: the disks are behind";
            return Err(Failure::Unavailable(cause.into()));
        }
        let write = Write::new(Bytes::new(), Some(encode(batch).into()), None);
        let timed_out = "timed out waiting for a quorum; the write may still take effect";
        match self.ask(|client| Input::Write(write, client), deadline, timed_out)? {
            Outcome::Written(timestamp) => Ok(Some(timestamp)),
            _ => Ok(None),
        }
    }

    fn ask<T>(
        &self,
        input: impl FnOnce(oneshot::Sender<T>) -> Input,
        deadline: Instant,
        timed_out: &str,
    ) -> Result<T, Failure> {
        let timed_out = || Failure::Unavailable(timed_out.into());
        if self.threads.now() >= deadline {
            return Err(timed_out());
        }
        let (sender, answer) = oneshot::channel();
        let mailbox = self.host.mailbox(self.host.ranges.liveness());
        let sent = mailbox.try_send(input(sender));
        sent.map_err(|error| Failure::Unavailable(format!("overloaded: {error}")))?;
        let answer = self.wait(answer, deadline).and_then(Result::ok);
        answer.ok_or_else(timed_out)
    }
}
