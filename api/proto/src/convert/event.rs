//! The log's events, on their way out.

use std::collections::BTreeMap;

use muster_ledger::{
    Event, JobEvent, Name, NodeEvent, Pods, Principal, State, StopCause, Time, Verdict, WhenSpent, counted, some_of,
};

use crate::v1;

const NODES_NAMED: usize = 8;

pub fn event(event: &Event, index: u64, time: Time, principal: &Principal, state: &State) -> v1::Event {
    let ((kind, message), job, node) = match event {
        Event::Job(job, event) => (of_job(event, time, state), Some(job.0), None),
        Event::Node(node, event) => (of_node(event), None, Some(state.node_name(*node).to_owned())),
        Event::Audited(deed) => ((deed.kind.as_str(), deed.message.to_string()), None, None),
        Event::Restrained(teams) => (("budgets_applied", of_budgets(teams)), None, None),
        Event::Configured => (("configured", "the configuration changed".to_owned()), None, None),
        Event::LeaderBegan(replica) => (("leader_began", format!("replica {replica} began to lead")), None, None),
    };
    let (time, principal, kind) = (time.as_seconds(), principal.name().to_string(), kind.to_owned());
    v1::Event { index, time, principal, kind, job, node, message }
}

fn of_budgets(teams: &BTreeMap<Name, WhenSpent>) -> String {
    match some_of(teams.iter().map(|(team, kind)| format!("{team} ({kind})")), NODES_NAMED) {
        _ if teams.is_empty() => "no spent budget restrains a team".to_owned(),
        listed => format!("spent budgets restrain {listed}"),
    }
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
        // Any user may read events, and the path is its team's own.
        JobEvent::Checkpointed(_) => ("checkpointed", "saved a checkpoint".to_owned()),
        JobEvent::Stopping(cause @ StopCause::Preempted { .. }) => ("preempted", cause.to_string()),
        JobEvent::Stopping(cause) => ("stopping", format!("stopping: {cause}")),
        JobEvent::Requeued { not_before: None } => ("requeued", "queued again".to_owned()),
        JobEvent::Requeued { not_before: Some(at) } => {
            ("requeued", format!("queued again, to start in {} or later", *at - time))
        }
        // As with a checkpoint's path, the evidence may tell of the team's work.
        JobEvent::Found { kind, evidence: Some(_) } => ("finding", format!("{kind}; `muster job` has the evidence")),
        JobEvent::Found { kind, evidence: None } => ("finding_cleared", format!("no longer {kind}")),
        JobEvent::Pods(Pods::Ready) => ("pods", "its pods are there, and no disruption budget shields them".to_owned()),
        JobEvent::Pods(Pods::Awaited) => ("pods", "waits for its pods".to_owned()),
        JobEvent::Pods(Pods::Shielded) => ("pods", "a disruption budget keeps it from being preempted".to_owned()),
        JobEvent::Claimed(rank, pod) => ("claimed", format!("worker {rank} is pod {pod}")),
        JobEvent::Hitch(rank, Some(reason)) => ("hitch", format!("worker {rank} cannot start: {reason}")),
        JobEvent::Hitch(rank, None) => ("hitch_cleared", format!("worker {rank} is no longer kept from starting")),
        JobEvent::Reseated(rank) => {
            ("reseated", format!("worker {rank} is on other GPUs of its node than were guessed"))
        }
        JobEvent::Examined { scenes, .. } => {
            ("examined", format!("kept the scene of {}", counted(scenes.len(), "worker")))
        }
        JobEvent::Service(event) => super::service::event(event),
        JobEvent::Snoozed(span) => ("snoozed", format!("not to be stopped for idleness for {span}")),
        JobEvent::Ended(ending, reason) => {
            (ending.word(), reason.as_ref().map_or(ending.to_string(), ToString::to_string))
        }
    }
}

fn of_node(event: &NodeEvent) -> (&'static str, String) {
    let told = |verdict: &Verdict| {
        format!("{} on {} ({}): {}", verdict.cause, verdict.subject(), verdict.severity.word(), verdict.evidence)
    };
    match event {
        NodeEvent::Registered => ("registered", "its executor connected".to_owned()),
        NodeEvent::Changed => ("changed", "its labels, taints or pods changed".to_owned()),
        NodeEvent::Window(window, change) => {
            use muster_ledger::WindowChange::{Began, Cancelled, Ended, Reserved};
            match change {
                Reserved => ("window_reserved", format!("reserved for {}", **window)),
                Began => ("window_began", format!("{} began", **window)),
                Ended => ("window_ended", format!("{} ended", **window)),
                Cancelled => ("window_cancelled", format!("{} was cancelled", **window)),
            }
        }
        NodeEvent::DatasetsChanged => ("datasets_changed", "its cached data sets changed".to_owned()),
        NodeEvent::Lost => ("lost", "declared lost".to_owned()),
        NodeEvent::DeclaredDead => ("declared_dead", "declared dead".to_owned()),
        NodeEvent::Isolated(verdict) => ("isolated", told(verdict)),
        NodeEvent::Noted { verdict, withheld: false } => ("noted", told(verdict)),
        NodeEvent::Noted { verdict, withheld: true } => {
            ("withheld", format!("the circuit breaker held back {}", told(verdict)))
        }
        NodeEvent::Cleared(verdict) => ("cleared", format!("{} is clear of {}", verdict.subject(), verdict.cause)),
        NodeEvent::Cordoned(cordon) => ("cordoned", format!("cordoned for {}: {}", cordon.owner, cordon.reason)),
        NodeEvent::Uncordoned(None) => ("uncordoned", "its cordon was lifted".to_owned()),
        NodeEvent::Uncordoned(Some(reason)) => ("uncordoned", format!("its cordon was lifted: {reason}")),
        NodeEvent::HookAsked(hook) => ("hook_asked", format!("its {} hook is to run", hook.word())),
        NodeEvent::HookEnded { hook, passed: true, .. } => {
            ("hook_passed", format!("its {} hook succeeded", hook.word()))
        }
        NodeEvent::HookEnded { hook, output, .. } => {
            ("hook_failed", format!("its {} hook failed: {output}", hook.word()))
        }
        NodeEvent::StrayCancelled(job) => ("stray_cancelled", format!("the leftover workers of job {job} are to stop")),
        NodeEvent::StrayEnded(job) => ("stray_ended", format!("a leftover worker of job {job} ended")),
    }
}
