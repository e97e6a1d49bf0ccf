//! A consumer of changefeeds, and the check of what it was sent.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use turnwheel::kv::Timestamp;

/// The messages of a feed with `updated` and `resolved`, in the order that they came.
#[derive(Debug, Default)]
pub struct Deliveries {
    /// Each change as it first came, by its key and its timestamp.
    pub changes: BTreeMap<(String, Timestamp), Value>,
    /// How many came again.
    pub repeats: usize,
    /// The highest resolved timestamp.
    pub resolved: Timestamp,
    /// The promises that were broken.
    pub faults: Vec<String>,
    newest: HashMap<String, Timestamp>,
}

impl Deliveries {
    /// Takes a resolved message, or a row with its `key`.
    pub fn add(&mut self, message: Value) {
        if let Err(fault) = self.check(&message) {
            self.faults.push(format!("{fault}: {message}"));
        }
    }

    fn check(&mut self, message: &Value) -> anyhow::Result<()> {
        if let Some(resolved) = message["resolved"].as_str() {
            self.resolved = self.resolved.max(resolved.parse()?);
            return Ok(());
        }
        let updated: Timestamp = message["updated"].as_str().context("no time")?.parse()?;
        let key = message["key"].to_string();
        if let Some(first) = self.changes.get(&(key.clone(), updated)) {
            self.repeats += 1;
            ensure!(first == message, "a repeat differs from {first}");
            return Ok(());
        }
        self.changes.insert((key.clone(), updated), message.clone());
        let newest = self.newest.entry(key).or_default();
        ensure!(updated > *newest, "it came after a later change of its key");
        *newest = updated;
        ensure!(
            updated > self.resolved,
            "it came after its time was resolved"
        );
        Ok(())
    }

    /// Whether the change at `at` of the row with this integer key has come.
    pub fn has(&self, key: u64, at: Timestamp) -> bool {
        self.changes.contains_key(&(format!("[{key}]"), at))
    }
}

/// A webhook on loopback, which is served until it is dropped.
#[derive(Debug)]
pub struct Webhook {
    /// Where it listens.
    pub address: SocketAddr,
    state: Arc<Mutex<(StatusCode, Deliveries)>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Webhook {
    /// Listens on a free port.
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let state = Arc::new(Mutex::new((StatusCode::OK, Deliveries::default())));
        let shared = Arc::clone(&state);
        let receive = move |body: Bytes| async move {
            let (status, deliveries) = &mut *shared.lock();
            let mut message: Value = serde_json::from_slice(&body).unwrap_or_default();
            match message.get_mut("payload").map(Value::take) {
                _ if !status.is_success() => {}
                Some(Value::Array(rows)) => rows.into_iter().for_each(|row| deliveries.add(row)),
                _ => deliveries.add(message),
            }
            *status
        };
        let router = Router::new()
            .fallback(receive)
            .layer(DefaultBodyLimit::max(64 << 20));
        Ok(Self {
            address: listener.local_addr()?,
            state,
            _server: JoinSet::from_iter([axum::serve(listener, router).into_future()]),
        })
    }

    /// Unless it is a success, what comes from now on is not taken.
    pub fn answer_with(&self, status: StatusCode) {
        self.state.lock().0 = status;
    }

    /// Looks at what it has taken.
    pub fn read<T>(&self, read: impl FnOnce(&Deliveries) -> T) -> T {
        read(&self.state.lock().1)
    }
}
