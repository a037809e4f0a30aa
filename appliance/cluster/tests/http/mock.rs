//! A node that keeps its drives in memory, behind real sockets.
#![expect(deprecated, reason = "rustls marks its builders so while ring is the provider")]

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use lazuli_cluster::{Channel, Host, HttpNetwork, Secret, Trust};
use lazuli_engine::{Network, NodeSpec, Place, Service, Topology};
use lazuli_hal::drive::Io;
use lazuli_hal::{Arena, Buffer, Frozen, Pages, Pool};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use socket2::{SockFilter, SockRef, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

pub const SECRET: &str = "known to both";
/// The mock's number in its topology.
pub const PEER: usize = 1;

pub fn pool(bytes: usize) -> Pool {
    Pool::new(&Arena::new(bytes, Pages::Ordinary).unwrap(), bytes, 1024)
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never: {what}");
}

/// Echoes messages. Those that start with `wait` take a permit first.
pub struct Memory {
    pub pool: Pool,
    pub permits: Arc<Semaphore>,
    pub begun: AtomicUsize,
    pub finished: Arc<AtomicUsize>,
    cells: Mutex<HashMap<u64, Vec<u8>>>,
}

impl Service for Memory {
    fn answer(&self, message: Bytes) -> BoxFuture<'static, Bytes> {
        self.begun.fetch_add(1, Relaxed);
        let (permits, finished) = (self.permits.clone(), self.finished.clone());
        Box::pin(async move {
            if message.starts_with(b"wait") {
                permits.acquire().await.unwrap().forget();
            }
            finished.fetch_add(1, Relaxed);
            message
        })
    }

    fn buffer(&self, bytes: usize) -> BoxFuture<'static, io::Result<Buffer>> {
        let pool = self.pool.clone();
        Box::pin(async move { pool.acquire(bytes).await.map_err(io::Error::other) })
    }

    fn read(&self, place: Place, mut buffer: Buffer) -> Io<Buffer> {
        let found = self.cells.lock().get(&place.grant).map(|cell| buffer.copy_from_slice(cell));
        Io::ready(found.map(|()| buffer).ok_or(io::Error::new(io::ErrorKind::NotFound, "no such grant")))
    }

    fn write(&self, place: Place, data: Frozen) -> Io<()> {
        self.cells.lock().insert(place.grant, data.to_vec());
        Io::ready(Ok(()))
    }
}

pub struct Certificate {
    chain: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Certificate {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=node -keyout key -out chain \
            -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2 -addext basicConstraints=critical,CA:FALSE";
        let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&folder).output();
        assert!(made.expect("openssl must be installed").status.success());
        Self {
            chain: CertificateDer::from_pem_file(folder.path().join("chain")).unwrap(),
            key: PrivateKeyDer::from_pem_file(folder.path().join("key")).unwrap(),
        }
    }

    pub fn trusted(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.chain.clone()).unwrap();
        ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let builder = ServerConfig::builder().with_no_client_auth();
        Arc::new(builder.with_single_cert(vec![self.chain.clone()], self.key.clone_key()).unwrap()).into()
    }
}

struct Nic {
    /// Copies of the listener and of its connections.
    sockets: Arc<Mutex<Vec<Socket>>>,
    task: JoinHandle<()>,
}

pub struct Mock {
    pub memory: Arc<Memory>,
    pub topology: Topology,
    nics: Vec<Nic>,
}

impl Mock {
    pub async fn start(links: usize, pool_bytes: usize, certificate: Option<&Certificate>) -> Self {
        let memory = Arc::new(Memory {
            pool: pool(pool_bytes),
            permits: Arc::new(Semaphore::new(0)),
            begun: 0.into(),
            finished: Arc::default(),
            cells: Mutex::default(),
        });
        let mut listeners = Vec::new();
        for link in 0..links {
            listeners.push(TcpListener::bind(format!("127.0.0.{}:0", link + 1)).await.unwrap());
        }
        let scheme = if certificate.is_some() { "https" } else { "http" };
        let urls = listeners.iter().map(|listener| format!("{scheme}://{}", listener.local_addr().unwrap()));
        let peer = NodeSpec { urls: urls.collect(), drives: Vec::new() };
        let urls = (0..links).map(|link| format!("{scheme}://127.0.1.{}:9000", link + 1));
        let caller = NodeSpec { urls: urls.collect(), drives: Vec::new() };
        let host = Arc::new(Host { name: peer.name().into(), secret: Secret::new(SECRET), service: memory.clone() });
        let nic = |listener: TcpListener| {
            let sockets = Arc::new(Mutex::new(vec![SockRef::from(&listener).try_clone().unwrap()]));
            let tls = certificate.map(Certificate::acceptor);
            Nic { sockets: sockets.clone(), task: tokio::spawn(listen(listener, host.clone(), tls, sockets)) }
        };
        Self {
            memory,
            topology: Topology { pools: vec![vec![caller, peer]] },
            nics: listeners.into_iter().map(nic).collect(),
        }
    }

    pub fn network_with(&self, secret: &str, trust: Trust) -> HttpNetwork {
        HttpNetwork::start(&self.topology, 0, &Secret::new(secret), trust).unwrap()
    }

    /// With all its links up.
    pub async fn network(&self, certificate: Option<&Certificate>) -> HttpNetwork {
        let config = certificate.map(Certificate::trusted);
        let network = self.network_with(SECRET, Box::new(move || Ok(config.clone().unwrap())));
        eventually("the links are up", || network.links(PEER).iter().all(|link| link.up)).await;
        network
    }

    /// Has the kernel drop every packet that arrives on a link, without a word, or stop doing so.
    pub fn cut(&self, link: usize, cut: bool) {
        const RETURN: u16 = 6;
        let kept_bytes = if cut { 0 } else { u32::MAX };
        for socket in self.nics[link].sockets.lock().iter() {
            socket.attach_filter(&[SockFilter::new(RETURN, 0, 0, kept_bytes)]).unwrap();
        }
    }

    pub fn callers(&self, link: usize) -> Vec<SocketAddr> {
        self.nics[link].sockets.lock().iter().filter_map(|socket| socket.peer_addr().ok()?.as_socket()).collect()
    }

    /// Closes its sockets, as the death of its process would.
    pub async fn kill(&mut self) {
        for nic in self.nics.drain(..) {
            nic.sockets.lock().iter().for_each(|socket| drop(socket.shutdown(std::net::Shutdown::Both)));
            nic.task.abort();
            let _ = nic.task.await;
        }
    }
}

async fn listen(listener: TcpListener, host: Arc<Host>, tls: Option<TlsAcceptor>, sockets: Arc<Mutex<Vec<Socket>>>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        let copy = SockRef::from(&tcp).try_clone().unwrap();
        sockets.lock().push(copy.try_clone().unwrap());
        let serving = serve(tcp, host.clone(), tls.clone());
        connections.spawn(async move { (serving.await, copy.shutdown(std::net::Shutdown::Both)) });
    }
}

async fn serve(tcp: TcpStream, host: Arc<Host>, tls: Option<TlsAcceptor>) -> io::Result<()> {
    let mut start = [0; lazuli_cluster::limits::HEAD_BYTES_MAX];
    let bytes = tcp.peek(&mut start).await?;
    let channel = Channel::claimed_by(&start[..bytes]).ok_or(io::ErrorKind::InvalidData)?;
    Host::prepare(&tcp)?;
    let guest = match tls {
        Some(tls) => {
            let stream = tls.accept(tcp).await?;
            let exchange = stream.get_ref().1.negotiated_key_exchange_group().map(|group| group.name());
            assert_eq!(exchange, Some(rustls::NamedGroup::X25519MLKEM768));
            host.admit(stream, channel).await?
        }
        None => host.admit(tcp, channel).await?,
    };
    Err(guest.serve().await)
}
