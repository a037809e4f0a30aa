//! What a connection and the requests on it know of each other.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Incoming;

use super::Entrance;
use super::pace::{Expecting, Pace};
use super::scratch::{Reservation, Scratch};
use crate::error::{Code, Result};
use crate::limits::{FREE_DOCUMENT_BYTES, NARROW_READ_BYTES, WIDE_READ_BYTES, WIDE_READ_COST_BYTES};
use crate::meters::Meter;

pub(crate) struct Link {
    pub peer: SocketAddr,
    pub entrance: Entrance,
    /// Whether the transport is TLS.
    pub secure: bool,
    pub pace: Pace,
    meter: Arc<Meter>,
    /// Requests whose responses hyper has not taken in full. Pipelining makes it two for a moment.
    open_requests: Cell<u8>,
    /// Whether hyper holds part of a request's head, or of a response.
    buffered: Cell<Buffered>,
    closing: Cell<bool>,
    pub body_reader: Cell<BodyReader>,
    /// Hyper still expects the rest of this. If it were dropped, hyper would close the connection.
    pub diverted_body: Cell<Option<Incoming>>,
    /// Whether the response being sent gives its buffers back by itself if the client stalls.
    pub(super) yields_buffers: Cell<bool>,
    wide_reads: RefCell<Option<Reservation>>,
    documents: RefCell<Option<Reservation>>,
}

/// Who takes bytes from the transport.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BodyReader {
    #[default]
    Hyper,
    /// The handler wants to, once hyper has passed on all that it holds.
    Changing,
    Handler,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Buffered {
    Nothing,
    Head,
    Response,
}

impl Link {
    pub fn new(peer: SocketAddr, entrance: Entrance, secure: bool, meter: Arc<Meter>) -> Self {
        Self {
            peer,
            entrance,
            secure,
            meter,
            pace: Pace::default(),
            open_requests: Cell::new(0),
            buffered: Cell::new(Buffered::Nothing),
            closing: Cell::new(false),
            body_reader: Cell::default(),
            diverted_body: Cell::default(),
            yields_buffers: Cell::new(false),
            wide_reads: RefCell::new(None),
            documents: RefCell::new(None),
        }
    }

    /// Lets hyper read in large pieces until the connection is next idle, if memory is to spare.
    pub fn widen_reads(&self, scratch: &Scratch) {
        let mut wide_reads = self.wide_reads.borrow_mut();
        if wide_reads.is_none() {
            *wide_reads = scratch.reserve_spare(WIDE_READ_COST_BYTES);
        }
    }

    /// Pays for this request's documents, in and out, until its response has been sent. A second call replaces the
    /// first, so that nobody waits for memory while holding some.
    pub async fn reserve(&self, scratch: &Scratch, bytes: usize) -> Result<()> {
        self.documents.take();
        if bytes > FREE_DOCUMENT_BYTES {
            let reservation = scratch.reserve(bytes).await?;
            self.documents.replace(Some(reservation));
        }
        Ok(())
    }

    /// Keeps just enough for a response of this size. It exists already, so there can be no waiting.
    pub fn settle(&self, scratch: &Scratch, bytes: usize) -> Result<()> {
        let held = self.documents.take();
        if bytes > FREE_DOCUMENT_BYTES {
            self.documents.replace(Some(scratch.resize(held, bytes).ok_or(Code::SlowDown)?));
        }
        Ok(())
    }

    pub(super) fn holds_scratch(&self) -> bool {
        self.documents.borrow().is_some() || self.wide_reads.borrow().is_some()
    }

    pub fn close_after_response(&self) {
        self.closing.set(true);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.get()
    }

    pub(super) fn read_bytes_max(&self) -> usize {
        if self.wide_reads.borrow().is_some() { WIDE_READ_BYTES } else { NARROW_READ_BYTES }
    }

    pub(super) fn sent(&self, bytes: usize) {
        self.meter.sent_bytes.add(bytes);
        self.pace.moved(bytes);
    }

    pub fn received(&self, bytes: usize) {
        self.meter.received_bytes.add(bytes);
        self.pace.moved(bytes);
        if self.open_requests.get() == 0 && self.buffered.get() == Buffered::Nothing {
            self.buffered.set(Buffered::Head);
            self.pace.restart(Expecting::Head);
        }
    }

    pub(super) fn request_began(&self) {
        self.open_requests.set(self.open_requests.get() + 1);
        self.pace.restart(Expecting::Nothing);
    }

    pub(super) fn response_taken(&self) {
        self.open_requests.set(self.open_requests.get() - 1);
        self.buffered.set(Buffered::Response);
    }

    pub(super) fn flushed(&self) {
        if self.buffered.get() == Buffered::Response {
            self.buffered.set(Buffered::Nothing);
        }
    }

    /// Whether hyper can be dropped, and a new one started on the bytes that it has not parsed.
    pub(super) fn is_between_requests(&self) -> bool {
        let quiet = self.buffered.get() == Buffered::Nothing && !self.pace.write_blocked.get();
        self.open_requests.get() == 0 && quiet && !self.closing.get()
    }

    /// Hyper's buffers are gone.
    pub(super) fn release_memory(&self) {
        self.yields_buffers.set(false);
        self.body_reader.take();
        self.diverted_body.take();
        self.wide_reads.take();
        self.documents.take();
    }
}
