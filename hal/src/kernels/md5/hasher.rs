//! The place where one thread's streams meet and are hashed together.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backlog::Backlog;
use super::compress::{BLOCK_BYTES, Compress, CountLanes, LANES_MAX};
use crate::drive::unwritten_bytes;
use crate::kernels::Isa;

/// A round may end once each lane has had this many blocks, so long uploads keep moving among short ones.
const ROUND_BLOCKS_MIN: usize = 1023;
/// A thread that keeps up with its clients would hash each update as it came, at many times the cost. So from this many
/// long uploads on, a round waits until half of them have entered, or the lanes are well filled.
const LINGERING_UPLOADS_MIN: usize = 8;
const LINGERING_STREAMS_MAX: usize = 16;
/// It gives up when none has entered for this long. If none came at all, the others are stalled, and some rounds do
/// not wait.
const ARRIVAL_GAP_MAX: Duration = Duration::from_millis(3);
const IMPATIENT_ROUNDS: u64 = 8;
/// While this much is queued at the drives, waiting costs no throughput, so a round waits for all the long uploads,
/// however few. The time is bounded in case a drive or a client has hung.
const DRIVE_QUEUE_BYTES_MIN: usize = 4 << 20;
const DRIVE_WAIT_MAX: Duration = Duration::from_millis(50);

thread_local! {
    pub static HASHER: RefCell<Hasher> = RefCell::new(Hasher {
        isa: Isa::best(),
        rounds: 0,
        waiting: Vec::new(),
        long_uploads: Arc::new(()),
        lingering: None,
        patient_from_round: 0,
    });
}

pub struct Hasher {
    pub isa: Isa,
    rounds: u64,
    /// Weak, so that an abandoned upload frees its buffers at once.
    waiting: Vec<Weak<Mutex<Backlog>>>,
    /// Each long upload holds a clone.
    pub long_uploads: Arc<()>,
    lingering: Option<Lingering>,
    patient_from_round: u64,
}

struct Lingering {
    /// How many streams the round had when it last grew, and when that was.
    entered: usize,
    since: Instant,
    until: Instant,
}

impl Hasher {
    /// Enters a stream for the next round, and returns that round's number.
    pub fn enter(&mut self, backlog: &Arc<Mutex<Backlog>>) -> u64 {
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|backlog| backlog.strong_count() > 0);
        }
        if !self.waiting.iter().any(|entered| entered.as_ptr() == Arc::as_ptr(backlog)) {
            self.waiting.push(Arc::downgrade(backlog));
        }
        self.rounds
    }

    fn long_uploads(&self) -> usize {
        Arc::strong_count(&self.long_uploads) - 1
    }

    /// Whether more streams would make the next round little cheaper, or there are none.
    pub fn is_round_full(&self) -> bool {
        self.waiting.len() >= self.long_uploads().min(LINGERING_STREAMS_MAX)
    }

    /// Whether the round is still to run, and is worth holding back.
    pub fn expects_more(&mut self, round: u64) -> bool {
        let (uploads, entered) = (self.long_uploads(), self.waiting.len());
        if round != self.rounds || round < self.patient_from_round || self.is_round_full() {
            return false;
        }
        let now = Instant::now();
        self.lingering.take_if(|lingering| lingering.entered < entered);
        let lingering = self.lingering.get_or_insert(Lingering { entered, since: now, until: now + ARRIVAL_GAP_MAX });
        let has_hung = now >= lingering.since + DRIVE_WAIT_MAX;
        if !has_hung && unwritten_bytes() >= DRIVE_QUEUE_BYTES_MIN {
            lingering.until = now + ARRIVAL_GAP_MAX;
            return true;
        }
        let is_short = uploads >= LINGERING_UPLOADS_MIN && entered < uploads / 2;
        let has_dried_up = is_short && now >= lingering.until;
        if has_hung || (has_dried_up && entered == 1) {
            self.patient_from_round = round + IMPATIENT_ROUNDS;
            return false;
        }
        is_short && !has_dried_up
    }

    /// Runs the round, unless another of its streams already has. Those that it leaves unfinished stay entered.
    pub fn run(&mut self, round: u64) {
        if round != self.rounds {
            return;
        }
        self.rounds += 1;
        self.lingering = None;
        let streams: Vec<_> = self.waiting.drain(..).filter_map(|backlog| backlog.upgrade()).collect();
        self.hash(&streams);
        let is_unfinished =
            |backlog: &&Arc<Mutex<Backlog>>| backlog.try_lock().is_some_and(|it| !it.ready().is_empty());
        self.waiting.extend(streams.iter().filter(is_unfinished).map(Arc::downgrade));
    }

    fn hash(&self, streams: &[Arc<Mutex<Backlog>>]) {
        // A stream is locked already if it has moved to another thread.
        let mut waiting = streams.iter().filter_map(|backlog| backlog.try_lock());
        let mut lanes_max = 0;
        self.isa.run(CountLanes(&mut lanes_max));

        let mut lanes = Vec::with_capacity(lanes_max.min(streams.len()));
        let (mut hashed, mut busiest) = (0, 0);
        loop {
            let free = lanes_max - lanes.len();
            lanes.extend(waiting.by_ref().filter(|backlog| !backlog.ready().is_empty()).take(free));
            busiest = busiest.max(lanes.len());
            // Half-empty lanes cost as much as full ones, so let the finished streams fetch more.
            if lanes.is_empty() || (lanes.len() < busiest && hashed >= ROUND_BLOCKS_MIN) {
                return;
            }

            let (mut states, mut inputs) = ([[0; 4]; LANES_MAX], [&[][..]; LANES_MAX]);
            let mut blocks = ROUND_BLOCKS_MIN;
            for (lane, backlog) in lanes.iter().enumerate() {
                (states[lane], inputs[lane]) = (backlog.state, backlog.ready());
                blocks = blocks.min(inputs[lane].len() / BLOCK_BYTES);
            }
            self.isa.run(Compress { states: &mut states[..lanes.len()], inputs: &inputs[..lanes.len()], blocks });
            lanes.iter_mut().zip(states).for_each(|(backlog, state)| backlog.advance(blocks, state));
            lanes.retain(|backlog| !backlog.ready().is_empty());
            hashed += blocks;
        }
    }
}
