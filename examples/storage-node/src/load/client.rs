//! One HTTP connection to a node.

use std::net::SocketAddr;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tokio::net::TcpStream;

/// The path of a key.
pub fn key_path(key: &[u8]) -> String {
    format!("/kv/{}", percent_encode(key, NON_ALPHANUMERIC))
}

/// A connection that takes one request at a time. Every method fails if it breaks.
#[derive(Debug)]
pub struct Connection(http1::SendRequest<Full<Bytes>>);

impl Connection {
    /// Connects.
    pub async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Sends a request, and returns as soon as the response begins.
    pub async fn stream(
        &mut self,
        method: &str,
        path: &str,
        body: Bytes,
    ) -> anyhow::Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("host", "localhost").body(Full::new(body))?;
        self.0.ready().await?;
        Ok(self.0.send_request(request).await?)
    }

    /// Sends a request, and returns the status and the whole body.
    pub async fn send(
        &mut self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<(u16, Bytes)> {
        let response = self.stream(method, path, body.into()).await?;
        let status = response.status().as_u16();
        Ok((status, response.collect().await?.to_bytes()))
    }
}

/// The value of one of a node's metrics.
pub async fn metric(address: SocketAddr, name: &str) -> anyhow::Result<f64> {
    let mut connection = Connection::open(address).await?;
    let (_, page) = connection.send("GET", "/metrics", "").await?;
    let mut lines = str::from_utf8(&page)?.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("no metric {name}"))?
        .parse()?)
}

/// The sum of a metric over several nodes.
pub async fn total(addresses: &[SocketAddr], name: &str) -> anyhow::Result<f64> {
    let mut sum = 0.0;
    for &address in addresses {
        sum += metric(address, name).await?;
    }
    Ok(sum)
}
