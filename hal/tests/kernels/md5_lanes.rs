use std::pin::pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use lazuli_hal::kernels::Isa;
use lazuli_hal::kernels::md5::{KEPT_BYTES_MAX, Md5Stream, run_on};
use md5::{Digest, Md5};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::pattern;

/// Feeds a random part of `source` in random pieces, with random pauses.
async fn upload(source: Bytes, seed: u64) {
    let mut random = SmallRng::seed_from_u64(seed);
    let (mut stream, mut expected) = (Md5Stream::new(), Md5::new());
    for _ in 0..random.random_range(1..4) {
        let mut pieces = Vec::new();
        for _ in 0..random.random_range(0..4) {
            let length = [0, 1, 63, 64, 4096, 65_472, random.random_range(0..3000)][random.random_range(0..7)];
            let start = random.random_range(0..source.len() - length);
            expected.update(&source[start..start + length]);
            pieces.push(source.slice(start..start + length));
        }
        stream.update(pieces).await;
        if random.random_ratio(1, 4) {
            tokio::task::yield_now().await;
        }
    }
    assert_eq!(stream.finish()[..], expected.finalize()[..], "seed {seed}");
}

#[tokio::test]
async fn any_number_of_streams_get_their_own_digests() {
    let source = Bytes::from(pattern(5, 100_000));
    for isa in Isa::available() {
        run_on(isa);
        for streams in [1, 2, 3, 5, 9, 17, 33, 80] {
            let tasks: Vec<_> = (0..streams).map(|n| tokio::spawn(upload(source.clone(), streams * 100 + n))).collect();
            for task in tasks {
                task.await.unwrap_or_else(|_| panic!("{streams} streams on {isa}"));
            }
        }
    }
}

#[tokio::test]
async fn padding_is_right_at_every_length() {
    let source = Bytes::from(pattern(6, 700));
    for length in 0..source.len() {
        let mut stream = Md5Stream::new();
        stream.update(vec![source.slice(..length)]).await;
        assert_eq!(stream.finish()[..], Md5::digest(&source[..length])[..], "{length} bytes");
    }
}

fn cancel_update(stream: &mut Md5Stream, piece: Bytes) {
    assert!(pin!(stream.update(vec![piece])).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn a_cancelled_update_still_counts() {
    let source = Bytes::from(pattern(7, 9000));
    let mut stream = Md5Stream::new();
    cancel_update(&mut stream, source.slice(..3001));
    stream.update(vec![source.slice(3001..6000)]).await;
    cancel_update(&mut stream, source.slice(6000..));
    assert_eq!(stream.finish()[..], Md5::digest(&source)[..]);
}

#[tokio::test]
async fn buffers_are_let_go_by_an_update_and_by_a_dropped_stream() {
    let source = Bytes::from(pattern(8, 5000));
    let mut stream = Md5Stream::new();
    stream.update(vec![source.clone(), source.clone()]).await;
    assert!(source.is_unique());
    cancel_update(&mut stream, source.clone());
    drop(stream);
    assert!(source.is_unique());
}

#[tokio::test]
async fn lazy_updates_keep_a_bounded_amount_and_only_in_company() {
    let (mut random, source) = (SmallRng::seed_from_u64(10), pattern(10, 600_000));
    let mut uploads: [(Md5Stream, Md5, Vec<Bytes>); 3] = Default::default();
    // The first is alone, and then the second runs far ahead of it.
    let turns = Vec::from_iter([0, 0].into_iter().chain([1; 10]).chain((0..15).map(|_| random.random_range(0..3))));
    for (turn, chosen) in turns.into_iter().enumerate() {
        let (stream, expected, kept) = &mut uploads[chosen];
        let piece = Bytes::copy_from_slice(&source[random.random_range(0..70_000)..]);
        expected.update(&piece);
        stream.update_lazily(vec![piece.clone()]).await;
        kept.push(piece);
        kept.retain(|piece| !piece.is_unique());
        assert!(kept.iter().skip(1).map(Bytes::len).sum::<usize>() <= KEPT_BYTES_MAX);
        if turn < 6 {
            assert_eq!(kept.len(), turn.saturating_sub(1));
        }
    }
    for (mut stream, expected, kept) in uploads {
        stream.catch_up().await;
        assert!(kept.iter().all(Bytes::is_unique));
        assert_eq!(stream.finish()[..], expected.finalize()[..]);
    }
}

#[tokio::test]
async fn long_uploads_finish_while_others_are_stalled() {
    let source = Bytes::from(pattern(9, 530_000));
    let mut streams = Vec::new();
    // From the eighth on, each waits for the earlier ones, which never come.
    for _ in 0..10 {
        let mut stream = Md5Stream::new();
        stream.update(vec![source.clone()]).await;
        streams.push(stream);
    }
    let expected = Md5::digest(&source);
    assert!(streams.into_iter().all(|stream| stream.finish()[..] == expected[..]));
}
