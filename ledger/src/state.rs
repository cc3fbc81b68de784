//! Everything that the log has led to, apart from jobs that have ended.

use std::fmt;
use std::ops::RangeBounds;

use imbl::{HashMap, OrdMap, OrdSet};
use minicbor::{Decode, Encode};

use crate::table::{Table, hash_of};
use crate::{
    Array, ClusterId, Config, ContentId, Demand, Environment, Job, JobId, JobState, Load, MilliGpus, Name, Node,
    NodeId, Shared, Time, Usage, WorkerId,
};

/// Copies are cheap: they share all that neither has changed since.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub(crate) header: Header,
    pub(crate) config: Shared<Config>,
    pub(crate) config_hash: u64,
    pub(crate) jobs: Table<JobId, Job>,
    pub(crate) nodes: Table<NodeId, Node>,
    pub(crate) environments: Table<ContentId, Environment>,
    pub(crate) requests: Table<ContentId, Request>,
    /// By team and user.
    pub(crate) usage: Table<(Name, Name), Usage>,
    pub(crate) derived: Derived,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Header {
    #[n(0)]
    pub cluster: Option<ClusterId>,
    #[n(1)]
    pub rules: u32,
    #[n(2)]
    pub time: Time,
    #[n(3)]
    pub last_job: JobId,
    #[n(4)]
    pub requests_seen: u64,
    /// Environments that lost their last job, oldest first. A few are kept, as the next job often has the same one.
    #[n(5)]
    pub idle_environments: Vec<ContentId>,
}

/// The answer to a request, kept in case it is sent again.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Request {
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub at: Time,
    #[n(2)]
    pub fingerprint: u64,
    #[n(3)]
    pub jobs: Vec<JobId>,
}

/// Indexes that follow from the records. They are neither stored nor hashed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Derived {
    pub node_ids: OrdMap<Name, NodeId>,
    pub loads: OrdMap<NodeId, Load>,
    /// Workers that have not ended, lost ones included.
    pub residents: OrdSet<(NodeId, WorkerId)>,
    /// A job, and one that awaits it.
    pub dependents: OrdSet<(JobId, JobId)>,
    pub request_order: OrdMap<u64, ContentId>,
    /// These four count the live jobs that use each key. They are only ever looked up, so their order cannot matter.
    pub demands: HashMap<Shared<Demand>, u32>,
    pub environment_users: HashMap<ContentId, u32>,
    pub team_jobs: HashMap<Name, u32>,
    pub owners: HashMap<Name, u32>,
}

/// Replicas that have applied the same entries have the same digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub u64);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl State {
    pub fn cluster(&self) -> Option<ClusterId> {
        self.header.cluster
    }

    /// The time of the last entry.
    pub fn time(&self) -> Time {
        self.header.time
    }

    /// The highest id given out so far.
    pub fn last_job(&self) -> JobId {
        self.header.last_job
    }

    pub fn config(&self) -> &Shared<Config> {
        &self.config
    }

    pub fn job(&self, id: JobId) -> Option<&Shared<Job>> {
        self.jobs.get(&id)
    }

    pub fn jobs(&self, ids: impl RangeBounds<JobId>) -> impl DoubleEndedIterator<Item = &Shared<Job>> {
        self.jobs.range(ids)
    }

    /// A job's own state, except that an array is running once any of its members has run.
    pub fn state_of(&self, job: &Job) -> JobState {
        let under_way = |array: &Array| {
            let admitted = job.members().into_iter().flat_map(|members| self.jobs(members)).take(array.active as usize);
            array.succeeded + array.failed > 0 || admitted.into_iter().any(|member| !member.attempts.is_empty())
        };
        match job.state() {
            JobState::Queued if job.array.as_deref().is_some_and(under_way) => JobState::Running,
            state => state,
        }
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    pub fn node(&self, id: NodeId) -> Option<&Shared<Node>> {
        self.nodes.get(&id)
    }

    pub fn node_named(&self, name: &str) -> Option<&Shared<Node>> {
        self.node(*self.derived.node_ids.get(name)?)
    }

    /// Nodes are never forgotten, so every id that the ledger has handed out has a name.
    pub fn node_name(&self, id: NodeId) -> &str {
        self.node(id).map_or("", |node| &node.spec.name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Shared<Node>> {
        self.nodes.range(..)
    }

    pub fn load(&self, node: NodeId) -> Load {
        self.derived.loads.get(&node).cloned().unwrap_or_default()
    }

    /// The workers placed on a node that are not known to have ended.
    pub fn workers_on(&self, node: NodeId) -> impl Iterator<Item = WorkerId> {
        let first = crate::AttemptId { job: JobId(0), number: 0 }.worker(0);
        self.derived.residents.range((node, first)..).take_while(move |(at, _)| *at == node).map(|(_, worker)| *worker)
    }

    pub fn environment(&self, id: ContentId) -> Option<&Shared<Environment>> {
        self.environments.get(&id)
    }

    /// The GPUs that a team's own workers hold.
    pub fn held_by(&self, team: &Name) -> MilliGpus {
        // No name holds a NUL, so this key lies just past the team's last user.
        let next = Name::from(format!("{team}\0"));
        self.usage.range((team.clone(), Name::default())..(next, Name::default())).map(|usage| usage.held).sum()
    }

    /// Past use by team and user.
    pub fn usages(&self) -> impl Iterator<Item = (&Name, &Name, &Usage)> {
        self.usage.iter().map(|((team, user), usage)| (team, user, &**usage))
    }

    pub fn digest(&self) -> Digest {
        self.sum(false)
    }

    /// Makes `apply` cheaper and [`Self::digest`] a recount, which suits a simulation.
    pub fn stop_keeping_digest(&mut self) {
        self.jobs.stop_summing();
        self.usage.stop_summing();
    }

    /// The digest worked out from every record, to check the running one against.
    pub fn recount(&self) -> Digest {
        self.sum(true)
    }

    fn sum(&self, recount: bool) -> Digest {
        let parts = [
            hash_of(&self.header),
            if recount { config_hash(&self.config) } else { self.config_hash },
            self.jobs.sum(recount),
            self.nodes.sum(recount),
            self.environments.sum(recount),
            self.requests.sum(recount),
            self.usage.sum(recount),
        ];
        Digest(parts.into_iter().fold(0, u64::wrapping_add))
    }

    pub(crate) fn set_config(&mut self, config: Config) {
        self.config_hash = config_hash(&config);
        self.config = config.into();
    }
}

fn config_hash(config: &Config) -> u64 {
    if *config == Config::default() { 0 } else { hash_of(config) }
}

/// Adds a user of `key`, and returns the copy of it that all users share.
fn retain<K: std::hash::Hash + Eq + Clone>(counts: &mut HashMap<K, u32>, key: &K) -> K {
    let shared = counts.get_key_value(key).map_or(key, |(stored, _)| stored).clone();
    *counts.entry(shared.clone()).or_insert(0) += 1;
    shared
}

/// Removes a user of `key`, and returns whether it was the last.
fn release<K: std::hash::Hash + Eq + Clone>(counts: &mut HashMap<K, u32>, key: &K) -> bool {
    let last = counts.get_mut(key).is_some_and(|count| {
        *count -= 1;
        *count == 0
    });
    if last {
        counts.remove(key);
    }
    last
}

impl Derived {
    /// Indexes a job that enters the state, and makes it share what other jobs already hold.
    pub fn add_job(&mut self, job: &mut Job) {
        let demand = retain(&mut self.demands, &job.spec.demand);
        let team = retain(&mut self.team_jobs, &job.spec.team);
        job.owner = retain(&mut self.owners, &job.owner);
        // An array's members share their whole spec already.
        if job.member.is_none() {
            let spec = job.spec.make_mut();
            (spec.demand, spec.team) = (demand, team);
        }
        if let Some(environment) = &job.spec.inherited {
            retain(&mut self.environment_users, environment);
        }
        self.dependents.extend(job.awaiting.iter().map(|dependency| (dependency.job, job.id)));
    }

    /// Returns the job's environment if no other job uses it.
    pub fn remove_job(&mut self, job: &Job) -> Option<ContentId> {
        release(&mut self.demands, &job.spec.demand);
        release(&mut self.team_jobs, &job.spec.team);
        release(&mut self.owners, &job.owner);
        for dependency in &job.awaiting {
            self.dependents.remove(&(dependency.job, job.id));
        }
        job.spec.inherited.filter(|environment| release(&mut self.environment_users, environment))
    }

    pub fn load_mut(&mut self, node: NodeId) -> &mut Load {
        self.loads.entry(node).or_default()
    }
}
