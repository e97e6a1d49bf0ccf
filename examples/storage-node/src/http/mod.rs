//! The HTTP server: connections, routes and errors.

mod body;
mod conditions;
mod feed;
mod kv;
mod query;
mod ranges;
mod scan;
mod short_reads;
mod tables;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tracing::warn;

use self::body::Budget;
use self::short_reads::ShortReads;
pub(crate) use self::tables::Tables;
use crate::config::Limits;
use crate::feeds::MAX_FEEDS;
use crate::host::Host;
use crate::metrics;
use crate::ranges::MAX_KEY_BYTES;

/// A connection's read buffer, which also limits a request's head.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// For the requests about keys and ranges that are in progress.
const BUDGET_BYTES: usize = 64 << 20;
/// What a request costs besides its value: the key, the head and the connection's buffers.
const OVERHEAD_BYTES: usize = 32 << 10;
/// A socket turns writable again only when much of its buffer has drained. With the system's
/// megabytes, a slow reader would look like one that takes nothing.
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// Refusals come in floods, so the log gets one of them in this time.
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shutdown waits for requests in progress.
const GRACE: Duration = Duration::from_secs(3);

const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    content-type: application/json\r\nretry-after: 1\r\nconnection: close\r\n\r\n\
    {\"error\":\"overloaded: too many connections\"}\n";

struct App {
    host: Arc<Host>,
    tables: Tables,
    limits: Limits,
    refusal_logged: Mutex<Option<Instant>>,
    budget: Budget,
    feed_slots: Arc<Semaphore>,
    scan_slots: Arc<Semaphore>,
    /// `GET /ranges` and `GET /hot` each get one of the threads that read the store.
    list_turn: Arc<Semaphore>,
    hot_turn: Arc<Semaphore>,
    stopping: watch::Receiver<bool>,
}

impl App {
    fn unavailable(&self, cause: &str) -> Refusal {
        self.count_refusal(cause);
        Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }

    fn count_refusal(&self, cause: &str) {
        let total = self.host.counters.requests_refused.fetch_add(1, Relaxed) + 1;
        let mut logged = self.refusal_logged.lock();
        if logged.is_none_or(|at| at.elapsed() >= REFUSAL_LOG_INTERVAL) {
            *logged = Some(Instant::now());
            warn!(total, "refused a request: {cause}");
        }
    }

    async fn stopped(&self) {
        let _ = self.stopping.clone().wait_for(|&stopping| stopping).await;
    }
}

/// An error status and its cause, sent as `{"error": CAUSE}`.
struct Refusal(StatusCode, String);

impl Refusal {
    fn bad_request(cause: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (self.0, retry, json_response(&json!({ "error": self.1 }))).into_response()
    }
}

fn json_response(body: &serde_json::Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}

/// Decodes a key, or another part of a URL, which `name` names in errors.
fn percent_decode(name: &str, text: &str) -> Result<Bytes, Refusal> {
    let is_escape = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 2;
    if !text.split('%').skip(1).all(is_escape) {
        let cause = format!("{name} has a % that two hex digits do not follow");
        return Err(Refusal::bad_request(cause));
    }
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(text).collect();
    if bytes.len() > MAX_KEY_BYTES {
        let cause = format!("{name} is too long: the limit is {MAX_KEY_BYTES} bytes");
        return Err(Refusal(StatusCode::URI_TOO_LONG, cause));
    }
    Ok(bytes.into())
}

fn router(app: Arc<App>) -> Router {
    let keys = get(kv::get).put(kv::put).delete(kv::delete);
    let metrics = async |State(app): State<Arc<App>>| {
        let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4")];
        let feeds = MAX_FEEDS - app.feed_slots.available_permits();
        (content_type, metrics::render(&app.host, feeds))
    };
    let health = async |State(app): State<Arc<App>>| match app.host.health() {
        Ok(()) => Ok(json_response(&json!({ "status": "ok" }))),
        Err(reason) => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, reason)),
    };
    Router::new()
        .route("/kv/", keys.clone())
        .route("/kv/{*key}", keys)
        .route("/feed", get(feed::get))
        .route("/scan", get(scan::get))
        .route("/ranges", get(ranges::list))
        .route("/ranges/split", post(ranges::split))
        .route("/hot", get(ranges::hot))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .merge(tables::routes())
        .method_not_allowed_fallback(async || {
            let cause = "wrong method: the Allow header lists those that this path takes";
            Refusal(StatusCode::METHOD_NOT_ALLOWED, cause.into())
        })
        .fallback(async || {
            let cause = "unknown path: there are /kv/KEY, /scan, /feed, /ranges, /hot, /tables, \
                /changefeeds/NAME, /health and /metrics";
            Refusal(StatusCode::NOT_FOUND, cause.into())
        })
        .with_state(app)
}

pub(crate) struct Server {
    pub address: SocketAddr,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        host: Arc<Host>,
        tables: Tables,
        limits: Limits,
    ) -> std::io::Result<Self> {
        let (stop, stopping) = watch::channel(false);
        let refusal = "overloaded: too many requests in progress";
        let app = Arc::new(App {
            host,
            tables,
            limits,
            refusal_logged: Mutex::default(),
            budget: Budget::new(BUDGET_BYTES, OVERHEAD_BYTES, refusal),
            feed_slots: Arc::new(Semaphore::new(MAX_FEEDS)),
            scan_slots: Arc::new(Semaphore::new(scan::MAX_SCANS)),
            list_turn: Arc::new(Semaphore::new(1)),
            hot_turn: Arc::new(Semaphore::new(1)),
            stopping,
        });
        Ok(Self {
            address: listener.local_addr()?,
            stop,
            task: tokio::spawn(accept_until_stopped(listener, app)),
        })
    }

    pub async fn shutdown(self) {
        self.stop.send_replace(true);
        let _ = self.task.await;
    }
}

/// Not `axum::serve`, which limits neither connections nor their buffers.
async fn accept_until_stopped(listener: TcpListener, app: Arc<App>) {
    let router = router(Arc::clone(&app));
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = app.stopped() => break,
        };
        match accepted {
            Ok((stream, _)) if connections.len() < app.limits.connections => {
                connections.spawn(serve(stream, router.clone(), Arc::clone(&app)));
            }
            Ok((mut stream, _)) => {
                app.count_refusal("overloaded: too many connections");
                // A new socket has room for this, so it does not wait for the client.
                let _ = stream.write_all(TOO_MANY_CONNECTIONS).await;
                let _ = stream.shutdown().await;
            }
            // Most likely out of file descriptors, until a connection closes.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
    drop(listener);
    let finished = async { while connections.join_next().await.is_some() {} };
    let _ = timeout(GRACE, finished).await;
    connections.shutdown().await;
}

async fn serve(stream: TcpStream, router: Router, app: Arc<App>) {
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
    let (reader, writer) = stream.into_split();
    let mut writer = TimeoutWriter::new(writer);
    writer.set_timeout(Some(app.limits.unread_time));
    let stream = TokioIo::new(tokio::io::join(ShortReads(reader), Box::pin(writer)));
    let connection = http1::Builder::new()
        // With a timer, hyper closes a connection that sends no request for 30 seconds.
        .timer(TokioTimer::new())
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(stream, TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = app.stopped() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
