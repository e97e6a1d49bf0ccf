//! One TCP connection each way between two nodes, shared by all ranges.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Peers, deliver};
use crate::config::Identity;
use crate::host::Host;

const PROTOCOL: &[u8; 8] = b"twnode/2";
const MAX_FRAME_BYTES: usize = 4 << 20;
const MAX_INCOMING_CONNECTIONS: usize = 64;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// For connecting, greeting, and writing one queue's worth.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens a connection. The receiver checks that it is this node, of a cluster of these sizes.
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
    loop {
        // Messages outlast a short gap, as when nodes start together, but don't pile up.
        for _ in 0..20 {
            if let Ok(Ok(stream)) = timeout(NETWORK_TIMEOUT, TcpStream::connect(&address)).await {
                let _ = send_until_broken(stream, &greeting, &host.peers, id).await;
                sleep(10 * RETRY_INTERVAL).await;
            }
            sleep(RETRY_INTERVAL).await;
        }
        host.peers.take_frames(id);
    }
}

async fn send_until_broken(
    mut stream: TcpStream,
    greeting: &[u8],
    peers: &Peers,
    id: u64,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(greeting).await?;
    loop {
        tokio::select! {
            () = peers.flushed(id) => {}
            // The peer never writes, so it has hung up. Seeing that now saves the next messages.
            _ = stream.read_u8() => return Ok(()),
        }
        let frames = peers.take_frames(id);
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
                warn!("refused the Raft connection from {address}: {error}");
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
        deliver(host, &frame)?;
        // Buffered reads never yield by themselves.
        tokio::task::consume_budget().await;
    }
    Ok(())
}
