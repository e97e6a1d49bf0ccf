//! Keeps a connection's read buffer small while a body goes through it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// hyper doubles its buffer whenever a read fills it, so with this it stops at 32 KiB.
const MAX_READ_BYTES: usize = 24 << 10;

/// A refused body is read too, outside every budget. hyper's own limit would not do: it is also
/// that of a request's head.
pub(super) struct ShortReads<R>(pub R);

impl<R: AsyncRead + Unpin> AsyncRead for ShortReads<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining().min(MAX_READ_BYTES);
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
        ready!(Pin::new(&mut self.0).poll_read(cx, &mut part))?;
        let read = part.filled().len();
        buffer.advance(read);
        Poll::Ready(Ok(()))
    }
}
