//! MD5 of concurrent uploads, in parallel vector lanes.
//!
//! An update enters its thread's hasher and yields, so that the thread's other ready tasks can
//! enter too. The first to be polled again hashes for them all. There is no other task.
//!
//! Long uploads seldom arrive together. With memory to spare, each leaves its bytes with the hasher and carries
//! on. Otherwise they wait briefly for each other, but only while many are under way or the drives are behind.

mod backlog;
mod compress;
mod hasher;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use self::backlog::Backlog;
use self::hasher::{HASHER, Hasher};
use super::Isa;

/// An update this short takes less time than a trip through the scheduler.
const ALONE_BYTES_MAX: usize = 512;
/// An upload that has brought this much is likely to bring more, and a short wait is little to it.
const LONG_BYTES: usize = 512 << 10;
/// More than an upload brings in one burst, when the drives complete all that it had in flight.
pub const KEPT_BYTES_MAX: usize = 4 << 20;
const LINGER_STEP: Duration = Duration::from_millis(1);

pub struct Md5Stream {
    backlog: Arc<Mutex<Backlog>>,
    bytes: usize,
    /// Counts this among its thread's long uploads.
    long: Option<Arc<()>>,
}

impl Md5Stream {
    pub fn new() -> Self {
        Self { backlog: Arc::new(Mutex::new(Backlog::new())), bytes: 0, long: None }
    }

    /// Appends `pieces`, of any lengths, and has dropped them all by the time it returns.
    ///
    /// They belong to the stream from the first poll. If the future is dropped after that, the
    /// next call hashes the rest, and dropping the stream frees them.
    pub async fn update(&mut self, pieces: Vec<Bytes>) {
        self.push(pieces);
        self.catch_up().await;
    }

    /// The same, except that up to [`KEPT_BYTES_MAX`] may be kept until the thread's other long uploads have brought
    /// bytes too. A lone upload keeps nothing.
    pub async fn update_lazily(&mut self, pieces: Vec<Bytes>) {
        self.push(pieces);
        if self.long.is_none() {
            return self.catch_up().await;
        }
        while !self.backlog.lock().ready().is_empty() {
            let round = HASHER.with_borrow_mut(|hasher| hasher.enter(&self.backlog));
            if !HASHER.with_borrow(Hasher::is_round_full) && self.backlog.lock().bytes() <= KEPT_BYTES_MAX {
                return;
            }
            tokio::task::yield_now().await;
            HASHER.with_borrow_mut(|hasher| hasher.run(round));
        }
    }

    fn push(&mut self, pieces: Vec<Bytes>) {
        self.bytes = self.bytes.saturating_add(pieces.iter().map(Bytes::len).sum());
        self.backlog.lock().push(pieces);
        if self.bytes >= LONG_BYTES && self.long.is_none() {
            self.long = Some(HASHER.with_borrow(|hasher| hasher.long_uploads.clone()));
        }
    }

    /// Hashes and drops whatever has been kept.
    pub async fn catch_up(&mut self) {
        if self.backlog.lock().bytes() <= ALONE_BYTES_MAX {
            return self.backlog.lock().drain();
        }
        while !self.backlog.lock().ready().is_empty() {
            let round = HASHER.with_borrow_mut(|hasher| hasher.enter(&self.backlog));
            tokio::task::yield_now().await;
            while self.long.is_some() && HASHER.with_borrow_mut(|hasher| hasher.expects_more(round)) {
                tokio::time::sleep(LINGER_STEP).await;
            }
            HASHER.with_borrow_mut(|hasher| hasher.run(round));
        }
    }

    pub fn finish(self) -> [u8; 16] {
        self.backlog.lock().digest()
    }
}

impl Default for Md5Stream {
    fn default() -> Self {
        Self::new()
    }
}

/// Makes this thread's streams use another instruction set, for tests and benchmarks.
pub fn run_on(isa: Isa) {
    HASHER.with_borrow_mut(|hasher| hasher.isa = isa);
}
