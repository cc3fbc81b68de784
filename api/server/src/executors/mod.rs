//! The leader's side of executors' sessions.

mod desired;
mod intake;
mod sessions;
mod tunnels;

use muster_control::Input;
use muster_ledger::{
    Command, Grant, Incarnation, Invalid, Name, NodeId, NodeSpec, Presence, Principal, Registration, State, Token,
};
use muster_proto::convert::{invalid, secret_hash};
use muster_proto::v1::executor_message::Kind as FromExecutor;
use muster_proto::v1::leader_message::Kind as ToExecutor;
use muster_proto::v1::{self, executor_server};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

pub use desired::launch;
pub use sessions::Sessions;
pub use tunnels::TunnelEnd;

use crate::gate::Caller;
use crate::leading::{Leading, Term, unavailable};
use sessions::Session;

pub struct Service(pub Leading);

#[tonic::async_trait]
impl executor_server::Executor for Service {
    type SessionStream = ReceiverStream<Result<v1::LeaderMessage, Status>>;
    type ServeTunnelStream = tunnels::TunnelStream;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<v1::JoinResponse>, Status> {
        let (term, (caller, request)) = (self.0.term().await?, Caller::of(request)?);
        let hash = secret_hash(&request.secret_sha256).map_err(invalid)?;
        let token = Token { hash, holder: request.node.into(), grant: Grant::Node, account: None, expires: None };
        token.check().map_err(invalid)?;
        term.write(caller.principal(), None, Command::Issue { token, joined_by: Some(caller.0.hash) }).await?;
        Ok(Response::new(v1::JoinResponse {}))
    }

    async fn session(
        &self,
        request: Request<Streaming<v1::ExecutorMessage>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (term, (caller, mut inbound)) = (self.0.term().await?, Caller::of(request)?);
        let Some(FromExecutor::Hello(hello)) = inbound.message().await?.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("a session must begin with a hello"));
        };
        // On Kubernetes the bridge speaks for the node, and the agent only watches it.
        let monitored = caller.0.grant.cluster().cloned();
        let (node, name, incarnation) = match &monitored {
            Some(cluster) => find_bridged(&term, cluster, hello)?,
            None => register(&term, &caller, hello).await?,
        };
        let (outbound, stream) = mpsc::channel(16);
        let session = term.sessions.open(node, incarnation, monitored.is_some(), outbound, &term.over);
        if !session.is_monitor {
            term.tell(Input::Heard(node));
        }
        tokio::spawn(async move {
            let ending = tokio::select! {
                () = session.closed.cancelled() => unavailable("the session was replaced, or the leader has changed"),
                status = caller.lapsed(&term.replica) => status,
                Err(status) = intake::receive(&term, &session, &name, inbound) => status,
                Err(status) = send_desired(&term, &session) => status,
            };
            if term.sessions.close(&session) && !session.is_monitor {
                term.tell(Input::Disconnected(node));
            }
            _ = session.outbound.try_send(Err(ending));
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn serve_tunnel(
        &self,
        request: Request<Streaming<v1::TunnelFrame>>,
    ) -> Result<Response<Self::ServeTunnelStream>, Status> {
        let (term, (caller, inbound)) = (self.0.term().await?, Caller::of(request)?);
        term.sessions.tunnels.serve(&caller, inbound).await.map(Response::new)
    }

    async fn send_log(
        &self,
        request: Request<Streaming<v1::LogPart>>,
    ) -> Result<Response<v1::SendLogResponse>, Status> {
        let (term, (caller, mut parts)) = (self.0.term().await?, Caller::of(request)?);
        let token = parts.message().await?.unwrap_or_default().token;
        let reader = term
            .sessions
            .claim_log(caller.0.grant.cluster().unwrap_or(caller.name()), token)
            .ok_or_else(|| Status::not_found("nobody is waiting for that log"))?;
        let relay = async {
            loop {
                let part =
                    parts.message().await.ok().flatten().ok_or_else(|| unavailable("the node's agent went away"))?;
                if !part.error.is_empty() {
                    return Err(Status::new(if part.gone { Code::OutOfRange } else { Code::NotFound }, part.error));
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

pub fn check_epoch(seen: u64, state: &State) -> Result<(), Status> {
    let problem = "this control plane has been replaced by one restored from a backup; stop its replicas";
    if seen > state.epoch() { Err(Status::failed_precondition(problem)) } else { Ok(()) }
}

fn find_bridged(term: &Term, cluster: &Name, hello: v1::Hello) -> Result<(NodeId, Name, Incarnation), Status> {
    let (name, view) = (Name::one_line(&hello.node.unwrap_or_default().name), term.replica.view());
    let node = view
        .state
        .node_named(&name)
        .filter(|node| node.spec.is_bridged_by(cluster) && node.presence == Presence::Present);
    let node = node.ok_or_else(|| {
        Status::failed_precondition(format!("the bridge of cluster {cluster} has no ready node {name}"))
    })?;
    Ok((node.id, name, node.incarnation))
}

async fn register(term: &Term, caller: &Caller, hello: v1::Hello) -> Result<(NodeId, Name, Incarnation), Status> {
    let spec = NodeSpec::try_from(hello.node.unwrap_or_default()).map_err(invalid)?;
    let (name, incarnation, view) = (spec.name.clone(), Incarnation(hello.incarnation), term.replica.view());
    if name != *caller.name() {
        return Err(Status::permission_denied(format!(
            "this agent's directory joined as {}, so it cannot speak for {name}; use that --name, or a new --dir",
            caller.name()
        )));
    }
    check_epoch(hello.epoch, &view.state)?;
    let is_new = view.state.node_named(&name).is_none_or(|node| node.spec.cluster != spec.cluster);
    if spec.bridged.is_some() || is_new && view.state.is_bridged(&spec.cluster) {
        return Err(Status::invalid_argument(format!(
            "cluster {} is one of Kubernetes; use another --cluster",
            spec.cluster
        )));
    }
    spec.check().map_err(invalid)?;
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

async fn send_desired(term: &Term, session: &Session) -> Result<(), Status> {
    loop {
        let view = term.replica.view();
        if view.state.node(session.node).is_none_or(|node| node.presence != Presence::Present) {
            return Err(unavailable("the node was declared lost, and must register again"));
        }
        session.send(ToExecutor::Desired(desired::desired(&view, session.node, &term.setup.key)?)).await?;
        session.stale.notified().await;
    }
}
