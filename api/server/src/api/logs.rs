use std::time::Duration;

use muster_ledger::{AttemptId, Exit, JobId, NodeId, Presence, State, WorkerId, counted};
use muster_proto::v1;
use muster_proto::v1::leader_message::Kind;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Api, Stream};
use crate::leading::unavailable;

const AGENT_WAIT: Duration = Duration::from_secs(10);

enum Source {
    Node(NodeId, WorkerId),
    NotYet,
    /// It ended without starting, so it wrote nothing.
    Nothing,
}

fn source(api: &Api, state: &State, request: &v1::LogsRequest) -> Result<Source, Status> {
    let job = api.find_job(state, JobId(request.job))?;
    let (id, workers) = (job.id, job.spec.demand.worker_count());
    if let Some(members) = job.members() {
        let (first, last) = members.into_inner();
        return Err(Status::failed_precondition(format!(
            "job {id} is an array; ask for one of its members, {first} to {last}"
        )));
    }
    if request.worker as usize >= workers {
        return Err(Status::not_found(format!("job {id} has {}, counted from 0", counted(workers, "worker"))));
    }
    let number = if request.attempt == 0 { job.attempts.len().max(1) as u32 } else { request.attempt };
    let Some(attempt) = job.attempts.get(number as usize - 1) else {
        return match (request.attempt, &job.end) {
            (0, Some(_)) => Ok(Source::Nothing),
            (0, None) => Ok(Source::NotYet),
            _ => Err(Status::not_found(format!("job {id} has had {}", counted(job.attempts.len(), "attempt")))),
        };
    };
    let worker = &attempt.workers[request.worker as usize];
    Ok(match (&worker.exit, worker.running) {
        (None, false) => Source::NotYet,
        (Some(Exit::NeverStarted | Exit::Refused(_) | Exit::Lost), false) => Source::Nothing,
        _ => Source::Node(worker.slot.node, AttemptId { job: id, number }.worker(request.worker as usize)),
    })
}

pub async fn logs(api: &Api, request: v1::LogsRequest) -> Result<Stream<v1::LogChunk>, Status> {
    let (term, mut views) = (api.leading.term().await?, api.replica.views());
    api.read(None).await?;
    let (reader, stream) = mpsc::channel(4);
    let (node, worker, view) = loop {
        let view = views.borrow_and_update().clone();
        match source(api, &view.state, &request)? {
            Source::Node(node, worker) => break (node, worker, view),
            Source::NotYet if request.follow => {}
            Source::NotYet | Source::Nothing => return Ok(ReceiverStream::new(stream)),
        }
        term.over
            .run_until_cancelled(views.changed())
            .await
            .and_then(Result::ok)
            .ok_or_else(|| unavailable("the leader has changed"))?;
    };
    let name = view.state.node_name(node);
    let session = term.sessions.get(node).ok_or_else(|| match view.state.node(node).map(|node| node.presence) {
        Some(Presence::Present) => unavailable(format!("the log is on node {name}, whose agent is not connected")),
        _ => Status::failed_precondition(format!("the log is on node {name}, which is lost")),
    })?;
    let (token, deadline) = (term.sessions.await_log(reader), term.clone());
    tokio::spawn(async move {
        deadline.over.run_until_cancelled(tokio::time::sleep(AGENT_WAIT)).await;
        if let Some(reader) = deadline.sessions.claim_log(token) {
            _ = reader.send(Err(unavailable("the node's agent did not answer"))).await;
        }
    });
    session
        .send(Kind::LogRequest(v1::LogRequest {
            token,
            worker: Some(worker.into()),
            follow: request.follow,
            offset: request.offset,
        }))
        .await?;
    Ok(ReceiverStream::new(stream))
}
