//! One member of the Raft group.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use muster_ledger::{Applied, Entry, Event, Outcome, Rejection, State, Time};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, LinearizableReadError, RaftError};
use openraft::{BasicNode, Raft, ReadPolicy, ServerState};
use tokio::sync::watch;

use crate::config::{Options, Proposal, Types, raft_config};
use crate::log::Log;
use crate::machine::{Feed, Machine, blocking};
use crate::network::Peers;
use crate::replay::{Replayed, Until, replay};
use crate::store::{PURGED, Store};
use crate::wire::Request;
use crate::{Lookup, PeerStatus, ReplicaId, View};

/// A leader that has lost its quorum leaves writes pending for ever.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
/// Snapshots are compressed, and a state takes about this many times its file's size in entries to build.
const SNAPSHOT_EXPANSION: u64 = 8;

/// The call should be tried again, perhaps on another replica. A write may or may not have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub &'static str);

pub struct Committed {
    pub index: u64,
    pub result: Result<Outcome, Rejection>,
}

/// Who leads, as far as this replica knows. A leader that has been cut off still thinks that it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub leader: Option<ReplicaId>,
    pub term: u64,
}

#[derive(Clone)]
pub struct Replica {
    pub(crate) raft: Raft<Types, Machine>,
    pub(crate) store: Arc<Store>,
    options: Arc<Options>,
    feed: Arc<Feed>,
    peers: Peers,
    leadership: watch::Receiver<Leadership>,
    alerts: watch::Sender<Vec<String>>,
}

impl Replica {
    pub async fn open(options: Options) -> io::Result<Self> {
        let store = Arc::new(Store::open(&options.dir, options.id)?);
        let (log, machine, peers) =
            (Log::new(store.clone())?, Machine::open(store.clone())?, Peers::new(&options.peers)?);
        let (feed, growth) = (machine.feed.clone(), log.growth.clone());
        let raft = Raft::new(options.id, raft_config(options.entries_kept), peers.clone(), log, machine)
            .await
            .map_err(io::Error::other)?;
        if !raft.is_initialized().await.map_err(io::Error::other)? {
            // Every replica of a new cluster does this with the same members, which is safe.
            let members: BTreeMap<_, _> =
                options.peers.iter().map(|(id, addr)| (*id, BasicNode { addr: addr.clone() })).collect();
            match raft.initialize(members).await {
                Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        let (leadership_sender, leadership) = watch::channel(Leadership::default());
        let replica =
            Self { raft, store, options: Arc::new(options), feed, peers, leadership, alerts: watch::Sender::default() };
        tokio::spawn(replica.clone().follow_leadership(leadership_sender));
        tokio::spawn(replica.clone().take_snapshots(growth));
        tokio::spawn(crate::backfill::keep_history_whole(replica.store.clone(), replica.peers.clone(), replica.id()));
        Ok(replica)
    }

    pub fn id(&self) -> ReplicaId {
        self.options.id
    }

    pub fn addresses(&self) -> &BTreeMap<ReplicaId, String> {
        &self.options.peers
    }

    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.leadership.clone()
    }

    /// Returns once a quorum has synced the entry and this replica has applied it. Only the leader can.
    pub async fn propose(&self, entry: Entry) -> Result<Committed, Unavailable> {
        let written = tokio::time::timeout(WRITE_TIMEOUT, self.raft.client_write(Proposal(entry.into()))).await;
        let response = written
            .map_err(|_| Unavailable("the leader cannot reach a quorum"))?
            .map_err(|_| Unavailable("the leader has changed"))?;
        Ok(Committed { index: response.log_id.index, result: response.data.unwrap_or(Ok(Outcome::default())) })
    }

    /// A view that holds every write acknowledged before this call. Only the leader can.
    pub async fn read(&self) -> Result<Arc<View>, Unavailable> {
        let confirm = async {
            loop {
                // Not a lease: a restarted follower forgets the one that it granted.
                match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                    Ok(_) => return Ok(self.view()),
                    Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) => {
                        tokio::time::sleep(Duration::from_millis(10)).await
                    }
                    Err(_) => return Err(Unavailable("the leader has changed")),
                }
            }
        };
        tokio::time::timeout(READ_TIMEOUT, confirm)
            .await
            .unwrap_or(Err(Unavailable("the leader cannot reach a quorum")))
    }

    /// What this replica has applied, which may be behind.
    pub fn view(&self) -> Arc<View> {
        self.feed.views.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<View>> {
        self.feed.views.subscribe()
    }

    /// Calls `observer` with each view after the one returned, and the events that led to it, until it returns false
    /// or a snapshot is installed. It holds up `apply`, so it should only pass them on.
    pub fn observe(&self, observer: impl FnMut(&Arc<View>, &[Event]) -> bool + Send + 'static) -> Arc<View> {
        self.feed.observe(Box::new(observer))
    }

    pub fn lookup(&self) -> Lookup<'_> {
        Lookup(&self.store)
    }

    /// The state of a past moment, from the nearest snapshot before it. It blocks.
    pub fn state_at(&self, until: Until) -> io::Result<Replayed> {
        replay(&self.store, until, true, |_, _, _| {})
    }

    /// As [`crate::Archive::replay`]. It blocks.
    pub fn replay(&self, visit: impl FnMut(&Entry, &Applied, &State)) -> io::Result<Replayed> {
        replay(&self.store, Until::End, false, visit)
    }

    /// What each replica says of itself, or nothing if it does not answer.
    pub async fn statuses(&self) -> Vec<(ReplicaId, Option<PeerStatus>)> {
        futures_util::future::join_all(
            self.peers.0.keys().map(|id| async { (*id, self.status_of(*id, STATUS_TIMEOUT).await) }),
        )
        .await
    }

    pub async fn status_of(&self, id: ReplicaId, patience: Duration) -> Option<PeerStatus> {
        if id == self.id() {
            return self.own_status().ok();
        }
        let mut peer = self.peers.0.get(&id)?.clone();
        tokio::time::timeout(patience, peer.call(Request::Status)).await.ok()?.ok()
    }

    pub(crate) fn own_status(&self) -> io::Result<PeerStatus> {
        let view = self.view();
        Ok(PeerStatus {
            applied: view.applied,
            digest: view.state.digest().0,
            wall_clock: wall_clock(),
            compacted: self.store.marker(PURGED)?.map(|id| id.index),
            history_incomplete: self.store.missing_through().is_some(),
            alerts: self.alerts.borrow().clone(),
        })
    }

    /// What this replica tells whoever asks for its status.
    pub fn set_alerts(&self, alerts: Vec<String>) {
        self.alerts.send_replace(alerts);
    }

    /// Returns why, if Raft stops by itself, as it does when its disk fails.
    pub async fn failure(&self) -> String {
        let mut leadership = self.leadership();
        while leadership.changed().await.is_ok() {}
        let running = self.raft.metrics().borrow_watched().running_state.clone();
        running.err().map_or("Raft has stopped".to_owned(), |fatal| fatal.to_string())
    }

    /// Passes the lead to the follower that is furthest along, if this replica has it, and stops.
    pub async fn shut_down(&self) {
        let progress = self.raft.metrics().borrow_watched().replication.clone();
        let followers = progress.into_iter().flatten().filter(|(id, _)| *id != self.id());
        if let Some((successor, _)) = followers.max_by_key(|(_, matched)| *matched)
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let mut leadership = self.leadership();
            let passed = leadership.wait_for(|now| now.leader.is_some_and(|leader| leader != self.id()));
            _ = tokio::time::timeout(Duration::from_millis(300), passed).await;
        }
        _ = self.raft.shutdown().await;
        _ = self.store.sync();
    }

    async fn follow_leadership(self, sender: watch::Sender<Leadership>) {
        let mut metrics = self.raft.server_metrics();
        loop {
            let now = {
                let metrics = metrics.borrow_watched();
                // A restarted leader's vote still names it, though it must win an election before it leads again.
                let leader = metrics
                    .current_leader
                    .filter(|leader| *leader != self.id() || metrics.state == ServerState::Leader);
                Leadership { leader, term: metrics.vote.leader_id.term }
            };
            sender.send_if_modified(|known| std::mem::replace(known, now) != now);
            if metrics.changed().await.is_err() {
                return;
            }
        }
    }

    async fn take_snapshots(self, growth: Arc<AtomicU64>) {
        loop {
            let store = self.store.clone();
            let size = blocking(move || {
                store.snapshots()?.last().map_or(Ok(0), |index| Ok(store.snapshot_path(*index).metadata()?.len()))
            });
            let enough = self.options.snapshot_after.0.max(size.await.unwrap_or(0) * SNAPSHOT_EXPANSION);
            while growth.load(Ordering::Relaxed) < enough {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            growth.store(0, Ordering::Relaxed);
            if self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }
}

pub fn wall_clock() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64))
}
