//! A leader acknowledges a write that its followers have synced and it has not, loses power, and restarts before
//! anyone notices. The write must survive. Killing a real process cannot show this, since the kernel keeps what was not
//! synced, so the test runs on a simulated runtime with a disk that forgets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use openraft::async_runtime::{AsyncRuntime, WatchReceiver};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::{BasicNode, Config, EntryPayload, LogState, Raft, RaftLogReader, RaftSnapshotBuilder, ServerState};
use openraft_rt_sim::SimRuntime;

use crate::config::raft_config;

openraft::declare_raft_types!(Sim: D = u64, R = (), AsyncRuntime = SimRuntime);

#[derive(Default)]
struct Platter {
    entries: BTreeMap<u64, EntryOf<Sim>>,
    vote: Option<VoteOf<Sim>>,
    committed: Option<LogIdOf<Sim>>,
    stalled: bool,
    unsynced: Vec<u64>,
    waiting: Vec<IOFlushed<Sim>>,
}

#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Platter>>);

impl Disk {
    fn lose_power(&self) {
        let platter = &mut *self.0.lock().unwrap();
        platter.unsynced.drain(..).for_each(|index| _ = platter.entries.remove(&index));
        platter.waiting.clear();
        platter.stalled = false;
    }
}

impl RaftLogReader<Sim> for Disk {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Sim>>> {
        Ok(self.0.lock().unwrap().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Sim>>> {
        Ok(self.0.lock().unwrap().vote)
    }
}

impl RaftLogStorage<Sim> for Disk {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Sim>> {
        let last_log_id = self.0.lock().unwrap().entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: None, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Sim>) -> io::Result<()> {
        self.0.lock().unwrap().vote = Some(*vote);
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Sim>>) -> io::Result<()> {
        let mut platter = self.0.lock().unwrap();
        platter.committed = if platter.stalled { platter.committed } else { committed };
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Sim>>> {
        Ok(self.0.lock().unwrap().committed)
    }

    async fn append<I: IntoIterator<Item = EntryOf<Sim>> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Sim>,
    ) -> io::Result<()> {
        let platter = &mut *self.0.lock().unwrap();
        for entry in entries {
            platter.unsynced.extend(platter.stalled.then_some(entry.log_id.index));
            platter.entries.insert(entry.log_id.index, entry);
        }
        if platter.stalled {
            platter.waiting.push(flushed)
        } else {
            flushed.io_completed(Ok(()))
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Sim>>) -> io::Result<()> {
        self.0.lock().unwrap().entries.split_off(&last.map_or(0, |last| last.index + 1));
        Ok(())
    }

    async fn purge(&mut self, _: LogIdOf<Sim>) -> io::Result<()> {
        Err(no_snapshots())
    }
}

fn no_snapshots() -> io::Error {
    io::Error::other("this test takes no snapshots")
}

/// The numbers applied since the node started.
#[derive(Clone, Default)]
struct Numbers(Arc<Mutex<Vec<u64>>>);

impl RaftStateMachine<Sim> for Numbers {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Sim>>, StoredMembershipOf<Sim>)> {
        Ok(Default::default())
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Sim>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Normal(number) = entry.payload {
                self.0.lock().unwrap().push(number);
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Sim>, (): ()) -> io::Result<()> {
        Err(no_snapshots())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Sim, ()>>> {
        Ok(None)
    }
}

impl RaftSnapshotBuilder<Sim> for Numbers {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Sim, ()>> {
        Err(no_snapshots())
    }
}

type Node = Raft<Sim, Numbers>;

#[derive(Clone, Default)]
struct Network {
    nodes: Arc<Mutex<BTreeMap<u64, (Node, Numbers)>>>,
    target: u64,
}

fn down(_: impl Debug) -> Unreachable<Sim> {
    Unreachable::new(&io::Error::other("the node is down"))
}

impl Network {
    async fn reach(&self) -> Result<Node, Unreachable<Sim>> {
        Sim::sleep(Duration::from_millis(1)).await;
        self.nodes.lock().unwrap().get(&self.target).map(|(node, _)| node.clone()).ok_or_else(|| down(()))
    }

    async fn start(&self, id: u64, config: &Arc<Config>, disk: &Disk) -> Node {
        let numbers = Numbers::default();
        let node = Raft::new(id, config.clone(), self.clone(), disk.clone(), numbers.clone()).await.unwrap();
        self.nodes.lock().unwrap().insert(id, (node.clone(), numbers));
        node
    }

    /// Returns the node that acknowledged the write.
    async fn write(&self, number: u64) -> (u64, Node) {
        loop {
            let nodes = self.nodes.lock().unwrap().clone();
            for (id, (node, _)) in nodes {
                let leads = node.metrics().borrow_watched().state == ServerState::Leader;
                if leads && node.client_write(number).await.is_ok() {
                    return (id, node);
                }
            }
            Sim::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl RaftNetworkFactory<Sim> for Network {
    type Network = Self;

    async fn new_client(&mut self, target: u64, _: &BasicNode) -> Self {
        Self { target, ..self.clone() }
    }
}

impl RaftNetworkV2<Sim> for Network {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Sim>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Sim>, RPCError<Sim>> {
        Ok(self.reach().await?.append_entries(request).await.map_err(down)?)
    }

    async fn vote(&mut self, request: VoteRequest<Sim>, _: RPCOption) -> Result<VoteResponse<Sim>, RPCError<Sim>> {
        Ok(self.reach().await?.vote(request).await.map_err(down)?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Sim>, _: RPCOption) -> Result<VoteResponse<Sim>, RPCError<Sim>> {
        Ok(self.reach().await?.pre_vote(request).await.map_err(down)?)
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Sim>,
        _: SnapshotOf<Sim, ()>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Sim>, StreamingError<Sim>> {
        Err(down(no_snapshots()).into())
    }
}

/// The distinct final states of the three nodes.
fn outcome(seed: u64, config: &Arc<Config>) -> BTreeSet<Vec<u64>> {
    SimRuntime::with_seed(seed).block_on(async {
        let (network, disks) = (Network::default(), [(); 3].map(|()| Disk::default()));
        let first = network.start(0, config, &disks[0]).await;
        for id in 1..3 {
            network.start(id, config, &disks[id as usize]).await;
        }
        first.initialize(BTreeMap::from([0, 1, 2].map(|id| (id, BasicNode::default())))).await.unwrap();
        let (id, leader) = network.write(1).await;
        Sim::sleep(Duration::from_millis(100)).await;

        let disk = &disks[id as usize];
        disk.0.lock().unwrap().stalled = true;
        let acknowledged = Sim::timeout(Duration::from_millis(30), leader.client_write(111)).await;
        assert!(matches!(acknowledged, Ok(Ok(_))), "the two followers are a quorum");
        network.nodes.lock().unwrap().remove(&id);
        leader.shutdown().await.unwrap();
        disk.lose_power();
        network.start(id, config, disk).await;

        network.write(222).await;
        network.write(333).await;
        Sim::sleep(Duration::from_secs(2)).await;
        network.nodes.lock().unwrap().values().map(|(_, numbers)| numbers.0.lock().unwrap().clone()).collect()
    })
}

#[test]
fn a_write_outlives_the_power_of_the_leader_that_acknowledged_it() {
    for seed in 0..20 {
        assert_eq!(outcome(seed, &raft_config(1000)), [vec![1, 111, 222, 333]].into(), "seed {seed}");
    }
}

/// The control. If an upgrade of openraft makes this fail, its default has become safe.
#[test]
fn with_openrafts_default_the_replicas_diverge() {
    let config = Arc::new(Config { enable_leader_restore: None, ..Config::clone(&raft_config(1000)) });
    for seed in 0..20 {
        assert_eq!(outcome(seed, &config), [vec![1, 111, 333], vec![1, 222, 333]].into(), "seed {seed}");
    }
}
