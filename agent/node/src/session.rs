//! The agent's life: one session with the leader after another.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use muster_ledger::{NodeSpec, Report};
use muster_proto::v1::executor_client::ExecutorClient;
use muster_proto::v1::executor_message::Kind as ToLeader;
use muster_proto::v1::leader_message::Kind as FromLeader;
use muster_proto::{Client, MAX_MESSAGE_BYTES, is_transient, v1};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::home::{Home, Identity};
use crate::logs;
use crate::workers::Workers;

const HEARTBEAT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(200);
const LOG_SWEEP: Duration = Duration::from_secs(3600);

struct Agent {
    home: Home,
    node: NodeSpec,
    identity: Identity,
    workers: Workers,
    /// Has connections of its own.
    log_client: Client,
    /// The epoch and index of the newest desired state.
    newest: (u64, u64),
}

type Link = (mpsc::UnboundedSender<v1::ExecutorMessage>, Streaming<v1::LeaderMessage>);

/// Returns only if the agent cannot go on. Its workers are left running either way.
pub async fn run(dir: &Path, node: NodeSpec, servers: &[String]) -> anyhow::Result<Infallible> {
    node.check()?;
    let unusable = || format!("cannot use {}", dir.display());
    let home = Home::open(dir).with_context(unusable)?;
    let _lock = home.lock().with_context(unusable)?;
    let connect = || Client::new(servers, "agent").map_err(|status| anyhow::anyhow!("{}", status.message()));
    let (client, log_client) = (connect()?, connect()?);
    let (identity, workers) =
        (home.identity().with_context(unusable)?, Workers::adopt(home.clone(), node.clone()).with_context(unusable)?);
    let swept = home.clone();
    std::thread::spawn(move || {
        loop {
            swept.remove_old_logs().unwrap_or_else(|error| tracing::warn!("cannot remove old logs: {error}"));
            std::thread::sleep(LOG_SWEEP);
        }
    });
    let mut agent = Agent { home, node, identity, workers, log_client, newest: (0, 0) };
    loop {
        let Err(status) = async {
            let link = agent.connect(&client).await?;
            tracing::info!("connected as {}", agent.node.name);
            agent.converse(link).await
        }
        .await;
        if matches!(status.code(), Code::InvalidArgument | Code::AlreadyExists | Code::Unimplemented) {
            bail!("{}", status.message());
        }
        tracing::warn!("not connected: {}", status.message());
        tokio::time::sleep(Duration::from_millis(if is_transient(&status) { 20 } else { 3000 })).await;
    }
}

fn message(kind: ToLeader) -> v1::ExecutorMessage {
    v1::ExecutorMessage { kind: Some(kind) }
}

impl Agent {
    async fn connect(&self, client: &Client) -> Result<Link, Status> {
        let Identity { incarnation, cluster } = self.identity;
        let hello = v1::Hello {
            node: Some((&self.node).into()),
            incarnation,
            cluster_id: cluster,
            workers: self.workers.known(),
        };
        let open = |connection| {
            let (sender, receiver) = mpsc::unbounded_channel();
            _ = sender.send(message(ToLeader::Hello(hello.clone())));
            async move {
                let mut stub = ExecutorClient::new(connection).max_decoding_message_size(4 * MAX_MESSAGE_BYTES);
                Ok(stub.session(UnboundedReceiverStream::new(receiver)).await?.map(|inbound| (sender, inbound)))
            }
        };
        client.retry(open).await
    }

    async fn converse(&mut self, (outbound, mut inbound): Link) -> Result<Infallible, Status> {
        let send = |kind| outbound.send(message(kind)).map_err(|_| Status::unavailable("the connection closed"));
        let (mut in_flight, exited) = (Vec::<Report>::new(), self.workers.exited.clone());
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_poll = Instant::now();
        loop {
            tokio::select! {
                message = inbound.message() => match message?.ok_or_else(|| Status::unavailable("the leader hung up"))?.kind {
                    Some(FromLeader::Desired(desired)) => self.take_desired(&desired)?,
                    Some(FromLeader::Acknowledged(_)) => self.workers.acknowledged(&std::mem::take(&mut in_flight)),
                    Some(FromLeader::LogRequest(request)) => drop(tokio::spawn(logs::send(self.log_client.clone(), self.home.clone(), request))),
                    None => {}
                },
                _ = heartbeats.tick() => send(ToLeader::Heartbeat(v1::Heartbeat { progress: self.workers.progress() }))?,
                () = exited.notified() => self.workers.poll(),
                () = tokio::time::sleep_until(next_poll), if !self.workers.is_idle() => {
                    self.workers.poll();
                    next_poll = Instant::now() + POLL;
                }
            }
            if in_flight.is_empty() {
                in_flight = self.workers.news();
                if !in_flight.is_empty() {
                    send(ToLeader::Reports(v1::Reports { reports: in_flight.iter().map(Into::into).collect() }))?;
                }
            }
        }
    }

    fn take_desired(&mut self, desired: &v1::Desired) -> Result<(), Status> {
        if self.identity.cluster.is_none() {
            self.identity = self.home.set_identity(Identity { cluster: Some(desired.cluster_id), ..self.identity })?;
        }
        if self.identity.cluster == Some(desired.cluster_id) && (desired.epoch, desired.index) >= self.newest {
            self.newest = (desired.epoch, desired.index);
            self.workers.reconcile(desired);
        }
        Ok(())
    }
}
