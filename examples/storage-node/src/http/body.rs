//! The bodies of requests and answers, which count against a budget while they are in memory.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{App, Refusal};

/// The memory that one kind of request may take while it is in progress.
pub(super) struct Budget {
    free: Arc<Semaphore>,
    bytes: usize,
    /// What a request counts as besides its body.
    overhead: usize,
    refusal: &'static str,
}

impl Budget {
    pub fn new(bytes: usize, overhead: usize, refusal: &'static str) -> Self {
        Self {
            free: Arc::new(Semaphore::new(bytes)),
            bytes,
            overhead,
            refusal,
        }
    }

    /// Reserves memory for a request, or refuses it.
    pub fn admit(&self, app: &App, body_bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let bytes = (self.overhead + body_bytes) as u32;
        let permit = Arc::clone(&self.free).try_acquire_many_owned(bytes);
        permit.map_err(|_| app.unavailable(self.refusal))
    }

    /// Counts an answer until it has been sent, but for no more than half the budget.
    pub fn hold(&self, app: &App, answer: Bytes) -> Result<Bytes, Refusal> {
        let _permit = self.admit(app, answer.len().min(self.bytes / 2))?;
        Ok(Bytes::from_owner(Held { answer, _permit }))
    }

    /// Admits a request and reads its body, which `name` names in errors. `head` is what the
    /// caller made of the rest of the request.
    pub async fn receive<T>(
        &self,
        app: &App,
        head: Result<T, Refusal>,
        mut body: Body,
        name: &str,
        limit: usize,
    ) -> Result<(T, Bytes, OwnedSemaphorePermit), Refusal> {
        let check = |length: u64| match usize::try_from(length) {
            Ok(length) if length <= limit => Ok(length),
            _ => Err(Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the {name} is too large: the limit is {limit} bytes"),
            )),
        };
        let malformed = |error| Refusal::bad_request(format!("the body is malformed: {error}"));
        let received = async {
            let head = head?;
            let length = body.size_hint().exact().map(check).transpose()?;
            let permit = self.admit(app, length.unwrap_or(limit))?;
            let mut whole = Vec::with_capacity(length.unwrap_or(0));
            while let Some(frame) = body.frame().await {
                if let Some(data) = frame.map_err(malformed)?.data_ref() {
                    check((whole.len() + data.len()) as u64)?;
                    whole.extend_from_slice(data);
                }
            }
            Ok((head, whole.into(), permit))
        };
        let Ok(received) = timeout(app.limits.body_time, received).await else {
            let cause = "the body came too slowly";
            return Err(Refusal(StatusCode::REQUEST_TIMEOUT, cause.into()));
        };
        if received.is_err() {
            // Closing on a client that is still sending would reset the answer away.
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(app.limits.body_time, discard).await;
        }
        received
    }
}

struct Held {
    answer: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}
