//! A body's bytes, as hyper delivers them or straight from the transport.
//!
//! Hyper reads into buffers of its own, which costs an upload a copy. So a long body is diverted: hyper is given no more
//! bytes, and once all that it had are used up, the rest go from the transport into the engine's windows.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::IoSliceMut;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http::header::EXPECT;
use hyper::body::{Body, Incoming};

use crate::error::{Code, Result};
use crate::limits::{DISCARD_BYTES_MAX, LINGER_MAX};
use crate::server::{BodyReader, Link, Transport};

/// Of a diverted body, where there is no window to read into. Mostly that is to learn that bytes are coming.
const PIECE_BYTES: usize = 2 << 10;

pub(crate) struct RequestBody<'a> {
    /// `None` under HTTP's chunked encoding.
    pub length: Option<u64>,
    link: &'a Link,
    transport: &'a RefCell<dyn Transport>,
    state: RefCell<State>,
}

struct State {
    origin: Origin,
    /// The client asked for `100 Continue`, which hyper sends when the body is first wanted.
    awaits_continue: bool,
    ended: bool,
    broken: bool,
}

enum Origin {
    Hyper(Incoming),
    Transport { remaining_bytes: u64 },
}

impl<'a> RequestBody<'a> {
    pub fn new(incoming: Incoming, headers: &HeaderMap, link: &'a Link, transport: &'a RefCell<dyn Transport>) -> Self {
        let awaits_continue =
            headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        let (length, ended) = (incoming.size_hint().exact(), incoming.is_end_stream());
        let state = State { origin: Origin::Hyper(incoming), awaits_continue, ended, broken: false };
        Self { length, link, transport, state: state.into() }
    }

    /// Asks hyper to let go of a body whose length is known.
    pub fn divert(&self) {
        assert!(self.length.is_some());
        self.link.body_reader.set(BodyReader::Changing);
    }

    /// Whether [`Self::poll_read`] may be used.
    pub fn is_diverted(&self) -> bool {
        matches!(self.state.borrow().origin, Origin::Transport { .. })
    }

    pub fn poll_piece(&self, cx: &mut Context) -> Poll<Result<Option<Bytes>>> {
        loop {
            let mut state = self.state.borrow_mut();
            if state.ended {
                return Poll::Ready(Ok(None));
            }
            state.awaits_continue = false;
            let incoming = match &mut state.origin {
                Origin::Hyper(incoming) => incoming,
                Origin::Transport { remaining_bytes } => {
                    let piece = &mut [0; PIECE_BYTES][..(*remaining_bytes).min(PIECE_BYTES as u64) as usize];
                    drop(state);
                    let bytes = ready!(self.poll_read(cx, &mut [IoSliceMut::new(piece)]))?;
                    return Poll::Ready(Ok(Some(Bytes::copy_from_slice(&piece[..bytes]))));
                }
            };
            let frame = self.awaited(|| Pin::new(&mut *incoming).poll_frame(cx))?;
            if frame.is_pending() && self.link.body_reader.get() == BodyReader::Handler {
                let remaining_bytes = incoming.size_hint().lower();
                if let Origin::Hyper(incoming) =
                    std::mem::replace(&mut state.origin, Origin::Transport { remaining_bytes })
                {
                    self.link.diverted_body.set(Some(incoming));
                }
                continue;
            }
            let (frame, is_last) = (ready!(frame).transpose(), incoming.is_end_stream());
            // Hyper reports a broken body once, and after that a clean end.
            state.broken |= frame.is_err();
            let frame = frame.ok().filter(|_| !state.broken).ok_or(Code::IncompleteBody)?;
            state.ended = frame.is_none() || is_last;
            if state.ended {
                // Hyper had all of it, and needs the transport for the next request.
                self.link.body_reader.take();
            }
            if let Some(Ok(data)) = frame.map(|frame| frame.into_data()) {
                return Poll::Ready(Ok(Some(data)));
            }
        }
    }

    /// Fills the start of `room`, which is not empty and does not reach past the body's end.
    pub fn poll_read(&self, cx: &mut Context, room: &mut [IoSliceMut]) -> Poll<Result<usize>> {
        let State { origin: Origin::Transport { remaining_bytes }, ended, .. } = &mut *self.state.borrow_mut() else {
            unreachable!("the body has been diverted")
        };
        assert!(room.iter().map(|slice| slice.len() as u64).sum::<u64>() <= *remaining_bytes);
        let read = ready!(self.awaited(|| self.transport.borrow_mut().poll_read_vectored(cx, room))?);
        let bytes = read.ok().filter(|&bytes| bytes > 0).ok_or(Code::IncompleteBody)?;
        self.link.received(bytes);
        *remaining_bytes -= bytes as u64;
        *ended = *remaining_bytes == 0;
        Poll::Ready(Ok(bytes))
    }

    /// Tells the link's pace whether the client is being waited for.
    fn awaited<T>(&self, poll: impl FnOnce() -> Poll<T>) -> Result<Poll<T>> {
        if self.link.pace.is_evicted() {
            return Err(Code::RequestTimeout.into());
        }
        let outcome = poll();
        self.link.pace.awaits_body.set(outcome.is_pending());
        Ok(outcome)
    }

    /// Notes that the body is not being waited for just now.
    pub fn pause(&self) {
        self.link.pace.awaits_body.set(false);
    }

    /// Whether the connection is ready for another request. That is not so after an empty body for which hyper sent
    /// no `100 Continue`: some releases of botocore then misread the next response.
    pub fn is_finished(&self) -> bool {
        let state = self.state.borrow();
        state.ended && !state.awaits_continue
    }

    /// Reads and drops the rest, if it comes promptly. Returns whether the connection is ready for another request.
    pub async fn discard(&self) -> bool {
        if self.state.borrow().awaits_continue || self.length.is_some_and(|length| length > DISCARD_BYTES_MAX) {
            return false;
        }
        let discard = async { while let Ok(Some(_)) = poll_fn(|cx| self.poll_piece(cx)).await {} };
        let _ = tokio::time::timeout(LINGER_MAX, discard).await;
        self.pause();
        self.is_finished()
    }
}
