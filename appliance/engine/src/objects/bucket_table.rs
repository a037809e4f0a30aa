//! The buckets that a leader knows, and the gates that keep writers and changes to a bucket apart.
//!
//! The site's table is the truth. Every other group keeps a copy of each bucket that it has been asked to write to, and
//! only ever changes that to what the site has just said. So a late request cannot bring a deleted bucket back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::leader::scan_rows;
use super::locks::{Guard, patiently};
use super::rows::Garbage;
use super::{Bucket, Leader, keys};
use crate::index::{Index, Space, Transaction};
use crate::peers::SITE;
use crate::read_mostly::ReadMostly;
use crate::{Error, Result, record};

/// A node whose view is more changes behind than this is sent all buckets.
const JOURNAL_NAMES: usize = 256;
const CLOSING_PAUSE: Duration = Duration::from_millis(20);

/// Writers hold this shared, and changes to the bucket hold it alone. It is `None` once the bucket is deleted.
type Gate = RwLock<Option<Arc<Bucket>>>;

#[derive(Default)]
pub(super) struct Contents {
    pub by_name: BTreeMap<String, (Arc<Bucket>, Arc<Gate>)>,
    /// How many changes this tenure has made, and the names of the buckets in the last few.
    pub changes: u64,
    pub journal: VecDeque<String>,
}

#[derive(Default)]
pub(super) struct BucketTable(ReadMostly<Contents>);

impl BucketTable {
    pub async fn load(index: &Arc<Index>) -> Result<Self> {
        let rows = scan_rows::<Arc<Bucket>>(&index.snapshot(), &Space::Buckets.key(&[]), &[], usize::MAX).await?;
        let by_name =
            rows.into_iter().map(|(_, bucket)| (bucket.name.clone(), (bucket.clone(), Arc::new(Some(bucket).into()))));
        Ok(Self(ReadMostly::new(Contents { by_name: by_name.collect(), ..Contents::default() })))
    }

    pub fn view<T>(&self, view: impl FnOnce(&Contents) -> T) -> T {
        self.0.view(view)
    }

    /// Counts as a change.
    pub fn edit(&self, edit: impl FnOnce(&mut Contents)) {
        self.0.edit(|contents| {
            contents.changes += 1;
            edit(contents);
        });
    }

    pub fn get(&self, name: &str) -> Option<Arc<Bucket>> {
        self.view(|contents| Some(contents.by_name.get(name)?.0.clone()))
    }

    fn gate(&self, name: &str) -> Option<Arc<Gate>> {
        self.view(|contents| Some(contents.by_name.get(name)?.1.clone()))
    }

    pub fn all(&self) -> Vec<Arc<Bucket>> {
        self.view(|contents| contents.by_name.values().map(|(bucket, _)| bucket.clone()).collect())
    }

    pub fn count(&self) -> usize {
        self.view(|contents| contents.by_name.len())
    }
}

/// The right to change the bucket of one name.
#[derive(Clone)]
pub(super) struct Turn {
    name: String,
    _guard: Arc<Guard>,
}

/// A turn in which the bucket has no writers.
pub(super) struct Fence {
    leader: Arc<Leader>,
    turn: Turn,
    state: OwnedRwLockWriteGuard<Option<Arc<Bucket>>>,
}

impl Fence {
    /// Commits `transaction` together with the bucket's new state, or with `None` its deletion.
    pub async fn store(self, mut transaction: Transaction, next: Option<Bucket>) -> Result<()> {
        let (Self { leader, turn, mut state }, next) = (self, next.map(Arc::new));
        match &next {
            Some(next) => transaction.put(&keys::bucket(&turn.name), &record::encode(next)),
            None => transaction.delete(&keys::bucket(&turn.name)),
        }
        if let Some(old) = state.as_ref().filter(|old| next.as_ref().is_none_or(|next| next.id != old.id)) {
            Garbage::Bucket(old.id).queue(&mut transaction);
        }
        let group = leader.group.clone();
        transaction.then(move || {
            leader.buckets.edit(|Contents { by_name, journal, .. }| {
                match &next {
                    Some(next) => {
                        by_name.insert(turn.name.clone(), (next.clone(), OwnedRwLockWriteGuard::rwlock(&state).clone()))
                    }
                    None => by_name.remove(&turn.name),
                };
                journal.truncate(JOURNAL_NAMES - 1);
                journal.push_front(turn.name.clone());
            });
            *state = next;
            drop((state, turn));
        });
        group.commit(transaction).await
    }
}

/// Keeps a bucket in existence, and as it shows, while it lives.
pub(super) type Entered = OwnedRwLockReadGuard<Option<Arc<Bucket>>, Bucket>;

fn is_as_new(copy: &Bucket, bucket: &Bucket) -> bool {
    copy.id == bucket.id && copy.revision >= bucket.revision
}

impl Leader {
    pub(super) async fn turn(&self, name: &str) -> Result<Turn> {
        Ok(Turn { name: name.to_owned(), _guard: Arc::new(self.name_locks.lock(name).await?) })
    }

    pub(super) async fn fence(self: &Arc<Self>, turn: &Turn) -> Result<Fence> {
        let state = patiently(self.buckets.gate(&turn.name).unwrap_or_default().write_owned()).await?;
        Ok(Fence { leader: self.clone(), turn: turn.clone(), state })
    }

    async fn try_enter(&self, bucket: &Bucket) -> Result<Option<Entered>> {
        let Some(gate) = self.buckets.gate(&bucket.name) else { return Ok(None) };
        let state = patiently(gate.read_owned()).await?;
        Ok(OwnedRwLockReadGuard::try_map(state, |copy| {
            copy.as_deref().filter(|copy| is_as_new(copy, bucket) && !copy.closing)
        })
        .ok())
    }

    /// For a writer.
    pub(super) async fn enter(self: &Arc<Self>, bucket: &Bucket) -> Result<Entered> {
        match self.try_enter(bucket).await? {
            Some(entered) => Ok(entered),
            None => Box::pin(patiently(self.enter_slowly(bucket))).await?,
        }
    }

    async fn enter_slowly(self: &Arc<Self>, bucket: &Bucket) -> Result<Entered> {
        loop {
            self.align(&bucket.name, |copy| is_as_new(copy, bucket) && !copy.closing).await?;
            if let Some(entered) = self.try_enter(bucket).await? {
                return Ok(entered);
            }
            self.buckets.get(&bucket.name).filter(|copy| copy.id == bucket.id).ok_or(Error::NoSuchBucket)?;
            self.group.check_writable()?;
            tokio::time::sleep(CLOSING_PAUSE).await;
        }
    }

    /// Returns once no writer acts on a state older than `bucket`.
    pub(super) async fn align_bucket(self: &Arc<Self>, bucket: &Bucket) -> Result<()> {
        self.align(&bucket.name, |copy| is_as_new(copy, bucket)).await
    }

    /// Makes this group's copy what the site has now, unless it `will_do`.
    async fn align(self: &Arc<Self>, name: &str, will_do: impl Fn(&Bucket) -> bool) -> Result<()> {
        if self.id == SITE {
            return Ok(());
        }
        let turn = self.turn(name).await?;
        let copy = self.buckets.get(name);
        if copy.as_deref().is_some_and(will_do) {
            return Ok(());
        }
        let truth = self.router()?.find_bucket(SITE, name).await?.filter(|truth| truth.groups.contains(&self.id));
        if version(&truth) == version(&copy) {
            return Ok(());
        }
        let stored = self.fence(&turn).await?.store(Transaction::default(), truth.map(Arc::unwrap_or_clone)).await;
        // Whatever becomes of the copy, the request that needed it has changed nothing.
        stored.map_err(|error| if error == Error::Unconfirmed { Error::Unavailable } else { error })
    }

    pub(super) async fn find_bucket(&self, name: &str) -> Result<Option<Arc<Bucket>>> {
        Ok(self.buckets.get(name))
    }

    /// Reopens buckets whose deletion was cut short, and drops or updates copies that the site has moved on from.
    pub(super) async fn tidy_buckets(self: &Arc<Self>) -> Result<()> {
        let router = self.router()?;
        for bucket in self.buckets.all() {
            if self.id == SITE && bucket.closing {
                let turn = self.turn(&bucket.name).await?;
                if let Some(stuck) = self.buckets.get(&bucket.name).filter(|bucket| bucket.closing) {
                    self.fence(&turn).await?.store(Transaction::default(), Some(stuck.revised(false))).await?;
                }
            } else if version(&router.site.bucket(&bucket.name)) != Some((bucket.id, bucket.revision)) {
                self.align(&bucket.name, |_| false).await?;
            }
        }
        Ok(())
    }
}

fn version(bucket: &Option<Arc<Bucket>>) -> Option<(u64, u64)> {
    bucket.as_ref().map(|bucket| (bucket.id, bucket.revision))
}
