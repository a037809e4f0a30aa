//! One core's share of the server. Nothing here is touched by another thread.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lazuli_engine::{LifecycleRule, Store};
use slab::Slab;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::acceptor::{Arrival, Entrance, Load};
use super::link::Link;
use super::slots::Slots;
use super::{Shared, connection};
use crate::auth::SigningKeys;
use crate::document_cache::DocumentCache;
use crate::limits::{CROWDING_WAIT_MAX, DRAIN_MAX, IDLE_MAX, LAG_MAX, SILENCE_MAX, SWEEP_INTERVAL};
use crate::meters::Meter;
use crate::ops::cors;

/// A lone appliance leaves its queue in the kernel. A cluster's node must accept at once to find its peers, so there each
/// waiting connection holds a descriptor.
const QUEUED_CONNECTIONS_MAX: usize = 32;
/// While waiting for connections to end.
const RECOUNT_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub store: Store,
    pub meter: Arc<Meter>,
    /// Takes the bytes of the other entrances, which are no part of S3's throughput.
    admin_meter: Arc<Meter>,
    pub signing_keys: SigningKeys,
    pub cors_rules: DocumentCache<Vec<cors::Rule>>,
    pub lifecycle_rules: DocumentCache<Vec<LifecycleRule>>,
    pub(super) slots: Rc<Slots>,
    links: RefCell<Slab<Rc<Link>>>,
    /// Set from when the connections reach their limit until they have fallen well below it.
    patient_until: Cell<Option<Instant>>,
    draining: Cell<bool>,
    request_id: Cell<u64>,
}

/// Serves `arrivals` until the acceptor stops, and then drains.
pub(super) async fn run(shared: Arc<Shared>, index: usize, store: Store, mut arrivals: mpsc::Receiver<Arrival>) {
    let worker = Rc::new(Worker {
        slots: Slots::new(shared.shares.slots_per_worker),
        meter: shared.meters[index].clone(),
        admin_meter: Arc::default(),
        shared,
        store,
        cors_rules: DocumentCache::default(),
        lifecycle_rules: DocumentCache::default(),
        signing_keys: SigningKeys::default(),
        links: RefCell::default(),
        patient_until: Cell::default(),
        draining: Cell::new(false),
        request_id: Cell::new(rand::random()),
    });
    let serve = async {
        spawn_local(worker.clone().sweep_forever());
        while let Some(arrival) = arrivals.recv().await {
            worker.admit(arrival).await;
        }
        worker.drain().await;
    };
    LocalSet::new().run_until(serve).await;
}

impl Worker {
    pub fn next_request_id(&self) -> u64 {
        self.request_id.replace(self.request_id.get().wrapping_add(1))
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.get()
    }

    async fn admit(self: &Rc<Self>, Arrival { mut stream, peer, entrance, load }: Arrival) {
        if !self.make_room(&load).await {
            self.meter.slowed_down.add(1);
            // Under TLS there is no way to say so short of a handshake.
            return drop(self.shared.tls.is_none().then(|| stream.write(connection::OVERLOADED)));
        }
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        let meter = if entrance == Entrance::Data { &self.meter } else { &self.admin_meter };
        let (worker, link) =
            (self.clone(), Rc::new(Link::new(peer, entrance, self.shared.tls.is_some(), meter.clone())));
        let key = self.links.borrow_mut().insert(link.clone());
        spawn_local(async move {
            match &worker.shared.tls {
                Some(tls) => Box::pin(connection::serve_tls(&worker, &link, tls, stream)).await,
                None => connection::serve(&worker, &link, stream).await,
            }
            worker.links.borrow_mut().remove(key);
            drop(load);
        });
    }

    /// Whether another connection fits. A burst of them clears by itself, so for a while it queues, and only
    /// connections that have been idle for long are closed.
    async fn make_room(&self, load: &Load) -> bool {
        let connections_max = self.shared.shares.connections_per_worker;
        if self.connections() < connections_max * 7 / 8 {
            self.patient_until.take();
        }
        while self.connections() >= connections_max {
            let patient_until = self.patient_until.get().unwrap_or_else(|| Instant::now() + CROWDING_WAIT_MAX);
            self.patient_until.set(Some(patient_until));
            let queued = load.connections().saturating_sub(self.connections());
            let is_patient = Instant::now() < patient_until && queued <= QUEUED_CONNECTIONS_MAX;
            let silence_min = if is_patient { LAG_MAX } else { SWEEP_INTERVAL };
            let long_idle = |link: &Link| link.pace.is_idle() && link.pace.silence() >= silence_min;
            // A batch at a time, since finding the longest idle takes a pass over them all.
            if self.evict(connections_max.div_ceil(32), long_idle) > 0 {
                tokio::task::yield_now().await;
                break;
            }
            if !is_patient {
                return false;
            }
            sleep(RECOUNT_INTERVAL).await;
        }
        true
    }

    fn connections(&self) -> usize {
        self.links.borrow().len()
    }

    async fn sweep_forever(self: Rc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            for (_, link) in self.links.borrow().iter() {
                link.pace.sample();
                if link.pace.silence() >= if link.pace.is_idle() { IDLE_MAX } else { SILENCE_MAX } {
                    link.pace.evict();
                }
            }
            self.evict_laggards(self.slots.waiting(), |_| true);
            self.evict_laggards(self.shared.scratch.waiting(), Link::holds_scratch);
            if self.store.read_memory_wanted().now_or_never().is_some() {
                self.evict_laggards(usize::MAX, |link| link.pace.write_blocked.get() && !link.yields_buffers.get());
            }
        }
    }

    /// Makes room for `waiting` requests, at the cost of slow clients that hold what they wait for.
    fn evict_laggards(&self, waiting: usize, holds: impl Fn(&Link) -> bool) {
        if waiting > 0 {
            let lags = |link: &Link| !link.pace.is_idle() && link.pace.waits_for_client() && link.pace.lag() >= LAG_MAX;
            self.evict(waiting, |link| lags(link) && holds(link));
        }
    }

    /// Closes up to `count` of the connections that `eligible` picks, the slowest first. Returns how many.
    fn evict(&self, count: usize, eligible: impl Fn(&Link) -> bool) -> usize {
        let links = self.links.borrow();
        let eligible = links.iter().filter(|(_, link)| !link.pace.is_evicted() && eligible(link));
        let mut victims: Vec<_> = eligible.map(|(_, link)| &link.pace).collect();
        victims.sort_unstable_by_key(|pace| Reverse(pace.lag()));
        victims.truncate(count);
        victims.iter().for_each(|pace| pace.evict());
        victims.len()
    }

    async fn drain(&self) {
        self.draining.set(true);
        self.evict(usize::MAX, |link| link.pace.is_idle());
        let deadline = Instant::now() + DRAIN_MAX;
        while self.connections() > 0 {
            if Instant::now() >= deadline {
                return tracing::warn!(requests = self.connections(), "stopping with requests unfinished");
            }
            sleep(RECOUNT_INTERVAL).await;
        }
    }
}
