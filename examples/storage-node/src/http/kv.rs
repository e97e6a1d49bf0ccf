//! `GET`, `PUT` and `DELETE` on `/kv/KEY`.

use std::fmt::Display;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::ETAG;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::timeout;
use turnwheel::kv::{Span, Timestamp};

use super::conditions::{entity_tag, parse_condition};
use super::query::Query;
use super::scan::{check_horizon, settle};
use super::{App, Refusal, json_response, percent_decode};
use crate::ranges::MAX_VALUE_BYTES;
use crate::replica::{Input, Outcome, REQUEST_TIMEOUT, Write};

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
    let permit = app.budget.admit(&app, 0)?;
    let reading = if at.is_some() {
        Some(settle(&app, Span::point(key.clone()), at).await?)
    } else {
        let read = |client| Input::Read(key.clone(), client);
        ask_range(&app, &key, read, "timed out waiting for a quorum").await?;
        None
    };
    let read = tokio::task::spawn_blocking(move || {
        let store = &app.host.store;
        let found = store.users.get(&key, at.unwrap_or(Timestamp::MAX));
        if let Some((at, _reading)) = reading {
            check_horizon(at, store.horizon.complete())?;
        }
        let missing = || Refusal(StatusCode::NOT_FOUND, "no such key".into());
        let (value, written) = found.map_err(internal_error)?.ok_or_else(missing)?;
        let tag = [(ETAG, entity_tag(written))];
        match condition.filter(|it| !it.holds(Some(written))) {
            None => {
                drop(permit);
                Ok((tag, app.budget.hold(&app, value)?).into_response())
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
    body: Body,
) -> Result<Response, Refusal> {
    let head = parse_key(&uri).and_then(|key| Ok((key, parse_condition(&headers)?)));
    let received = (app.budget).receive(&app, head, body, "value", MAX_VALUE_BYTES);
    let ((key, condition), value, _permit) = received.await?;
    write(&app, Write::new(key, Some(value), condition)).await
}

pub(super) async fn delete(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let request = Write::new(parse_key(&uri)?, None, parse_condition(&headers)?);
    let _permit = app.budget.admit(&app, 0)?;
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
    match timeout(REQUEST_TIMEOUT, answer).await {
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

pub(super) fn internal_error(error: impl Display) -> Refusal {
    tracing::error!("a read failed: {error:#}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}
