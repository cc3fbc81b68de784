//! Nodes, from the labels that GPU Feature Discovery and the clouds give them.

use k8s_openapi::api::core::v1 as core;
use muster_ledger::{
    Bridged, Bytes, Container, DEFAULT, Gpu, GpuSet, MilliCpus, Name, NodeSpec, Resources, Taint, Version,
};

use super::affinity::Facts;
use super::pod::Pod;
use super::usage::Usage;
use super::{Labels, volumes};
use crate::cluster::Cluster;
use crate::{Settings, keys};

/// For the levels that the default policy calls block and rack.
pub const USUAL_TOPOLOGY: [&str; 2] = [
    "topology.kubernetes.io/region,topology.kubernetes.io/zone,cloud.google.com/gce-topology-block,topology.k8s.aws/\
     network-node-layer-1,topology.k8s.aws/network-node-layer-2,oci.oraclecloud.com/host.network_block_id,fabric.\
     topograph.run/tier-1,muster.dev/block",
    "cloud.google.com/gce-topology-subblock,topology.k8s.aws/network-node-layer-3,oci.oraclecloud.com/host.rack_id,\
     fabric.topograph.run/tier-0,nvidia.com/gpu.clique,muster.dev/rack",
];
const SPOT: [(&str, &str); 6] = [
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("karpenter.sh/capacity-type", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    (keys::SPOT, "true"),
];
const INTERRUPTIONS: [&str; 5] = [
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/scheduled-maintenance",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "muster.dev/maintenance",
];
const MODELS: [&str; 3] =
    ["nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "karpenter.k8s.aws/instance-gpu-name"];
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub version: String,
    pub labels: Labels,
    pub taints: Vec<core::Taint>,
    pub is_ready: bool,
    is_unschedulable: bool,
    address: String,
    allocatable: Usage,
}

impl From<core::Node> for Node {
    fn from(core::Node { metadata, spec, status }: core::Node) -> Self {
        let (spec, status, name) =
            (spec.unwrap_or_default(), status.unwrap_or_default(), metadata.name.unwrap_or_default());
        let address = status.addresses.into_iter().flatten().find(|address| address.type_ == "InternalIP");
        Self {
            version: metadata.resource_version.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
            is_ready: status
                .conditions
                .iter()
                .flatten()
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            is_unschedulable: spec.unschedulable == Some(true),
            address: address.map_or(name.clone(), |address| address.address),
            allocatable: Usage::read(status.allocatable.as_ref()),
            name,
        }
    }
}

impl Node {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// What these pods leave of it.
    pub fn left_by<'a>(&self, pods: impl Iterator<Item = &'a Pod>, cluster: &Cluster) -> Usage {
        let (mut left, limits) =
            (self.allocatable.clone(), cluster.volume_limits.get(&self.name).into_iter().flatten());
        left.0.extend(limits.map(|(driver, most)| (volumes::slots_of(driver), *most)));
        for pod in pods {
            left.subtract(&pod.usage);
            left.subtract(&volumes::attachments(pod, cluster));
        }
        left
    }

    /// Something that the pod needs more of than the node's other pods leave.
    pub fn shortage_for(&self, pod: &Pod, cluster: &Cluster) -> Option<String> {
        let left = self.left_by(cluster.pods_on(&self.name).filter(|other| other.uid != pod.uid), cluster);
        let is_short = |(name, amount): &(String, u64)| {
            left.0.get(name).copied().unwrap_or(name.starts_with(Resources::EXCLUSIVE).into()) < *amount
        };
        pod.usage
            .0
            .clone()
            .into_iter()
            .chain(volumes::attachments(pod, cluster).0)
            .find(is_short)
            .map(|(name, _)| name.replace(Resources::EXCLUSIVE, ""))
    }

    /// A level that it has no label for is left out, unless it has one for a deeper level.
    fn topology(&self, settings: &Settings) -> Vec<Name> {
        let domain = |keys: &Vec<String>| Vec::from_iter(keys.iter().filter_map(|key| self.label(key))).join("/");
        let mut domains: Vec<String> = settings.topology.iter().map(domain).collect();
        while domains.pop_if(|domain| domain.is_empty()).is_some() {}
        domains.iter().map(|domain| Name::one_line(domain)).collect()
    }

    /// `guests` are its pods that Muster did not place.
    pub fn describe(&self, guests: &[&Pod], facts: &Facts, cluster: &Cluster, settings: &Settings) -> NodeSpec {
        let (name, left) =
            (format!("{}{}", settings.node_prefix, self.name), self.left_by(guests.iter().copied(), cluster));
        let number = |key: &str| self.label(key)?.parse::<u32>().ok();
        let gpu = |position| Gpu {
            uuid: Name::one_line(&format!("{}{position}", muster_ledger::UNIDENTIFIED_GPU)),
            model: MODELS
                .iter()
                .find_map(|key| self.label(key))
                .filter(|model| !model.is_empty())
                .unwrap_or("Unknown")
                .into(),
            memory: number("nvidia.com/gpu.memory").map(|mebibytes| Bytes(u64::from(mebibytes) << 20)),
            ..Gpu::default()
        };
        let cuda = ["major", "minor"].map(|part| {
            number(&format!("nvidia.com/cuda.runtime-version.{part}")).and_then(|number| number.try_into().ok())
        });
        let cordon = self.is_unschedulable.then(|| core::Taint {
            key: UNSCHEDULABLE.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Default::default()
        });
        let hard = self
            .taints
            .iter()
            .chain(&cordon)
            .filter(|taint| taint.effect != "PreferNoSchedule" && taint.key != keys::UNHEALTHY);
        let taint = |taint: &core::Taint| Taint {
            key: taint.key.as_str().into(),
            value: taint.value.as_deref().unwrap_or_default().into(),
            effect: taint.effect.as_str().into(),
        };
        let mut taints: Vec<Taint> = hard.map(taint).collect();
        taints.dedup();
        let holding = guests
            .iter()
            .map(|pod| (pod.reference().name.into(), pod.usage.get(keys::GPU).min(GpuSet::CAPACITY as u64) as u8));
        let bridged = Bridged {
            taints,
            resources: left.named().collect(),
            guests: holding.filter(|(_, gpus)| *gpus > 0).collect(),
            interruption: self
                .taints
                .iter()
                .find(|taint| INTERRUPTIONS.contains(&taint.key.as_str()))
                .map(|taint| taint.key.as_str().into()),
        };
        let added = facts
            .labels_of(&self.labels)
            .map(|label| (label.as_str(), ""))
            .chain([(keys::NODE_NAME, self.name.as_str())])
            .chain((self.allocatable.get(&settings.rdma_resource) == 0).then_some((Container::NO_RDMA, "")));
        NodeSpec {
            cluster: settings.cluster.as_str().into(),
            pool: self.label(keys::POOL).filter(|pool| !pool.is_empty()).unwrap_or(DEFAULT).into(),
            topology: self.topology(settings),
            labels: self
                .labels
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .chain(added)
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            address: self.address.as_str().into(),
            cpus: Some(MilliCpus(left.get("cpu"))),
            memory: Some(Bytes(left.get("memory"))),
            gpus: (0..self.allocatable.get(keys::GPU).min(GpuSet::CAPACITY as u64)).map(gpu).collect(),
            cuda: cuda[0].map(|major| Version { major, minor: cuda[1].unwrap_or(0) }),
            emulated: self.label(keys::EMULATED) == Some("true"),
            spot: SPOT.iter().any(|(key, value)| self.label(key) == Some(value)),
            observe_only: settings.observe_only,
            bridged: Some(Box::new(bridged)),
            container_engine: None,
            name: name.into(),
        }
    }
}
