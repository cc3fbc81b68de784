use std::collections::BTreeSet;

use muster_consensus::PeerStatus;
use muster_ledger::{Command, ConfigChange, Digest, Name, NodeId, Presence, Principal, Rejection};
use muster_proto::convert::{self, invalid, rejected};
use muster_proto::v1;
use muster_scheduler::TeamReport;
use tonic::Status;

use super::{Api, off_thread, request_id};

pub async fn silent_nodes(api: &Api) -> Result<BTreeSet<NodeId>, Status> {
    api.leading.term().await?.ask(|leader, _, _| leader.silent_nodes().into_iter().collect()).await
}

pub async fn nodes(api: &Api, request: v1::ListNodesRequest) -> Result<v1::ListNodesResponse, Status> {
    let reading = api.read(request.at).await?;
    let silent = if reading.is_past { BTreeSet::new() } else { silent_nodes(api).await? };
    off_thread(move || {
        let state = &reading.view.state;
        let mut nodes: Vec<v1::Node> =
            state.nodes().map(|node| convert::node(node, state, silent.contains(&node.id))).collect();
        // So that node-10 follows node-9.
        nodes.sort_by_cached_key(|node| {
            let stem = node.name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), node.name.len(), node.name.clone())
        });
        Ok(v1::ListNodesResponse { nodes })
    })
    .await
}

pub async fn declare_dead(
    api: &Api,
    (user, request): (Principal, v1::DeclareNodeDeadRequest),
) -> Result<v1::Node, Status> {
    let (term, name) = (api.leading.term().await?, Name::from(request.name));
    let find = || {
        api.replica.view().state.node_named(&name).cloned().ok_or_else(|| rejected(Rejection::NoSuchNode(name.clone())))
    };
    let node = find()?;
    // An operator need not wait out `lost_after`, and in an outage it would never come.
    if node.presence == Presence::Present && silent_nodes(api).await?.contains(&node.id) {
        term.write(user.clone(), None, Command::NodeLost(name.clone())).await?;
    }
    term.write(user, request_id(&request.request_id), Command::DeclareDead(name.clone())).await?;
    Ok(convert::node(&*find()?, &api.replica.view().state, true))
}

pub async fn teams(api: &Api, request: v1::ListTeamsRequest) -> Result<v1::ListTeamsResponse, Status> {
    let reading = api.read(request.at).await?;
    let (reports, config) =
        api.ask_scheduler(reading, |scheduler, state, _| (scheduler.teams(), state.config().clone())).await?;
    let in_use = |team: &TeamReport| {
        config.teams.is_empty() || config.teams.contains_key(&team.name) || team.waiting > 0 || !team.held.is_zero()
    };
    let status = |team: TeamReport| v1::TeamStatus {
        name: team.name.to_string(),
        depth: team.depth as u32,
        quota: team.quota.as_gpus(),
        used: team.held.as_gpus(),
        borrowed: team.borrowed.as_gpus(),
        lent: team.lent.as_gpus(),
        queued: team.waiting as u64,
        settings: config.teams.get(&team.name).map(Into::into),
    };
    Ok(v1::ListTeamsResponse { teams: reports.into_iter().filter(in_use).map(status).collect() })
}

pub async fn apply_config(
    api: &Api,
    (user, request): (Principal, v1::ApplyConfigRequest),
) -> Result<v1::ApplyConfigResponse, Status> {
    let change = ConfigChange::try_from(request.config.unwrap_or_default()).map_err(invalid)?;
    let view = api.read(None).await?.view;
    let changes =
        convert::config_differences(view.state.config(), &view.state.check_config(&change).map_err(rejected)?);
    if !request.dry_run {
        api.leading.term().await?.write(user, request_id(&request.request_id), Command::Configure(change)).await?;
    }
    Ok(v1::ApplyConfigResponse { changes, applied: !request.dry_run })
}

pub async fn status(api: &Api) -> v1::Status {
    let replica = |(id, status): (u64, Option<PeerStatus>)| v1::ReplicaStatus {
        id,
        address: api.replica.addresses()[&id].clone(),
        reachable: status.is_some(),
        applied: status.as_ref().map(|status| status.applied),
        digest: status.as_ref().map(|status| Digest(status.digest).to_string()),
        compacted: status.as_ref().and_then(|status| status.compacted),
        history_incomplete: status.is_some_and(|status| status.history_incomplete),
    };
    let statuses = api.replica.statuses().await;
    let mut alerts = std::collections::BTreeSet::new();
    for (id, status) in &statuses {
        let rivals = statuses.iter().filter_map(|(_, other)| other.as_ref().zip(status.as_ref()));
        if rivals.into_iter().any(|(other, own)| other.applied == own.applied && other.digest != own.digest) {
            alerts.insert("Replicas that have applied the same entries have different digests.".to_owned());
        }
        alerts.extend(status.iter().flat_map(|status| &status.alerts).cloned());
        alerts.extend(status.is_none().then(|| format!("Replica {id} does not answer.")));
    }
    let replicas: Vec<v1::ReplicaStatus> = statuses.into_iter().map(replica).collect();
    // A leader that has died, or lost its quorum, is still named by Raft for a while.
    let has_quorum = replicas.iter().filter(|replica| replica.reachable).count() > replicas.len() / 2;
    let leader = api.replica.leadership().borrow().leader;
    let leader =
        leader.filter(|leader| has_quorum && replicas.iter().any(|replica| replica.id == *leader && replica.reachable));
    let state = &api.replica.view().state;
    let gpus = |emulated_only: bool| {
        state
            .nodes()
            .filter(|node| node.spec.emulated || !emulated_only)
            .map(|node| node.installed_gpus().len() as u64)
            .sum()
    };
    v1::Status {
        leader,
        replicas,
        cluster_id: state.cluster().map(|cluster| cluster.to_string()).unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        nodes: state.nodes().count() as u64,
        gpus: gpus(false),
        gpus_allocated: state.usages().map(|(.., usage)| usage.held).sum::<muster_ledger::MilliGpus>().as_gpus(),
        emulated_gpus: gpus(true),
        live_jobs: state.job_count() as u64,
        policy: state.config().policy.settings().into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        alerts: alerts.into_iter().collect(),
    }
}
