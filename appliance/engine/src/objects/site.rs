//! Each node's view of what the site's group keeps for all: buckets, which groups exist, and whether documents changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::leader::get_row;
use super::locks::patiently;
use super::{Bucket, Leader, Router};
use crate::index::{Counter, Space, Transaction};
use crate::peers::{NodeNumber, SITE};
use crate::read_mostly::ReadMostly;
use crate::{Result, record};

/// The first voters of each group. They are recorded once, so that a node which has been wiped cannot found it again.
pub(crate) type Founders = Vec<BTreeSet<NodeNumber>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Edition {
    tenure: u64,
    changes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct News {
    edition: Edition,
    /// Set if `buckets` are all that exist, and not just those that have changed.
    founders: Option<Founders>,
    buckets: Vec<(String, Option<Arc<Bucket>>)>,
    documents_revision: u64,
}

#[derive(Default)]
struct Known {
    edition: Option<Edition>,
    founders: Arc<Founders>,
    by_name: BTreeMap<String, Arc<Bucket>>,
}

#[derive(Default)]
pub(crate) struct SiteView {
    known: ReadMostly<Known>,
    pub(super) documents_revision: AtomicU64,
}

impl SiteView {
    pub fn edition(&self) -> Option<Edition> {
        self.known.view(|known| known.edition)
    }

    pub fn founders(&self) -> Arc<Founders> {
        self.known.view(|known| known.founders.clone())
    }

    pub(super) fn bucket(&self, name: &str) -> Option<Arc<Bucket>> {
        self.known.view(|known| known.by_name.get(name).cloned())
    }

    pub(super) fn buckets(&self) -> Vec<Arc<Bucket>> {
        self.known.view(|known| known.by_name.values().cloned().collect())
    }
}

impl Known {
    fn learn(&mut self, News { edition, founders, buckets, .. }: News) {
        if self.edition >= Some(edition) {
            return;
        }
        self.edition = Some(edition);
        if let Some(founders) = founders {
            (self.founders, self.by_name) = (Arc::new(founders), BTreeMap::new());
        }
        for (name, bucket) in buckets {
            match bucket {
                Some(bucket) => self.by_name.insert(name, bucket),
                None => self.by_name.remove(&name),
            };
        }
    }
}

impl Router {
    pub async fn refresh(&self) -> Result<()> {
        let since = self.site.edition();
        let news = self.news(SITE, &since).await?;
        self.site.documents_revision.fetch_max(news.documents_revision, Relaxed);
        if since < Some(news.edition) {
            news.founders.iter().for_each(|founders| self.yard.activate(founders.len()));
            self.site.known.edit(|known| known.learn(news));
        }
        Ok(())
    }
}

impl Leader {
    pub(super) async fn news(&self, since: &Option<Edition>) -> Result<News> {
        let [tenure, documents_revision] =
            [Counter::Tenures, Counter::DocumentWrites].map(|counter| self.group.index.counter(counter));
        let (changes, is_whole, buckets) = self.buckets.view(|contents| {
            let missed = since
                .filter(|since| since.tenure == tenure)
                .and_then(|since| contents.changes.checked_sub(since.changes));
            let entry = |name: &String| (name.clone(), contents.by_name.get(name).map(|(bucket, _)| bucket.clone()));
            match missed.filter(|&missed| missed <= contents.journal.len() as u64) {
                Some(missed) => {
                    (contents.changes, false, contents.journal.iter().take(missed as usize).map(entry).collect())
                }
                None => (contents.changes, true, contents.by_name.keys().map(entry).collect()),
            }
        });
        let founders = if is_whole { Some(self.founders().await?) } else { None };
        Ok(News { edition: Edition { tenure, changes }, founders, buckets, documents_revision })
    }

    async fn founders(&self) -> Result<Founders> {
        Ok(get_row(&self.snapshot(), &Space::Founders.key(&[])).await?.unwrap_or_default())
    }

    /// Records the founders of those groups that have none yet, which takes their nodes in.
    pub(super) async fn found_groups(self: &Arc<Self>, all: &Founders) -> Result<()> {
        let mut transaction = Transaction::default();
        transaction.hold(patiently(self.site_lock.clone().lock_owned()).await?);
        let mut founders = self.founders().await?;
        founders.extend(all.iter().skip(founders.len()).cloned());
        transaction.put(&Space::Founders.key(&[]), &record::encode(&founders));
        let leader = self.clone();
        transaction.then(move || leader.buckets.edit(|contents| contents.journal.clear()));
        self.commit(transaction).await
    }
}
