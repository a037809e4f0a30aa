//! A node's durable list of the segments that it has granted to the cluster's volumes.
//!
//! It is an index with one voter, so a node knows which of its segments are free without asking any other.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::drives::quorum::DriveId;
use crate::drives::{Column, Grant, GrantKey, Priority, Yard};
use crate::index::{Group, Space, Transaction};
use crate::peers::{GroupId, SITE};
use crate::volumes::{Volume, VolumeId};
use crate::{Error, Result, limits, record};

/// Asks a node for segments on so many of its drives.
#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub group: GroupId,
    pub volume: VolumeId,
    pub columns: usize,
    pub priority: Priority,
    /// Drives that the volume has already.
    pub taken: Vec<DriveId>,
}

#[derive(Serialize, Deserialize)]
struct GrantRow {
    key: GrantKey,
    index: u32,
    group: GroupId,
    volume: VolumeId,
}

fn row_key((drive, slot): GrantKey) -> Vec<u8> {
    Space::Grants.key(&[&drive.to_be_bytes(), &slot.to_be_bytes()])
}

pub(crate) struct Ledger {
    yard: Arc<Yard>,
    pub group: Arc<Group>,
    /// Grants that their leader has said it no longer needs.
    doubted: Mutex<BTreeSet<GrantKey>>,
}

impl Ledger {
    pub async fn load(yard: Arc<Yard>, group: Arc<Group>) -> Result<Arc<Self>> {
        let mut rows = group.index.snapshot().scan(&Space::Grants.key(&[]));
        while let Some((_, row)) = rows.next().await? {
            let GrantRow { key, index, group, volume } = record::decode(row)?;
            let segment =
                yard.shelf.member(key.0).and_then(|member| member.claim(index)).ok_or(Error::Malformed("grant"))?;
            yard.grants
                .edit(|grants| drop(grants.insert(key, Grant { segment: segment.granted_as(key.1), group, volume })));
        }
        Ok(Arc::new(Self { yard, group, doubted: Mutex::default() }))
    }

    /// Grants a lone appliance's volumes the segments that they have, as it joins a cluster.
    pub async fn adopt(&self, volumes: &[Arc<Volume>]) -> Result<()> {
        const VOLUMES_AT_A_TIME: usize = 64;
        for volumes in volumes.chunks(VOLUMES_AT_A_TIME) {
            let grants = volumes.iter().flat_map(|volume| {
                volume.segments.iter().map(|segment| Grant { segment: segment.clone(), group: SITE, volume: volume.id })
            });
            self.record(grants.collect()).await?;
        }
        Ok(())
    }

    pub async fn grant(&self, application: &Application) -> Result<Vec<Column>> {
        let (&Application { group, volume, columns, priority, ref taken }, shelf) = (application, &self.yard.shelf);
        if !(1..=limits::DRIVES_MAX).contains(&columns) {
            return Err(Error::Malformed("message"));
        }
        self.group.check_writable()?;
        let segments = shelf.allocate(columns, priority, taken).await?.into_iter();
        let grants: Vec<_> = segments
            .map(|segment| Grant { segment: segment.granted_as(shelf.unique_number()), group, volume })
            .collect();
        let columns = grants.iter().map(|grant| grant.segment.column()).collect();
        self.record(grants).await.map(|()| columns)
    }

    async fn record(&self, added: Vec<Grant>) -> Result<()> {
        let (mut transaction, yard) = (Transaction::default(), self.yard.clone());
        for &Grant { ref segment, group, volume } in &added {
            let (key, index) = (segment.grant_key(), segment.index().expect("a node grants its own segments"));
            transaction.put(&row_key(key), &record::encode(&GrantRow { key, index, group, volume }));
        }
        let added = added.into_iter().map(|grant| (grant.segment.grant_key(), grant));
        transaction.then(move || yard.grants.edit(|grants| grants.extend(added)));
        self.group.commit(transaction).await
    }

    /// The segments are free once the last write to them has ended.
    pub async fn revoke(&self, keys: Vec<GrantKey>) -> Result<()> {
        let (mut transaction, yard) = (Transaction::default(), self.yard.clone());
        keys.iter().for_each(|&key| transaction.delete(&row_key(key)));
        transaction.then(move || yard.grants.edit(|grants| keys.iter().for_each(|key| drop(grants.remove(key)))));
        self.group.commit(transaction).await
    }

    pub fn doubt(&self, keys: &[GrantKey]) {
        self.yard.grants.view(|grants| self.doubted.lock().extend(keys.iter().filter(|key| grants.contains_key(key))));
    }

    pub fn take_doubted(&self, limit: usize) -> Vec<GrantKey> {
        let mut doubted = self.doubted.lock();
        std::iter::from_fn(|| doubted.pop_first()).take(limit).collect()
    }
}
