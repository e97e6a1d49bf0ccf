//! `GET /feed`: turnwheel's feed client, written out as JSON lines.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep_until};
use turnwheel::feed::{Client, Item};
use turnwheel::kv::Timestamp;
use turnwheel::rangefeed::Event;

use super::query::Query;
use super::scan::check_horizon;
use super::{App, Refusal};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
/// The limits of one chunk of the response, after which other connections get their turn.
const CHUNK_BYTES: usize = 32 << 10;
const CHUNK_ITEMS: usize = 256;

pub(super) async fn get(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(&uri, &["start", "end", "since", "diff"])?;
    let (span, since) = (query.span()?, query.timestamp("since")?);
    let diff = query.value("diff", "use true or false")?.unwrap_or(false);
    if let Some(since) = since {
        check_horizon(since, app.host.store.horizon.offered())?;
    }
    let slot = Arc::clone(&app.feed_slots).try_acquire_owned();
    let slot = slot.map_err(|_| app.unavailable("overloaded: too many feeds"))?;
    let (builder, complete_above) = app.host.feeds.client(span, since);
    let client = builder
        .diff(diff)
        .build()
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let feed = Feed {
        app,
        diff,
        client,
        checkpoints: timer(CHECKPOINT_INTERVAL),
        complete_above,
        ended: false,
        _slot: slot,
    };
    let chunks = stream::unfold(feed, |mut feed| async move {
        let chunk = feed.next_chunk().await?;
        Some((Ok::<_, Infallible>(chunk), feed))
    });
    let content_type = [(CONTENT_TYPE, "application/x-ndjson")];
    Ok((content_type, Body::from_stream(chunks)).into_response())
}

fn timer(period: Duration) -> Interval {
    let mut timer = interval(period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

/// One subscriber. It is read only as fast as its socket drains. If that is too slow for a
/// range's buffer, the client reopens that range and catches up from the store.
struct Feed {
    app: Arc<App>,
    diff: bool,
    client: Client,
    checkpoints: Interval,
    /// A checkpoint below this would vouch for changes from before the feed's start.
    complete_above: Timestamp,
    ended: bool,
    _slot: OwnedSemaphorePermit,
}

impl Feed {
    async fn next_chunk(&mut self) -> Option<String> {
        let mut lines = String::new();
        while lines.is_empty() && !self.ended {
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                () = self.app.stopped() => {
                    self.checkpoint(&mut lines);
                    self.ended = true;
                }
                // An unchanged checkpoint is sent too, as a sign of life.
                _ = self.checkpoints.tick() => self.checkpoint(&mut lines),
                first = next_item(&mut self.client) => {
                    if let Err(error) = self.write_items(first, &mut lines) {
                        let line = json!({ "type": "error", "error": error.to_string() });
                        lines += &format!("{line}\n");
                        self.ended = true;
                    }
                }
            }
        }
        Some(lines).filter(|lines| !lines.is_empty())
    }

    fn checkpoint(&self, lines: &mut String) {
        let timestamp = self.client.frontier().timestamp();
        if timestamp >= self.complete_above {
            *lines += &format!("{{\"type\":\"checkpoint\",\"ts\":\"{timestamp}\"}}\n");
        }
    }

    /// Writes `first`, and then what else is ready.
    fn write_items(&mut self, first: FeedResult<Item>, lines: &mut String) -> FeedResult<()> {
        self.write_item(first?, lines);
        for _ in 1..CHUNK_ITEMS {
            if lines.len() >= CHUNK_BYTES {
                break;
            }
            match self.client.try_recv(Instant::now())? {
                Some(item) => self.write_item(item, lines),
                None => break,
            }
        }
        Ok(())
    }

    fn write_item(&self, item: Item, lines: &mut String) {
        if let Item::Event(Event::Value {
            key,
            timestamp,
            value,
            previous,
        }) = item
        {
            *lines += &format!("{{\"type\":\"value\",{},", field("key", Some(key)));
            *lines += &format!("{},", field("value", value));
            if self.diff {
                *lines += &format!("{},", field("previous", previous));
            }
            *lines += &format!("\"ts\":\"{timestamp}\"}}\n");
        }
    }
}

type FeedResult<T> = Result<T, turnwheel::feed::Error>;

/// The client has no timer of its own: it says when it wants to be polled again.
async fn next_item(client: &mut Client) -> FeedResult<Item> {
    let mut retry = std::pin::pin!(sleep_until(Instant::now().into()));
    poll_fn(|cx| {
        let item = client.poll_recv(Instant::now(), cx);
        if item.is_pending()
            && let Some(deadline) = client.retry_at()
        {
            retry.as_mut().reset(deadline.into());
            if retry.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        item
    })
    .await
}

/// A field of a JSON object.
pub(super) fn field(name: &str, bytes: Option<Bytes>) -> String {
    let Some(bytes) = bytes else {
        return format!("\"{name}\":null");
    };
    match str::from_utf8(&bytes) {
        Ok(text) => format!("\"{name}\":{}", Value::from(text)),
        Err(_) => format!("\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(&bytes)),
    }
}
