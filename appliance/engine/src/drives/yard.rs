//! Every drive that objects' volumes can use: this node's, and in a cluster the other nodes'.
//!
//! In a cluster a volume names each segment by a grant, whose number its node never gives out again. Reads and writes
//! go by that number, so one that comes after the segment has changed hands is refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::quorum::DriveId;
use super::{Column, Member, Priority, Segment, Shelf};
use crate::peers::{GroupId, Peer, Peers};
use crate::pins::Pins;
use crate::read_mostly::ReadMostly;
use crate::{DriveState, DriveStatus, Error, Result, limits};

/// Drives this far apart in free segments are unequal, and not just filling in turn.
const UNEVEN_SEGMENTS: u32 = 16;
/// A node that is down has this long to restart before its drives are rebuilt elsewhere.
const ABSENCE_MAX: Duration = Duration::from_secs(10 * 60);

pub(crate) type GrantKey = (DriveId, u64);

/// A segment of this node's that a group's volume may use.
#[derive(Clone)]
pub(crate) struct Grant {
    pub segment: Arc<Segment>,
    pub group: GroupId,
    pub volume: u64,
}

/// What a node tells the others of its drives.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Inventory {
    index_parity: u8,
    /// Its boot number and [`Shelf::distrust`].
    distrust: (u32, u64),
    pub drives: Vec<DriveStatus>,
}

/// A healthy drive's segments.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub segments: u32,
    pub free: u32,
}

/// How many columns of one volume a node can take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offer {
    pub columns: usize,
    /// Counting only drives that clients can still fill, and only those far from full.
    pub with_room: usize,
    roomy: usize,
    pub free_segments: u64,
}

impl Offer {
    fn of(rooms: impl Iterator<Item = Room>) -> Self {
        rooms.map(|room| Priority::Client.share(room)).fold(Self::default(), |offer, free| Self {
            columns: offer.columns + 1,
            with_room: offer.with_room + usize::from(free > 0),
            roomy: offer.roomy + usize::from(free > UNEVEN_SEGMENTS),
            free_segments: offer.free_segments + u64::from(free),
        })
    }

    fn within(self, columns_max: usize) -> Self {
        let [columns, with_room, roomy] =
            [self.columns, self.with_room, self.roomy].map(|count| count.min(columns_max));
        Self { columns, with_room, roomy, ..self }
    }
}

#[derive(Default)]
struct FarNode {
    /// Those that any volume has named.
    members: BTreeMap<DriveId, Arc<Member>>,
    /// The last that it sent.
    inventory: Option<Inventory>,
    offer: Offer,
    down_since: Option<Instant>,
}

impl FarNode {
    fn describe(&self, member: &Member) {
        let drive = self.inventory.iter().flat_map(|inventory| &inventory.drives).find(|drive| drive.id == member.id);
        let state = drive.map_or(DriveState::Missing, |drive| drive.state);
        match self.down_since {
            Some(since) => member.learn(DriveState::Missing, since.elapsed() > ABSENCE_MAX),
            None => member.learn(state, self.inventory.is_some() && state != DriveState::Online),
        }
    }
}

pub(crate) struct Yard {
    pub shelf: Arc<Shelf>,
    /// `None` in a lone appliance.
    pub peers: Option<Arc<Peers>>,
    /// One for each node, of which this node's is unused.
    far: Vec<Mutex<FarNode>>,
    /// How many of the nodes are known to have been taken in. Only those get columns.
    active_nodes: AtomicUsize,
    pub grants: ReadMostly<BTreeMap<GrantKey, Grant>>,
    /// Other nodes' grants that this node may still read or write.
    pub pins: Pins<GrantKey>,
}

impl Yard {
    pub fn new(shelf: Arc<Shelf>, peers: Option<Arc<Peers>>) -> Arc<Self> {
        let far = (0..peers.as_ref().map_or(1, |peers| peers.topology.node_count())).map(|_| Mutex::default());
        let active_nodes = usize::from(peers.is_none()).into();
        Arc::new(Self {
            shelf,
            far: far.collect(),
            peers,
            active_nodes,
            grants: Default::default(),
            pins: Pins::default(),
        })
    }

    pub fn active_nodes(&self) -> usize {
        self.active_nodes.load(Relaxed)
    }

    pub fn activate(&self, nodes: usize) {
        let nodes = nodes.min(self.far.len());
        self.shelf.changed.send_if_modified(|()| self.active_nodes.fetch_max(nodes, Relaxed) < nodes);
    }

    pub fn granted(&self, key: GrantKey) -> Option<Arc<Segment>> {
        self.grants.view(|grants| Some(grants.get(&key)?.segment.clone()))
    }

    /// The segment that a volume's column is in. A lone appliance does this once for each, at start-up.
    pub fn segment(&self, column: Column) -> Option<Arc<Segment>> {
        let Some(peers) = &self.peers else { return self.shelf.claim(column) };
        let (node, key) = (usize::from(column.node), (column.drive, column.slot));
        let new_member = |peer: Option<&Arc<Peer>>| Member::far(&self.shelf, node, column.drive, peer.cloned());
        let member = match peers.get(node) {
            None if let Some(own) = self.granted(key) => return Some(own),
            None => new_member(None),
            Some(peer) => {
                let mut far = self.far[node].lock();
                far.members.get(&column.drive).cloned().unwrap_or_else(|| {
                    let member = new_member(Some(peer));
                    far.describe(&member);
                    far.members.insert(column.drive, member.clone());
                    member
                })
            }
        };
        Some(Segment::far(member, self.pins.pin(key)))
    }

    pub fn own_inventory(&self) -> Inventory {
        let shelf = &self.shelf;
        let distrust = (shelf.boot, shelf.own_distrust.load(Relaxed));
        Inventory { index_parity: shelf.parity, distrust, drives: shelf.statuses() }
    }

    /// Takes in what a peer has reported, or with `None` that it is down.
    pub fn update(&self, node: usize, inventory: Option<Inventory>) {
        let mut far = self.far[node].lock();
        if let Some(inventory) = inventory {
            let is_new = |old: &Inventory| old.distrust != inventory.distrust && inventory.distrust.1 > 0;
            self.shelf.far_distrust.fetch_add(far.inventory.as_ref().is_some_and(is_new).into(), Relaxed);
            far.offer = Offer::of(self.rooms_in(&inventory));
            (far.inventory, far.down_since) = (Some(inventory), None);
        } else {
            far.offer = Offer::default();
            far.down_since.get_or_insert_with(Instant::now);
        }
        far.members.retain(|_, member| Arc::strong_count(member) > 1);
        far.members.values().for_each(|member| far.describe(member));
    }

    /// All nodes' drives. Those of a node that is down are missing.
    pub fn statuses(&self) -> Vec<DriveStatus> {
        let mut drives = self.shelf.statuses();
        for far in self.far.iter().map(Mutex::lock) {
            let state = |drive: &DriveStatus| far.down_since.map_or(drive.state, |_| DriveState::Missing);
            let listed = far.inventory.iter().flat_map(|inventory| &inventory.drives);
            drives.extend(listed.map(|drive| DriveStatus { state: state(drive), ..drive.clone() }));
        }
        drives.sort_by_key(|drive| drive.node);
        drives
    }

    fn rooms_in<'a>(&self, inventory: &'a Inventory) -> impl Iterator<Item = Room> + use<'a> {
        let segment_bytes = u64::from(self.shelf.segment_bytes);
        inventory.drives.iter().filter(|drive| drive.state == DriveState::Online).map(move |drive| Room {
            segments: (drive.bytes / segment_bytes) as u32,
            free: (drive.bytes.saturating_sub(drive.used_bytes) / segment_bytes) as u32,
        })
    }

    /// Of the drives that new data can go to.
    pub fn rooms(&self) -> Vec<Room> {
        let mut rooms: Vec<_> = self.shelf.members().iter().filter_map(|member| member.room()).collect();
        for far in self.far[..self.active_nodes()].iter().map(Mutex::lock).filter(|far| far.down_since.is_none()) {
            rooms.extend(far.inventory.iter().flat_map(|inventory| self.rooms_in(inventory)));
        }
        rooms
    }

    /// The most columns of one volume that a node should hold. It is lost whole once more drives fail than its own index
    /// has parity for, so it must not hold more than that many drives would. With under three nodes none can be spared.
    pub fn columns_max(&self, node: usize) -> usize {
        if self.active_nodes() < limits::NODES_TO_SPARE_ONE || self.shelf.data_parity == 0 {
            return usize::MAX;
        }
        let reported = || self.far.get(node)?.lock().inventory.as_ref().map(|inventory| inventory.index_parity);
        let index_parity = if node == self.shelf.node() { Some(self.shelf.parity) } else { reported() };
        self.shelf.data_parity.min(index_parity.map_or(u8::MAX, |parity| parity.saturating_add(1))).into()
    }

    /// One for each active node.
    pub fn offers(&self) -> impl Iterator<Item = Offer> {
        let offer = |node: usize| match node == self.shelf.node() {
            true => Offer::of(self.shelf.members.load().iter().filter_map(|member| member.room())),
            false => self.far[node].lock().offer,
        };
        (0..self.active_nodes()).map(move |node| offer(node).within(self.columns_max(node)))
    }

    /// The most data columns that a new volume should have. Full drives are left out only while others have plenty
    /// of room, so that a store which is full all over keeps its wide, efficient rows.
    pub fn data_columns(&self) -> Result<u8> {
        let parity = usize::from(self.shelf.data_parity);
        let (online, with_room, roomy) = self
            .offers()
            .fold((0, 0, 0), |sum, offer| (sum.0 + offer.columns, sum.1 + offer.with_room, sum.2 + offer.roomy));
        if online <= parity {
            return Err(Error::TooFewDrives { online, needed: parity + 1 });
        }
        let drives = if roomy > parity { with_room } else { online };
        Ok((drives - parity).min(limits::DATA_COLUMNS_MAX.into()) as u8)
    }
}
