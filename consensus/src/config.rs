//! How Raft is set up.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use muster_ledger::{Bytes, Entry, Outcome, Rejection, Shared};
use openraft::SnapshotPolicy;

use crate::ReplicaId;

#[derive(Clone, Debug)]
pub struct Options {
    pub id: ReplicaId,
    pub dir: PathBuf,
    /// Where each replica listens, this one included. A new cluster has these as its members.
    pub peers: BTreeMap<ReplicaId, String>,
    /// A snapshot is taken once the log has grown by this much, or by the last snapshot's size if that is more.
    pub snapshot_after: Bytes,
    /// How many entries stay in the log behind a snapshot, so that a replica a little behind needs none.
    pub entries_kept: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal(pub Shared<Entry>);

/// Empty for Raft's own entries.
pub type Answer = Option<Result<Outcome, Rejection>>;

openraft::declare_raft_types!(pub Types: D = Proposal, R = Answer);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an entry from {}", self.0.principal.name())
    }
}

pub fn raft_config(entries_kept: u64) -> Arc<openraft::Config> {
    let config = openraft::Config {
        // By default a restarted leader resumes its term. If it lost power after replicating an entry but before its
        // own flush, it reuses that entry's id and an acknowledged write is lost. See lost_write_test.rs.
        enable_leader_restore: Some(false),
        // A replica that was cut off must not unseat a healthy leader when it returns.
        enable_pre_vote: Some(true),
        // A follower waits out the leader's lease, which is the maximum, and then a timeout: 550 to 700 ms in all.
        heartbeat_interval: 50,
        election_timeout_min: 200,
        election_timeout_max: 350,
        // A restarted follower should hear from the leader before it thinks of an election.
        backoff: "20ms 40ms ...100ms".to_owned(),
        // openraft can count only entries, and ours differ in size a thousandfold, so `machine` asks for snapshots.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: entries_kept,
        install_snapshot_timeout: 30 * 60 * 1000,
        max_payload_entries: 1024,
        ..openraft::Config::default()
    };
    Arc::new(config.validate().expect("these settings are constants"))
}
