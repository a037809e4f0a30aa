//! Every limit of the S3 layer, and the division of its memory.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A request's line and headers.
pub const HEAD_BYTES_MAX: usize = 16 * KIB;
/// The number of those headers. This is hyper's limit, which costs an allocation for each request if it is set.
pub const HEADERS_MAX: usize = 100;
/// The names and values of an object's `x-amz-meta-*` headers together.
pub const USER_METADATA_BYTES_MAX: usize = 2 * KIB;
/// All the headers that are stored with an object.
pub const STORED_HEADER_BYTES_MAX: usize = 8 * KIB;
/// Entries in a page of a listing, and keys in one DeleteObjects.
pub const PAGE_ENTRIES_MAX: usize = 1000;

/// The XML of CompleteMultipartUpload and DeleteObjects.
pub const LIST_DOCUMENT_BYTES_MAX: usize = 2800 * KIB;
/// All other XML.
pub const DOCUMENT_BYTES_MAX: usize = lazuli_engine::limits::DOCUMENT_BYTES_MAX;
/// A request's slot pays for documents up to this size.
pub const FREE_DOCUMENT_BYTES: usize = 8 * KIB;
/// What is set aside for each entry of a listing, until its true size is known.
pub const PAGE_ENTRY_COST_BYTES: usize = 768;
/// A document, and what is parsed from it or written in answer, as a multiple of its size.
pub const DOCUMENT_COST_FACTOR: usize = 3;

/// How long a request waits for a slot before it gets `SlowDown`.
pub const ADMISSION_WAIT_MAX: Duration = Duration::from_secs(10);
/// The same for a document's memory. It is shorter because the request holds a slot meanwhile.
pub const SCRATCH_WAIT_MAX: Duration = Duration::from_secs(3);
/// How long new connections queue for room, counted from when a worker fills up, before they are refused.
pub const CROWDING_WAIT_MAX: Duration = Duration::from_secs(3);
pub const SWEEP_INTERVAL: Duration = Duration::from_millis(200);
pub const IDLE_MAX: Duration = Duration::from_secs(300);
/// How long a client may move nothing in the middle of a request.
pub const SILENCE_MAX: Duration = Duration::from_secs(60);
/// While others wait for memory, a client that is `LAG_MAX` behind this rate gives way to them.
pub const CLIENT_BYTES_PER_SECOND_MIN: u64 = 128 << 10;
pub const LAG_MAX: Duration = Duration::from_secs(1);
/// How long a client may take over one batch of a download whose buffers another request needs.
pub const DOWNLOAD_LOAN: Duration = Duration::from_millis(100);
/// How long we go on reading from a client that we have refused, so that it gets to read the refusal.
pub const LINGER_MAX: Duration = Duration::from_secs(2);
/// The body of a refused request is read and dropped up to this size, which keeps the connection usable.
pub const DISCARD_BYTES_MAX: u64 = 64 << 20;
/// How long requests in progress have to finish at shutdown.
pub const DRAIN_MAX: Duration = Duration::from_secs(20);

/// On a cluster's node: the connections that may be waiting to speak, to prove the secret, or to be refused.
pub const LOBBY_SEATS: usize = 128;
/// A connection that says nothing for this long is taken for a client's.
pub const FIRST_BYTES_WAIT_MAX: Duration = Duration::from_secs(2);

/// Hyper doubles its buffer, from 8 KiB, whenever a read fills it. These stop one byte short.
pub const NARROW_READ_BYTES: usize = 8 * KIB - 1;
pub const WIDE_READ_BYTES: usize = 128 * KIB - 1;
/// One buffer being filled, one queued and one being consumed.
pub const WIDE_READ_COST_BYTES: usize = 3 * (WIDE_READ_BYTES + 1);
/// A download up to this size leaves in one write with its head.
pub const WRITE_QUEUE_BYTES: usize = 256 * KIB;
/// What the kernel queues for a client beyond the bytes in flight.
pub const UNSENT_BYTES_MAX: u32 = 256 << 10;

/// What is read from a TLS connection at once, and what is encrypted for one write.
pub const TLS_READ_BYTES: usize = 32 * KIB;
pub const TLS_WRITE_BYTES: usize = 64 * KIB;
/// What TLS adds to a connection: its keys, and a record that has arrived in part.
const TLS_CONNECTION_COST_BYTES: usize = 24 * KIB;
/// What it adds to a slot: both buffers and a decrypted record, or else a handshake.
const TLS_SLOT_COST_BYTES: usize = TLS_READ_BYTES + TLS_WRITE_BYTES + 16 * KIB;

/// An idle connection's task and socket registration.
const CONNECTION_COST_BYTES: usize = KIB;
/// A request's head, three narrow read buffers, its response's head and its handler's state.
const SLOT_COST_BYTES: usize = 64 * KIB;
/// Less than this could not hold the largest document.
pub const MEMORY_BYTES_MIN: usize = 21 * MIB;

const _: () = assert!(MEMORY_BYTES_MIN * 2 / 5 >= LIST_DOCUMENT_BYTES_MAX * DOCUMENT_COST_FACTOR);

/// What a budget buys.
#[derive(Clone, Copy)]
pub struct Shares {
    pub connections_per_worker: usize,
    pub slots_per_worker: usize,
    pub scratch_bytes: usize,
}

impl Shares {
    pub fn of(memory_bytes: usize, descriptors: usize, workers: usize, tls: bool) -> Self {
        let connection_bytes = CONNECTION_COST_BYTES + usize::from(tls) * TLS_CONNECTION_COST_BYTES;
        let slot_bytes = SLOT_COST_BYTES + usize::from(tls) * TLS_SLOT_COST_BYTES;
        let fifth = memory_bytes / 5;
        Self {
            connections_per_worker: (fifth / connection_bytes).min(descriptors).div_ceil(workers),
            slots_per_worker: (2 * fifth / slot_bytes).div_ceil(workers),
            scratch_bytes: 2 * fifth,
        }
    }
}
