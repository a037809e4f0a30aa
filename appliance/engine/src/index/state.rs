//! The rows as they stand: applying entries, and reading snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::anchor::{Anchor, Applied, Members, Position};
use super::block::filter;
use super::cursor::{Cursor, Source};
use super::levels::{Keys, Levels};
use super::memtable::{MemoryCursor, Memtable, ROW_OVERHEAD_BYTES};
use super::scroll::Storage;
use super::table::{Library, RunCursor};
use super::transaction::{Counter, Operation, Space, operations};
use crate::volumes::{Extent, Volume};
use crate::{Result, record};

/// A memtable is also full once its entries take about this many segments of log, which bounds recovery.
const LOG_SEGMENTS_PER_MEMTABLE: usize = 3;
/// More than two full memtables take.
const SEALED_LOG_VOLUMES_MAX: usize = 3 * LOG_SEGMENTS_PER_MEMTABLE;
/// What Raft keeps in memory for an entry, beyond its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 192;

#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexSettings {
    pub cache_bytes: usize,
    pub memtable_bytes: usize,
}

#[derive(Clone)]
pub(super) struct View {
    pub active: Arc<Memtable>,
    /// Being written out, with the position that it ends at.
    pub frozen: Option<(Arc<Memtable>, Applied)>,
    pub levels: Arc<Levels>,
    /// What `levels` holds.
    pub checkpoint: Applied,
    /// Rises when another node's checkpoint takes the place of everything.
    pub generation: u64,
}

impl View {
    fn at(levels: Levels, checkpoint: Applied, generation: u64, settings: IndexSettings) -> Arc<Self> {
        let active = Memtable::new(settings.memtable_bytes);
        Arc::new(Self { active, frozen: None, levels: Arc::new(levels), checkpoint, generation })
    }
}

#[derive(Default)]
struct Applier {
    applied: Applied,
    counters: BTreeMap<Counter, i64>,
    /// Their rows are written when the memtable is frozen.
    changed_counters: BTreeSet<Counter>,
    memory_bytes: usize,
    log_bytes: usize,
}

pub(crate) struct Index {
    pub(super) library: Library,
    pub(super) settings: IndexSettings,
    /// Replaced only while `applier` is locked.
    pub(super) view: ArcSwap<View>,
    applier: Mutex<Applier>,
    pub(super) anchor: tokio::sync::Mutex<Anchor>,
    /// Signals a new view, or a request to purge.
    pub(super) changed: watch::Sender<()>,
    /// Where scans have met many deletions.
    pub(super) purge: Mutex<Option<Keys>>,
}

impl Index {
    /// The index as of its last checkpoint.
    pub(super) async fn load(storage: Storage, anchor: Anchor, settings: IndexSettings) -> Result<Arc<Self>> {
        let (levels, checkpoint) = super::anchor::read_manifest(&storage, &anchor.manifest).await?;
        let index = Arc::new(Self {
            library: Library::new(storage, settings.cache_bytes),
            settings,
            applier: Mutex::new(Applier { applied: checkpoint.clone(), ..Applier::default() }),
            view: ArcSwap::new(View::at(levels, checkpoint, 0, settings)),
            anchor: anchor.into(),
            changed: watch::Sender::new(()),
            purge: Mutex::new(None),
        });
        let counters = index.snapshot().counters().await?;
        index.applier.lock().counters = counters;
        Ok(index)
    }

    /// Gives up all rows for those of another node's checkpoint, whose tables are on this node's drives by now.
    pub(super) async fn replace(self: &Arc<Self>, levels: Levels, checkpoint: &Applied) -> Result<()> {
        let mut anchor = self.anchor.lock().await;
        let view = View::at(levels.clone(), checkpoint.clone(), self.view.load().generation + 1, self.settings);
        let counters = Snapshot { index: self.clone(), view: view.clone(), sequence: 0 }.counters().await?;
        self.save(&mut anchor, levels, &view.checkpoint).await?;
        let mut applier = self.applier.lock();
        *applier = Applier { applied: view.checkpoint.clone(), counters, ..Applier::default() };
        self.view.store(view);
        self.changed.send_replace(());
        Ok(())
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.library.storage
    }

    pub fn snapshot(self: &Arc<Self>) -> Snapshot {
        let view = self.view.load_full();
        Snapshot { index: self.clone(), sequence: view.active.sequence(), view }
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.applier.lock().counters.get(&counter).map_or(0, |&total| total as u64)
    }

    pub(super) fn applied(&self) -> Applied {
        self.applier.lock().applied.clone()
    }

    /// Applies the entry that follows the last.
    pub(super) fn apply(&self, position: Position, changes: &Bytes, members: Option<Members>) -> Result<()> {
        let mut applier = self.applier.lock();
        let mut rows = Vec::new();
        for operation in operations(changes) {
            match operation? {
                Operation::Put(key, value) => rows.push((changes.slice_ref(key), Some(changes.slice_ref(value)))),
                Operation::Delete(key) => rows.push((changes.slice_ref(key), None)),
                Operation::Add(counter, amount) => {
                    let total = applier.counters.entry(counter).or_default();
                    *total = total.wrapping_add(amount);
                    applier.changed_counters.insert(counter);
                }
            }
        }
        applier.memory_bytes += changes.len() + rows.len() * ROW_OVERHEAD_BYTES + ENTRY_OVERHEAD_BYTES;
        applier.log_bytes += changes.len().next_multiple_of(lazuli_hal::BLOCK_BYTES);
        applier.applied.last = Some(position);
        if let Some(members) = members {
            applier.applied.members = Some((position, members));
        }
        self.view.load().active.write(rows);
        Ok(())
    }

    /// For each committer to call on its own thread, so that the log's thread has less to do.
    pub(super) fn help(&self) {
        self.view.load().active.help();
    }

    /// Each restart seals a volume of the log, however little is in it, so their number must bring on a flush too.
    pub(super) fn note_sealed_log(&self, volumes: usize) {
        if volumes > SEALED_LOG_VOLUMES_MAX {
            self.freeze();
        }
    }

    fn is_full(&self) -> bool {
        let applier = self.applier.lock();
        let log_bytes_max = LOG_SEGMENTS_PER_MEMTABLE * self.storage().shelf.segment_bytes as usize;
        applier.memory_bytes >= self.settings.memtable_bytes || applier.log_bytes >= log_bytes_max
    }

    /// Whether no more can be applied until a flush ends.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_full() && self.view.load().frozen.is_some()
    }

    /// Waits until the active memtable can take more, freezing it if it is full.
    pub(super) async fn make_room(&self) {
        if self.is_full() {
            self.until(|_| !self.is_full() || self.freeze()).await;
        }
    }

    /// Waits until everything applied so far is in tables, and there is a new manifest even if nothing was.
    pub(super) async fn flush_all(&self) {
        let memtable = Arc::downgrade(&self.view.load().active);
        let is_it = |other: &Arc<Memtable>| Arc::as_ptr(other) == memtable.as_ptr();
        self.until(|view| !is_it(&view.active) || self.freeze()).await;
        self.until(|view| !view.frozen.as_ref().is_some_and(|(frozen, _)| is_it(frozen))).await;
    }

    pub(super) async fn until(&self, mut done: impl FnMut(&View) -> bool) {
        let mut changed = self.changed.subscribe();
        while !done(&self.view.load_full()) {
            let _ = changed.changed().await;
        }
    }

    /// Hands the active memtable over to be flushed, unless the last one is still waiting.
    fn freeze(&self) -> bool {
        let mut applier = self.applier.lock();
        let view = self.view.load_full();
        if view.frozen.is_some() {
            return false;
        }
        let totals = std::mem::take(&mut applier.changed_counters).into_iter().map(|counter| {
            let total = applier.counters.get(&counter).copied().filter(|&total| total != 0);
            if total.is_none() {
                applier.counters.remove(&counter);
            }
            (Space::Counters.key(&[&record::encode(&counter)]).into(), total.map(|total| record::encode(&total).into()))
        });
        view.active.write(totals.collect());
        (applier.memory_bytes, applier.log_bytes) = (0, 0);
        let frozen = Some((view.active.clone(), applier.applied.clone()));
        let active = Memtable::new(self.settings.memtable_bytes);
        self.view.store(Arc::new(View { active, frozen, ..View::clone(&view) }));
        self.changed.send_replace(());
        true
    }

    /// Publishes new tables. With `flushed`, they take the place of the frozen memtable.
    pub(super) fn publish(&self, levels: Levels, flushed: Option<Applied>) {
        let applier = self.applier.lock();
        let mut view = View { levels: Arc::new(levels), ..View::clone(&self.view.load()) };
        if let Some(checkpoint) = flushed {
            (view.frozen, view.checkpoint) = (None, checkpoint);
        }
        let old = self.view.swap(Arc::new(view));
        // Freeing a memtable takes a while, and must not hold up the next entry.
        drop(applier);
        drop(old);
        self.changed.send_replace(());
    }

    /// One request waits at a time. Any other is made again by its next scan.
    pub(super) fn request_purge(&self, keys: Keys) {
        self.purge.lock().get_or_insert(keys);
        self.changed.send_replace(());
    }

    /// Every table, for the scrub.
    pub fn tables(&self) -> Vec<(Arc<Volume>, Extent)> {
        self.view.load().levels.tables().map(|table| (table.scroll.volume.clone(), table.scroll.extent())).collect()
    }

    pub fn table(&self, id: crate::volumes::VolumeId) -> Option<(Arc<Volume>, Extent)> {
        let levels = self.view.load().levels.clone();
        let table = levels.tables().find(|table| table.scroll.volume.id == id)?;
        Some((table.scroll.volume.clone(), table.scroll.extent()))
    }
}

/// The rows at one moment. It keeps memory and tables alive, so it should be short-lived.
pub(crate) struct Snapshot {
    index: Arc<Index>,
    view: Arc<View>,
    sequence: u64,
}

impl Snapshot {
    /// As of the last flush.
    async fn counters(self) -> Result<BTreeMap<Counter, i64>> {
        let (mut rows, mut counters) = (self.scan(&Space::Counters.key(&[])).expecting_deletions(), BTreeMap::new());
        while let Some((key, total)) = rows.next().await? {
            counters.insert(record::decode(&key[1..])?, record::decode(total)?);
        }
        Ok(counters)
    }

    fn memtables(&self) -> impl Iterator<Item = (&Arc<Memtable>, u64)> {
        let frozen = self.view.frozen.iter().map(|(memtable, _)| (memtable, u64::MAX));
        std::iter::once((&self.view.active, self.sequence)).chain(frozen)
    }

    pub async fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let hash = filter::hash(key);
        if let Some(value) = self.memtables().find_map(|(memtable, sequence)| memtable.get(key, hash, sequence)) {
            return Ok(value);
        }
        for run in self.view.levels.runs() {
            if let Some(value) = self.index.library.get(run, key, hash).await? {
                return Ok(value);
            }
        }
        Ok(None)
    }

    pub fn scan(&self, prefix: &[u8]) -> Cursor {
        let memory = self.memtables().map(|(memtable, sequence)| MemoryCursor::new(memtable.clone(), sequence, prefix));
        let runs = self.view.levels.runs().map(|run| RunCursor::new(run.clone(), prefix, false));
        Cursor::new(self.index.clone(), prefix, memory.map(Source::Memory).chain(runs.map(Source::Run)).collect())
    }
}
