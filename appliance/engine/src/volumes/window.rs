//! A buffer on loan to a source, to be filled with a body's next bytes.

use std::io::IoSliceMut;
use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use lazuli_hal::{Buffer, Pool};

use super::Stripe;

/// How long a client may keep a window that another request needs, unless it has shown that it is merely slow.
const LOAN: Duration = Duration::from_millis(100);
/// The cells of a whole window, unless it is mirrored.
const SLICES_MAX: usize = 16;

/// The bytes go straight into the cells that the drives will be given, so the window has gaps.
pub struct Window {
    buffer: Buffer,
    spans: Vec<Range<usize>>,
    /// The span and the offset within it where the next byte goes.
    next: (usize, usize),
    pool: Pool,
    pub(crate) loan: Duration,
    pub(crate) stripe: Stripe,
}

impl Window {
    pub(super) fn new(buffer: Buffer, stripe: Stripe, pool: Pool) -> Self {
        Self { buffer, spans: stripe.spans(0..stripe.bytes).collect(), next: (0, 0), pool, loan: LOAN, stripe }
    }

    pub fn is_full(&self) -> bool {
        self.next.0 == self.spans.len()
    }

    /// Copies as much of `bytes` as fits, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() && !self.is_full() {
            let room = &mut self.buffer[self.spans[self.next.0].clone()][self.next.1..];
            let taken;
            (taken, rest) = rest.split_at(room.len().min(rest.len()));
            room[..taken.len()].copy_from_slice(taken);
            self.advance(taken.len());
        }
        bytes.len() - rest.len()
    }

    /// Offers `read` the next room, in order, and takes it at its word for how many bytes it put there.
    pub fn poll_fill<E>(
        &mut self,
        read: impl FnOnce(&mut [IoSliceMut]) -> Poll<Result<usize, E>>,
    ) -> Poll<Result<(), E>> {
        let unfilled = &self.spans[self.next.0..];
        let mut spans: [_; SLICES_MAX] = std::array::from_fn(|index| unfilled.get(index).cloned().unwrap_or_default());
        spans[0].start += self.next.1;
        let mut room = self.buffer.get_disjoint_mut(spans).expect("spans never overlap").map(IoSliceMut::new);
        read(&mut room[..unfilled.len().min(SLICES_MAX)]).map_ok(|bytes| self.advance(bytes))
    }

    fn advance(&mut self, bytes: usize) {
        self.next.1 += bytes;
        while let Some(span) = self.spans.get(self.next.0).filter(|span| span.len() <= self.next.1) {
            self.next = (self.next.0 + 1, self.next.1 - span.len());
        }
    }

    /// Fills an empty window by DMA: `transfer` takes the buffer, fills these spans of it in order, and gives it back.
    pub async fn fill_with<E, F: Future<Output = Result<Buffer, E>>>(
        self,
        transfer: impl FnOnce(Buffer, Vec<Range<usize>>) -> F,
    ) -> Result<Self, E> {
        assert_eq!(self.next, (0, 0));
        let buffer = transfer(self.buffer, self.spans.clone()).await?;
        Ok(Self { buffer, next: (self.spans.len(), 0), ..self })
    }

    /// Completes once the window has been out for a while and another request is waiting for its memory.
    pub fn recalled(&self) -> impl Future<Output = ()> + Send + use<> {
        let (pool, loan) = (self.pool.clone(), self.loan);
        async move {
            tokio::time::sleep(loan).await;
            pool.wanted().await;
        }
    }

    /// What has been written so far.
    pub(crate) fn into_pieces(mut self) -> Vec<Bytes> {
        let (span, filled) = self.next;
        self.spans.truncate(span + usize::from(filled > 0));
        if let Some(partial) = self.spans.get_mut(span) {
            partial.end = partial.start + filled;
        }
        let whole = self.buffer.freeze().into_bytes();
        self.spans.into_iter().map(|span| whole.slice(span)).collect()
    }

    pub(super) fn into_buffer(self) -> Buffer {
        assert!(self.is_full());
        self.buffer
    }
}
