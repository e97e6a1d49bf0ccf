//! Creates, shows and ends changefeeds, from any node.

use std::io;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use serde_json::{Value, json};
use turnwheel::changefeed::{Error, WriterSink};
use turnwheel::kv::{Clock, Timestamp};
use turnwheel::memstore::Command;

use super::record::{Feed, Record, State, record_key};
use super::runner::builder;
use super::{Destinations, MAX_CHANGEFEEDS};
use crate::system::{Batch, Catalog, Failure, HORIZON, Session, horizon, is_same_json};

/// The same line again changes nothing, except that it resumes a feed that has failed.
pub(crate) fn create(
    session: &Session,
    destinations: &dyn Destinations,
    name: &str,
    body: &Bytes,
) -> Result<Value, Failure> {
    let (system, deadline) = (&session.host.system, session.deadline());
    let line = &without_comments(body, &*system.catalog()?);
    loop {
        let at = session.catch_up(deadline)?;
        let (feed, batch) = match Feed::read(&system.store, name, at)? {
            Some(feed) if !is_same_json(&feed.record.line, line) => {
                let cause = format!("there is a changefeed {name:?} already, with another line");
                return Err(Failure::Conflict(cause));
            }
            Some(feed) if feed.record.state != State::Failed => return show(session, &feed, at),
            Some(feed) => {
                check_history(session, feed.position(&system.store, at)?, at)?;
                let batch = feed.guarded();
                (feed, batch)
            }
            None => {
                let feed = plan(session, destinations, name, line, at)?;
                let (below, version) = check_history(session, feed.record.start, at)?;
                let batch = Batch::default().guard(record_key(name), None);
                (
                    feed,
                    batch
                        .guard(HORIZON, version)
                        .put(HORIZON, below.to_string()),
                )
            }
        };
        let (node, run) = (session.host.identity.id, 0);
        let batch = feed.set_state(batch, State::Running { node, run });
        if let Some(at) = session.commit(&batch, deadline)? {
            return show(session, &existing(session, name, at)?, at);
        }
    }
}

/// The body may be a file of the playground's.
fn without_comments(body: &[u8], catalog: &Catalog) -> Bytes {
    let lines = body.split(|&byte| byte == b'\n');
    let kept = lines.filter(|line| !matches!(catalog.parse(line), Ok(None)));
    Vec::from_iter(kept).join(&b'\n').into()
}

fn check_history(
    session: &Session,
    start: Timestamp,
    at: Timestamp,
) -> Result<(Timestamp, Option<Timestamp>), Failure> {
    match horizon(&session.host.system.store, at)? {
        (below, _) if start < below => Err(Failure::Gone(format!(
            "the feed needs the history from {start}, and that below {below} is deleted"
        ))),
        known => Ok(known),
    }
}

/// A new feed, if it could start.
fn plan(
    session: &Session,
    destinations: &dyn Destinations,
    name: &str,
    line: &Bytes,
    at: Timestamp,
) -> Result<Feed, Failure> {
    let system = &session.host.system;
    let catalog = system.catalog()?;
    let parsed = Command::parse(line, |table| catalog.schemas.version(table, at));
    let Some(Command::Watch(watch)) = parsed.map_err(Failure::invalid)? else {
        return Err(Failure::invalid("the body must be a `watch` line"));
    };
    if watch.cursor.is_some_and(|it| session.host.is_future(it)) {
        return Err(Failure::invalid("\"cursor\" is in the future"));
    }
    let missing = || Failure::invalid("\"sink\" is missing: it takes a name from --sink");
    let sink = watch.sink.ok_or_else(missing)?;
    let known = destinations.check(&sink, watch.registry.as_deref());
    known.map_err(Failure::Invalid)?;

    let (others, is_exclusive) = (
        Feed::all(&system.store, at)?,
        destinations.is_exclusive(&sink),
    );
    let uses_sink = |it: &&Feed| it.record.sink == sink && it.record.state != State::Finished;
    if others.len() >= MAX_CHANGEFEEDS {
        let cause = format!("there are {MAX_CHANGEFEEDS} changefeeds, which is the limit");
        return Err(Failure::Conflict(cause));
    } else if let Some(other) = others.iter().find(uses_sink).filter(|_| is_exclusive) {
        let cause = format!(
            "sink {sink:?} is a folder, and changefeed {:?} has it",
            other.name
        );
        return Err(Failure::Conflict(cause));
    }
    let feed = Feed {
        name: name.into(),
        version: Timestamp::ZERO,
        record: Record {
            line: line.clone(),
            named_at: at,
            start: watch.cursor.unwrap_or(at),
            sink,
            registry: watch.registry,
            state: State::Waiting,
        },
    };
    check_history(session, feed.record.start, at)?;
    rehearse(session, destinations, &feed, is_exclusive)?;
    Ok(feed)
}

/// Lets the library find what is wrong with the options, the sink and the tables. Nothing is sent.
fn rehearse(
    session: &Session,
    destinations: &dyn Destinations,
    feed: &Feed,
    is_exclusive: bool,
) -> Result<(), Failure> {
    let cannot_open = |error| Failure::Internal(format!("the sink or the registry: {error}"));
    let (catalog, nowhere) = (session.host.system.catalog()?, || {
        WriterSink::new(io::sink())
    });
    let mut watch = feed.watch(&catalog)?;
    if let Some(name) = &feed.record.registry {
        watch.options = watch
            .options
            .avro(destinations.registry(name).map_err(cannot_open)?);
    }
    let sink = match is_exclusive {
        true => Box::new(nowhere()),
        false => destinations.sink(&feed.record.sink).map_err(cannot_open)?,
    };
    drop(
        builder(session, watch, None)
            .build(sink)
            .map_err(Failure::invalid)?,
    );

    let trial = builder(session, feed.watch(&catalog)?, None).build(nowhere());
    let (now, mut cx) = (session.threads.now(), Context::from_waker(Waker::noop()));
    match trial.map_err(Failure::invalid)?.poll(now, &mut cx) {
        Poll::Ready(Err(
            error @ (Error::UnknownTable { .. }
            | Error::UnknownColumn { .. }
            | Error::InvalidConfig { .. }),
        )) => Err(Failure::invalid(error)),
        _ => Ok(()),
    }
}

fn existing(session: &Session, name: &str, at: Timestamp) -> Result<Feed, Failure> {
    let feed = Feed::read(&session.host.system.store, name, at)?;
    feed.ok_or_else(|| Failure::NotFound(format!("there is no changefeed {name:?}")))
}

pub(crate) fn describe(session: &Session, name: &str) -> Result<Value, Failure> {
    let at = session.catch_up(session.deadline())?;
    show(session, &existing(session, name, at)?, at)
}

pub(crate) fn list(session: &Session) -> Result<Value, Failure> {
    let at = session.catch_up(session.deadline())?;
    let feeds = Feed::all(&session.host.system.store, at)?;
    feeds.iter().map(|feed| show(session, feed, at)).collect()
}

/// No change above the answer's timestamp is sent.
pub(crate) fn end(session: &Session, name: &str) -> Result<Value, Failure> {
    let deadline = session.deadline();
    loop {
        let feed = existing(session, name, session.catch_up(deadline)?)?;
        let keys = [feed.progress_key(), feed.error_key(), record_key(name)];
        let batch = keys.into_iter().fold(feed.guarded(), Batch::delete);
        if let Some(timestamp) = session.commit(&batch, deadline)? {
            return Ok(json!({ "ts": timestamp.to_string() }));
        }
    }
}

fn show(session: &Session, feed: &Feed, at: Timestamp) -> Result<Value, Failure> {
    let (host, store) = (&session.host, &session.host.system.store);
    let (state, node) = match feed.record.state {
        State::Running { node, .. } if host.liveness.is_alive(node) => ("running", Some(node)),
        State::Running { .. } | State::Waiting => ("waiting", None),
        State::Finished => ("finished", None),
        State::Failed => ("failed", None),
    };
    let position = feed.position(store, at)?;
    let lag = match feed.record.state {
        State::Finished => 0,
        _ => host.clock.now().wall.saturating_sub(position.wall),
    };
    Ok(json!({
        "name": feed.name,
        "state": state,
        "node": node,
        "sink": feed.record.sink,
        "position": position.to_string(),
        "lag_seconds": lag as f64 / 1e9,
        "last_error": feed.last_error(store, at)?,
    }))
}
