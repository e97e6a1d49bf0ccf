//! `GET /ranges`, `POST /ranges/split` and `GET /hot`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::feed::field;
use super::kv::{ask_range, internal_error};
use super::query::Query;
use super::{App, Refusal, json_response};
use crate::host::Host;
use crate::ranges::{END_OF_KEYS, LocalRange, MAX_RANGES, all_keys};
use crate::replica::{Input, REQUEST_TIMEOUT};

const HOT_WINDOW: Duration = Duration::from_millis(500);
const HOT_RANGES: usize = 10;

pub(super) async fn split(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    let key = Query::parse(&uri, &["key"])?.key("key");
    let key = key.ok_or_else(|| Refusal::bad_request("`key` is missing or empty"))?;
    let host = &app.host;
    if !host.ranges.begins_at(&key) {
        if host.ranges.count() >= MAX_RANGES {
            let cause = format!("too many ranges: the limit is {MAX_RANGES}");
            return Err(Refusal(StatusCode::CONFLICT, cause));
        } else if host.is_overloaded() {
            return Err(app.unavailable("overloaded: the disks are behind"));
        }
        let _permit = app.budget.admit(&app, 0)?;
        let split = |client| Input::Write(host.split_at(key.clone()), client);
        let timed_out = "timed out waiting for a quorum; the split may still take effect";
        ask_range(&app, &key, split, timed_out).await?;
    }
    Ok(json_response(
        &json!({ "id": host.ranges.containing(&key).id.to_string() }),
    ))
}

pub(super) async fn list(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    Query::parse(&uri, &[])?;
    report(Arc::clone(&app.list_turn), app, |host| {
        let ranges = host.ranges.overlapping(&all_keys());
        Ok(ranges.iter().map(|range| describe(host, range)).collect())
    })
    .await
}

pub(super) async fn hot(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    Query::parse(&uri, &[])?;
    report(Arc::clone(&app.hot_turn), app, |host| {
        let profile = host.scheduler.profile(HOT_WINDOW)?;
        let ranges = host.ranges.overlapping(&all_keys());
        let by_processor: HashMap<_, _> = ranges.iter().map(|it| (it.processor, it)).collect();
        let hottest = profile.hottest(usize::MAX).into_iter().filter_map(|entry| {
            let range = describe(host, by_processor.get(&entry.id)?);
            let cpu = entry.time.div_duration_f64(HOT_WINDOW);
            Some(format!("{range},\"cpu\":{cpu:.6},\"runs\":{}", entry.runs))
        });
        Ok(hottest.take(HOT_RANGES).collect())
    })
    .await
}

/// Answers with an array of objects, whose fields `make` gives off the sockets' thread.
async fn report(
    turn: Arc<Semaphore>,
    app: Arc<App>,
    make: fn(&Host) -> Result<Vec<String>, turnwheel::Error>,
) -> Result<Response, Refusal> {
    let _permit = app.budget.admit(&app, 0)?;
    let turn = timeout(REQUEST_TIMEOUT, turn.acquire_owned()).await;
    let turn = turn.map_err(|_| app.unavailable("overloaded: too many requests for this path"))?;
    let made = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let objects = make(&app.host).map_err(|error| app.unavailable(&error.to_string()))?;
        let objects = Vec::from_iter(objects.into_iter().map(|fields| format!("{{{fields}}}")));
        app.budget
            .hold(&app, format!("[{}]\n", objects.join(",\n ")).into())
    });
    let body = made.await.map_err(internal_error)??;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// The fields of a range's JSON object.
fn describe(host: &Host, range: &LocalRange) -> String {
    let end = host.ranges.span(range).end().clone();
    let start = field("start", Some(range.start.clone()));
    let end = field("end", Some(end).filter(|end| *end != END_OF_KEYS));
    let leader = json!(Some(range.leader.load(Relaxed)).filter(|&node| node != 0));
    let tenant = host.policy.tenant_of(&range.start);
    let tenant = json!(tenant.map(|it| &host.policy.tenants[it].prefix));
    let (id, size) = (range.id, range.feed().progress().bytes);
    format!("\"id\":\"{id}\",{start},{end},\"leader\":{leader},\"size\":{size},\"tenant\":{tenant}")
}
