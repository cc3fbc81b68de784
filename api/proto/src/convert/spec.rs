use std::collections::BTreeMap;

use muster_ledger::{
    ArraySpec, Bytes, Demand, Dependency, Environment, Invalid, JobId, JobSpec, Launch, MilliCpus, MilliGpus, Packed,
    Role, Selector, Submission,
};

use super::{name, names, parsed, span, text, texts, thousandths};
use crate::v1;

impl TryFrom<&v1::Role> for Role {
    type Error = Invalid;

    fn try_from(role: &v1::Role) -> Result<Self, Invalid> {
        Ok(Self {
            name: name(role.name.clone()),
            workers: role.workers.max(1),
            gpus: MilliGpus(thousandths("gpus", role.gpus)?),
            cpus: MilliCpus(thousandths("cpus", role.cpus)?),
            memory: Bytes(role.memory_bytes),
        })
    }
}

impl From<&Role> for v1::Role {
    fn from(role: &Role) -> Self {
        let (gpus, cpus) = (role.gpus.as_gpus(), role.cpus.0 as f64 / 1000.0);
        Self {
            name: text(&role.name),
            workers: role.workers,
            gpus,
            cpus,
            memory_bytes: role.memory.0,
            command: Vec::new(),
        }
    }
}

fn selectors(field: &str, texts: &[String]) -> Result<Vec<Selector>, Invalid> {
    texts.iter().map(|text| text.parse().map_err(|error| Invalid::new(field, error))).collect()
}

impl TryFrom<v1::JobSpec> for Submission {
    type Error = Invalid;

    fn try_from(job: v1::JobSpec) -> Result<Self, Invalid> {
        let mut roles: Vec<Role> = job.roles.iter().map(Role::try_from).collect::<Result<_, _>>()?;
        if roles.is_empty() {
            roles.push(Role::new(1, MilliGpus::ONE));
        }
        let mut role_commands = BTreeMap::new();
        for role in job.roles.into_iter().filter(|role| !role.command.is_empty()) {
            let name =
                name(role.name).ok_or_else(|| Invalid::new("roles", "a role with its own command needs a name"))?;
            role_commands.insert(name, role.command);
        }
        let demand = Demand {
            roles,
            models: names(job.models),
            gpu_memory: job.gpu_memory_bytes.map(Bytes),
            mig: name(job.mig),
            pool: name(job.pool),
            cluster: name(job.cluster),
            require: selectors("require", &job.require)?,
            prefer: selectors("prefer", &job.prefer)?,
            min_cuda: parsed("min_cuda", &job.min_cuda)?,
            within: name(job.within),
        };
        let launch = Launch {
            command: job.command,
            directory: name(job.directory),
            env: Environment(job.env),
            stop_signal: parsed("stop_signal", &job.stop_signal)?.unwrap_or_default(),
            signal_to: parsed("signal_to", &job.signal_to)?.unwrap_or_default(),
            checkpoint_dir: name(job.checkpoint_dir),
            role_commands,
        };
        let usual = JobSpec::default();
        let spec = JobSpec {
            name: name(job.name).unwrap_or(usual.name),
            team: name(job.team).unwrap_or(usual.team),
            demand: demand.into(),
            priority: job.priority,
            preempt: parsed("preempt", &job.preempt)?.unwrap_or_default(),
            time_limit: span("time_limit", job.time_limit)?,
            retries: job.retries,
            on_lost: parsed("on_lost", &job.on_lost)?.unwrap_or_default(),
            grace: span("grace", job.grace)?.unwrap_or(usual.grace),
            inherited: None,
            launch: Packed::new(&launch),
        };
        let dependencies =
            |ids: Vec<u64>, must_succeed| ids.into_iter().map(move |id| Dependency { job: JobId(id), must_succeed });
        let after = dependencies(job.after, true).chain(dependencies(job.after_any, false)).collect();
        let submission = Self { spec, array: parsed("array", &job.array)?, after, held: job.hold };
        submission.check().and_then(|()| submission.spec.check_runnable()).map(|()| submission)
    }
}

/// Leaves out the job's own environment variables.
impl From<&JobSpec> for v1::JobSpec {
    fn from(spec: &JobSpec) -> Self {
        let (demand, launch) = (&spec.demand, spec.launch.unpack());
        let role = |role: &Role| {
            let command = role.name.as_ref().and_then(|name| launch.role_commands.get(name));
            v1::Role { command: command.cloned().unwrap_or_default(), ..role.into() }
        };
        Self {
            name: spec.name.to_string(),
            team: spec.team.to_string(),
            command: launch.command.clone(),
            roles: demand.roles.iter().map(role).collect(),
            models: texts(&demand.models),
            gpu_memory_bytes: demand.gpu_memory.map(|memory| memory.0),
            mig: text(&demand.mig),
            pool: text(&demand.pool),
            cluster: text(&demand.cluster),
            require: texts(&demand.require),
            prefer: texts(&demand.prefer),
            min_cuda: text(&demand.min_cuda),
            within: text(&demand.within),
            priority: spec.priority,
            preempt: spec.preempt.to_string(),
            time_limit: spec.time_limit.map(|limit| limit.as_seconds()),
            retries: spec.retries,
            on_lost: spec.on_lost.to_string(),
            grace: Some(spec.grace.as_seconds()),
            stop_signal: launch.stop_signal.to_string(),
            signal_to: launch.signal_to.to_string(),
            directory: text(&launch.directory),
            checkpoint_dir: text(&launch.checkpoint_dir),
            ..Self::default()
        }
    }
}

impl From<Submission> for v1::JobSpec {
    fn from(Submission { spec, array, after, held }: Submission) -> Self {
        let ids = |must_succeed| {
            after.iter().filter(|other| other.must_succeed == must_succeed).map(|other| other.job.0).collect()
        };
        let spelled = |ArraySpec { indices, limit }| {
            texts(&indices).join(",") + &limit.map(|limit| format!("%{limit}")).unwrap_or_default()
        };
        let array = array.map(spelled).unwrap_or_default();
        Self {
            env: spec.launch.unpack().env.0,
            array,
            after: ids(true),
            after_any: ids(false),
            hold: held,
            ..(&spec).into()
        }
    }
}
