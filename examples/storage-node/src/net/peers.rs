//! The outgoing queues, one for each node. TCP empties them, and so does the simulation.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Body, Envelope};

/// The bytes queued for one peer. Data gets only three quarters, to leave room for heartbeats.
const MAX_QUEUED_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Outbox {
    /// Each is a length in four bytes and an [`Envelope`].
    frames: Mutex<Vec<u8>>,
    flushed: Notify,
}

pub(crate) struct Peers {
    outboxes: Vec<Outbox>,
}

impl Peers {
    pub fn new(nodes: u64) -> Self {
        let outboxes = (0..nodes).map(|_| Outbox::default()).collect();
        Self { outboxes }
    }

    /// Queues a message if there is room. An idle connection does not send it until `flush`.
    pub fn send(&self, to: u64, envelope: &Envelope) -> bool {
        let limit = match &envelope.body {
            Body::Range(_, message) if message.payload_bytes() > 0 => MAX_QUEUED_BYTES / 4 * 3,
            _ => MAX_QUEUED_BYTES,
        };
        let Some(outbox) = self.outboxes.get((to as usize).wrapping_sub(1)) else {
            return false;
        };
        let mut frames = outbox.frames.lock();
        let start = frames.len();
        if start >= limit {
            return false;
        }
        frames.extend([0; 4]);
        postcard::to_io(envelope, &mut *frames).expect("Raft sends no local message");
        let length = (frames.len() - start - 4) as u32;
        frames[start..start + 4].copy_from_slice(&length.to_be_bytes());
        true
    }

    pub fn flush(&self) {
        for outbox in &self.outboxes {
            if !outbox.frames.lock().is_empty() {
                outbox.flushed.notify_one();
            }
        }
    }

    pub async fn flushed(&self, to: u64) {
        self.outboxes[to as usize - 1].flushed.notified().await;
    }

    pub fn take_frames(&self, to: u64) -> Vec<u8> {
        std::mem::take(&mut self.outboxes[to as usize - 1].frames.lock())
    }
}
