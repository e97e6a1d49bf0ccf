//! `GET /scan`, and what it shares with other reads of the past.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderName, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};
use turnwheel::kv::{Span, Timestamp};

use super::feed::field;
use super::kv::internal_error;
use super::query::Query;
use super::{App, Refusal};
use crate::reading::Reading;
use crate::replica::REQUEST_TIMEOUT;

pub(super) const MAX_SCANS: usize = 64;
const SCAN_TIMESTAMP: HeaderName = HeaderName::from_static("scan-ts");

/// Refuses `timestamp` if the history there ends at `horizon`.
pub(super) fn check_horizon(timestamp: Timestamp, horizon: Timestamp) -> Result<(), Refusal> {
    if timestamp < horizon {
        let cause = format!("{timestamp} is below the horizon: history is kept from {horizon} on");
        return Err(Refusal(StatusCode::GONE, cause));
    }
    Ok(())
}

/// Waits until `span` can be read from the store, and says at which timestamp.
pub(super) async fn settle(
    app: &App,
    span: Span,
    at: Option<Timestamp>,
) -> Result<(Timestamp, Reading), Refusal> {
    let host = &app.host;
    if let Some(at) = at {
        check_horizon(at, host.store.horizon.offered())?;
        if host.is_future(at) {
            return Err(Refusal::bad_request("`at` is in the future"));
        }
    }
    let (mut reading, began) = (Reading::begin(host, span, at), Instant::now());
    loop {
        if let Some(at) = reading.poll(host) {
            return Ok((at, reading));
        } else if began.elapsed() > REQUEST_TIMEOUT {
            return Err(app.unavailable("timed out waiting for a quorum"));
        }
        sleep(Duration::from_millis(1) + began.elapsed().min(Duration::from_millis(400)) / 4).await;
    }
}

pub(super) async fn get(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(&uri, &["start", "end", "limit", "at"])?.without_empty();
    let (span, at) = (query.span()?, query.timestamp("at")?);
    let limit: Option<NonZeroUsize> = query.value("limit", "use a whole number from 1")?;
    let slot = Arc::clone(&app.scan_slots).try_acquire_owned();
    let slot = slot.map_err(|_| app.unavailable("overloaded: too many scans"))?;
    let (at, reading) = settle(&app, span.clone(), at).await?;
    let scan = Scan {
        app,
        unread: Some(span),
        at,
        rows_left: limit.map_or(usize::MAX, NonZeroUsize::get),
        _held: (reading, slot),
    };
    // The first page can still fail with a status. A later one breaks the connection off.
    let (first, scan) = scan.next_page().await?;
    let rest = stream::try_unfold(scan, async |scan| match scan.unread {
        Some(_) => scan.next_page().await.map(Some).map_err(|it| it.1),
        None => Ok(None),
    });
    let headers = [
        (CONTENT_TYPE, "application/x-ndjson".into()),
        (SCAN_TIMESTAMP, at.to_string()),
    ];
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest));
    Ok((headers, body).into_response())
}

/// It is read only as fast as its socket drains.
struct Scan {
    app: Arc<App>,
    unread: Option<Span>,
    at: Timestamp,
    rows_left: usize,
    _held: (Reading, OwnedSemaphorePermit),
}

impl Scan {
    async fn next_page(mut self) -> Result<(String, Self), Refusal> {
        let read = tokio::task::spawn_blocking(move || Ok((self.read_page()?, self)));
        read.await.map_err(internal_error)?
    }

    fn read_page(&mut self) -> Result<String, Refusal> {
        let (store, mut lines) = (&self.app.host.store, String::new());
        let Some(span) = self.unread.take() else {
            return Ok(lines);
        };
        let (rows, rest) = store
            .users
            .scan_page(&span, self.at)
            .map_err(internal_error)?;
        check_horizon(self.at, store.horizon.complete())?;
        for (key, (value, written)) in rows.into_iter().take(self.rows_left) {
            let (key, value) = (field("key", Some(key)), field("value", Some(value)));
            lines += &format!("{{{key},{value},\"ts\":\"{written}\"}}\n");
            self.rows_left -= 1;
        }
        self.unread = rest.filter(|_| self.rows_left > 0);
        Ok(lines)
    }
}
