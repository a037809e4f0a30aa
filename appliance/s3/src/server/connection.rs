//! One client's connection, from accept to close.
//!
//! Hyper's buffers never shrink, so it lives only while a request is in progress, and only inside a slot. An idle
//! connection is a socket and a few hundred bytes.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::download::Download;
use super::link::{BodyReader, Link};
use super::pace::Expecting;
use super::socket::{Socket, Transport};
use super::worker::Worker;
use crate::error::Error;
use crate::limits::{HEAD_BYTES_MAX, LINGER_MAX, WRITE_QUEUE_BYTES};
use crate::response::Body;
use crate::{dispatch, tls};

/// Sent without reading the request, which might be a HEAD, so the body ends with the connection.
pub(super) const OVERLOADED: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/xml\r\n\
    retry-after: 1\r\nconnection: close\r\n\r\n<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
    <Error><Code>SlowDown</Code><Message>The server is busy. Send fewer requests at once.</Message></Error>";

enum Outcome {
    /// All requests so far are answered. These bytes begin the next one.
    Answered(Bytes),
    /// We have said all that we will.
    Closed,
    Broken,
}

pub(super) async fn serve(worker: &Worker, link: &Rc<Link>, transport: impl Transport) {
    link.pace.wake_on_eviction().await;
    let mut transport = RefCell::new(transport);
    let mut unread = Bytes::new();
    let mut slot = None;
    loop {
        if unread.is_empty() {
            drop(slot);
            if !next_request(worker, link, transport.get_mut()).await {
                return;
            }
            slot = worker.slots.acquire().await;
        }
        if slot.is_none() {
            worker.meter.slowed_down.add(1);
            let transport = transport.get_mut();
            let refuse = async { transport.write_all(OVERLOADED).await.and(transport.shutdown().await) };
            let _ = Box::pin(tokio::time::timeout(LINGER_MAX, refuse)).await;
            break;
        }
        let outcome = Box::pin(exchange(worker, Socket { transport: &transport, unread, link }, link)).await;
        if link.body_reader.get() == BodyReader::Handler {
            forget_stale_readiness(transport.get_mut().tcp());
        }
        link.release_memory();
        match outcome {
            Outcome::Answered(rest) => unread = rest,
            Outcome::Closed => break,
            // A reset also frees what the kernel has queued for a client that does not read.
            Outcome::Broken => return drop(transport.get_mut().tcp().set_zero_linger()),
        }
    }
    drop(slot);
    link.pace.restart(Expecting::Nothing);
    let _ = Box::pin(tokio::time::timeout(LINGER_MAX, discard_input(transport.get_mut()))).await;
}

/// A handshake takes a slot, as a request does, and gives way to others as a slow request would.
pub(super) async fn serve_tls(worker: &Worker, link: &Rc<Link>, acceptor: &tls::Acceptor, mut tcp: TcpStream) {
    link.pace.wake_on_eviction().await;
    if !next_request(worker, link, &mut tcp).await {
        return;
    }
    let Some(slot) = worker.slots.acquire().await else { return worker.meter.slowed_down.add(1) };
    link.pace.restart(Expecting::Head);
    let mut handshake = Box::pin(tls::handshake(acceptor, tcp));
    let shaken = poll_fn(|cx| match link.pace.is_evicted() {
        true => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
        false => handshake.as_mut().poll(cx),
    });
    let shaken = shaken.await;
    drop((slot, handshake));
    match shaken {
        Ok(Ok(stream)) => serve(worker, link, stream).await,
        Ok(Err(mut plain)) => drop(Box::pin(tokio::time::timeout(LINGER_MAX, discard_input(&mut plain))).await),
        Err(error) => tracing::debug!(peer = %link.peer, %error, "the TLS handshake failed"),
    }
}

/// Waits for a request's first byte. False if the connection is to close instead.
async fn next_request(worker: &Worker, link: &Link, transport: &mut impl Transport) -> bool {
    link.pace.restart(Expecting::Request);
    let arrived = poll_fn(|cx| match transport.poll_readable(cx) {
        _ if link.pace.is_evicted() || worker.is_draining() => Poll::Ready(false),
        readable => readable.map(|result| result.is_ok()),
    });
    let arrived = arrived.await;
    link.pace.restart(Expecting::Nothing);
    arrived
}

/// A read that takes exactly the last bytes leaves a socket marked readable, and it would then queue for a slot while idle.
fn forget_stale_readiness(tcp: &TcpStream) {
    let _ = tcp.try_io(Interest::READABLE, || SockRef::from(tcp).peek(&mut [MaybeUninit::uninit()]));
}

/// Runs hyper until no request is in progress, or only a download's body is left to send.
async fn exchange<T: Transport>(worker: &Worker, socket: Socket<'_, T>, link: &Rc<Link>) -> Outcome {
    let (download, transport) = (RefCell::new(None), socket.transport);
    let service = service_fn(|request| {
        link.request_began();
        respond(worker, Turn(link.clone()), request, transport, &download)
    });
    let mut connection = http1::Builder::new()
        .max_header_size(HEAD_BYTES_MAX)
        .max_buf_size(2 * WRITE_QUEUE_BYTES)
        .serve_connection(TokioIo::new(socket), service);
    let ended = poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
        Poll::Ready(Ok(())) => Poll::Ready(Some(Outcome::Closed)),
        Poll::Ready(Err(error)) if error.is_parse() => Poll::Ready(Some(Outcome::Closed)),
        Poll::Ready(Err(_)) => Poll::Ready(Some(Outcome::Broken)),
        Poll::Pending if link.pace.is_evicted() => Poll::Ready(Some(Outcome::Broken)),
        Poll::Pending if link.is_between_requests() => Poll::Ready(None),
        Poll::Pending if download.borrow().is_some() && !link.pace.write_blocked.get() => Poll::Ready(None),
        Poll::Pending => Poll::Pending,
    });
    if let Some(outcome) = ended.await {
        return outcome;
    }
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let mut socket = io.into_inner();
    // A copy, so that hyper's buffer is freed.
    socket.unread = [read_buf, socket.unread].concat().into();
    match download.take() {
        Some(download) => Box::pin(finish_download(worker, socket, *download)).await,
        None => Outcome::Answered(socket.unread),
    }
}

async fn finish_download(worker: &Worker, mut socket: Socket<'_, impl Transport>, download: Download) -> Outcome {
    let link = socket.link;
    link.release_memory();
    link.yields_buffers.set(download.yields());
    let mut sending = pin!(async {
        download.send(&mut socket, &worker.store).await?;
        if link.is_closing() {
            return socket.shutdown().await.map(|()| Outcome::Closed);
        }
        Ok(Outcome::Answered(socket.unread))
    });
    poll_fn(|cx| match sending.as_mut().poll(cx) {
        Poll::Pending if link.pace.is_evicted() => Poll::Ready(Outcome::Broken),
        sent => sent.map(|sent| sent.unwrap_or(Outcome::Broken)),
    })
    .await
}

async fn respond(
    worker: &Worker,
    turn: Turn,
    request: http::Request<Incoming>,
    transport: &RefCell<dyn Transport>,
    download: &RefCell<Option<Box<Download>>>,
) -> Result<http::Response<Outgoing>, Infallible> {
    let link = &turn.0;
    let is_close = |option: &[u8]| option.trim_ascii().eq_ignore_ascii_case(b"close");
    let options = request.headers().get_all(CONNECTION).iter();
    if request.version() != Version::HTTP_11
        || options.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).any(is_close)
    {
        link.close_after_response();
    }
    let mut response = dispatch::respond(worker, link, transport, request).await;
    step_aside().await;
    if worker.is_draining() {
        link.close_after_response();
    }
    if link.is_closing() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        link.diverted_body.take();
    }
    Ok(response.map(|body| {
        let length = body.remaining_bytes();
        let body = match body {
            Body::Download(taken) => download.replace(Some(taken)).and(None),
            body => Some(body),
        };
        Outgoing { body, length, _turn: turn }
    }))
}

/// Lets the other ready tasks run first. A worker then handles many requests in a row and sends many answers in a row,
/// so that its code and the kernel's do not keep evicting each other. Unlike `yield_now`, this makes no system call.
async fn step_aside() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Closing a socket that has unread input resets it, and the client may then never see our answer.
pub(super) async fn discard_input(transport: &mut impl Transport) -> io::Result<()> {
    poll_fn(|cx| {
        let mut bytes = [0; 16 << 10];
        loop {
            let mut buffer = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut *transport).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    })
    .await
}

/// Lasts from a request's head until hyper has taken the last byte of its response.
struct Turn(Rc<Link>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.response_taken();
    }
}

struct Outgoing {
    /// `None` keeps hyper waiting after the head, until we take the socket from it.
    body: Option<Body>,
    length: Option<u64>,
    _turn: Turn,
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let piece = match &mut self.body {
            Some(Body::Whole(bytes)) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            Some(Body::Pieces(pieces)) => pieces.next(),
            Some(Body::Streamed(stream)) => ready!(stream.poll_next_unpin(cx)).transpose()?,
            Some(Body::Download(_)) | None => return Poll::Pending,
        };
        self.length = self.length.map(|length| length - piece.as_ref().map_or(0, Bytes::len) as u64);
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.length == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
