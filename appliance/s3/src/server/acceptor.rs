//! Accepts connections, and gives each to the worker that has the fewest.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::lobby::Lobby;
use crate::limits::UNSENT_BYTES_MAX;

const BACKLOG: i32 = 4096;
/// Accepting fails mostly for want of descriptors, which trying again at once cannot cure.
const RETRY_DELAY: Duration = Duration::from_millis(100);
const INBOX_CONNECTIONS_MAX: usize = 16;

/// What a port is for. Only [`Entrance::Data`] serves S3; the others lead to [`super::Admin`], whatever the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    Data,
    Management,
    Console,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub entrance: Entrance,
    pub address: SocketAddr,
    /// An address alone is no barrier, since Linux answers for each of its addresses on every interface.
    pub interface: Option<String>,
}

/// A connection on its way to a worker.
pub(super) struct Arrival {
    pub stream: std::net::TcpStream,
    pub peer: SocketAddr,
    pub entrance: Entrance,
    pub load: Load,
}

/// Counts towards a worker's connections until dropped.
pub(super) struct Load(Arc<AtomicUsize>);

impl Load {
    /// Those that the worker serves, and those on their way to it.
    pub fn connections(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The acceptor's end of a worker. Dropping the last copy tells the worker to drain.
#[derive(Clone)]
pub(super) struct Inbox {
    arrivals: mpsc::Sender<Arrival>,
    connections: Arc<AtomicUsize>,
}

pub(super) fn inbox() -> (Inbox, mpsc::Receiver<Arrival>) {
    let (arrivals, receiver) = mpsc::channel(INBOX_CONNECTIONS_MAX);
    (Inbox { arrivals, connections: Arc::default() }, receiver)
}

pub(super) type Bound = (Entrance, std::net::TcpListener);

impl Listener {
    /// Fills in the port, if it was left to the system.
    pub(super) fn bind(&mut self) -> io::Result<Bound> {
        let socket = self.listen().map_err(|error| {
            let interface = self.interface.as_ref().map(|name| format!(" of interface {name:?}")).unwrap_or_default();
            io::Error::new(error.kind(), format!("cannot listen on {}{interface}: {error}", self.address))
        })?;
        self.address = socket.local_addr()?;
        Ok((self.entrance, socket))
    }

    fn listen(&self) -> io::Result<std::net::TcpListener> {
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        if let Some(interface) = &self.interface {
            socket.bind_device(Some(interface.as_bytes()))?;
        }
        socket.bind(&self.address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }
}

/// The workers that take clients. There are none before a cluster's node has joined, or once it drains.
pub(super) type Inboxes = Arc<ArcSwap<Vec<Inbox>>>;

pub(super) async fn run(listeners: Vec<Bound>, inboxes: Inboxes, lobby: Option<Arc<Lobby>>) {
    let run_one = async |(entrance, listener): Bound| match TcpListener::from_std(listener) {
        Ok(listener) => loop {
            let (stream, peer) = accept(&listener).await;
            let Some(lobby) = lobby.clone() else {
                hand_over(stream, peer, entrance, &inboxes).await;
                continue;
            };
            let inboxes = inboxes.clone();
            tokio::spawn(async move {
                let stream = if entrance == Entrance::Data { lobby.sort(stream).await? } else { stream };
                lobby.refuse(hand_over(stream, peer, entrance, &inboxes).await?).await;
                Some(())
            });
        },
        Err(error) => tracing::error!(%error, "cannot accept connections"),
    };
    join_all(listeners.into_iter().map(run_one)).await;
}

/// Gives the stream back if no worker takes clients.
async fn hand_over(stream: TcpStream, peer: SocketAddr, entrance: Entrance, inboxes: &Inboxes) -> Option<TcpStream> {
    let inboxes = inboxes.load_full();
    let Some(inbox) = inboxes.iter().min_by_key(|inbox| inbox.connections.load(Ordering::Relaxed)) else {
        return Some(stream);
    };
    inbox.connections.fetch_add(1, Ordering::Relaxed);
    let load = Load(inbox.connections.clone());
    let _ = inbox.arrivals.send(Arrival { stream: stream.into_std().ok()?, peer, entrance, load }).await;
    None
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer))) {
            Ok((stream, peer)) => {
                // Sandboxed kernels lack this option, and then merely queue more.
                let _ = SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX);
                return (stream, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
