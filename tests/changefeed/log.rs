//! A sink and a progress store in memory, which fail on demand and check the order of calls.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use turnwheel::changefeed::{ProgressStore, ResolvedMessage, RowMessage, Sink};
use turnwheel::kv::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub topic: String,
    pub key: Value,
    /// Null if the message has no value.
    pub value: Value,
    pub updated: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Row(Message),
    Resolved(Timestamp),
}

#[derive(Default)]
pub struct State {
    /// With their partitions.
    pub durable: Vec<(usize, Entry)>,
    unflushed: Vec<(usize, Entry)>,
    pub progress: Option<Vec<u8>>,
    /// How many more calls of the sink or the store succeed.
    pub fuse: Option<usize>,
    /// Whether the call that fails has its effect all the same.
    pub fail_late: bool,
    partitions: usize,
    saves: bool,
    taken: usize,
}

#[derive(Clone)]
pub struct Log(Arc<Mutex<State>>);

impl Log {
    pub fn new() -> Self {
        Self::partitioned(1)
    }

    pub fn partitioned(partitions: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            partitions,
            ..State::default()
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Loses what was not flushed, but for a prefix of each partition: `keep` picks its length.
    pub fn crash(&self, mut keep: impl FnMut(usize) -> usize) {
        let mut state = self.state();
        let unflushed = std::mem::take(&mut state.unflushed);
        for partition in 0..state.partitions {
            let entries = unflushed.iter().filter(|it| it.0 == partition);
            let kept = keep(entries.clone().count());
            state.durable.extend(entries.take(kept).cloned());
        }
        state.fuse = None;
    }

    /// What has been flushed since the last call.
    pub fn take(&self) -> Vec<Entry> {
        let mut state = self.state();
        let fresh = state.durable[state.taken..].iter();
        let fresh = fresh.map(|(_, entry)| entry.clone()).collect();
        state.taken = state.durable.len();
        fresh
    }

    pub fn take_rows(&self) -> Vec<Message> {
        let rows = self.take().into_iter().filter_map(|entry| match entry {
            Entry::Row(message) => Some(message),
            Entry::Resolved(_) => None,
        });
        rows.collect()
    }

    pub fn take_values(&self) -> Vec<Value> {
        self.take_rows().into_iter().map(|it| it.value).collect()
    }

    /// Each row's topic and key, as `foo[1]`.
    pub fn take_names(&self) -> Vec<String> {
        let rows = self.take_rows().into_iter();
        rows.map(|it| format!("{}{}", it.topic, it.key)).collect()
    }

    fn call(&self, effect: impl FnOnce(&mut State)) -> io::Result<()> {
        let mut state = self.state();
        let fails = state.fuse == Some(0);
        if !fails || state.fail_late {
            effect(&mut state);
        }
        if fails {
            return Err(io::Error::other("the disk is full"));
        }
        state.fuse = state.fuse.map(|left| left - 1);
        Ok(())
    }
}

pub fn saved_frontier(progress: &[u8]) -> Timestamp {
    let body = str::from_utf8(progress).unwrap().lines().nth(1).unwrap();
    let body: Value = serde_json::from_str(body).unwrap();
    body["frontier"].as_str().unwrap().parse().unwrap()
}

impl Sink for Log {
    fn emit_row(&mut self, row: RowMessage<'_>) -> io::Result<()> {
        let parse = |bytes| serde_json::from_slice::<Value>(bytes).unwrap();
        let message = Message {
            topic: row.topic.to_owned(),
            key: parse(row.key),
            value: row.value.map(parse).unwrap_or_default(),
            updated: row.updated,
        };
        let hash: usize = row.key.iter().map(|&byte| usize::from(byte)).sum();
        self.call(|it| {
            it.unflushed
                .push((hash % it.partitions, Entry::Row(message)))
        })
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.call(|state| {
            assert_eq!(state.unflushed, [], "resolved before a flush");
            if state.saves {
                let saved = saved_frontier(state.progress.as_ref().unwrap());
                assert!(saved >= message.resolved, "resolved before a save");
            }
            let entries = (0..state.partitions).map(|it| (it, Entry::Resolved(message.resolved)));
            state.unflushed.extend(entries);
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call(|state| state.durable.append(&mut state.unflushed))
    }
}

impl ProgressStore for Log {
    fn load(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.state().saves = true;
        Ok(self.state().progress.clone())
    }

    fn save(&mut self, progress: &[u8]) -> io::Result<()> {
        self.call(|state| {
            assert_eq!(state.unflushed, [], "saved before a flush");
            state.progress = Some(progress.to_vec());
        })
    }
}
