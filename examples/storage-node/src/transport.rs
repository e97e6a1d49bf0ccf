//! Raft messages between nodes: one TCP connection each way, shared by all ranges.
//!
//! Raft copes with lost messages, so a full queue or a broken connection just drops them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::ensure;
use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use protobuf::Message as _;
use raft::eraftpb::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::Identity;
use crate::host::Host;
use crate::ranges::RangeId;
use crate::replica::Input;

const PROTOCOL: &[u8; 8] = b"twnode/1";
const MAX_FRAME_BYTES: usize = 4 << 20;
/// The bytes queued for one peer. Entries get only three quarters, to leave room for heartbeats.
const MAX_QUEUED_BYTES: usize = 32 << 20;
const MAX_INCOMING_CONNECTIONS: usize = 64;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// For connecting, greeting, and writing one queue's worth.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Envelope {
    pub range: RangeId,
    /// The sender knows that every node has the range's log up to here.
    pub replicated: u64,
    pub leader_sleeps: bool,
    pub message: Message,
}

impl Envelope {
    const HEADER_BYTES: u32 = 4 + 8 + 1;

    fn write_frame(&self, buffer: &mut Vec<u8>) {
        let message = self.message.write_to_bytes();
        let message = message.expect("a Raft message has no required fields");
        buffer.put_u32(Self::HEADER_BYTES + message.len() as u32);
        buffer.put_u32(self.range);
        buffer.put_u64(self.replicated);
        buffer.put_u8(self.leader_sleeps.into());
        buffer.put_slice(&message);
    }

    fn parse(mut frame: &[u8]) -> anyhow::Result<Self> {
        Ok(Self {
            range: frame.try_get_u32()?,
            replicated: frame.try_get_u64()?,
            leader_sleeps: frame.try_get_u8()? != 0,
            message: Message::parse_from_bytes(frame)?,
        })
    }
}

#[derive(Default)]
struct Outbox {
    frames: Mutex<Vec<u8>>,
    flushed: Notify,
}

/// The outgoing queues, one for each node.
pub(crate) struct Peers {
    outboxes: Vec<Outbox>,
}

impl Peers {
    pub fn new(nodes: u64) -> Self {
        let outboxes = (0..nodes).map(|_| Outbox::default()).collect();
        Self { outboxes }
    }

    /// Queues a message. An idle connection does not send it until `flush`.
    pub fn send(&self, envelope: &Envelope) {
        let limit = if envelope.message.entries.is_empty() {
            MAX_QUEUED_BYTES
        } else {
            MAX_QUEUED_BYTES / 4 * 3
        };
        if let Some(outbox) = self.outbox(envelope.message.to) {
            let mut frames = outbox.frames.lock();
            if frames.len() < limit {
                envelope.write_frame(&mut frames);
            }
        }
    }

    pub fn flush(&self) {
        for outbox in &self.outboxes {
            if !outbox.frames.lock().is_empty() {
                outbox.flushed.notify_one();
            }
        }
    }

    fn outbox(&self, node: u64) -> Option<&Outbox> {
        self.outboxes.get(node.checked_sub(1)? as usize)
    }
}

/// Opens a connection. The receiver checks that this is the node and the cluster that it is.
fn greeting(receiver: Identity) -> Vec<u8> {
    let mut greeting = PROTOCOL.to_vec();
    greeting.put_u64(receiver.id);
    greeting.put_u64(receiver.nodes);
    greeting.put_u32(receiver.ranges);
    greeting
}

/// Keeps a connection to node `id` and sends it its queue.
pub(crate) async fn send_forever(host: Arc<Host>, id: u64, address: String) {
    let greeting = greeting(Identity {
        id,
        ..host.identity
    });
    let outbox = host.peers.outbox(id).expect("every node has an outbox");
    loop {
        // Messages outlast a short gap, as when nodes start together, but don't pile up.
        for _ in 0..20 {
            if let Ok(Ok(stream)) = timeout(NETWORK_TIMEOUT, TcpStream::connect(&address)).await {
                let _ = send_until_broken(stream, &greeting, outbox).await;
                sleep(10 * RETRY_INTERVAL).await;
            }
            sleep(RETRY_INTERVAL).await;
        }
        *outbox.frames.lock() = Vec::new();
    }
}

async fn send_until_broken(
    mut stream: TcpStream,
    greeting: &[u8],
    outbox: &Outbox,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(greeting).await?;
    loop {
        tokio::select! {
            () = outbox.flushed.notified() => {}
            // The peer never writes, so it has hung up. Seeing that now saves the next messages.
            _ = stream.read_u8() => return Ok(()),
        }
        let frames = std::mem::take(&mut *outbox.frames.lock());
        timeout(NETWORK_TIMEOUT, stream.write_all(&frames)).await??;
    }
}

/// Accepts the other nodes' connections and puts their messages in the ranges' mailboxes.
pub(crate) async fn receive_forever(host: Arc<Host>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            sleep(RETRY_INTERVAL).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_INCOMING_CONNECTIONS {
            // Some were left open by machines that vanished. Live peers will connect again.
            connections.shutdown().await;
        }
        let host = Arc::clone(&host);
        connections.spawn(async move {
            if let Err(error) = receive_until_closed(&host, stream).await {
                eprintln!("turnwheel-node: dropped the Raft connection from {address}: {error}");
            }
        });
    }
}

async fn receive_until_closed(host: &Host, stream: TcpStream) -> anyhow::Result<()> {
    let mut stream = BufReader::with_capacity(64 << 10, stream);
    let expected = greeting(host.identity);
    let mut frame = vec![0; expected.len()];
    timeout(NETWORK_TIMEOUT, stream.read_exact(&mut frame)).await??;
    ensure!(
        frame == expected,
        "its version, --peers or --ranges differ from this node's"
    );
    while let Ok(length) = stream.read_u32().await {
        let length = length as usize;
        ensure!(length <= MAX_FRAME_BYTES, "a frame of {length} bytes");
        frame.resize(length, 0);
        stream.read_exact(&mut frame).await?;
        let envelope = Envelope::parse(&frame)?;
        let range = envelope.range;
        ensure!(range <= host.ranges.liveness(), "there is no range {range}");
        let input = Input::Peer(Box::new(envelope));
        if host.mailbox(range).try_send(input).is_err() {
            host.counters.messages_dropped.fetch_add(1, Relaxed);
        }
        // Buffered reads never yield by themselves.
        tokio::task::consume_budget().await;
    }
    Ok(())
}
