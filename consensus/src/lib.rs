//! The replicated log: openraft on RocksDB and gRPC, with snapshots and a history that outlives compaction.
//!
//! No openraft type appears in this crate's API.

mod backfill;
mod config;
mod log;
mod machine;
mod network;
mod replay;
mod replica;
mod service;
mod store;
mod wire;

#[cfg(test)]
mod lost_write_test;
#[cfg(test)]
mod storage_test;

pub use config::Options;
pub use machine::View;
pub use replay::{Archive, Replayed, Until};
pub use replica::{Committed, Leadership, Replica, Unavailable, wall_clock};
pub use store::{EventBatch, Lookup};
pub use wire::PeerStatus;

pub type ReplicaId = u64;

mod peer {
    tonic::include_proto!("muster.peer.v1");
}
