//! Muster as its users meet it: the real binary, real processes, RocksDB and gRPC. Only the GPUs are stand-ins.

mod api;
mod failover;
mod jobs;
mod nodes;
mod sharing;
mod simulator;
mod whatif;
mod workers;

use muster_jepsen::Cluster;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// A script that waits until the test makes the file `go`.
const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

/// For tests in which replication plays no part.
fn one_replica(flags: &str) -> Cluster {
    Cluster::start(MUSTER, &format!("--replicas 1 {flags}"))
}
