//! Takes back this node's segments from volumes that no longer use them, or that a crash kept from ever being recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use futures_util::future::join_all;

use super::Cluster;
use crate::Result;
use crate::drives::GrantKey;
use crate::peers::{GroupId, Topic};
use crate::volumes::VolumeId;

/// Also how long a reader has, after a leader has told it of a volume, to pin that.
const PAUSE: Duration = Duration::from_secs(1);
/// Of each round: grants that a leader has cast doubt on, and others whose turn it is.
const DOUBTED_MAX: usize = 2048;
const SWEPT_MAX: usize = 256;

impl Cluster {
    pub(super) async fn collect_for_ever(&self) {
        let (mut unneeded, mut swept_to) = (BTreeSet::new(), Bound::Unbounded);
        loop {
            tokio::time::sleep(PAUSE).await;
            if let Err(error) = self.revoke_unpinned(&mut unneeded).await {
                tracing::debug!("grants will be collected later: {error}");
                continue;
            }
            let swept: Vec<GrantKey> = self.router.yard.grants.view(|grants| {
                grants.range((swept_to, Bound::Unbounded)).take(SWEPT_MAX).map(|(key, _)| *key).collect()
            });
            swept_to = swept
                .last()
                .filter(|_| swept.len() == SWEPT_MAX)
                .map_or(Bound::Unbounded, |last| Bound::Excluded(*last));
            unneeded.extend(self.find_unneeded([swept, self.ledger.take_doubted(DOUBTED_MAX)].concat()).await);
        }
    }

    async fn find_unneeded(&self, keys: Vec<GrantKey>) -> Vec<GrantKey> {
        let mut by_group: BTreeMap<GroupId, Vec<(VolumeId, GrantKey)>> = BTreeMap::new();
        self.router.yard.grants.view(|grants| {
            for (&key, grant) in keys.iter().filter_map(|key| grants.get_key_value(key)) {
                by_group.entry(grant.group).or_default().push((grant.volume, key));
            }
        });
        let asked = Vec::from_iter(by_group.iter().map(|(&group, grants)| self.router.unneeded_grants(group, grants)));
        join_all(asked).await.into_iter().flatten().flatten().collect()
    }

    /// This node's own readers hold their segments, so only the others are asked.
    async fn revoke_unpinned(&self, unneeded: &mut BTreeSet<GrantKey>) -> Result<()> {
        for keys in Vec::from_iter(unneeded.iter().copied()).chunks(DOUBTED_MAX) {
            let pinned = self.peers().pinned(Topic::PinnedGrants, keys).await?;
            let free = Vec::from_iter(keys.iter().copied().filter(|key| !pinned.contains(key)));
            if !free.is_empty() {
                self.ledger.revoke(free.clone()).await?;
            }
            for key in &free {
                unneeded.remove(key);
            }
        }
        Ok(())
    }
}
