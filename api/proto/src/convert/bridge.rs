//! What a bridge sees of its cluster, and Kubernetes' constraints.

use muster_ledger::{
    Bridged, Config, Constraints, Devices, Ending, GpuSet, Invalid, JobId, JobSpec, LabelTest, Name, NodeSpec,
    Operator, Origin, Pod, Pods, Requirement, Resources, Runtime, Sighting, Taint, Toleration,
};

use super::{name, names, text};
use crate::v1;
use crate::v1::sighting::Kind;

fn resources(amounts: impl IntoIterator<Item = (String, u64)>) -> Resources {
    amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect()
}

fn amounts<M: FromIterator<(String, u64)>>(resources: &Resources) -> M {
    resources.0.iter().map(|(name, amount)| (name.to_string(), *amount)).collect()
}

impl TryFrom<v1::Constraints> for Constraints {
    type Error = Invalid;

    fn try_from(sent: v1::Constraints) -> Result<Self, Invalid> {
        let test = |test: v1::LabelTest| {
            let operator = Operator::parse(&test.operator, &test.values)
                .ok_or_else(|| Invalid::new("operator", "is not known"))?;
            Ok(LabelTest { key: test.key.into(), operator })
        };
        let requirement = |requirement: v1::Requirement| {
            let terms = requirement.terms.into_iter().map(|term| term.tests.into_iter().map(test).collect());
            Ok(Requirement { about: Name::one_line(&requirement.about), terms: terms.collect::<Result<_, Invalid>>()? })
        };
        let toleration = |v1::Toleration { key, value, effect }| {
            let [key, value, effect] = [key, value, effect].map(|text| text.map(Name::from));
            Toleration { key, value, effect }
        };
        Ok(Self {
            requirements: sent.requirements.into_iter().map(requirement).collect::<Result<_, Invalid>>()?,
            tolerations: sent.tolerations.into_iter().map(toleration).collect(),
            resources: resources(sent.resources),
        })
    }
}

impl From<&Constraints> for v1::Constraints {
    fn from(constraints: &Constraints) -> Self {
        let test = |test: &LabelTest| {
            let (operator, values) = test.operator.spell();
            v1::LabelTest { key: test.key.to_string(), operator: operator.to_owned(), values }
        };
        let requirement = |requirement: &Requirement| v1::Requirement {
            about: requirement.about.to_string(),
            terms: requirement
                .terms
                .iter()
                .map(|term| v1::requirement::Term { tests: term.iter().map(test).collect() })
                .collect(),
        };
        let toleration = |Toleration { key, value, effect }: &Toleration| {
            let [key, value, effect] = [key, value, effect].map(|text| text.as_deref().map(str::to_owned));
            v1::Toleration { key, value, effect }
        };
        Self {
            requirements: constraints.requirements.iter().map(requirement).collect(),
            tolerations: constraints.tolerations.iter().map(toleration).collect(),
            resources: amounts(&constraints.resources),
        }
    }
}

impl From<v1::Bridged> for Bridged {
    fn from(sent: v1::Bridged) -> Self {
        let taint = |taint: v1::Taint| Taint {
            key: Name::one_line(&taint.key),
            value: taint.value.into(),
            effect: taint.effect.into(),
        };
        let guest = |(pod, gpus): (String, u32)| (Name::one_line(&pod), gpus.min(GpuSet::CAPACITY as u32) as u8);
        Self {
            taints: sent.taints.into_iter().map(taint).collect(),
            resources: resources(sent.resources),
            guests: sent.guests.into_iter().map(guest).collect(),
            interruption: name(sent.interruption),
        }
    }
}

impl From<&Bridged> for v1::Bridged {
    fn from(node: &Bridged) -> Self {
        let taint = |taint: &Taint| v1::Taint {
            key: taint.key.to_string(),
            value: taint.value.to_string(),
            effect: taint.effect.to_string(),
        };
        Self {
            taints: node.taints.iter().map(taint).collect(),
            resources: amounts(&node.resources),
            guests: node.guests.iter().map(|(pod, gpus)| (pod.to_string(), (*gpus).into())).collect(),
            interruption: text(&node.interruption),
        }
    }
}

impl From<v1::Origin> for Origin {
    fn from(v1::Origin { cluster, namespace, workload, family, key, revision }: v1::Origin) -> Self {
        let [cluster, namespace, workload, family, key] = [cluster, namespace, workload, family, key].map(Name::from);
        Self { cluster, namespace, workload, family, key, revision }
    }
}

impl From<&Origin> for v1::Origin {
    fn from(Origin { cluster, namespace, workload, family, key, revision }: &Origin) -> Self {
        let [cluster, namespace, workload, family, key] =
            [cluster, namespace, workload, family, key].map(ToString::to_string);
        Self { cluster, namespace, workload, family, key, revision: *revision }
    }
}

impl From<&Pod> for v1::Pod {
    fn from(pod: &Pod) -> Self {
        Self { name: pod.name.to_string(), uid: pod.uid.to_string() }
    }
}

impl From<Pods> for v1::Pods {
    fn from(pods: Pods) -> Self {
        match pods {
            Pods::Ready => Self::Ready,
            Pods::Awaited => Self::Awaited,
            Pods::Shielded => Self::Shielded,
        }
    }
}

impl From<v1::Devices> for Devices {
    fn from(mut sent: v1::Devices) -> Self {
        sent.uuids.truncate(GpuSet::CAPACITY + 1);
        let positions =
            |held: &[String]| held.iter().filter_map(|uuid| sent.uuids.iter().position(|own| own == uuid)).collect();
        let held = sent.holders.iter().map(|holder| (Name::one_line(&holder.pod), positions(&holder.uuids)));
        Self { held: held.take(GpuSet::CAPACITY).collect(), uuids: names(sent.uuids) }
    }
}

fn pod_job(job: v1::PodJob, config: &Config) -> Result<Sighting, Invalid> {
    let mut sent = job.spec.unwrap_or_default();
    let origin = Origin::from(sent.origin.take().unwrap_or_default());
    let constraints: Vec<_> = sent.roles.iter_mut().map(|role| role.constraints.take()).collect();
    let mut spec: JobSpec = super::spec::read(sent)?.spec;
    let demand = spec.demand.make_mut();
    for (role, constraints) in demand.roles.iter_mut().zip(constraints) {
        role.constraints = Some(Constraints::try_from(constraints.unwrap_or_default())?.into());
    }
    (demand.runtime, demand.cluster, demand.never_preempts) =
        (Some(Runtime::Pod), Some(origin.cluster.clone()), job.never_preempts);
    spec.team = config.team_for(&origin, job.queue.as_deref(), job.queue_is_binding)?;
    (spec.priority, spec.origin) = (spec.priority.min(config.max_priority(&spec.team)), Some(Box::new(origin)));
    // It would be refused again and again, and each time be in the log for good.
    spec.check().and_then(|()| config.check_job(&spec))?;
    Ok(match job.job {
        Some(id) => Sighting::Revise(JobId(id), Box::new(spec)),
        None => Sighting::Submit(Box::new(spec)),
    })
}

fn hitch(sent: v1::Hitch) -> Sighting {
    // A kubelet gives the cause last, after the image's name several times over.
    const CHARACTERS_KEPT: usize = 600;
    let kept: String = sent.message.chars().take(CHARACTERS_KEPT).collect();
    let (reason, message) = (Name::one_line(&sent.reason), Name::from(kept.replace(char::is_control, " ")));
    let hitch = (!sent.reason.is_empty()).then(|| Box::new(muster_ledger::Hitch { reason, message }));
    Sighting::Hitch(sent.worker.unwrap_or_default().into(), hitch)
}

/// `config` says which team a namespace's pods belong to.
pub fn sighting(sent: v1::Sighting, config: &Config) -> Result<Sighting, Invalid> {
    Ok(match sent.kind.ok_or_else(|| Invalid::new("kind", "is missing, or newer than this server"))? {
        Kind::Node(node) => {
            let spec = NodeSpec::try_from(node)?;
            spec.check().map(|()| Sighting::Node(Box::new(spec)))?
        }
        Kind::NodeGone(node) => Sighting::NodeGone(node.into()),
        Kind::Job(job) => pod_job(job, config)?,
        Kind::Pods(news) => {
            let pods = [Pods::Awaited, Pods::Shielded].into_iter().find(|pods| news.pods() == (*pods).into());
            Sighting::Pods(JobId(news.job), pods.unwrap_or(Pods::Ready))
        }
        Kind::Withdrawal(withdrawal) => {
            let ending = match withdrawal.state() {
                v1::JobState::Succeeded => Ending::Succeeded,
                v1::JobState::Failed => Ending::Failed,
                _ => Ending::Cancelled,
            };
            Sighting::Withdraw(JobId(withdrawal.job), ending, Name::one_line(&withdrawal.reason))
        }
        Kind::Claim(claim) => {
            let v1::Pod { name, uid } = claim.pod.unwrap_or_default();
            Sighting::Claim(
                claim.worker.unwrap_or_default().into(),
                Pod { name: Name::one_line(&name), uid: uid.into() },
            )
        }
        Kind::Hitch(seen) => hitch(seen),
        Kind::Report(report) => Sighting::Report(report.try_into()?),
    })
}
