//! Opening a tunnel, with a word to the user if that takes long.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use muster_proto::Client;
use muster_proto::tunnel::{self, Outbound};
use muster_proto::v1::{self, TunnelFrame, TunnelOpen};
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use super::terminal;
use crate::jobs::get;

const QUIET_FOR: Duration = Duration::from_secs(2);
const JOB_AWAITED_FOR: Duration = Duration::from_secs(1);

pub async fn open_tunnel(client: &Client, open: &TunnelOpen) -> Result<(Outbound, Streaming<TunnelFrame>), Status> {
    tokio::select! {
        opened = tunnel::open(client, open) => opened,
        never = tell_of_wait(client, open) => match never {},
    }
}

async fn tell_of_wait(client: &Client, open: &TunnelOpen) -> Infallible {
    sleep(QUIET_FOR).await;
    let job = timeout(JOB_AWAITED_FOR, get(client, open.job)).await.ok().and_then(Result::ok);
    let what = job.and_then(|job| awaited(&job, open)).unwrap_or_else(|| "the control plane to answer".to_owned());
    terminal::remark(&format!("muster: waiting for {what}"));
    pending().await
}

/// The leader waits for the worker to start, and then for its executor to dial back.
fn awaited(job: &v1::Job, open: &TunnelOpen) -> Option<String> {
    let attempt = job.attempts.iter().rfind(|attempt| open.attempt == 0 || attempt.number == open.attempt)?;
    let worker = attempt.workers.get(open.worker as usize)?;
    let is_preparing = attempt.phases.last().is_some_and(|now| matches!(now.name.as_str(), "pulling" | "staging-in"));
    Some(if !worker.started || (is_preparing && worker.pod.is_empty()) {
        format!("worker {} to start; `muster job {}` says more", worker.rank, job.id)
    } else if worker.pod.is_empty() {
        format!("the agent of node {} to connect", worker.node)
    } else {
        format!("the bridge to connect, for pod {}", worker.pod)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tunnel_waits_for_its_worker_and_then_for_its_executor() {
        let awaited_for = |started: bool, pod: &str, phase: &str| {
            let worker = v1::Worker { node: "n".to_owned(), started, pod: pod.to_owned(), ..Default::default() };
            let phases = vec![v1::Phase { name: phase.to_owned(), ..Default::default() }];
            let attempt = v1::Attempt { number: 1, workers: vec![worker], phases, ..Default::default() };
            let job = v1::Job { id: 7, attempts: vec![attempt], ..Default::default() };
            awaited(&job, &TunnelOpen::default()).unwrap()
        };
        assert_eq!(awaited_for(false, "ns/a", "starting"), "worker 0 to start; `muster job 7` says more");
        assert_eq!(awaited_for(true, "", "pulling"), "worker 0 to start; `muster job 7` says more");
        assert_eq!(awaited_for(true, "", "running"), "the agent of node n to connect");
        assert_eq!(awaited_for(true, "ns/a", "running"), "the bridge to connect, for pod ns/a");
    }
}
