//! What the log holds of a Kubernetes cluster. A bridge speaks for all of its nodes and pods.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use crate::{
    Config, DEFAULT, Ending, GpuSet, Invalid, JobId, JobSpec, Name, NodeSpec, Report, Resources, Span, Taint, WorkerId,
};

/// Begins the UUID of each GPU of a Kubernetes node, until its agent has said which pod has which.
pub const UNIDENTIFIED_GPU: &str = "unidentified-";

/// How long a job with no pods waits for others, where no Job of Kubernetes' says whether they will come.
pub const PODS_AWAITED_FOR: Span = Span::minutes(2);

/// The part of a node's description that only a Kubernetes node has. What other schedulers' pods use is left out of its
/// CPUs, memory and resources.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Bridged {
    #[n(0)]
    pub taints: Vec<Taint>,
    #[n(1)]
    pub resources: Resources,
    /// Pods that Muster did not place, as `NAMESPACE/NAME`, with how many GPUs each holds.
    #[n(2)]
    pub guests: BTreeMap<Name, u8>,
    /// The taint that says that the machine is about to go.
    #[n(3)]
    pub interruption: Option<Name>,
}

/// The pods that a job stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Origin {
    #[n(0)]
    pub cluster: Name,
    #[n(1)]
    pub namespace: Name,
    /// Such as `Job train`.
    #[n(2)]
    pub workload: Name,
    /// Pods of one family can take each other's places.
    #[n(3)]
    pub family: Name,
    /// No two live jobs of a cluster have the same, so a submission that is repeated adds nothing.
    #[n(4)]
    pub key: Name,
    /// Changes when what its pods ask for does.
    #[n(5)]
    pub revision: u64,
}

/// How a job's pods stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Pods {
    /// They are all there. So it is for every job that is not made of pods.
    #[n(0)]
    Ready,
    /// They have not been created again yet, so it is not placed.
    #[n(1)]
    Awaited,
    /// A disruption budget keeps them from being preempted.
    #[n(2)]
    Shielded,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Pod {
    /// As `NAMESPACE/NAME`.
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub uid: Name,
}

/// What keeps a pod that is bound from starting, as its kubelet says.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Hitch {
    /// Such as `ErrImagePull`.
    #[n(0)]
    pub reason: Name,
    /// It names images and Secrets, so it is for the job's team. It may be empty.
    #[n(1)]
    pub message: Name,
}

/// One thing that a bridge has seen.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Sighting {
    #[n(0)]
    Node(#[n(0)] Box<NodeSpec>),
    #[n(1)]
    NodeGone(#[n(0)] Name),
    #[n(2)]
    Submit(#[n(0)] Box<JobSpec>),
    /// A waiting job's pods are there, and ask for this.
    #[n(3)]
    Revise(#[n(0)] JobId, #[n(1)] Box<JobSpec>),
    #[n(4)]
    Pods(#[n(0)] JobId, #[n(1)] Pods),
    /// No more pods will come for a waiting job.
    #[n(5)]
    Withdraw(#[n(0)] JobId, #[n(1)] Ending, #[n(2)] Name),
    /// A pod is bound only once the log has it as a worker's, so a bridge that starts afresh knows which are its own.
    #[n(6)]
    Claim(#[n(0)] WorkerId, #[n(1)] Pod),
    #[n(7)]
    Report(#[n(0)] Report),
    /// With none, the worker's last one is over.
    #[n(8)]
    Hitch(#[n(0)] WorkerId, #[n(1)] Option<Box<Hitch>>),
}

/// Which GPUs the kubelet has given out. Until this is known, a placement reserves only a count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Devices {
    /// Every GPU of the node.
    #[n(0)]
    pub uuids: Vec<Name>,
    /// By pod, as positions among them.
    #[n(1)]
    pub held: BTreeMap<Name, GpuSet>,
}

impl Origin {
    pub fn owner(&self) -> Name {
        format!("namespace/{}", self.namespace).into()
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let texts = [&self.cluster, &self.namespace, &self.workload, &self.family, &self.key];
        texts.into_iter().try_for_each(|text| text.check_text("origin"))
    }
}

impl JobSpec {
    /// A bridge leaves retries to the pods' controller, and so allows none only if they have no controller.
    pub fn is_of_bare_pods(&self) -> bool {
        self.origin.is_some() && self.retries == 0
    }
}

impl Config {
    /// A namespace may use the teams that list it, and the team of its own name if that lists none.
    ///
    /// Manifests that were written for other schedulers name queues that are no team's, and those are passed over
    /// unless the choice `is_binding`.
    pub fn team_for(&self, origin: &Origin, queue: Option<&str>, is_binding: bool) -> Result<Name, Invalid> {
        let Origin { cluster, namespace, .. } = origin;
        let qualified = Name::from(format!("{cluster}/{namespace}"));
        let admits = |team: &&crate::Team| match team.namespaces.as_slice() {
            [] => team.name == *namespace,
            listed => listed.contains(namespace) || listed.contains(&qualified),
        };
        let mut allowed: Vec<&str> = self.teams.values().filter(admits).map(|team| team.name.as_str()).collect();
        allowed.sort_by_key(|team| **team != **namespace);
        allowed.extend(allowed.is_empty().then_some(DEFAULT));
        match queue.filter(|queue| is_binding || self.teams.contains_key(*queue) && *queue != DEFAULT) {
            None => Ok(allowed[0].into()),
            Some(queue) if allowed.contains(&queue) => Ok(queue.into()),
            // The team `default` exists even when it is not listed, and then has no `namespaces` to add to.
            Some(queue) if queue == DEFAULT && !self.teams.contains_key(queue) => Err(Invalid::new(
                "queue",
                format_args!(
                    "team {DEFAULT} is for namespaces that have no other; set muster.dev/queue to {}, or remove it",
                    allowed.join(" or ")
                ),
            )),
            Some(queue) if !self.teams.contains_key(queue) => Err(Invalid::new(
                "queue",
                format_args!(
                    "there is no team {queue}; set muster.dev/queue to {}, remove it, or have an admin add that team",
                    allowed.join(" or ")
                ),
            )),
            Some(queue) => Err(Invalid::new(
                "queue",
                format_args!(
                    "namespace {namespace} may not use team {queue}, only {}; an admin can add it to that team's \
                     `namespaces`",
                    allowed.join(", ")
                ),
            )),
        }
    }
}
