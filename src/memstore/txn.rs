use std::fmt;

use super::state::Phase;
use super::{Error, MemStore};
use crate::kv::{Bytes, Timestamp, TxnId};

/// What becomes of a finished transaction's intents. Readers see its outcome at once in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cleanup {
    /// They are resolved before the call returns.
    #[default]
    Now,
    /// They stay, as if the coordinator had died, until a push, a write to their key or
    /// [`MemStore::resolve_intents`] resolves them.
    Deferred,
    /// As `Deferred`, but as if another replica had resolved them and deleted the record. A push
    /// then finds an ambiguous abort, and its barrier makes this replica catch up.
    Lagging,
}

/// A transaction, from [`MemStore::begin`]. Its writes are intents until it commits, and then all
/// take effect at one timestamp. Dropping it aborts it.
///
/// Its intents hold checkpoints back until it finishes or is pushed. A push only raises its
/// timestamp, so a commit cannot fail.
#[must_use = "a transaction aborts when it is dropped"]
pub struct Txn {
    store: MemStore,
    id: TxnId,
}

impl Txn {
    pub(super) fn begin(store: MemStore) -> Self {
        let id = store.lock().begin();
        Self { store, id }
    }

    /// The ID under which rangefeeds know it.
    pub fn id(&self) -> TxnId {
        self.id
    }

    /// The timestamp at which it would commit now.
    pub fn timestamp(&self) -> Timestamp {
        let state = self.store.lock();
        let record = state.txns.get(&self.id);
        record.map_or(Timestamp::ZERO, |record| record.timestamp)
    }

    /// Makes it commit at or above `to`. A future timestamp moves the clock.
    ///
    /// # Errors
    ///
    /// [`Error::TimestampTooLarge`].
    pub fn forward(&mut self, to: Timestamp) -> Result<(), Error> {
        self.store.clock().admit(to)?;
        self.store.lock().push(self.id, to);
        Ok(())
    }

    /// Its own write to `key`, or else the latest committed value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Bytes> {
        let key = key.as_ref();
        let state = self.store.lock();
        match state.data.intent(key) {
            Some(found) if found.intent.txn.id == self.id => found.value.clone(),
            _ => state.visible(key, Timestamp::MAX).map(|(_, value)| value),
        }
    }

    /// Sets `key` to `value`.
    ///
    /// # Errors
    ///
    /// [`Error::WriteConflict`] or [`Error::OutsideKeyspace`]. The transaction can go on.
    pub fn put(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Result<(), Error> {
        self.write(key.into(), Some(value.into()))
    }

    /// Deletes `key`.
    ///
    /// # Errors
    ///
    /// As for [`Txn::put`].
    pub fn delete(&mut self, key: impl Into<Bytes>) -> Result<(), Error> {
        self.write(key.into(), None)
    }

    fn write(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), Error> {
        self.store.lock().write_intent(self.id, key, value)
    }

    /// Takes back its write to `key`, if it made one, and keeps the others.
    pub fn undo_write(&mut self, key: impl AsRef<[u8]>) {
        let key = key.as_ref();
        self.store.lock().undo_write(self.id, key);
    }

    /// Commits, and returns the timestamp of its writes. That may be below the closed timestamp.
    pub fn commit(self) -> Timestamp {
        self.commit_with(Cleanup::Now)
    }

    /// Commits, with a choice of when the intents are resolved.
    pub fn commit_with(self, cleanup: Cleanup) -> Timestamp {
        self.finish(Phase::Committed, cleanup)
    }

    /// Discards its writes.
    pub fn abort(self) {
        self.abort_with(Cleanup::Now);
    }

    /// Aborts, with a choice of when the intents are resolved.
    pub fn abort_with(self, cleanup: Cleanup) {
        self.finish(Phase::Aborted, cleanup);
    }

    /// Does nothing the second time.
    fn finish(&self, phase: Phase, cleanup: Cleanup) -> Timestamp {
        let mut state = self.store.lock();
        let record = state.txns.get_mut(&self.id);
        let Some(record) = record.filter(|record| record.phase == Phase::Pending) else {
            return Timestamp::ZERO;
        };
        record.phase = phase;
        record.lagging = cleanup == Cleanup::Lagging;
        let timestamp = record.timestamp;
        if cleanup == Cleanup::Now || record.keys.is_empty() {
            state.resolve(self.id, &MemStore::keyspace());
        }
        timestamp
    }
}

impl Drop for Txn {
    fn drop(&mut self) {
        self.finish(Phase::Aborted, Cleanup::Now);
    }
}

impl fmt::Debug for Txn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Txn").field(&self.id).finish()
    }
}
