//! The leader's side of executors' sessions.

mod desired;
mod sessions;

use std::sync::Arc;

use muster_control::Input;
use muster_ledger::{Command, Incarnation, Invalid, Name, NodeId, NodeSpec, Presence, Principal, Registration};
use muster_proto::convert::invalid;
use muster_proto::v1::executor_message::Kind as FromExecutor;
use muster_proto::v1::leader_message::Kind as ToExecutor;
use muster_proto::v1::{self, executor_server};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub use sessions::Sessions;

use crate::leading::{Leading, Term, unavailable};
use sessions::Session;

pub struct Service(pub Leading);

#[tonic::async_trait]
impl executor_server::Executor for Service {
    type SessionStream = ReceiverStream<Result<v1::LeaderMessage, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<v1::ExecutorMessage>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (term, mut inbound) = (self.0.term().await?, request.into_inner());
        let Some(FromExecutor::Hello(hello)) = inbound.message().await?.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("a session must begin with a hello"));
        };
        let (node, name, incarnation) = register(&term, hello).await?;
        let (outbound, stream) = mpsc::channel(16);
        let session = term.sessions.open(node, incarnation, outbound, &term.over);
        term.tell(Input::Heard(node));
        tokio::spawn(async move {
            let ending = tokio::select! {
                () = session.closed.cancelled() => unavailable("the session was replaced, or the leader has changed"),
                Err(status) = receive(&term, &session, &name, inbound) => status,
                Err(status) = send_desired(&term, &session) => status,
            };
            if term.sessions.close(&session) {
                term.tell(Input::Disconnected(node));
            }
            _ = session.outbound.try_send(Err(ending));
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn send_log(
        &self,
        request: Request<Streaming<v1::LogPart>>,
    ) -> Result<Response<v1::SendLogResponse>, Status> {
        let (term, mut parts) = (self.0.term().await?, request.into_inner());
        let token = parts.message().await?.unwrap_or_default().token;
        let reader =
            term.sessions.claim_log(token).ok_or_else(|| Status::not_found("nobody is waiting for that log"))?;
        let relay = async {
            loop {
                let part =
                    parts.message().await.ok().flatten().ok_or_else(|| unavailable("the node's agent went away"))?;
                if !part.error.is_empty() {
                    return Err(Status::not_found(part.error));
                }
                if part.end || reader.send(Ok(v1::LogChunk { offset: part.offset, data: part.data })).await.is_err() {
                    return Ok(());
                }
            }
        };
        let guard = BrokenUnlessFinished(Some(reader.clone()));
        let result = tokio::select! { result = relay => result, () = reader.closed() => Ok(()) };
        guard.finish(result).await;
        Ok(Response::new(v1::SendLogResponse {}))
    }
}

/// The relay is dropped where it stands if the agent's connection breaks. Its reader must not take that for the end.
struct BrokenUnlessFinished(Option<sessions::LogSender>);

impl BrokenUnlessFinished {
    async fn finish(mut self, result: Result<(), Status>) {
        if let Some((reader, status)) = self.0.clone().zip(result.err()) {
            _ = reader.send(Err(status)).await;
        }
        self.0 = None;
    }
}

impl Drop for BrokenUnlessFinished {
    fn drop(&mut self) {
        if let Some(reader) = self.0.take() {
            tokio::spawn(async move { reader.send(Err(unavailable("the node's agent went away"))).await });
        }
    }
}

fn all<T: TryInto<U, Error = Invalid>, U>(items: Vec<T>) -> Result<Vec<U>, Status> {
    items.into_iter().map(|item| item.try_into().map_err(invalid)).collect()
}

async fn register(term: &Term, hello: v1::Hello) -> Result<(NodeId, Name, Incarnation), Status> {
    let spec = NodeSpec::try_from(hello.node.unwrap_or_default()).map_err(invalid)?;
    let (name, incarnation, view) = (spec.name.clone(), Incarnation(hello.incarnation), term.replica.view());
    if hello.cluster_id.is_some_and(|theirs| view.state.cluster().is_some_and(|ours| ours.0 != theirs)) {
        let problem = "this agent's directory belongs to another control plane; point it there, or give it a new --dir";
        return Err(Status::failed_precondition(problem));
    }
    let session = view.state.node_named(&name).and_then(|node| term.sessions.get(node.id));
    if session.is_some_and(|session| session.incarnation != incarnation) {
        return Err(Status::already_exists(format!(
            "another agent is connected as {name}; give this one its own --name"
        )));
    }
    let registration = Registration { spec, incarnation, workers: all(hello.workers)? };
    term.write(Principal::Executor(name.clone()), None, Command::Register(Box::new(registration))).await?;
    let node = term.replica.view().state.node_named(&name).map(|node| node.id);
    Ok((node.ok_or_else(|| unavailable("the node is not registered"))?, name, incarnation))
}

async fn receive(
    term: &Arc<Term>,
    session: &Arc<Session>,
    name: &Name,
    mut inbound: Streaming<v1::ExecutorMessage>,
) -> Result<(), Status> {
    // Heartbeats are taken even while a batch of reports waits for the log.
    let mut writes = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            message = inbound.message() => match message?.ok_or_else(|| unavailable("the agent hung up"))?.kind {
                Some(FromExecutor::Heartbeat(heartbeat)) => {
                    session.progress.send_replace(heartbeat.progress);
                    term.tell(Input::Heard(session.node));
                }
                Some(FromExecutor::Reports(batch)) => {
                    let command = Command::Report { node: name.clone(), incarnation: session.incarnation, reports: all(batch.reports)? };
                    let (term, principal) = (term.clone(), Principal::Executor(name.clone()));
                    writes.spawn(async move { term.write(principal, None, command).await });
                }
                Some(FromExecutor::Hello(_)) | None => {}
            },
            Some(written) = writes.join_next() => {
                written.map_err(unavailable)??;
                session.send(ToExecutor::Acknowledged(true)).await?;
            }
        }
    }
}

async fn send_desired(term: &Term, session: &Session) -> Result<(), Status> {
    loop {
        let view = term.replica.view();
        if view.state.node(session.node).is_none_or(|node| node.presence != Presence::Present) {
            return Err(unavailable("the node was declared lost, and must register again"));
        }
        session.send(ToExecutor::Desired(desired::desired(&view, session.node))).await?;
        session.stale.notified().await;
    }
}
