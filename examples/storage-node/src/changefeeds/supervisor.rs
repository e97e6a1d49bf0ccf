//! The thread on each node that starts its changefeeds, and takes those of a node that is gone.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tracing::warn;
use turnwheel::kv::Timestamp;

use super::record::{Feed, State, oldest_needed};
use super::runner::{Controls, Runner, note_error};
use super::{Destinations, MAX_CHANGEFEEDS};
use crate::policy::deletion_period;
use crate::system::{Failure, Session, advance_horizon, delete_history};

const INTERVAL: Duration = Duration::from_millis(200);
const HISTORY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it stops the node's changefeeds, and its deletion of the tables' history.
pub(crate) struct Supervisor {
    stop: watch::Sender<()>,
    /// Each thread holds a sender, and sends nothing.
    threads: mpsc::Receiver<()>,
}

impl Supervisor {
    pub fn start(
        session: Session,
        destinations: Arc<dyn Destinations>,
        keep_history: Option<Duration>,
    ) -> io::Result<Self> {
        let ((stop, stopped), (presence, threads)) = (watch::channel(()), mpsc::channel(1));
        let shared = Shared {
            session,
            stopped,
            presence,
        };
        if let Some(keep) = keep_history {
            shared.spawn("history", move |shared| shared.delete_history(keep))?;
        }
        shared.spawn("changefeeds", move |shared| {
            let mut runs = Runs {
                last_run: shared.session.host.incarnation,
                shared,
                destinations,
                runs: Vec::new(),
            };
            while runs.shared.pause(INTERVAL) {
                report("could not look after the changefeeds", runs.look());
            }
            runs.runs.iter().for_each(|it| it.controls.lock().stop());
        })?;
        Ok(Self { stop, threads })
    }

    /// Has each feed flush, save and give itself up, so that another node takes it at once.
    pub async fn stop(mut self) {
        drop(self.stop);
        self.threads.recv().await;
    }
}

fn report(what: &str, outcome: Result<(), Failure>) {
    match outcome {
        // `GET /health` tells of that.
        Ok(()) | Err(Failure::Unavailable(_)) => {}
        Err(failure) => warn!("{what}: {failure}"),
    }
}

#[derive(Clone)]
struct Shared {
    session: Session,
    stopped: watch::Receiver<()>,
    presence: mpsc::Sender<()>,
}

impl Shared {
    fn spawn(&self, name: &str, body: impl FnOnce(Self) + Send + 'static) -> io::Result<()> {
        // Held until the thread has let go of the host.
        let (shared, presence) = (self.clone(), self.presence.clone());
        let body = move || {
            body(shared);
            drop(presence);
        };
        self.session.threads.spawn(name, Box::new(body))
    }

    /// False once the node stops.
    fn pause(&mut self, time: Duration) -> bool {
        let deadline = self.session.threads.now() + time;
        self.session
            .wait(self.stopped.changed(), deadline)
            .is_none()
    }

    fn delete_history(mut self, keep: Duration) {
        let mut done = Timestamp::ZERO;
        // It goes by the stored horizon. A timer of hours would begin anew with each restart.
        while self.pause(HISTORY_INTERVAL) {
            let needed = |at| oldest_needed(&self.session.host.system.store, at);
            let moved = advance_horizon(&self.session, keep, deletion_period(keep), needed);
            let deleted = moved.and(delete_history(&self.session, &mut done));
            report("could not delete the tables' history", deleted);
        }
    }
}

struct Run {
    /// The record that it set out to replace with its claim.
    found: Feed,
    run: u64,
    /// The runner's thread holds the other reference.
    controls: Arc<Mutex<Controls>>,
    noted_setback: Option<String>,
}

impl Run {
    fn is_for(&self, feed: &Feed) -> bool {
        let is_claimed = matches!(feed.record.state, State::Running { run, .. } if run == self.run);
        feed.name == self.found.name && (is_claimed || feed.version == self.found.version)
    }
}

struct Runs {
    shared: Shared,
    destinations: Arc<dyn Destinations>,
    runs: Vec<Run>,
    last_run: u64,
}

impl Runs {
    /// What it reads may be stale. A claim is guarded, so that does no harm.
    fn look(&mut self) -> Result<(), Failure> {
        let session = self.shared.session.clone();
        let (host, me) = (&session.host, session.host.identity.id);
        let feeds = Feed::all(&host.system.store, host.system.published())?;
        self.runs.retain(|it| Arc::strong_count(&it.controls) > 1);
        for run in &self.runs {
            if !feeds.iter().any(|feed| run.is_for(feed)) {
                run.controls.lock().stop();
            }
        }
        if !host.liveness.is_alive(me) || host.standing.is_leaving() {
            return Ok(());
        }
        for feed in feeds {
            let owner = match feed.record.state {
                _ if self.runs.iter().any(|run| run.is_for(&feed)) => continue,
                State::Running { node, .. } if node == me => Some(me),
                State::Running { node, .. } if !host.liveness.is_alive(node) => None,
                State::Waiting => None,
                _ => continue,
            };
            let (sink, registry) = (&feed.record.sink, feed.record.registry.as_deref());
            match self.destinations.check(sink, registry) {
                Ok(()) => self.start(feed).map_err(anyhow::Error::from)?,
                Err(cause) if owner.is_some() => {
                    let batch = feed
                        .guarded()
                        .put(feed.error_key(), format!("node {me}: {cause}"));
                    session.commit(&feed.set_state(batch, State::Waiting), session.deadline())?;
                }
                Err(_) => {}
            }
        }
        // A runner can't tell of a sink that keeps trying: it is in that sink's call.
        for run in &mut self.runs {
            let running = run.controls.lock().running.clone();
            if let Some((feed, monitor)) = running
                && let Some(setback) = monitor.last_setback()
                && run.noted_setback.as_ref() != Some(&setback)
            {
                note_error(&session, &feed, &setback)?;
                run.noted_setback = Some(setback);
            }
        }
        Ok(())
    }

    fn start(&mut self, feed: Feed) -> io::Result<()> {
        // A feed that was ended keeps its thread until its sink's call returns.
        if self.runs.len() >= 2 * MAX_CHANGEFEEDS {
            return Ok(());
        }
        self.last_run = self.last_run.wrapping_add(1).max(1);
        let (run, controls) = (self.last_run, Arc::default());
        let runner = Runner {
            session: self.shared.session.clone(),
            destinations: Arc::clone(&self.destinations),
            controls: Arc::clone(&controls),
            feed: feed.clone(),
        };
        self.runs.push(Run {
            found: feed,
            run,
            controls,
            noted_setback: None,
        });
        let body = move |_| report("could not run a changefeed", runner.run(run));
        self.shared.spawn("changefeed", body)
    }
}
