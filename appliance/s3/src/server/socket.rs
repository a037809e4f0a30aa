//! A client's byte stream, as hyper sees it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::link::{BodyReader, Link};

/// A stream that can wait for input without a buffer to put it in.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + 'static {
    fn poll_readable(&mut self, cx: &mut Context) -> Poll<io::Result<()>>;
    fn tcp(&self) -> &TcpStream;

    /// The first slice is not empty.
    fn poll_read_vectored(&mut self, cx: &mut Context, slices: &mut [IoSliceMut]) -> Poll<io::Result<usize>> {
        let mut first = ReadBuf::new(&mut slices[0]);
        Pin::new(self).poll_read(cx, &mut first).map_ok(|()| first.filled().len())
    }
}

impl Transport for TcpStream {
    fn poll_readable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_read_ready(cx)
    }

    fn tcp(&self) -> &TcpStream {
        self
    }

    fn poll_read_vectored(&mut self, cx: &mut Context, slices: &mut [IoSliceMut]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_read_ready(cx))?;
            match self.try_read_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read),
            }
        }
    }
}

/// Reports progress to the link, and keeps reads to the size that the link has paid for: hyper grows its buffer only
/// after a read that fills it.
pub(crate) struct Socket<'a, T> {
    /// A request's handler may read it too.
    pub transport: &'a RefCell<T>,
    /// Bytes that were read along with the previous request.
    pub unread: Bytes,
    pub link: &'a Link,
}

impl<T: Transport> Socket<'_, T> {
    /// Waits, after a write has blocked, until the client has made room.
    pub async fn writable(&mut self) -> io::Result<()> {
        poll_fn(|cx| Pin::new(&mut *self.transport.borrow_mut()).poll_flush(cx)).await?;
        poll_fn(|cx| self.transport.borrow().tcp().poll_write_ready(cx)).await?;
        self.link.pace.write_blocked.set(false);
        Ok(())
    }

    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.link.pace.write_blocked.set(written.is_pending());
        if let Poll::Ready(Ok(bytes)) = written {
            self.link.sent(bytes);
        }
        written
    }
}

impl<T: Transport> AsyncRead for Socket<'_, T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut buffer = buffer.limit(self.link.read_bytes_max());
        let bytes = if self.unread.is_empty() {
            // Hyper reads only when its buffer is empty.
            if self.link.body_reader.get() != BodyReader::Hyper {
                if self.link.body_reader.replace(BodyReader::Handler) == BodyReader::Changing {
                    cx.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
            ready!(pin!(self.transport.borrow_mut().read_buf(&mut buffer)).poll(cx))?
        } else {
            let bytes = self.unread.len().min(buffer.remaining_mut());
            buffer.put((&mut self.unread).take(bytes));
            bytes
        };
        self.link.received(bytes);
        Poll::Ready(Ok(()))
    }
}

impl<T: Transport> AsyncWrite for Socket<'_, T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.transport.borrow_mut()).poll_write(cx, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        // `send` skips the file layer that `writev` passes through.
        if let [bytes] = slices {
            return self.poll_write(cx, bytes);
        }
        let written = Pin::new(&mut *self.transport.borrow_mut()).poll_write_vectored(cx, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut *self.transport.borrow_mut()).poll_flush(cx);
        self.link.pace.write_blocked.set(flushed.is_pending());
        ready!(flushed)?;
        self.link.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.link.close_after_response();
        let closed = Pin::new(&mut *self.transport.borrow_mut()).poll_shutdown(cx);
        self.link.pace.write_blocked.set(closed.is_pending());
        closed
    }
}
