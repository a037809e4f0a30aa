//! [`HttpNetwork`] against a [`lazuli_cluster::Host`], over loopback.

mod mock;
mod rdma;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use lazuli_cluster::HttpNetwork;
use lazuli_cluster::limits::WINDOW_REQUESTS;
use lazuli_engine::{Lane, MESSAGE_BYTES_MAX, Network, NetworkError, Place, TRANSFER_BYTES_MAX};
use lazuli_hal::{BLOCK_BYTES, Pool, runtime};
use parking_lot::Mutex;

use self::mock::{Certificate, Mock, PEER, SECRET, eventually, pool};

const MIB: usize = 1 << 20;

fn place(grant: u64) -> Place {
    Place { drive: u64::MAX, grant, offset: 0, batch_bytes: MIB as u32 }
}

async fn round_trip(network: &impl Network, pool: &Pool, grant: u64, bytes: usize) {
    let expected = Vec::from_iter((0..bytes / 8).map(|word| (word as u64 ^ grant << 32).to_le_bytes())).concat();
    let mut buffer = pool.acquire(bytes).await.unwrap();
    buffer.copy_from_slice(&expected);
    network.write(PEER, place(grant), buffer.freeze()).await.unwrap();
    let mut buffer = pool.acquire(bytes).await.unwrap();
    buffer.fill(0);
    assert!(*network.read(PEER, place(grant), buffer).await.unwrap() == *expected);
}

async fn refusal(network: &HttpNetwork) -> String {
    match network.call(PEER, Lane::Change, "hello".into()).await {
        Err(NetworkError::Unsent(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn everything_arrives_over_all_links_even_if_the_peer_has_one_buffer() {
    for certificate in [None, Some(&Certificate::new())] {
        let (mock, pool) = (Mock::start(2, TRANSFER_BYTES_MAX, certificate).await, pool(8 * MIB));
        let network = mock.network(certificate).await;
        let transfers = (0..64).map(|grant| round_trip(&network, &pool, grant, (grant as usize + 1) * BLOCK_BYTES));
        let calls = (0..600).map(async |index: usize| {
            let message = Bytes::from(vec![index as u8; if index == 7 { MESSAGE_BYTES_MAX } else { index * 9 }]);
            let lane = [Lane::Consensus, Lane::Question, Lane::Change][index % 3];
            assert!(network.call(PEER, lane, message.clone()).await.unwrap() == message);
        });
        tokio::join!(join_all(transfers), join_all(calls));
        for (index, link) in network.links(PEER).iter().enumerate() {
            assert!(link.sent_bytes.min(link.received_bytes) > MIB as u64, "{link:?}");
            let from = [127, 0, 1, index as u8 + 1];
            assert!(mock.callers(index).iter().all(|caller| caller.ip() == std::net::IpAddr::from(from)));
        }
        let missing = network.read(PEER, place(99), pool.acquire(BLOCK_BYTES).await.unwrap()).await.err().unwrap();
        assert_eq!((missing.kind(), missing.to_string()), (io::ErrorKind::NotFound, "no such grant".into()));
        let too_long = network.call(PEER, Lane::Change, vec![0; MESSAGE_BYTES_MAX + 1].into()).await;
        assert!(matches!(too_long, Err(NetworkError::Unsent(_))));
        assert_eq!(pool.free_bytes(), pool.bytes());
    }
}

#[tokio::test]
async fn a_wrong_secret_or_node_is_refused_with_the_cause() {
    let mut mock = Mock::start(1, MIB, None).await;
    let network = mock.network_with("a guess", Box::new(|| unreachable!()));
    assert!(refusal(&network).await.contains("LAZULI_CLUSTER_SECRET"));
    assert!(!network.links(PEER)[0].up && network.links(PEER)[0].dial_errors > 0);

    let url = &mut mock.topology.pools[0][PEER].urls[0];
    *url = url.replace("127.0.0.1", "localhost");
    let network = mock.network_with(SECRET, Box::new(|| unreachable!()));
    assert!(refusal(&network).await.contains("it is node \"127.0.0.1:"));
    assert_eq!(mock.memory.begun.load(Relaxed), 0);
}

#[tokio::test]
async fn a_certificate_is_refused_until_it_is_trusted() {
    let certificate = Certificate::new();
    let mock = Mock::start(1, MIB, Some(&certificate)).await;
    let trusted = Arc::new(Mutex::new(Certificate::new().trusted()));
    let config = trusted.clone();
    let network = mock.network_with(SECRET, Box::new(move || Ok(config.lock().clone())));
    assert!(refusal(&network).await.contains("CAs folder"));
    *trusted.lock() = certificate.trusted();
    eventually("the link is up", || network.links(PEER)[0].up).await;
}

#[tokio::test]
async fn a_death_loses_what_was_sent_and_refuses_the_rest() {
    let mut mock = Mock::start(2, MIB, None).await;
    let (network, memory) = (mock.network(None).await, mock.memory.clone());
    let sent = tokio::spawn(network.call(PEER, Lane::Change, "wait".into()));
    eventually("it arrives", || memory.begun.load(Relaxed) == 1).await;
    mock.kill().await;
    assert!(matches!(sent.await.unwrap(), Err(NetworkError::Lost(_))));
    // A call that is under way when a link's probe notices the death would be given the probe's cause.
    eventually("the links are down", || network.links(PEER).iter().all(|link| !link.up)).await;
    let cause = refusal(&network).await;
    assert!(cause.contains("refused"), "{cause}");
    memory.permits.add_permits(1);
    eventually("its answer runs to the end", || memory.finished.load(Relaxed) == 1).await;
    assert_eq!(memory.begun.load(Relaxed), 1);
}

#[tokio::test]
async fn transfers_leave_a_silent_link_and_return_to_it() {
    let (mock, pool) = (Mock::start(2, MIB, None).await, pool(4 * MIB));
    let network = mock.network(None).await;
    let batch = || join_all((0..8).map(|grant| round_trip(&network, &pool, grant, TRANSFER_BYTES_MAX)));
    batch().await;
    mock.cut(0, true);
    batch().await;
    let cut = network.links(PEER).remove(0);
    assert!(!cut.up && cut.errors > 0, "{cut:?}");
    mock.cut(0, false);
    eventually("the link is back", || network.links(PEER)[0].up).await;
    batch().await;
    assert!(network.links(PEER)[0].received_bytes > cut.received_bytes);
}

#[tokio::test]
async fn a_full_lane_delays_no_other() {
    let mock = Mock::start(1, MIB, None).await;
    let (network, memory) = (mock.network(None).await, &mock.memory);
    let calls = (0..2 * WINDOW_REQUESTS).map(|_| network.call(PEER, Lane::Change, "wait".into()));
    let calls = tokio::spawn(join_all(calls));
    eventually("the window fills", || memory.begun.load(Relaxed) >= WINDOW_REQUESTS).await;
    network.call(PEER, Lane::Consensus, "prompt".into()).await.unwrap();
    assert_eq!(memory.begun.load(Relaxed), WINDOW_REQUESTS + 1);
    memory.permits.add_permits(2 * WINDOW_REQUESTS);
    assert!(calls.await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_caller_that_gives_up_frees_its_memory_at_once() {
    let (mock, pool) = (Mock::start(1, MIB, None).await, pool(32 * MIB));
    let network = mock.network(None).await;
    round_trip(&network, &pool, 0, TRANSFER_BYTES_MAX).await;
    let (held, sent_bytes) = (mock.memory.pool.acquire(MIB).await.unwrap(), network.links(PEER)[0].sent_bytes);
    let transfers = (0..128).map(|index| match (index % 2, pool.try_acquire(TRANSFER_BYTES_MAX).unwrap()) {
        (0, buffer) => network.read(PEER, place(0), buffer).map(drop).boxed(),
        (_, buffer) => network.write(PEER, place(1), buffer.freeze()).map(drop).boxed(),
    });
    tokio::select! {
        _ = join_all(transfers) => panic!("the peer has no buffers"),
        () = eventually("some are sent", || network.links(PEER)[0].sent_bytes > sent_bytes) => {}
    }
    assert_eq!(pool.free_bytes(), pool.bytes());
    drop(held);
    round_trip(&network, &pool, 2, TRANSFER_BYTES_MAX).await;
}

#[tokio::test]
async fn a_caller_that_stalls_loses_the_peers_buffers_and_then_carries_on() {
    let (mock, pool) = (Mock::start(1, MIB, None).await, pool(32 * MIB));
    let (network, peer_pool) = (Arc::new(mock.network(None).await), mock.memory.pool.clone());
    let ((resume, paused), (pausing, has_paused)) = (mpsc::channel(), tokio::sync::oneshot::channel());
    let (caller, (finished, has_finished)) = (network.clone(), tokio::sync::oneshot::channel());
    runtime::spawn("caller", None, move || async move {
        round_trip(&*caller, &pool, 0, TRANSFER_BYTES_MAX).await;
        let reads = (0..128).map(|_| caller.read(PEER, place(0), pool.try_acquire(TRANSFER_BYTES_MAX).unwrap()));
        let (sent_bytes, reads) = (caller.links(PEER)[0].sent_bytes, tokio::spawn(join_all(reads)));
        while caller.links(PEER)[0].sent_bytes == sent_bytes {
            tokio::task::yield_now().await;
        }
        pausing.send(()).unwrap();
        paused.recv().unwrap();
        finished.send(reads.await.unwrap().iter().all(Result::is_ok)).unwrap();
    })
    .unwrap();
    has_paused.await.unwrap();
    eventually("it holds the buffers", || peer_pool.waiters() > 0).await;
    eventually("it loses them", || peer_pool.free_bytes() == MIB).await;
    resume.send(()).unwrap();
    assert!(has_finished.await.unwrap());
    let link = network.links(PEER).remove(0);
    assert!(link.up && link.errors > 0, "{link:?}");
}
