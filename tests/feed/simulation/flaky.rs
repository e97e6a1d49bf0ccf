use std::sync::Mutex;

use turnwheel::feed::{EventStream, ScanPage, ScanRequest, Source, StreamRequest};
use turnwheel::kv::{Bytes, HostError, Span, Timestamp};
use turnwheel::memstore::MemStore;
use turnwheel::rangefeed::Error;

/// A store as seen over a network: routing is cached, and calls fail at random.
pub struct Flaky {
    store: MemStore,
    routing: Mutex<Option<Vec<Bytes>>>,
    /// `None` once the faults have ended.
    faults: Mutex<Option<fastrand::Rng>>,
}

/// Any error that a feed has to outlive.
pub fn passing_error(rng: &mut fastrand::Rng) -> Error {
    let errors = [
        Error::ReplicaRemoved,
        Error::SnapshotApplied,
        Error::OpLogMissing,
        Error::Closed,
        Error::Unavailable,
        Error::RangeNotFound,
        Error::SendFailed,
        Error::NoLeaseholder,
        Error::Host(HostError::new("a passing fault")),
    ];
    rng.choice(errors).unwrap()
}

impl Flaky {
    pub fn new(store: MemStore, faults: fastrand::Rng) -> Self {
        Self {
            store,
            routing: Mutex::new(None),
            faults: Mutex::new(Some(faults)),
        }
    }

    pub fn end_faults(&self) {
        *self.faults.lock().unwrap() = None;
    }

    fn gamble(&self) -> Result<(), Error> {
        let mut faults = self.faults.lock().unwrap();
        let fault = faults
            .as_mut()
            .and_then(|rng| (rng.u8(..12) == 0).then(|| passing_error(rng)));
        fault.map_or(Ok(()), Err)
    }
}

impl Source for Flaky {
    fn now(&self) -> Timestamp {
        self.store.now()
    }

    fn boundaries(&self, _: &Span) -> Result<Vec<Bytes>, Error> {
        self.gamble()?;
        let look_up = || self.store.boundaries(&MemStore::keyspace()).unwrap();
        Ok(self
            .routing
            .lock()
            .unwrap()
            .get_or_insert_with(look_up)
            .clone())
    }

    fn refresh(&self, _: &Span) {
        *self.routing.lock().unwrap() = None;
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        self.gamble()?;
        self.store.open(request)
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        self.gamble()?;
        Source::scan(&self.store, request)
    }
}
