//! The table of volumes, in memory and in the index.
//!
//! Invariants:
//! - A volume's row is durable before anything is written to it, and its segments are free only once that row's
//!   deletion is durable and its last reader has finished.
//! - Extents are added to a volume only under its lease, which cannot be had again once it has ended. A volume with no
//!   lease is closed: its live bytes only fall.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use super::allocator::Wanted;
use super::lease::Loans;
use super::{Allocator, Lease, Leases};
use crate::drives::{GrantKey, Priority, Segment, Yard};
use crate::index::{Counter, Cursor, Group, Index, Space, Transaction};
use crate::peers::GroupId;
use crate::pins::{Pin, Pins};
use crate::read_mostly::ReadMostly;
use crate::volumes::{Extent, Layout, Shape, Volume, VolumeId};
use crate::{Error, Result, limits, record};

/// In a cluster a volume's id is a one, and then its group, its leader's tenure and a serial number.
const TENURE_BITS: u32 = 24;
const SERIAL_BITS: u32 = 29;
const _: () = assert!(limits::NODES_MAX <= 1 << (63 - TENURE_BITS - SERIAL_BITS));
/// How long nodes usually take to collect the grants of a volume that has been removed.
const COLLECTION_TIME: Duration = Duration::from_secs(4);

pub(crate) struct Usage {
    pub volume: Arc<Volume>,
    /// In each of its segments.
    pub live_bytes: u64,
    pub closed: bool,
}

type Table = BTreeMap<VolumeId, (Arc<Volume>, Weak<Lease>)>;

pub(crate) struct Catalog {
    allocator: Arc<Allocator>,
    group: Arc<Group>,
    pub group_id: GroupId,
    next_id: AtomicU64,
    volumes: ReadMostly<Table>,
    /// Volumes that are being given segments, which their rows do not name yet.
    growing: Pins<VolumeId>,
    pub loans: Loans,
    editing: Arc<Mutex<()>>,
    last_removal: parking_lot::Mutex<Option<Instant>>,
    /// Writers that find no room ask for compaction here, and are told after each round whether it got anywhere.
    pub space_wanted: Notify,
    pub compacted: watch::Sender<bool>,
}

fn volume_key(id: VolumeId) -> Vec<u8> {
    Space::Volumes.key(&[&id.to_be_bytes()])
}

fn extent_key(extent: Extent) -> Vec<u8> {
    Space::Extents.key(&[&extent.volume.to_be_bytes(), &extent.offset.to_be_bytes(), &extent.bytes.to_be_bytes()])
}

/// Every volume that has a row, as `load` makes it.
pub(crate) async fn stored_volumes(
    index: &Arc<Index>,
    load: impl Fn(&Layout) -> Result<Arc<Volume>>,
) -> Result<Vec<Arc<Volume>>> {
    let (mut volumes, mut rows) = (Vec::new(), index.snapshot().scan(&Space::Volumes.key(&[])));
    while let Some((_, layout)) = rows.next().await? {
        volumes.push(load(&record::decode(layout)?)?);
    }
    Ok(volumes)
}

impl Catalog {
    pub async fn load(allocator: Arc<Allocator>, group_id: GroupId, group: Arc<Group>) -> Result<Arc<Self>> {
        let tenure = group.index.counter(Counter::Tenures);
        assert!(tenure < 1 << TENURE_BITS);
        let next_id = (1 << 63 | (u64::from(group_id) << TENURE_BITS | tenure) << SERIAL_BITS).into();
        let volumes = stored_volumes(&group.index, |layout| Volume::resolve(&allocator.yard, layout)).await?;
        let volumes = ReadMostly::new(volumes.into_iter().map(|volume| (volume.id, (volume, Weak::new()))).collect());
        let (growing, loans, editing, last_removal, space_wanted, compacted) = Default::default();
        Ok(Arc::new(Self {
            allocator,
            group,
            group_id,
            next_id,
            volumes,
            growing,
            loans,
            editing,
            last_removal,
            space_wanted,
            compacted,
        }))
    }

    pub fn yard(&self) -> &Arc<Yard> {
        &self.allocator.yard
    }

    pub fn volume(&self, id: VolumeId) -> Option<Arc<Volume>> {
        self.volumes.view(|volumes| volumes.get(&id).map(|(volume, _)| volume.clone()))
    }

    /// Every volume in order of id, from `first`, looked up a few at a time so that writers are not held up.
    pub fn usage(&self, first: VolumeId) -> impl Iterator<Item = Usage> + Send {
        const AT_A_TIME: usize = 64;
        let mut next = Some(first);
        let chunks = std::iter::from_fn(move || {
            let entries = |volumes: &Table| -> Option<Vec<_>> {
                Some(volumes.range(next?..).take(AT_A_TIME).map(|(_, entry)| entry.clone()).collect())
            };
            let chunk = self.volumes.view(entries)?;
            next = chunk.last()?.0.id.checked_add(1);
            Some(chunk)
        });
        chunks.flatten().map(|(volume, lease)| {
            // In this order: a lease ends only after its last extent has been counted.
            let closed = lease.strong_count() == 0;
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            Usage { closed, live_bytes: self.live_bytes(volume.id), volume }
        })
    }

    pub fn live_bytes(&self, volume: VolumeId) -> u64 {
        self.group.index.counter(Counter::VolumeBytes(volume))
    }

    /// Whether a volume uses a grant, or may be about to.
    pub fn needs(&self, volume: VolumeId, grant: GrantKey) -> bool {
        // In this order: a pin ends only after its volume's row has changed.
        self.growing.contains(volume)
            || self
                .volume(volume)
                .is_some_and(|volume| volume.segments.iter().any(|segment| segment.grant_key() == grant))
    }

    /// The leases under which these extents may be added.
    pub fn leases(&self, extents: &[Extent]) -> Result<Leases> {
        let lease = |extent: &Extent| {
            let lease =
                self.volumes.view(|volumes| volumes.get(&extent.volume)?.1.upgrade()).ok_or(Error::LeaseLost)?;
            if lease.volume.holds(*extent) { Ok(lease) } else { Err(Error::Malformed("extent")) }
        };
        extents.iter().map(lease).collect()
    }

    /// A new volume, with no column on the nodes `shunned`.
    pub async fn create(self: &Arc<Self>, shape: Shape, priority: Priority, shunned: &[u16]) -> Result<Arc<Lease>> {
        self.group.check_writable()?;
        let (shelf, group, columns) = (&self.yard().shelf, self.group_id, shape.columns());
        let id =
            if self.allocator.ledger.is_some() { self.next_id.fetch_add(1, Relaxed) } else { shelf.unique_number() };
        let mut transaction = Transaction::default();
        transaction.hold(self.growing.pin(id));
        let wanted = || Wanted { group, volume: id, columns, priority, present: &[], leaving: &[], shunned };
        let segments = self.with_room(priority, || self.allocator.allocate(wanted())).await?;
        let lease = Lease::new(Volume::new(shelf, id, shape, segments));
        self.store(transaction, lease.volume.clone(), Arc::downgrade(&lease)).await.map(|()| lease)
    }

    /// New segments for as many of the columns `leaving` as there are drives for, in that order.
    pub async fn find_homes(&self, volume: &Volume, leaving: &[usize]) -> Homes {
        let mut homes = Homes { _pin: self.growing.pin(volume.id), columns: Vec::new() };
        let (mut present, group, priority) = (volume.segments.clone(), self.group_id, Priority::Client);
        for &column in leaving {
            let wanted =
                Wanted { group, volume: volume.id, columns: 1, priority, present: &present, leaving, shunned: &[] };
            let Some(segment) = self.allocator.allocate(wanted).await.ok().and_then(|mut one| one.pop()) else { break };
            present.push(segment.clone());
            homes.columns.push((column, segment));
        }
        homes
    }

    /// Refuses new rows when clients' space is used up, since the index would grow into the reserve.
    pub async fn admit_rows(&self) -> Result<()> {
        self.group.check_writable()?;
        let shelf = &self.yard().shelf;
        let has_room = || shelf.has_room(Priority::Client, usize::from(shelf.parity) + 1);
        self.with_room(Priority::Client, || std::future::ready(if has_room() { Ok(()) } else { Err(Error::Full) }))
            .await
    }

    /// Repeats a client's `attempt` for as long as it finds the drives full and compaction is making room.
    async fn with_room<T, F: Future<Output = Result<T>>>(
        &self,
        priority: Priority,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (mut deadline, mut hopeful) = (None, priority == Priority::Client);
        loop {
            match attempt().await {
                Err(Error::Full) if hopeful => {}
                outcome => return outcome,
            }
            let mut compacted = self.compacted.subscribe();
            self.space_wanted.notify_one();
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + limits::WAIT_MAX);
            tokio::select! {
                biased;
                _ = tokio::time::timeout_at(deadline, compacted.changed()) => {}
                () = self.group.ended() => return Err(Error::NotLeader),
            }
            if Instant::now() >= deadline {
                return Err(Error::Overloaded);
            }
            hopeful = *compacted.borrow();
            if !hopeful && self.last_removal.lock().is_some_and(|removal| removal.elapsed() < COLLECTION_TIME) {
                hopeful = true;
                tokio::time::sleep(COLLECTION_TIME / 16).await;
            }
        }
    }

    async fn store(
        self: &Arc<Self>,
        mut transaction: Transaction,
        volume: Arc<Volume>,
        lease: Weak<Lease>,
    ) -> Result<()> {
        transaction.put(&volume_key(volume.id), &record::encode(&volume.layout()));
        let catalog = self.clone();
        transaction.then(move || drop(catalog.volumes.edit(|volumes| volumes.insert(volume.id, (volume, lease)))));
        self.group.commit(transaction).await
    }

    /// Records where a closed volume's columns now are, unless it has been removed meanwhile.
    pub async fn replace(self: &Arc<Self>, volume: &Arc<Volume>, homes: Homes) -> Result<()> {
        let (mut transaction, moved) = (Transaction::default(), volume.with_columns(&homes.columns));
        transaction.hold((homes, self.editing.clone().lock_owned().await));
        if self.volume(volume.id).is_some() {
            self.store(transaction, moved, Weak::new()).await?;
            self.allocator.release(std::slice::from_ref(volume));
        }
        Ok(())
    }

    /// Frees closed volumes that have nothing live.
    pub async fn remove(self: &Arc<Self>, ids: Vec<VolumeId>) -> Result<()> {
        let mut transaction = Transaction::default();
        transaction.hold(self.editing.clone().lock_owned().await);
        for &id in &ids {
            let is_closed =
                self.volumes.view(|volumes| volumes.get(&id).is_none_or(|(_, lease)| lease.strong_count() == 0));
            if !is_closed || self.live_bytes(id) > 0 {
                transaction.spoil(Error::Malformed("count of live bytes"));
            }
            transaction.delete(&volume_key(id));
        }
        let catalog = self.clone();
        transaction.then(move || {
            let removed =
                Vec::from_iter(ids.iter().filter_map(|id| Some(catalog.volumes.edit(|volumes| volumes.remove(id))?.0)));
            catalog.allocator.release(&removed);
            *catalog.last_removal.lock() = catalog.allocator.ledger.as_ref().map(|_| Instant::now());
        });
        self.group.commit(transaction).await
    }

    /// Makes an extent live, and records who names it. The transaction holds the volume's lease, or releases this same
    /// extent.
    pub fn claim(&self, transaction: &mut Transaction, extent: Extent, owner: &[u8]) {
        transaction.put(&extent_key(extent), owner);
        self.count(transaction, extent, 1);
    }

    pub fn release(&self, transaction: &mut Transaction, extent: Extent) {
        transaction.delete(&extent_key(extent));
        self.count(transaction, extent, -1);
    }

    fn count(&self, transaction: &mut Transaction, extent: Extent, sign: i64) {
        let shape = self.volumes.view(|volumes| volumes.get(&extent.volume).map(|(volume, _)| volume.shape));
        let Some(shape) = shape else { return transaction.spoil(Error::Malformed("extent")) };
        let column_bytes = shape.stripe(extent.bytes as usize).column_bytes();
        transaction.add(Counter::VolumeBytes(extent.volume), sign * column_bytes as i64);
    }

    pub async fn owner(&self, extent: Extent) -> Result<Option<bytes::Bytes>> {
        self.group.index.snapshot().get(&extent_key(extent)).await
    }

    /// The extents that are live in a volume now.
    pub fn extents(&self, volume: &Arc<Volume>) -> Extents {
        let rows = self.group.index.snapshot().scan(&Space::Extents.key(&[&volume.id.to_be_bytes()]));
        Extents { rows: rows.expecting_deletions(), volume: volume.clone() }
    }
}

/// Segments that some of a volume's columns are moving to.
pub(crate) struct Homes {
    pub columns: Vec<(usize, Arc<Segment>)>,
    _pin: Pin<VolumeId>,
}

pub(crate) struct Extents {
    rows: Cursor,
    volume: Arc<Volume>,
}

impl Extents {
    /// Up to `limit` more, each with its owner's record.
    pub async fn take(&mut self, limit: usize) -> Result<Vec<(Extent, Vec<u8>)>> {
        let mut extents = Vec::new();
        while extents.len() < limit
            && let Some((key, owner)) = self.rows.next().await?
        {
            let place = key.last_chunk().map(|place| u64::from_be_bytes(*place));
            let extent =
                place.map(|place| Extent { volume: self.volume.id, offset: (place >> 32) as u32, bytes: place as u32 });
            let extent = extent.filter(|extent| self.volume.holds(*extent)).ok_or(Error::Malformed("extent"))?;
            extents.push((extent, owner.to_vec()));
        }
        Ok(extents)
    }
}
