//! What the log holds.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use crate::{
    AttemptId, ClusterId, ConfigChange, Environment, Exit, Ground, Incarnation, JobId, Name, NodeSpec, Role, Slot,
    Submission, Time, WorkerId,
};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Entry {
    #[n(0)]
    pub time: Time,
    #[n(1)]
    pub principal: Principal,
    /// Makes a retry safe: the same id from the same principal gets the first answer again.
    #[n(2)]
    pub request_id: Option<Name>,
    #[n(3)]
    pub command: Command,
}

impl Entry {
    pub fn new(time: Time, principal: Principal, command: Command) -> Self {
        Self { time, principal, request_id: None, command }
    }
}

/// Who caused an entry.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Principal {
    #[n(0)]
    Leader,
    #[n(1)]
    User(#[n(0)] Name),
    #[n(2)]
    Executor(#[n(0)] Name),
}

impl Principal {
    pub fn name(&self) -> Name {
        match self {
            Self::Leader => "muster".into(),
            Self::User(name) => name.clone(),
            Self::Executor(name) => format!("node/{name}").into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum Command {
    /// A leader's first entry. The very first names the cluster.
    #[n(0)]
    Begin {
        #[n(0)]
        cluster: ClusterId,
        #[n(1)]
        rules: u32,
        #[n(2)]
        replica: u64,
    },
    #[n(1)]
    Submit(#[n(0)] Batch),
    #[n(2)]
    Cancel(#[n(0)] JobId),
    #[n(3)]
    Amend {
        #[n(0)]
        job: JobId,
        #[n(1)]
        priority: Option<i32>,
        #[n(2)]
        held: Option<bool>,
    },
    #[n(4)]
    Configure(#[n(0)] ConfigChange),
    #[n(5)]
    Register(#[n(0)] Box<Registration>),
    #[n(6)]
    NodeLost(#[n(0)] Name),
    #[n(7)]
    DeclareDead(#[n(0)] Name),
    /// Says that a GPU, or with none the node, is unfit for a reason, or with none fit again.
    #[n(8)]
    Verdict {
        #[n(0)]
        node: Name,
        #[n(1)]
        gpu: Option<u8>,
        #[n(2)]
        unfit: Option<Name>,
    },
    #[n(9)]
    Report {
        #[n(0)]
        node: Name,
        #[n(1)]
        incarnation: Incarnation,
        #[n(2)]
        reports: Vec<Report>,
    },
    /// Each decision is accepted or rejected alone.
    #[n(10)]
    Plan(#[n(0)] Vec<Decision>),
    /// These attempts have reached their time limits.
    #[n(11)]
    Expire(#[n(0)] Vec<AttemptId>),
}

/// Jobs that are accepted together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Batch {
    #[n(0)]
    pub jobs: Vec<Submission>,
    /// The environment that the jobs inherit, unless it is already stored.
    #[n(1)]
    pub environment: Option<Environment>,
    /// Whether each dependency that has left the state succeeded. `apply` reads no disk, so the proposer looks it up.
    #[n(2)]
    pub succeeded: BTreeMap<JobId, bool>,
}

impl Batch {
    pub fn of(jobs: impl IntoIterator<Item = Submission>) -> Self {
        Self { jobs: jobs.into_iter().collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Registration {
    #[n(0)]
    pub spec: NodeSpec,
    #[n(1)]
    pub incarnation: Incarnation,
    /// Every worker that the executor has on record, running or with an outcome to report.
    #[n(2)]
    pub workers: Vec<KnownWorker>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct KnownWorker {
    #[n(0)]
    pub id: WorkerId,
    /// UUIDs.
    #[n(1)]
    pub gpus: Vec<Name>,
    #[n(2)]
    pub size: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Report {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub news: News,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum News {
    #[n(0)]
    Started {
        #[n(0)]
        port: Option<u16>,
    },
    #[n(1)]
    Checkpoint {
        #[n(0)]
        path: Name,
        /// Where the report ends in the worker's report file.
        #[n(1)]
        offset: u64,
    },
    #[n(2)]
    Ended(#[n(0)] Exit),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum Decision {
    #[n(0)]
    Start {
        #[n(0)]
        attempt: AttemptId,
        #[n(1)]
        slots: Vec<Slot>,
        #[n(2)]
        borrowed: bool,
        #[n(3)]
        backfill_for: Option<JobId>,
    },
    /// Stops the victims, and holds `slots` for the job until they are gone.
    #[n(1)]
    Preempt {
        #[n(0)]
        job: JobId,
        #[n(1)]
        slots: Vec<Slot>,
        #[n(2)]
        victims: Vec<Victim>,
    },
    #[n(2)]
    DropHold(#[n(0)] JobId),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Victim {
    #[n(0)]
    pub attempt: AttemptId,
    #[n(1)]
    pub ground: Ground,
    /// Room to hold for a victim that is only being moved.
    #[n(2)]
    pub move_to: Option<Vec<Slot>>,
}

impl Decision {
    /// The jobs that it would change.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        let (job, victims) = match self {
            Self::Start { attempt, .. } => (attempt.job, [].as_slice()),
            Self::Preempt { job, victims, .. } => (*job, victims.as_slice()),
            Self::DropHold(job) => (*job, [].as_slice()),
        };
        std::iter::once(job).chain(victims.iter().map(|victim| victim.attempt.job))
    }
}
