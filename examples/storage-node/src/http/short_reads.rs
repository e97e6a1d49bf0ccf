//! Keeps a connection's read buffer small while a body goes through it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

/// hyper doubles its buffer whenever a read fills it, so with this it stops at 32 KiB.
const MAX_READ_BYTES: u64 = 24 << 10;

/// A refused body is read too, outside every budget. hyper's own limit would not do: it is also
/// that of a request's head.
pub(super) struct ShortReads<R>(pub R);

impl<R: AsyncRead + Unpin> AsyncRead for ShortReads<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut (&mut self.0).take(MAX_READ_BYTES)).poll_read(cx, buffer)
    }
}
