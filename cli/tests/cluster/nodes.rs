//! Nodes that fall silent. A paused agent looks to the leader like one that is cut off, and its workers run on.

use muster_jepsen::{Cluster, Signal, is_running, until};

use crate::{UNTIL_GO, one_replica};

/// Starts a job, and silences the agent of its node.
fn lose_node_under(cluster: &Cluster, flags: &str) -> (u64, String, i32) {
    let job = cluster.submit(flags, &format!("echo $$ >pid-$MUSTER_ATTEMPT; {UNTIL_GO}"));
    let worker = cluster.await_file("pid-1").trim().parse().unwrap();
    let node = cluster.job(job)["attempts"][0]["workers"][0]["node"].as_str().unwrap().to_owned();
    cluster.signal(&format!("agent-{node}"), Signal::STOP);
    cluster.configure("policy: {lost_after: 5s}");
    (job, node, worker)
}

#[test]
fn a_worker_is_adopted_again_if_its_node_returns_before_a_replacement_is_placed() {
    let cluster = one_replica("--nodes 1");
    let (job, node, _) = lose_node_under(&cluster, "");
    cluster.await_state(job, "queued");
    cluster.signal(&format!("agent-{node}"), Signal::CONT);
    cluster.await_state(job, "running");
    cluster.write("go", "");
    cluster.run(&format!("wait {job}"));
    assert_eq!(cluster.attempts(job), ["succeeded"]);
}

#[test]
fn a_worker_that_was_replaced_is_stopped_when_its_node_returns() {
    let cluster = one_replica("--nodes 2");
    let (job, node, worker) = lose_node_under(&cluster, "");
    cluster.await_file("pid-2");
    assert!(is_running(worker));
    cluster.signal(&format!("agent-{node}"), Signal::CONT);
    until("the old worker is gone and its GPU is free", || {
        !is_running(worker)
            && cluster
                .json("nodes")
                .as_array()
                .unwrap()
                .iter()
                .any(|listed| listed["name"] == node && listed["gpus_free"] == 8.0)
    });
    assert_eq!(cluster.attempts(job), ["lost", "running"]);
}

#[test]
fn a_job_that_must_not_run_twice_waits_for_an_operator() {
    let cluster = one_replica("--nodes 2");
    let (job, node, _) = lose_node_under(&cluster, "--on-lost wait");
    cluster.await_state(job, "unknown");
    // Had the job wanted the other node, it would have been placed before this one.
    cluster.run(&format!("wait {}", cluster.submit("--gpus 8", "true")));
    assert_eq!(cluster.attempts(job), ["unknown"]);
    cluster.run(&format!("node declare-dead {node}"));
    cluster.await_file("pid-2");
}
