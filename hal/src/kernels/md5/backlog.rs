//! One stream's state, and the bytes that it has yet to hash.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use super::compress::{BLOCK_BYTES, Compress, State};

/// While a whole block is waiting, it is either in `seam` or at the front of the first piece.
pub struct Backlog {
    pub state: State,
    /// A block that spans pieces, or the last few bytes. It comes before `pieces`.
    seam: [u8; BLOCK_BYTES],
    seam_bytes: usize,
    pieces: VecDeque<Bytes>,
    total_bytes: u64,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            state: [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476],
            seam: [0; BLOCK_BYTES],
            seam_bytes: 0,
            pieces: VecDeque::new(),
            total_bytes: 0,
        }
    }

    pub fn push(&mut self, pieces: Vec<Bytes>) {
        self.total_bytes += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        if self.pieces.is_empty() {
            self.pieces = pieces.into();
        } else {
            self.pieces.extend(pieces);
        }
        self.fill_seam();
    }

    /// How many bytes are still to be hashed, give or take a block.
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    /// The next bytes to hash: at least a block, or else nothing.
    pub fn ready(&self) -> &[u8] {
        match self.seam_bytes {
            BLOCK_BYTES => &self.seam,
            _ => self.pieces.front().map_or(&[], |piece| piece),
        }
    }

    /// Drops the first `blocks` blocks of `ready`, which have left the stream in `state`.
    pub fn advance(&mut self, blocks: usize, state: State) {
        self.state = state;
        match self.seam_bytes {
            BLOCK_BYTES => self.seam_bytes = 0,
            _ => self.pieces[0].advance(blocks * BLOCK_BYTES),
        }
        self.fill_seam();
    }

    fn fill_seam(&mut self) {
        while let Some(piece) = self.pieces.front_mut() {
            if self.seam_bytes == BLOCK_BYTES || (self.seam_bytes == 0 && piece.len() >= BLOCK_BYTES) {
                return;
            }
            let taken = piece.len().min(BLOCK_BYTES - self.seam_bytes);
            piece.copy_to_slice(&mut self.seam[self.seam_bytes..][..taken]);
            self.seam_bytes += taken;
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
    }

    /// Hashes every whole block now, with no other stream.
    pub fn drain(&mut self) {
        while !self.ready().is_empty() {
            let blocks = self.ready().len() / BLOCK_BYTES;
            self.advance(blocks, compress_alone(self.state, self.ready()));
        }
    }

    pub fn digest(&mut self) -> [u8; 16] {
        self.drain();
        let mut tail = [0; 2 * BLOCK_BYTES];
        tail[..self.seam_bytes].copy_from_slice(&self.seam[..self.seam_bytes]);
        tail[self.seam_bytes] = 0x80;
        let end = (self.seam_bytes + 9).next_multiple_of(BLOCK_BYTES);
        tail[end - 8..end].copy_from_slice(&self.total_bytes.wrapping_mul(8).to_le_bytes());
        let words = compress_alone(self.state, &tail[..end]).map(u32::to_le_bytes);
        words.as_flattened().try_into().expect("four words are 16 bytes")
    }
}

fn compress_alone(state: State, input: &[u8]) -> State {
    let mut states = [state];
    Compress { states: &mut states, inputs: &[input], blocks: input.len() / BLOCK_BYTES }.run_scalar();
    states[0]
}
