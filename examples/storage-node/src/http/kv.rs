//! `GET`, `PUT` and `DELETE` on `/kv/KEY`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;
use turnwheel::kv::Timestamp;

use super::{App, Refusal, json_response, percent_decode};
use crate::ranges::MAX_VALUE_BYTES;
use crate::replica::{Input, WriteRequest};

/// For receiving a body, and again for the range's answer. It outlasts a change of leader.
const TIMEOUT: Duration = Duration::from_secs(10);
/// What a request costs besides its value: the key, the head and the connection's buffers.
const OVERHEAD_BYTES: usize = 32 << 10;

pub(super) async fn get(State(app): State<Arc<App>>, uri: Uri) -> Result<Bytes, Refusal> {
    let key = parse_key(&uri)?;
    let mut permit = admit(&app, OVERHEAD_BYTES)?;
    ask_range(&app, &key, Input::Read, "timed out waiting for a quorum").await?;
    let read = tokio::task::spawn_blocking(move || {
        let value = app.host.store.value_before(&key, Timestamp::MAX);
        let value = value.map_err(internal_error)?;
        let value = value.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "no such key".into()))?;
        permit.merge(admit(&app, value.len())?);
        Ok(Bytes::from_owner(Admitted(value, permit)))
    });
    read.await.map_err(internal_error)?
}

pub(super) async fn put(
    State(app): State<Arc<App>>,
    uri: Uri,
    mut body: Body,
) -> Result<Response, Refusal> {
    let received = async { Ok((parse_key(&uri)?, receive_value(&app, &mut body).await?)) };
    let too_slow = || {
        Refusal(
            StatusCode::REQUEST_TIMEOUT,
            "the body came too slowly".into(),
        )
    };
    match timeout(TIMEOUT, received).await.map_err(|_| too_slow())? {
        Ok((key, Admitted(value, _permit))) => write(&app, key, Some(value)).await,
        Err(refusal) => {
            // Closing on a client that is still sending would reset the answer away.
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(TIMEOUT, discard).await;
            Err(refusal)
        }
    }
}

pub(super) async fn delete(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    let key = parse_key(&uri)?;
    let _permit = admit(&app, OVERHEAD_BYTES)?;
    write(&app, key, None).await
}

async fn write(app: &App, key: Bytes, value: Option<Bytes>) -> Result<Response, Refusal> {
    if app.host.is_overloaded() {
        return Err(app.unavailable("overloaded: the disks are behind"));
    }
    let input = |committed| {
        let key = key.clone();
        Input::Write(WriteRequest {
            key,
            value,
            committed,
        })
    };
    let timed_out = "timed out waiting for a quorum; the write may still take effect";
    let timestamp = ask_range(app, &key, input, timed_out).await?;
    Ok(json_response(&json!({ "ts": timestamp.to_string() })))
}

/// Puts a request in the mailbox of the key's range, and waits for the answer.
async fn ask_range<T>(
    app: &App,
    key: &[u8],
    input: impl FnOnce(oneshot::Sender<T>) -> Input,
    timed_out: &str,
) -> Result<T, Refusal> {
    let (sender, answer) = oneshot::channel();
    let mailbox = app.host.mailbox(app.host.ranges.containing(key));
    if let Err(error) = mailbox.try_send(input(sender)) {
        return Err(app.unavailable(&format!("overloaded: {error}")));
    }
    match timeout(TIMEOUT, answer).await {
        Ok(Ok(answer)) => Ok(answer),
        _ => Err(app.unavailable(timed_out)),
    }
}

fn parse_key(uri: &Uri) -> Result<Bytes, Refusal> {
    if uri.query().is_some() {
        let cause = "/kv takes no query; in a key, write ? as %3F";
        return Err(Refusal::bad_request(cause));
    }
    match uri.path().strip_prefix("/kv/") {
        None | Some("") => Err(Refusal::bad_request("the key is empty")),
        Some(key) => percent_decode("the key", key),
    }
}

/// Reserves memory for a request, or refuses it.
fn admit(app: &App, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    let permit = Arc::clone(&app.request_bytes).try_acquire_many_owned(bytes as u32);
    permit.map_err(|_| app.unavailable("overloaded: too many requests in progress"))
}

/// A value that counts against the requests' memory for as long as it is held.
struct Admitted(Bytes, OwnedSemaphorePermit);

impl AsRef<[u8]> for Admitted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

async fn receive_value(app: &App, body: &mut Body) -> Result<Admitted, Refusal> {
    let check = |length: u64| match usize::try_from(length) {
        Ok(length @ ..=MAX_VALUE_BYTES) => Ok(length),
        _ => Err(Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the value is too large: the limit is {MAX_VALUE_BYTES} bytes"),
        )),
    };
    let length = body.size_hint().exact().map(check).transpose()?;
    let permit = admit(app, OVERHEAD_BYTES + length.unwrap_or(MAX_VALUE_BYTES))?;
    let mut value = Vec::with_capacity(length.unwrap_or(0));
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|e| Refusal::bad_request(format!("the body is malformed: {e}")))?;
        if let Some(data) = frame.data_ref() {
            check((value.len() + data.len()) as u64)?;
            value.extend_from_slice(data);
        }
    }
    Ok(Admitted(value.into(), permit))
}

fn internal_error(error: impl ToString) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}
