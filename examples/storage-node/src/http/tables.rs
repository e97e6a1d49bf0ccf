//! `POST /tables`, and `/changefeeds`. Each request gets a thread, on which it may wait.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::body::Budget;
use super::query::Query;
use super::{App, Refusal, json_response, percent_decode};
use crate::changefeeds::{self, Destinations};
use crate::system::{Failure, Session, write_lines};

const MAX_LINES_BYTES: usize = 2 << 20;
const MAX_WATCH_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 256;
/// For the requests in progress. They share a log with the nodes' announcements, which must not
/// wait long behind them.
const BUDGET_BYTES: usize = 16 << 20;
/// What a request counts as besides its body. It limits the threads to 256.
const OVERHEAD_BYTES: usize = 64 << 10;

pub(crate) struct Tables {
    session: Session,
    destinations: Arc<dyn Destinations>,
    budget: Budget,
}

impl Tables {
    pub fn new(session: Session, destinations: Arc<dyn Destinations>) -> Self {
        let refusal = "overloaded: too many requests about tables in progress";
        Self {
            session,
            destinations,
            budget: Budget::new(BUDGET_BYTES, OVERHEAD_BYTES, refusal),
        }
    }
}

type Answer = Result<Response, Refusal>;

pub(super) fn routes() -> Router<Arc<App>> {
    let by_name = get(describe).put(create).delete(end);
    Router::new()
        .route("/tables", post(write))
        .route("/changefeeds", get(list))
        .route("/changefeeds/", by_name.clone())
        .route("/changefeeds/{*name}", by_name)
}

async fn write(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Answer {
    let (budget, head) = (&app.tables.budget, Query::parse(&uri, &[]).map(drop));
    let received = budget.receive(&app, head, body, "body", MAX_LINES_BYTES);
    let ((), lines, permit) = received.await?;
    let work =
        move |session: &Session| Ok(json!({ "ts": write_lines(session, &lines)?.to_string() }));
    on_thread(&app, permit, work).await
}

async fn create(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Answer {
    let (budget, head) = (&app.tables.budget, parse_name(&uri));
    let received = budget.receive(&app, head, body, "body", MAX_WATCH_BYTES);
    let (name, line, permit) = received.await?;
    let destinations = Arc::clone(&app.tables.destinations);
    let work = move |it: &Session| changefeeds::create(it, &*destinations, &name, &line);
    on_thread(&app, permit, work).await
}

async fn describe(State(app): State<Arc<App>>, uri: Uri) -> Answer {
    let name = parse_name(&uri)?;
    on_thread(&app, admit(&app)?, move |it| {
        changefeeds::describe(it, &name)
    })
    .await
}

async fn end(State(app): State<Arc<App>>, uri: Uri) -> Answer {
    let name = parse_name(&uri)?;
    on_thread(&app, admit(&app)?, move |it| changefeeds::end(it, &name)).await
}

async fn list(State(app): State<Arc<App>>, uri: Uri) -> Answer {
    Query::parse(&uri, &[])?;
    on_thread(&app, admit(&app)?, changefeeds::list).await
}

fn parse_name(uri: &Uri) -> Result<String, Refusal> {
    Query::parse(uri, &[])?;
    let text = uri.path().strip_prefix("/changefeeds/").unwrap_or("");
    let name = String::from_utf8(percent_decode("the name", text)?.into()).ok();
    let cause = || format!("a changefeed's name is 1 to {MAX_NAME_BYTES} bytes of UTF-8");
    name.filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()))
        .ok_or_else(|| Refusal::bad_request(cause()))
}

fn admit(app: &App) -> Result<OwnedSemaphorePermit, Refusal> {
    app.tables.budget.admit(app, 0)
}

async fn on_thread(
    app: &App,
    permit: OwnedSemaphorePermit,
    work: impl FnOnce(&Session) -> Result<Value, Failure> + Send + 'static,
) -> Answer {
    let (session, (sender, answer)) = (app.tables.session.clone(), oneshot::channel());
    let body = move || {
        let outcome = work(&session);
        drop((session, permit));
        let _ = sender.send(outcome);
    };
    let spawned = app.tables.session.threads.spawn("request", Box::new(body));
    spawned.map_err(|error| app.unavailable(&format!("overloaded: {error}")))?;
    let lost = |_| Err(Failure::Internal("the request's thread ended".into()));
    let (status, cause) = match answer.await.unwrap_or_else(lost) {
        Ok(value) => return Ok(json_response(&value)),
        Err(Failure::Unavailable(cause)) => return Err(app.unavailable(&cause)),
        Err(Failure::Invalid(cause)) => (StatusCode::BAD_REQUEST, cause),
        Err(Failure::NotFound(cause)) => (StatusCode::NOT_FOUND, cause),
        Err(Failure::Conflict(cause)) => (StatusCode::CONFLICT, cause),
        Err(Failure::Gone(cause)) => (StatusCode::GONE, cause),
        Err(Failure::TooLarge(cause)) => (StatusCode::PAYLOAD_TOO_LARGE, cause),
        Err(Failure::Internal(cause)) => (StatusCode::INTERNAL_SERVER_ERROR, cause),
    };
    Err(Refusal(status, cause))
}
