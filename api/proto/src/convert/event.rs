use muster_ledger::{Event, JobEvent, NodeEvent, Principal, State, StopCause, Time, counted};

use crate::v1;

const NODES_NAMED: usize = 8;

pub fn event(event: &Event, index: u64, time: Time, principal: &Principal, state: &State) -> v1::Event {
    let ((kind, message), job, node) = match event {
        Event::Job(job, event) => (of_job(event, time, state), Some(job.0), None),
        Event::Node(node, event) => (of_node(event), None, Some(state.node_name(*node).to_owned())),
        Event::Configured => (("configured", "the configuration changed".to_owned()), None, None),
        Event::LeaderBegan(replica) => (("leader_began", format!("replica {replica} began to lead")), None, None),
    };
    let (time, principal, kind) = (time.as_seconds(), principal.name().to_string(), kind.to_owned());
    v1::Event { index, time, principal, kind, job, node, message }
}

fn of_job(event: &JobEvent, time: Time, state: &State) -> (&'static str, String) {
    match event {
        JobEvent::Submitted => ("submitted", "submitted".to_owned()),
        JobEvent::Amended { priority, held } => {
            let held = held.map(|held| if held { "held" } else { "released" }.to_owned());
            (
                "amended",
                held.into_iter()
                    .chain(priority.map(|priority| format!("priority set to {priority}")))
                    .collect::<Vec<_>>()
                    .join(", "),
            )
        }
        JobEvent::Unblocked => ("unblocked", "no longer waits for other jobs".to_owned()),
        JobEvent::RoomHeld => ("room_held", "room is held for it while others stop".to_owned()),
        JobEvent::HoldDropped => ("hold_dropped", "its held room was given up".to_owned()),
        JobEvent::Placed { attempt, nodes, borrowed } => {
            let names: Vec<&str> = nodes.iter().map(|node| state.node_name(*node)).collect();
            let names = if names.len() > NODES_NAMED { counted(names.len(), "node") } else { names.join(", ") };
            (
                "placed",
                format!("attempt {attempt} placed on {names}{}", if *borrowed { ", on borrowed GPUs" } else { "" }),
            )
        }
        JobEvent::WorkerStarted(rank) => ("worker_started", format!("worker {rank} started")),
        JobEvent::WorkerEnded(rank, exit) => ("worker_ended", format!("worker {rank} ended: {exit}")),
        JobEvent::WorkerLost(rank) => ("worker_lost", format!("worker {rank} is on a lost node")),
        JobEvent::WorkerFound(rank) => ("worker_found", format!("worker {rank} is back with its node")),
        JobEvent::Checkpointed(path) => ("checkpointed", format!("saved {path}")),
        JobEvent::Stopping(cause @ StopCause::Preempted { .. }) => ("preempted", cause.to_string()),
        JobEvent::Stopping(cause) => ("stopping", format!("stopping: {cause}")),
        JobEvent::Requeued { not_before: None } => ("requeued", "queued again".to_owned()),
        JobEvent::Requeued { not_before: Some(at) } => {
            ("requeued", format!("queued again, to start in {} or later", *at - time))
        }
        JobEvent::Ended(ending, reason) => {
            (ending.word(), reason.as_ref().map_or(ending.to_string(), ToString::to_string))
        }
    }
}

fn of_node(event: &NodeEvent) -> (&'static str, String) {
    let part = |gpu: &Option<u8>| gpu.map_or("the node".to_owned(), |gpu| format!("GPU {gpu}"));
    match event {
        NodeEvent::Registered => ("registered", "its executor connected".to_owned()),
        NodeEvent::Lost => ("lost", "declared lost".to_owned()),
        NodeEvent::DeclaredDead => ("declared_dead", "declared dead".to_owned()),
        NodeEvent::Verdict { gpu, unfit: Some(reason) } => ("isolated", format!("{} is unfit: {reason}", part(gpu))),
        NodeEvent::Verdict { gpu, unfit: None } => ("cleared", format!("{} is fit again", part(gpu))),
        NodeEvent::StrayEnded(job) => ("stray_ended", format!("a leftover worker of job {job} ended")),
    }
}
