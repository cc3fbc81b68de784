//! A pod, with what is worked out from it once.

use k8s_openapi::api::core::v1::{self as core, ContainerStatus, PodCondition, PodSpec, PodStatus};
use muster_proto::v1;

use super::Labels;
use super::affinity::Term;
use super::gangs::Family;
use super::usage::Usage;
use crate::{Settings, keys};

/// Every pod waits for these reasons, so they are not worth an entry in the log.
const ROUTINE_WAITS: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub node: Option<String>,
    pub phase: Phase,
    pub is_terminating: bool,
    /// It has been deleted, and is remembered only until its end has been reported.
    pub is_gone: bool,
    pub usage: Usage,
    /// The names of its persistent volume claims.
    pub claims: Vec<String>,
    pub near: Vec<Term>,
    pub apart: Vec<Term>,
    /// Nothing more is kept of other schedulers' pods.
    pub own: Option<Box<Own>>,
}

pub struct Own {
    pub family: Family,
    pub annotations: Labels,
    pub is_bare: bool,
    pub is_of_job: bool,
    pub version: String,
    pub created: i64,
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Pod {
    pub fn read(core::Pod { metadata, spec, status }: core::Pod, settings: &Settings) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let [uid, namespace, name] =
            [&metadata.uid, &metadata.namespace, &metadata.name].map(|text| text.clone().unwrap_or_default());
        let claims = spec.volumes.iter().flatten().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name)),
        });
        let affinity = spec.affinity.as_ref();
        let near = affinity.and_then(|affinity| {
            affinity.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
        });
        let apart = affinity.and_then(|affinity| {
            affinity.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
        });
        let [near, apart] =
            [near, apart].map(|terms| terms.into_iter().flatten().map(|term| Term::read(term, &namespace)).collect());
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let is_of_job = controller.is_some_and(|owner| owner.kind == "Job" && owner.api_version == "batch/v1");
        Self {
            node: spec.node_name.clone().filter(|name| !name.is_empty()),
            phase: match status.phase.as_deref() {
                Some("Running" | "Unknown") => Phase::Running,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Pending,
            },
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_gone: false,
            usage: Usage::of_pod(&spec, Some(&status)),
            claims: claims.collect(),
            near,
            apart,
            own: (spec.scheduler_name.as_ref() == Some(&settings.scheduler_name)).then(|| {
                Box::new(Own {
                    family: Family::of(&metadata, controller, settings),
                    annotations: metadata.annotations.clone().unwrap_or_default(),
                    is_bare: controller.is_none(),
                    is_of_job,
                    version: metadata.resource_version.clone().unwrap_or_default(),
                    created: metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
                    spec,
                    status,
                })
            }),
            labels: metadata.labels.unwrap_or_default(),
            uid,
            namespace,
            name,
        }
    }

    pub fn reference(&self) -> v1::Pod {
        v1::Pod { name: format!("{}/{}", self.namespace, self.name), uid: self.uid.clone() }
    }

    /// It holds nothing of any node, and never will again.
    pub fn has_ended(&self) -> bool {
        self.is_gone || matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_terminating || self.has_ended()
    }

    pub fn awaits_node(&self) -> bool {
        self.own.is_some() && self.node.is_none() && !self.is_leaving()
    }

    pub fn is_gated(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.spec.scheduling_gates.iter().flatten().next().is_some())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.own.as_ref()?.annotations.get(key).map(String::as_str)
    }

    /// Conventions differ on which of the two a key is.
    pub fn marked(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).or_else(|| self.annotation(key))
    }

    pub fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.own.as_ref()?.status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
    }

    /// Those that are not init containers come first.
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.own
            .iter()
            .flat_map(|own| [&own.status.container_statuses, &own.status.init_container_statuses])
            .flatten()
            .flatten()
    }

    /// Of each container that is waiting.
    pub fn waits(&self) -> impl Iterator<Item = &core::ContainerStateWaiting> {
        self.containers().filter_map(|container| container.state.as_ref()?.waiting.as_ref())
    }

    /// The kubelet's reason and message, if something keeps it from starting.
    pub fn hitch(&self) -> Option<(&str, &str)> {
        let hitch = self.waits().find_map(|wait| {
            let reason = wait.reason.as_deref().filter(|reason| !ROUTINE_WAITS.contains(reason))?;
            Some((reason, wait.message.as_deref().unwrap_or_default()))
        });
        hitch.filter(|_| self.phase == Phase::Pending)
    }

    /// The checkpoint that it last reported as it ended, and else the one that its annotation gives.
    pub fn checkpoint(&self) -> Option<&str> {
        let messages =
            self.containers().filter_map(|container| container.state.as_ref()?.terminated.as_ref()?.message.as_deref());
        let path = |line: &str| line.trim() == "checkpoint" || line.starts_with("checkpoint ");
        let last = messages.filter_map(|message| message.lines().rfind(|line| path(line))).next();
        let variables = || {
            self.own.iter().flat_map(|own| &own.spec.containers).flat_map(|container| container.env.iter().flatten())
        };
        match last.map(|line| line.trim().trim_start_matches("checkpoint").trim()) {
            Some("") => variables().find(|variable| variable.name == "MUSTER_CHECKPOINT_DIR")?.value.as_deref(),
            given => given.or(self.annotation(keys::CHECKPOINT)),
        }
    }
}
