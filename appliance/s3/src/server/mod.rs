//! The HTTP server: one acceptor, and one worker for each core, on which a request stays.
//!
//! Its memory is a fixed budget in three parts: idle connections, slots for requests in progress, and scratch for
//! documents and large reads. A request waits for what it needs and gets `SlowDown` if that takes too long. While
//! anyone waits, clients that are stalled are cut off to make room.

mod acceptor;
mod connection;
mod download;
mod link;
mod lobby;
mod pace;
mod scratch;
mod slots;
mod socket;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use acceptor::{Entrance, Listener};
use acceptor::{Inbox, Inboxes};
pub use download::Download;
use futures_util::future::LocalBoxFuture;
use lazuli_cluster::Host;
use lazuli_engine::{Budget, Engine, Store};
use lazuli_hal::runtime;
use lazuli_identity::Identity;
pub(crate) use link::{BodyReader, Link};
use lobby::Lobby;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use scratch::Scratch;
pub(crate) use socket::Transport;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
pub(crate) use worker::Worker;

use crate::limits::{MEMORY_BYTES_MIN, Shares};
use crate::meters::Meter;
use crate::tls::{self, Certificates};
use crate::{Call, Response, Result};

/// For drives, rings, logs, and connections on their way to a worker.
const DESCRIPTORS_SPARED: u64 = 512;

#[derive(Clone)]
pub struct Options {
    pub address: SocketAddr,
    /// What the server reports. Signatures may name any region.
    pub region: String,
    /// Under these, `BUCKET.DOMAIN` names a bucket.
    pub domains: Vec<String>,
    /// Gives every bucket what directory buckets have: no MD5 unless it is asked for, append and rename.
    pub express: bool,
    /// With these the server speaks TLS, and nothing else.
    pub certificates: Option<Arc<Certificates>>,
    pub admin: Option<Arc<dyn Admin>>,
    /// Further ports, for `admin`.
    pub admin_listeners: Vec<Listener>,
    /// Without it, every RDMA token is declined.
    pub rdma: Option<lazuli_rdma::Rdma>,
}

impl Options {
    pub(crate) fn address_of(&self, entrance: Entrance) -> Option<SocketAddr> {
        self.admin_listeners.iter().find(|listener| listener.entrance == entrance).map(|listener| listener.address)
    }

    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            region: "us-east-1".into(),
            domains: Vec::new(),
            express: false,
            certificates: None,
            admin: None,
            admin_listeners: Vec::new(),
            rdma: None,
        }
    }
}

/// Serves the paths under `/minio/`, its own ports, and a browser's visit to `/`, on the worker that received them.
pub trait Admin: Send + Sync {
    /// If `authentication` is an error, or the request has no signature, [`Call::caller`] is anonymous. Nothing has
    /// been authorised, and the body is unread.
    fn respond<'a>(&'a self, call: &'a Call<'a>, authentication: Result<()>) -> LocalBoxFuture<'a, Response>;

    /// Sees every S3 response as its head leaves, so it must cost next to nothing.
    fn observe(&self, call: &Call, operation: &str, response: &Response, latency: Duration);
}

/// What all workers share.
pub(crate) struct Shared {
    pub options: Options,
    pub identity: Arc<Identity>,
    pub scratch: Scratch,
    pub meters: Vec<Arc<Meter>>,
    tls: Option<tls::Acceptor>,
    shares: Shares,
}

/// A server with its ports and threads, and no engine yet. It serves peers, and answers 503 to clients.
pub struct Listening {
    /// Those that need an engine can still be set.
    pub options: Options,
    tls: Option<tls::Acceptor>,
    shares: Shares,
    idle_workers: Vec<IdleWorker>,
    threads: Threads,
}

struct IdleWorker {
    executor: Handle,
    start: oneshot::Sender<(Arc<Shared>, Store)>,
    inbox: Inbox,
}

/// Dropping it ends the acceptor, and the workers once they have drained.
struct Threads {
    inboxes: Inboxes,
    /// Each worker holds a sender until it has drained.
    serving: mpsc::Receiver<()>,
    has_peers: bool,
    open: watch::Sender<bool>,
}

impl Listening {
    /// Starts as many workers, with as much memory, as the budget provides for. With `peers`, the calling thread must be
    /// the one that runs the engine's log, and gets their consensus traffic.
    pub fn start(budget: Budget, mut options: Options, peers: Option<Host>) -> io::Result<Self> {
        assert!(budget.connections >= MEMORY_BYTES_MIN, "the budget leaves too little for connections");
        let mut data = Listener { entrance: Entrance::Data, address: options.address, interface: None };
        let listeners = [&mut data].into_iter().chain(&mut options.admin_listeners).map(Listener::bind);
        let listeners = listeners.collect::<io::Result<_>>()?;
        options.address = data.address;
        let tls = options.certificates.clone().map(tls::acceptor).transpose()?;
        let shares = Shares::of(budget.connections, claim_descriptors()?, budget.workers, tls.is_some());

        // With cores to spare, the scheduler places workers better than we could.
        let cores = Some(runtime::cores()?).filter(|cores| cores.len() == budget.workers);
        let ((running, serving), open) = (mpsc::channel(1), watch::Sender::new(true));
        let spawn =
            |index| spawn_worker(index, cores.as_ref().map(|cores| cores[index]), running.clone(), closed(&open));
        let idle_workers = (0..budget.workers).map(spawn).collect::<io::Result<_>>()?;
        let threads = Threads { inboxes: Inboxes::default(), serving, has_peers: peers.is_some(), open };
        let listening = Self { options, tls, shares, idle_workers, threads };
        let lobby = peers.map(|host| Arc::new(Lobby::new(host, listening.tls(), listening.executors())));
        if lobby.is_none() {
            listening.open_inboxes();
        }
        let (inboxes, closed) = (listening.threads.inboxes.clone(), closed(&listening.threads.open));
        runtime::spawn("s3-acceptor", None, move || async move {
            tokio::select! {
                () = closed => {}
                () = acceptor::run(listeners, inboxes, lobby) => {}
            }
        })?;
        Ok(listening)
    }

    /// For other ports that peers connect to.
    pub fn tls(&self) -> Option<tokio_rustls::TlsAcceptor> {
        self.tls.clone()
    }

    /// The workers', which run until the server is dropped.
    pub fn executors(&self) -> Vec<Handle> {
        self.idle_workers.iter().map(|worker| worker.executor.clone()).collect()
    }

    pub fn serve(self, engine: &Engine, identity: Arc<Identity>) -> Server {
        self.open_inboxes();
        let Self { options, tls, shares, idle_workers, threads } = self;
        let (scratch, meters) =
            (Scratch::new(shares.scratch_bytes), idle_workers.iter().map(|_| Arc::default()).collect());
        let shared = Arc::new(Shared { options, identity, scratch, meters, tls, shares });
        for (index, worker) in idle_workers.into_iter().enumerate() {
            let _ = worker.start.send((shared.clone(), engine.store(index)));
        }
        Server { shared, threads }
    }

    fn open_inboxes(&self) {
        self.threads.inboxes.store(Arc::new(self.idle_workers.iter().map(|worker| worker.inbox.clone()).collect()));
    }
}

fn closed(open: &watch::Sender<bool>) -> impl Future<Output = ()> + use<> {
    let mut open = open.subscribe();
    async move { _ = open.wait_for(|open| !open).await }
}

/// Its executor runs until it has drained and `closed` is done, for the sake of peers' connections.
fn spawn_worker(
    index: usize,
    core: Option<usize>,
    running: mpsc::Sender<()>,
    closed: impl Future<Output = ()> + Send + 'static,
) -> io::Result<IdleWorker> {
    let ((start, started), (inbox, arrivals)) = (oneshot::channel(), acceptor::inbox());
    let (report, executor) = std::sync::mpsc::channel();
    runtime::spawn(&format!("s3-{index}"), core, move || async move {
        let _ = report.send(Handle::current());
        if let Ok((shared, store)) = started.await {
            worker::run(shared, index, store, arrivals).await;
        }
        drop(running);
        closed.await;
    })?;
    Ok(IdleWorker { executor: executor.recv().map_err(|_| io::Error::other("cannot start a worker"))?, start, inbox })
}

/// A running server. Dropping it starts the drain, and does not wait for it.
pub struct Server {
    shared: Arc<Shared>,
    threads: Threads,
}

impl Server {
    /// For a lone appliance.
    pub fn start(engine: &Engine, identity: Arc<Identity>, options: Options) -> io::Result<Self> {
        Ok(Listening::start(engine.budget(), options, None)?.serve(engine, identity))
    }

    /// With the port that the system chose, if the options left it open.
    pub fn address(&self) -> SocketAddr {
        self.shared.options.address
    }

    /// The same for one of [`Options::admin_listeners`].
    pub fn address_of(&self, entrance: Entrance) -> Option<SocketAddr> {
        self.shared.options.address_of(entrance)
    }

    /// Every worker's.
    pub fn meters(&self) -> &[Arc<Meter>] {
        &self.shared.meters
    }

    /// Takes no more clients, and returns once the requests in progress have ended or [`crate::limits::DRAIN_MAX`] has
    /// passed. Peers are served until this is dropped.
    pub async fn drain(&mut self) {
        self.threads.open.send_replace(self.threads.has_peers);
        self.threads.inboxes.store(Arc::default());
        self.threads.serving.recv().await;
    }
}

/// Raises the limit on open files as far as it goes, and returns how many connections that allows.
fn claim_descriptors() -> io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    Ok(limit.saturating_sub(DESCRIPTORS_SPARED).max(limit / 2).try_into().unwrap_or(usize::MAX))
}
