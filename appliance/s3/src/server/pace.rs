//! Measures how long a client keeps its connection waiting.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::limits::{CLIENT_BYTES_PER_SECOND_MIN, SWEEP_INTERVAL};

/// What a connection expects from its client.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Expecting {
    /// The first byte of a request. The connection is idle, and holds no buffers.
    #[default]
    Request,
    /// The rest of a request's head.
    Head,
    /// Nothing, unless the body's reader or a write is waiting.
    Nothing,
}

/// A connection notes its progress here, and the worker's sweep samples it. So requests need no timers of their own.
#[derive(Default)]
pub(crate) struct Pace {
    pub expecting: Cell<Expecting>,
    pub write_blocked: Cell<bool>,
    pub awaits_body: Cell<bool>,
    bytes_since_sample: Cell<u64>,
    silence: Cell<Duration>,
    lag: Cell<Duration>,
    evicted: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Pace {
    pub fn moved(&self, bytes: usize) {
        self.bytes_since_sample.set(self.bytes_since_sample.get() + bytes as u64);
    }

    /// Judges the client afresh from here on.
    pub fn restart(&self, expecting: Expecting) {
        self.expecting.set(expecting);
        self.silence.take();
        self.lag.take();
    }

    /// Accounts for one sweep interval.
    pub fn sample(&self) {
        let bytes = self.bytes_since_sample.take();
        let waited = if self.waits_for_client() { SWEEP_INTERVAL } else { Duration::ZERO };
        let earned = Duration::from_millis(bytes * 1000 / CLIENT_BYTES_PER_SECOND_MIN);
        self.lag.set((self.lag.get() + waited).saturating_sub(earned));
        self.silence.set(if bytes == 0 { self.silence.get() + waited } else { Duration::ZERO });
    }

    pub fn is_idle(&self) -> bool {
        self.expecting.get() == Expecting::Request
    }

    pub fn waits_for_client(&self) -> bool {
        self.expecting.get() != Expecting::Nothing || self.write_blocked.get() || self.awaits_body.get()
    }

    /// How long the client has moved nothing while we waited for it.
    pub fn silence(&self) -> Duration {
        self.silence.get()
    }

    /// How far the client has fallen behind the minimum rate. Speed earlier on is not banked.
    pub fn lag(&self) -> Duration {
        self.lag.get()
    }

    pub fn evict(&self) {
        self.evicted.set(true);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub fn is_evicted(&self) -> bool {
        self.evicted.get()
    }

    /// Names the connection's task, once.
    pub async fn wake_on_eviction(&self) {
        self.waker.set(Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await));
    }
}
