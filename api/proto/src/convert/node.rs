//! A node's spec, state and guests.

use muster_ledger::{
    Bytes, DEFAULT, Gpu, GpuSet, Invalid, Isolation, MilliCpus, Name, Node, NodeSpec, Presence, Severity, State, Time,
    counted,
};

use super::{name, names, parsed, text, texts, thousandths};
use crate::v1;

impl TryFrom<v1::NodeSpec> for NodeSpec {
    type Error = Invalid;

    fn try_from(node: v1::NodeSpec) -> Result<Self, Invalid> {
        let gpu = |gpu: v1::Gpu| Gpu {
            uuid: gpu.uuid.into(),
            model: gpu.model.into(),
            memory: gpu.memory_bytes.map(Bytes),
            link_group: gpu.link_group.and_then(|group| group.try_into().ok()),
            mig: name(gpu.mig),
        };
        Ok(Self {
            name: node.name.into(),
            cluster: name(node.cluster).unwrap_or_else(|| DEFAULT.into()),
            pool: name(node.pool).unwrap_or_else(|| DEFAULT.into()),
            topology: names(node.topology),
            labels: node.labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            address: node.address.into(),
            cpus: node.cpus.map(|cpus| thousandths("cpus", cpus).map(MilliCpus)).transpose()?,
            memory: node.memory_bytes.map(Bytes),
            gpus: node.gpus.into_iter().map(gpu).collect(),
            cuda: parsed("cuda", &node.cuda)?,
            emulated: node.emulated,
            spot: node.spot,
            observe_only: node.observe_only,
            bridged: node.bridged.map(|bridged| Box::new(bridged.into())),
            container_engine: name(node.container_engine),
        })
    }
}

impl From<&NodeSpec> for v1::NodeSpec {
    fn from(node: &NodeSpec) -> Self {
        let gpu = |gpu: &Gpu| v1::Gpu {
            uuid: gpu.uuid.to_string(),
            model: gpu.model.to_string(),
            memory_bytes: gpu.memory.map(|memory| memory.0),
            link_group: gpu.link_group.map(Into::into),
            mig: text(&gpu.mig),
        };
        Self {
            name: node.name.to_string(),
            cluster: node.cluster.to_string(),
            pool: node.pool.to_string(),
            topology: texts(&node.topology),
            labels: node.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            address: node.address.to_string(),
            cpus: node.cpus.map(|cpus| cpus.0 as f64 / 1000.0),
            memory_bytes: node.memory.map(|memory| memory.0),
            gpus: node.gpus.iter().map(gpu).collect(),
            cuda: text(&node.cuda),
            emulated: node.emulated,
            spot: node.spot,
            observe_only: node.observe_only,
            bridged: node.bridged.as_deref().map(Into::into),
            container_engine: text(&node.container_engine),
        }
    }
}

pub fn gpus_allocated(node: &Node, state: &State) -> f64 {
    let load = state.load(node.id);
    let taken = |gpu| if node.guests_gpus().contains(gpu) { 1000 } else { load.of_gpu(gpu).min(1000) };
    f64::from(node.installed_gpus().iter().map(taken).sum::<u32>()) / 1000.0
}

pub fn guest((pod, gpus): (&Name, &GpuSet)) -> v1::Guest {
    v1::Guest { pod: pod.to_string(), gpus: gpus.iter().map(|gpu| gpu as u32).collect() }
}

/// Only the leader knows whether a node is `silent`.
pub fn node_state(node: &Node, silent: bool) -> v1::NodeState {
    match node.presence {
        Presence::Dead => v1::NodeState::Dead,
        Presence::Lost => v1::NodeState::Lost,
        Presence::Present if node.cordon.is_some() || node.is_in_maintenance() => v1::NodeState::Cordoned,
        Presence::Present
            if node.isolations.iter().any(|isolation| isolation.verdict.severity > Severity::Occupied) =>
        {
            v1::NodeState::Isolated
        }
        Presence::Present if silent => v1::NodeState::Silent,
        Presence::Present if node.spec.observe_only => v1::NodeState::Observing,
        Presence::Present => v1::NodeState::Ready,
    }
}

pub fn node(node: &Node, state: &State, silent: bool) -> v1::Node {
    let load = state.load(node.id);
    let taken = |gpu| load.of_gpu(gpu).min(1000);
    let free: u32 = node.fit_gpus().iter().filter(|_| node.takes_work() && !silent).map(|gpu| 1000 - taken(gpu)).sum();
    let mut jobs: Vec<u64> = state.workers_on(node.id).map(|worker| worker.attempt.job.0).collect();
    jobs.dedup();
    let cordon = node.cordon.iter().map(|cordon| format!("{}; ask {}", cordon.reason, cordon.owner));
    let isolations = node.isolations.iter().map(|Isolation { verdict, .. }| match verdict.gpu {
        Some(gpu) => format!("GPU {gpu}: {}", verdict.cause),
        None => verdict.cause.to_string(),
    });
    let verdict = |Isolation { verdict, since, .. }: &Isolation| v1::Verdict {
        gpu: verdict.gpu.map(Into::into),
        severity: verdict.severity.word().to_owned(),
        cause: verdict.cause.to_string(),
        since: since.as_seconds(),
        evidence: verdict.evidence.to_string(),
    };
    let strays = node.strays.iter().map(|stray| {
        let why = if stray.superseded {
            "is being stopped"
        } else {
            "is unknown to the log, and keeps its GPUs until it ends or is cancelled"
        };
        format!("a worker of {} {why}", stray.worker.attempt)
    });
    v1::Node {
        name: node.spec.name.to_string(),
        state: node_state(node, silent).into(),
        gpus: node.installed_gpus().len() as u32,
        gpus_allocated: gpus_allocated(node, state),
        gpus_free: f64::from(free) / 1000.0,
        cpus_allocated: load.cpus.0 as f64 / 1000.0,
        memory_bytes_allocated: load.memory.0,
        emulated: node.spec.emulated,
        jobs,
        cordon: node.cordon.as_ref().map(|cordon| v1::Cordon {
            reason: cordon.reason.to_string(),
            owner: cordon.owner.to_string(),
            expires: cordon.expires.map(Time::as_seconds),
        }),
        verdicts: node.isolations.iter().map(verdict).collect(),
        notes: cordon
            .chain(isolations)
            .chain(node.windows().first().map(|window| format!("reserved for {}", **window)))
            .chain(node.missing.iter().map(|gpu| format!("GPU {gpu} is missing")))
            .chain(node.spec.interruption().map(|taint| format!("about to go: {taint}")))
            .chain(node.guests.iter().map(|(pod, gpus)| format!("{pod} holds {}", counted(gpus.len(), "GPU"))).take(3))
            .chain(strays)
            .collect(),
        spec: Some((&node.spec).into()),
        guests: node.guests.iter().map(guest).collect(),
    }
}
