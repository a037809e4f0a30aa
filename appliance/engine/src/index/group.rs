//! A Raft group as its leader uses it, for one tenure: it commits transactions in batches, and confirms reads.
//!
//! A tenure starts once every earlier leader's entries are applied, and none of its entries can be committed after a
//! later one has started. So what a leader keeps in memory, such as locks and leases, needs no handing over.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::alias::LeaderIdOf;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::{Instant as _, ReadPolicy, ServerState};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::consensus::{Raft, Types};
use super::log::{changes_bytes_max, fitting};
use super::transaction::{Changes, Holds};
use super::{Counter, Index, Replica, Transaction};
use crate::peers::Barrier;
use crate::{Error, Result, limits};

/// A leader that no quorum has answered for this long gives up, so that its requests do not hang.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const SILENCE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The reply returns the transaction's holds.
type Proposal = (Transaction, oneshot::Sender<Result<Holds>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    Leading,
    Ended,
}

pub(crate) struct Group {
    pub replica: Arc<Replica>,
    pub index: Arc<Index>,
    /// Set in a cluster, where the tenure can end, to Raft's name for it.
    office: Option<(Raft, LeaderIdOf<Types>)>,
    /// Every proposal comes from a request or a repair task that has been admitted, which bounds the queue.
    proposals: mpsc::UnboundedSender<Proposal>,
    /// Taken by [`Self::lead`].
    idle: Mutex<Option<mpsc::UnboundedReceiver<Proposal>>>,
    stage: watch::Sender<Stage>,
    resigning: Notify,
    confirmations: Barrier,
}

impl Group {
    fn new(replica: &Arc<Replica>, office: Option<(Raft, LeaderIdOf<Types>)>, stage: Stage) -> Arc<Self> {
        let ((proposals, queue), (resigning, confirmations)) = (mpsc::unbounded_channel(), Default::default());
        let (replica, index, idle) = (replica.clone(), replica.index.clone(), Mutex::new(Some(queue)));
        Arc::new(Self {
            replica,
            index,
            office,
            proposals,
            idle,
            stage: watch::Sender::new(stage),
            resigning,
            confirmations,
        })
    }

    /// A group of one, which can be read at once.
    pub fn sole(replica: &Arc<Replica>) -> Arc<Self> {
        Self::new(replica, None, Stage::Starting)
    }

    /// Waits until this node is elected, and has committed an entry.
    pub async fn take_office(replica: &Arc<Replica>) -> Arc<Self> {
        let raft = replica.raft().await;
        let mut metrics = raft.server_metrics();
        let mut opening = Transaction::default();
        opening.add(Counter::Tenures, 1);
        loop {
            if let Some(id) = leadership(&raft) {
                let is_open = tokio::select! {
                    biased;
                    is_applied = write(&raft, id, opening.operations.clone()) => is_applied,
                    () = deposed(&raft, id) => false,
                };
                if is_open {
                    return Self::new(replica, Some((raft, id)), Stage::Leading);
                }
            }
            let _ = tokio::time::timeout(SILENCE_CHECK_INTERVAL, metrics.changed()).await;
        }
    }

    async fn reached(&self, stage: Stage) {
        let _ = self.stage.subscribe().wait_for(|&now| now == stage).await;
    }

    pub async fn leading(&self) {
        self.reached(Stage::Leading).await;
    }

    pub async fn ended(&self) {
        self.reached(Stage::Ended).await;
    }

    /// Ends the tenure once the entry in flight has been committed.
    pub fn resign(&self) {
        self.resigning.notify_one();
    }

    /// Waits until the group takes writes, or it is clear that too few drives work for that.
    pub async fn started(&self) {
        let mut drives = self.replica.shelf().changes();
        let too_few = async {
            loop {
                if let Err(error) = self.replica.shelf().healthy_drives() {
                    break error.to_string();
                }
                let _ = drives.changed().await;
            }
        };
        let reason = tokio::select! {
            biased;
            () = self.leading() => return,
            reason = too_few => reason,
            () = tokio::time::sleep(2 * limits::WAIT_MAX) => "the log cannot be written".to_owned(),
        };
        tracing::error!("serving reads only: {reason}");
    }

    pub fn check_writable(&self) -> Result<()> {
        self.replica.shelf().healthy_drives()?;
        match *self.stage.borrow() {
            Stage::Starting => Err(Error::Overloaded),
            Stage::Leading => Ok(()),
            Stage::Ended => Err(Error::NotLeader),
        }
    }

    /// Proves that what was read before this call was not stale.
    pub async fn confirm(&self) -> Result<()> {
        let Some((raft, id)) = &self.office else { return Ok(()) };
        let round = async {
            tokio::select! {
                biased;
                () = self.ended() => Err(Error::NotLeader),
                read = raft.ensure_linearizable(ReadPolicy::ReadIndex) => {
                    read.is_ok_and(|read| read.committed_leader_id() == id).then_some(()).ok_or(Error::NotLeader)
                }
            }
        };
        Box::pin(self.confirmations.pass(round)).await
    }

    /// Returns once the transaction is durable and visible. An empty one confirms what was read.
    pub async fn commit(&self, transaction: Transaction) -> Result<()> {
        self.commit_step(transaction).await.map(drop)
    }

    /// Commits, and returns an empty transaction with the same holds.
    pub async fn commit_step(&self, mut transaction: Transaction) -> Result<Transaction> {
        transaction.fault.take().map_or(Ok(()), Err)?;
        if transaction.operations.is_empty() && transaction.effect.is_none() {
            return self.confirm().await.map(|()| transaction);
        }
        if transaction.operations.len() > changes_bytes_max(self.index.storage()) {
            return Err(Error::TooLarge("the change to the index"));
        }
        self.check_writable()?;
        let (reply, applied) = oneshot::channel();
        self.proposals.send((transaction, reply)).map_err(|_| Error::NotLeader)?;
        let outcome = tokio::time::timeout(limits::WAIT_MAX, applied).await.ok().and_then(Result::ok);
        self.index.help();
        Ok(Transaction { holds: outcome.unwrap_or(Err(Error::Unconfirmed))?, ..Transaction::default() })
    }

    /// Commits proposals until the tenure ends, which a sole voter's never does.
    pub async fn lead(&self) {
        let Some(mut queue) = self.idle.lock().take() else { return };
        let (raft, id) = match self.office.clone() {
            Some(office) => office,
            None => self.elect_self().await,
        };
        let mut waiting = Vec::new();
        tokio::select! {
            biased;
            () = self.commit_batches(&raft, id, &mut queue, &mut waiting) => {}
            () = deposed(&raft, id), if self.office.is_some() => {}
        }
        self.stage.send_replace(Stage::Ended);
        queue.close();
        for (_, reply) in waiting.into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            let _ = reply.send(Err(Error::NotLeader));
        }
    }

    async fn elect_self(&self) -> (Raft, LeaderIdOf<Types>) {
        let (raft, number) = (self.replica.raft().await, self.replica.shelf().number);
        if !self.replica.found(BTreeSet::from([number])).await {
            let _ = raft.trigger().elect(false).await;
        }
        let elected = raft.wait(None).state(ServerState::Leader, "leading").await;
        let id = elected.expect("a sole voter with working storage becomes the leader").vote.leader_id;
        self.stage.send_replace(Stage::Leading);
        (raft, id)
    }

    /// One entry is in flight at a time, and everything that arrives meanwhile shares the next. What is left in
    /// `waiting` has never been proposed.
    async fn commit_batches(
        &self,
        raft: &Raft,
        id: LeaderIdOf<Types>,
        queue: &mut mpsc::UnboundedReceiver<Proposal>,
        waiting: &mut Vec<Proposal>,
    ) {
        const PROPOSALS_AT_A_TIME: usize = 4096;
        let bytes_max = changes_bytes_max(self.index.storage());
        loop {
            let next = async {
                if waiting.is_empty() {
                    queue.recv_many(waiting, PROPOSALS_AT_A_TIME).await;
                }
                self.index.make_room().await;
            };
            tokio::select! {
                biased;
                () = self.resigning.notified() => return,
                () = next => {}
            }
            let count = fitting(waiting.iter().map(|(transaction, _)| transaction.operations.len()), bytes_max);
            let batch: Vec<Proposal> = waiting.drain(..count).collect();
            let pieces: Vec<&[u8]> = batch.iter().map(|(transaction, _)| &transaction.operations[..]).collect();
            // The stage must end before the batch's locks do, since the entry may yet be committed.
            let in_doubt = EndsTenure(&self.stage);
            if !write(raft, id, pieces.concat()).await {
                return;
            }
            std::mem::forget(in_doubt);
            for (transaction, reply) in batch {
                transaction.effect.into_iter().for_each(|effect| effect());
                let _ = reply.send(Ok(transaction.holds));
            }
        }
    }
}

struct EndsTenure<'a>(&'a watch::Sender<Stage>);

impl Drop for EndsTenure<'_> {
    fn drop(&mut self) {
        self.0.send_replace(Stage::Ended);
    }
}

/// Raft's name for this node's leadership, while a quorum answers it.
fn leadership(raft: &Raft) -> Option<LeaderIdOf<Types>> {
    let leader = raft.as_leader().ok()?;
    leader.last_quorum_acked().is_none_or(|acked| acked.elapsed() < SILENCE_MAX).then(|| *leader.leader_id())
}

async fn deposed(raft: &Raft, id: LeaderIdOf<Types>) {
    let mut metrics = raft.server_metrics();
    while leadership(raft) == Some(id)
        && !matches!(tokio::time::timeout(SILENCE_CHECK_INTERVAL, metrics.changed()).await, Ok(Err(_)))
    {}
}

/// Whether the entry has been applied. If not, it may still be.
async fn write(raft: &Raft, id: LeaderIdOf<Types>, operations: Vec<u8>) -> bool {
    let (responder, applied) = ProgressResponder::complete_only();
    let sent = raft.write(Changes(operations.into())).with_leader(id).responder(responder).await;
    sent.is_ok() && applied.await.is_ok_and(|outcome| outcome.is_ok())
}
