//! Messages between nodes. Any of them may be lost, delayed or repeated.

mod peers;
pub(crate) mod tcp;
mod wire;

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail, ensure};

pub(crate) use self::peers::Peers;
pub(crate) use self::wire::{Body, Envelope, RaftMessage, RangeMessage};
use crate::cluster::Status;
use crate::host::Host;
use crate::replica::Input;

/// Passes a frame from another node on to its processor. An error should end the connection.
pub(crate) fn deliver(host: &Host, frame: &[u8]) -> anyhow::Result<()> {
    let envelope: Envelope = postcard::from_bytes(frame).context("a frame is malformed")?;
    let (from, identity) = (envelope.from, host.identity);
    ensure!(
        from != identity.id && (1..=identity.nodes).contains(&from),
        "it claims to be node {from}"
    );
    if let Some((theirs, ours)) = envelope.cluster.zip(host.standing.cluster())
        && theirs != ours
    {
        bail!("node {from} belongs to cluster {theirs:016x}, and this is cluster {ours:016x}");
    }
    // Before the message, which may be the vote that lets this node hand out timestamps.
    host.clock.raise_floor(envelope.clock_floor);
    let is_delivered = match envelope.body {
        Body::Range(range, message) => host
            .ranges
            .deliver(range, Input::Peer(from, Box::new(message))),
        Body::AskStatus { incarnation } => {
            host.send(from, Body::Status(Status::of(host, incarnation)));
            host.peers.flush();
            true
        }
        Body::Status(status) => host.monitor.try_send((from, status)).is_ok(),
        Body::Close(request) => {
            request.promise(host);
            true
        }
        Body::Promised(promise) => host.closer.try_send((from, promise)).is_ok(),
    };
    if !is_delivered {
        host.counters.messages_dropped.fetch_add(1, Relaxed);
    }
    Ok(())
}
