//! The emulated nodes, each on connections of its own.

use std::time::Instant;

use muster_jepsen::Cluster;
use muster_proto::Client;
use tonic::Status;

use crate::shared::fleet::{self, PATIENCE};
use crate::shared::stand_in::{self, ConnectedSince, Work};

/// A fleet is not switched on all at once. The rush comes at the failover.
const JOINING_AT_ONCE: usize = 100;

pub struct Nodes(Vec<ConnectedSince>);

impl Nodes {
    pub async fn join(cluster: &Cluster, count: usize) -> Result<Self, Status> {
        let (admin, mut nodes) = (Client::new(&cluster.access())?.with_patience(PATIENCE), Vec::new());
        // A node that tries a follower first makes two handshakes. So all do, at every size, whoever has been elected.
        let leader: usize = cluster.leader().trim_start_matches("replica-").parse().expect("a replica's number");
        for first in (0..count).step_by(JOINING_AT_ONCE) {
            for number in (first..count).take(JOINING_AT_ONCE) {
                // With TLS settings of its own too, or it would resume other nodes' sessions and save their handshakes.
                let mut access = cluster.access();
                access.servers.rotate_left(leader);
                let own = Client::new(&access)?;
                nodes.push(stand_in::spawn(fleet::node(number, count), Work::Endless, admin.clone(), own));
            }
            for node in &mut nodes[first..] {
                let connected = tokio::time::timeout(PATIENCE, node.wait_for(Option::is_some)).await;
                assert!(connected.is_ok_and(|since| since.is_ok()), "a node did not connect");
            }
        }
        Ok(Self(nodes))
    }

    /// For each node that is in a session which began after `moment`, when that was.
    pub fn connected_after(&self, moment: Instant) -> Vec<Instant> {
        self.0.iter().filter_map(|node| *node.borrow()).filter(|since| *since > moment).collect()
    }
}
