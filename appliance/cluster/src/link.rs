//! One of a peer's addresses: how to dial it, and whether it is alive.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use lazuli_engine::LinkStatus;
use parking_lot::Mutex;
use rustls::client::{ClientSessionMemoryCache, ClientSessionStore, Resumption};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, NamedGroup};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::frame::invalid;
use crate::limits::{CONNECT_MAX, HANDSHAKE_MAX, PROBE_INTERVAL, PROBE_SILENCE_MAX, READ_BYTES, TRUST_RELOAD_INTERVAL};
use crate::secret::send;
use crate::{Channel, Secret, Stream, upgrade};

/// Says which peers' certificates to believe. It is asked again when one is refused, since it may have been renewed.
pub type Trust = Box<dyn Fn() -> io::Result<ClientConfig> + Send + Sync>;

pub(crate) struct Tls {
    trust: Trust,
    config: Mutex<ClientConfig>,
    refused: Notify,
}

impl Tls {
    pub fn new(trust: Trust) -> io::Result<Self> {
        Ok(Self { config: Mutex::new(trust()?), trust, refused: Notify::new() })
    }

    pub async fn follow_renewals(self: Arc<Self>) {
        loop {
            self.refused.notified().await;
            match (self.trust)() {
                Ok(config) => *self.config.lock() = config,
                Err(error) => tracing::warn!(%error, "keeping the trusted certificates in use"),
            }
            sleep(TRUST_RELOAD_INTERVAL).await;
        }
    }

    async fn connect(&self, tcp: TcpStream, authority: &str, channel: Channel) -> io::Result<Box<dyn Stream>> {
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
        let mut config = self.config.lock().clone();
        config.alpn_protocols = vec![channel.path().into(), "http/1.1".into()];
        // The listener looks for the channel in the first bytes, which a post-quantum key share would fill. So the
        // first hello guesses a short one, and the listener then asks for the other.
        let guesses = ClientSessionMemoryCache::new(32);
        guesses.set_kx_hint(name.clone(), NamedGroup::X25519);
        config.resumption = Resumption::store(Arc::new(guesses));
        // rustls asks for 4 KiB at a time.
        let tcp = BufReader::with_capacity(2 * READ_BYTES, tcp);
        match TlsConnector::from(Arc::new(config)).connect(name, tcp).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    self.refused.notify_one();
                    invalid(format!(
                        "{error}; it must name {host}, and its authority be in the certificates' CAs folder"
                    ))
                }
                _ => io::Error::new(error.kind(), format!("TLS failed: {error}")),
            }),
        }
    }
}

pub(crate) struct Link {
    pub url: String,
    /// The peer's name.
    node: String,
    /// This node's matching address, if it has several.
    local_url: Option<String>,
    secret: Secret,
    tls: Option<Arc<Tls>>,
    up: AtomicBool,
    /// Connections that were begun before this time are to be given up, for this cause.
    failure: watch::Sender<Option<(Instant, String)>>,
    pub sent_bytes: AtomicU64,
    pub received_bytes: AtomicU64,
    pub errors: AtomicU64,
    dial_errors: AtomicU64,
}

impl Link {
    pub fn new(url: &str, node: &str, local_url: Option<&String>, secret: &Secret, tls: Option<&Arc<Tls>>) -> Self {
        Self {
            url: url.into(),
            node: node.into(),
            local_url: local_url.cloned(),
            secret: secret.clone(),
            tls: tls.filter(|_| is_secure(url)).cloned(),
            up: false.into(),
            failure: watch::Sender::new(None),
            sent_bytes: 0.into(),
            received_bytes: 0.into(),
            errors: 0.into(),
            dial_errors: 0.into(),
        }
    }

    /// The same two addresses, with another port at the far end.
    pub fn on_port(&self, port: u16) -> Self {
        Self::new(&with_port(&self.url, port), &self.node, self.local_url.as_ref(), &self.secret, self.tls.as_ref())
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn status(&self) -> LinkStatus {
        LinkStatus {
            url: self.url.clone(),
            up: self.is_up(),
            sent_bytes: self.sent_bytes.load(Relaxed),
            received_bytes: self.received_bytes.load(Relaxed),
            errors: self.errors.load(Relaxed),
            dial_errors: self.dial_errors.load(Relaxed),
            ..LinkStatus::default()
        }
    }

    /// Completes, with the cause, once the link is found dead at a time after `since`.
    pub async fn failed(&self, since: Instant) -> io::Error {
        let mut failures = self.failure.subscribe();
        loop {
            if let Some((_, cause)) = failures.borrow_and_update().as_ref().filter(|(at, _)| *at >= since) {
                return io::Error::other(cause.clone());
            }
            failures.changed().await.expect("the link holds the sender");
        }
    }

    pub fn fail(&self, at: Instant, cause: impl ToString) {
        self.up.store(false, Relaxed);
        self.failure.send_replace(Some((at, cause.to_string())));
    }

    /// Keeps a connection open for ever, only to learn when the link dies and when it returns.
    pub async fn probe(self: Arc<Self>) {
        let mut was_lost = false;
        loop {
            let began = Instant::now();
            match self.dial(Channel::Probe).await {
                Ok(stream) => {
                    self.up.store(true, Relaxed);
                    if was_lost {
                        tracing::info!("the link to {} is back", self.url);
                    }
                    let Err(error) = keep_sending(stream).await;
                    self.fail(Instant::now(), &error);
                    tracing::warn!("the link to {} is down: {error}", self.url);
                    was_lost = true;
                }
                Err(error) => self.fail(began, error),
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    pub async fn dial(&self, channel: Channel) -> io::Result<Box<dyn Stream>> {
        Ok(self.dial_from(channel).await?.0)
    }

    /// Also returns the address that the connection leaves from.
    pub async fn dial_from(&self, channel: Channel) -> io::Result<(Box<dyn Stream>, IpAddr)> {
        let dialled = timeout(HANDSHAKE_MAX, async {
            let (tcp, authority) = (self.connect().await?, authority(&self.url));
            let local = tcp.local_addr()?.ip();
            tcp.set_nodelay(true)?;
            // What has been given up on should not arrive when the link returns.
            tcp.set_zero_linger()?;
            if channel == Channel::Probe {
                SockRef::from(&tcp).set_tcp_user_timeout(Some(PROBE_SILENCE_MAX))?;
            }
            let mut stream = match &self.tls {
                Some(tls) => tls.connect(tcp, authority, channel).await?,
                None => Box::new(tcp),
            };
            upgrade::request(&mut stream, channel, authority, &self.node, &self.secret).await?;
            Ok((stream, local))
        });
        dialled.await.unwrap_or_else(|_| Err(silent())).inspect_err(|_| _ = self.dial_errors.fetch_add(1, Relaxed))
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut failure = invalid("its name has no address");
        for remote in lookup_host(authority(&self.url)).await? {
            match self.connect_to(remote).await {
                Ok(tcp) => return Ok(tcp),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, remote: SocketAddr) -> io::Result<TcpStream> {
        let socket = if remote.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Otherwise this socket could take a port from a node that is about to listen on it.
        socket.set_reuseaddr(true)?;
        if let Some(local_url) = &self.local_url {
            let class = |address: &SocketAddr| (address.is_ipv4(), address.ip().is_loopback());
            if let Some(local) = lookup_host(authority(local_url)).await?.find(|local| class(local) == class(&remote)) {
                socket.bind(SocketAddr::new(local.ip(), 0))?;
            }
        }
        timeout(CONNECT_MAX, socket.connect(remote)).await.map_err(|_| silent())?
    }
}

async fn keep_sending(mut stream: Box<dyn Stream>) -> io::Result<Infallible> {
    loop {
        send(&mut stream, &[0]).await?;
        if let Ok(read) = timeout(PROBE_INTERVAL, stream.read_u8()).await {
            read.map_err(describe_end)?;
        }
    }
}

pub(crate) fn describe_end(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it closed the connection"),
        _ => error,
    }
}

pub(crate) fn silent() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it does not answer")
}

pub(crate) fn is_secure(url: &str) -> bool {
    url.starts_with("https://")
}

pub(crate) fn with_port(url: &str, port: u16) -> String {
    format!("{}:{port}", url.rsplit_once(':').map_or(url, |(front, _)| front))
}

pub(crate) fn authority(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, authority)| authority)
}
