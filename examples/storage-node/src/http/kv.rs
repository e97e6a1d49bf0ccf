//! `GET`, `PUT` and `DELETE` on `/kv/KEY`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::ETAG;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;
use turnwheel::kv::{Span, Timestamp};

use super::conditions::{entity_tag, parse_condition};
use super::query::Query;
use super::scan::{check_horizon, settle};
use super::{App, Refusal, json_response, percent_decode};
use crate::ranges::MAX_VALUE_BYTES;
use crate::replica::{Input, Outcome, Write};

/// For the range's answer. It outlasts a change of leader.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// What a request costs besides its value: the key, the head and the connection's buffers.
pub(super) const OVERHEAD_BYTES: usize = 32 << 10;

pub(super) async fn get(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let at = Query::parse(&uri, &["at"]).map_err(|Refusal(status, cause)| {
        Refusal(status, format!("{cause}; in a key, write ? as %3F"))
    })?;
    let at = at.timestamp("at")?;
    let (key, condition) = (key_in_path(&uri)?, parse_condition(&headers)?);
    let mut permit = admit(&app, OVERHEAD_BYTES)?;
    let reading = if at.is_some() {
        Some(settle(&app, Span::point(key.clone()), at).await?)
    } else {
        let read = |client| Input::Read(key.clone(), client);
        ask_range(&app, &key, read, "timed out waiting for a quorum").await?;
        None
    };
    let read = tokio::task::spawn_blocking(move || {
        let store = &app.host.store;
        let found = store.value_before(&key, at.map_or(Timestamp::MAX, Timestamp::next));
        if let Some((at, _reading)) = reading {
            check_horizon(at, store.horizon().complete())?;
        }
        let missing = || Refusal(StatusCode::NOT_FOUND, "no such key".into());
        let (value, written) = found.map_err(internal_error)?.ok_or_else(missing)?;
        let tag = [(ETAG, entity_tag(written))];
        match condition.filter(|it| !it.holds(Some(written))) {
            None => {
                permit.merge(admit(&app, value.len())?);
                Ok((tag, Bytes::from_owner(Admitted(value, permit))).into_response())
            }
            Some(failed)
                if failed
                    .if_match
                    .as_ref()
                    .is_none_or(|it| it.include(Some(written))) =>
            {
                Ok((StatusCode::NOT_MODIFIED, tag).into_response())
            }
            Some(_) => Err(condition_failed()),
        }
    });
    read.await.map_err(internal_error)?
}

pub(super) async fn put(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    mut body: Body,
) -> Result<Response, Refusal> {
    let received = async {
        let (key, condition) = (parse_key(&uri)?, parse_condition(&headers)?);
        let Admitted(value, permit) = receive_value(&app, &mut body).await?;
        Ok((Write::new(key, Some(value), condition), permit))
    };
    let too_slow = |_| {
        let cause = "the body came too slowly";
        Refusal(StatusCode::REQUEST_TIMEOUT, cause.into())
    };
    let body_time = app.limits.body_time;
    match timeout(body_time, received).await.map_err(too_slow)? {
        Ok((request, _permit)) => write(&app, request).await,
        Err(refusal) => {
            // Closing on a client that is still sending would reset the answer away.
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(body_time, discard).await;
            Err(refusal)
        }
    }
}

pub(super) async fn delete(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let request = Write::new(parse_key(&uri)?, None, parse_condition(&headers)?);
    let _permit = admit(&app, OVERHEAD_BYTES)?;
    write(&app, request).await
}

async fn write(app: &App, request: Write) -> Result<Response, Refusal> {
    if app.host.is_overloaded() {
        return Err(app.unavailable("overloaded: the disks are behind"));
    }
    let (key, is_put) = (request.key.clone(), request.value.is_some());
    let timed_out = "timed out waiting for a quorum; the write may still take effect";
    match ask_range(app, &key, |client| Input::Write(request, client), timed_out).await? {
        Outcome::Written(timestamp) => {
            let tag = is_put.then(|| [(ETAG, entity_tag(timestamp))]);
            let body = json_response(&json!({ "ts": timestamp.to_string() }));
            Ok((tag, body).into_response())
        }
        Outcome::ConditionFailed => Err(condition_failed()),
    }
}

fn condition_failed() -> Refusal {
    let cause = "the key's value does not meet If-Match or If-None-Match";
    Refusal(StatusCode::PRECONDITION_FAILED, cause.into())
}

/// Puts a request in the mailbox of the key's range, and waits for the answer.
pub(super) async fn ask_range<T>(
    app: &App,
    key: &[u8],
    input: impl FnOnce(oneshot::Sender<T>) -> Input,
    timed_out: &str,
) -> Result<T, Refusal> {
    let (sender, answer) = oneshot::channel();
    let range = app.host.ranges.containing(key);
    if let Err(error) = range.mailbox.try_send(input(sender)) {
        return Err(app.unavailable(&format!("overloaded: {error}")));
    }
    match timeout(TIMEOUT, answer).await {
        Ok(Ok(answer)) => Ok(answer),
        _ => Err(app.unavailable(timed_out)),
    }
}

fn parse_key(uri: &Uri) -> Result<Bytes, Refusal> {
    if uri.query().is_some() {
        let cause = "a write takes no query; in a key, write ? as %3F";
        return Err(Refusal::bad_request(cause));
    }
    key_in_path(uri)
}

fn key_in_path(uri: &Uri) -> Result<Bytes, Refusal> {
    match uri.path().strip_prefix("/kv/") {
        None | Some("") => Err(Refusal::bad_request("the key is empty")),
        Some(key) => percent_decode("the key", key),
    }
}

/// Reserves memory for a request, or refuses it.
pub(super) fn admit(app: &App, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    let permit = Arc::clone(&app.request_bytes).try_acquire_many_owned(bytes as u32);
    permit.map_err(|_| app.unavailable("overloaded: too many requests in progress"))
}

/// Counts an answer against the requests' memory until it has been sent, but for no more than half.
pub(super) fn hold(app: &App, body: Bytes) -> Result<Bytes, Refusal> {
    let permit = admit(app, body.len().min(super::MAX_REQUEST_BYTES / 2))?;
    Ok(Bytes::from_owner(Admitted(body, permit)))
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

pub(super) fn internal_error(error: impl Display) -> Refusal {
    tracing::error!("a read failed: {error:#}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}
