//! Scans and a pusher that do what a test tells them, and keep a record.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use turnwheel::kv::{
    HostError, Intent, IntentScan, PushAnswer, Pusher, RangeDeletion, Snapshot, Span, Timestamp,
    Version,
};

/// Counts the calls and drops of something that the library owns.
#[derive(Clone, Default)]
pub struct Probe {
    calls: Arc<AtomicUsize>,
    drops: Arc<AtomicUsize>,
}

impl Probe {
    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub fn drops(&self) -> usize {
        self.drops.load(SeqCst)
    }
}

#[derive(Default)]
pub(super) struct Probed(pub(super) Probe);

impl Probed {
    fn call(&self) {
        self.0.calls.fetch_add(1, SeqCst);
    }
}

impl Drop for Probed {
    fn drop(&mut self) {
        self.0.drops.fetch_add(1, SeqCst);
    }
}

/// Lists its versions in the order given.
#[derive(Default)]
pub struct ScriptedSnapshot {
    pub versions: Vec<Version>,
    pub deletions: Vec<RangeDeletion>,
    pub gc_threshold: Timestamp,
    pub failure: Option<HostError>,
    probed: Probed,
}

impl ScriptedSnapshot {
    pub fn new(versions: impl Into<Vec<Version>>) -> Self {
        let versions = versions.into();
        Self {
            versions,
            ..Self::default()
        }
    }

    pub fn with_deletion(mut self, span: Span, timestamp: Timestamp) -> Self {
        self.deletions.push(RangeDeletion { span, timestamp });
        self
    }

    pub fn probe(&self) -> Probe {
        self.probed.0.clone()
    }
}

impl Snapshot for ScriptedSnapshot {
    fn gc_threshold(&self) -> Timestamp {
        self.gc_threshold
    }

    fn range_deletions(&mut self, span: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        let all = self.deletions.iter().cloned();
        Ok(all
            .filter(|deletion| deletion.span.overlaps(span))
            .collect())
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        self.probed.call();
        let visited = |version: &Version| Some((&version.key[..], version.timestamp)) == after;
        let next = self
            .versions
            .iter()
            .position(visited)
            .map_or(0, |at| at + 1);
        let rest = self.versions[next..].iter();
        let mut inside = rest.filter(|version| span.contains_key(&version.key));
        match inside.try_for_each(|version| visit(version.clone())) {
            ControlFlow::Break(()) => Ok(()),
            ControlFlow::Continue(()) => self.failure.take().map_or(Ok(()), Err),
        }
    }
}

pub type IntentPage = Result<Option<Vec<Intent>>, HostError>;

/// Returns the pages that it is given, and empty ones in between.
#[derive(Default)]
pub(super) struct ScriptedScan {
    pub(super) pages: Arc<Mutex<VecDeque<IntentPage>>>,
    pub(super) probed: Probed,
}

impl IntentScan for ScriptedScan {
    fn next_page(&mut self, _: &Span) -> IntentPage {
        self.probed.call();
        let page = self.pages.lock().unwrap().pop_front();
        page.unwrap_or(Ok(Some(Vec::new())))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Push(Vec<Intent>, Timestamp),
    Barrier(Span),
    Resolve(Vec<PushAnswer>),
}

#[derive(Default)]
pub struct PushScript {
    pub answers: Vec<PushAnswer>,
    /// The calls that fail.
    pub failing: Option<fn(&Call) -> bool>,
    pub calls: Vec<Call>,
}

/// While a test holds the script, calls wait.
#[derive(Default)]
pub struct ScriptedPusher {
    script: Mutex<PushScript>,
    entered: AtomicUsize,
}

impl ScriptedPusher {
    pub fn script(&self) -> MutexGuard<'_, PushScript> {
        self.script.lock().unwrap()
    }

    /// Calls begun, finished or not.
    pub fn entered(&self) -> usize {
        self.entered.load(SeqCst)
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.script().calls)
    }

    fn call(&self, call: Call) -> Result<(), HostError> {
        self.entered.fetch_add(1, SeqCst);
        let mut script = self.script();
        let fails = script.failing.is_some_and(|failing| failing(&call));
        script.calls.push(call);
        if fails {
            Err(HostError::new("scripted"))
        } else {
            Ok(())
        }
    }
}

impl Pusher for ScriptedPusher {
    fn push(&self, txns: &[Intent], to: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        let mut txns = txns.to_vec();
        txns.sort_by_key(|intent| intent.txn.id);
        self.call(Call::Push(txns, to))?;
        Ok(self.script().answers.clone())
    }

    fn barrier(&self, span: &Span) -> Result<(), HostError> {
        self.call(Call::Barrier(span.clone()))
    }

    fn resolve(&self, finished: &[PushAnswer]) -> Result<(), HostError> {
        let mut finished = finished.to_vec();
        finished.sort_by_key(|answer| answer.txn);
        self.call(Call::Resolve(finished))
    }
}
