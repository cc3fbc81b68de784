//! What an entry changed. Events feed the scheduler's indexes, watchers and the audit trail.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use crate::{Cordon, Ending, Exit, Hook, JobId, Name, NodeId, Pods, Span, StopCause, Time, Verdict, WhenSpent};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Event {
    #[n(0)]
    Job(#[n(0)] JobId, #[n(1)] JobEvent),
    #[n(1)]
    Node(#[n(0)] NodeId, #[n(1)] NodeEvent),
    #[n(2)]
    Configured,
    #[n(3)]
    LeaderBegan(#[n(0)] u64),
    #[n(4)]
    Audited(#[n(0)] Deed),
    /// These are now the teams that spent budgets restrain.
    #[n(5)]
    Restrained(#[n(0)] BTreeMap<Name, WhenSpent>),
}

/// Something that only the audit trail needs to know of.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Deed {
    #[n(0)]
    pub kind: Name,
    #[n(1)]
    pub message: Name,
}

impl Deed {
    pub fn new(kind: &str, message: impl ToString) -> Self {
        Self { kind: kind.into(), message: message.to_string().into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum JobEvent {
    #[n(0)]
    Submitted,
    #[n(1)]
    Amended {
        #[n(0)]
        priority: Option<i32>,
        #[n(1)]
        held: Option<bool>,
    },
    /// Its dependencies have ended, or its array has let it into the queue.
    #[n(2)]
    Unblocked,
    #[n(3)]
    RoomHeld,
    #[n(4)]
    HoldDropped,
    #[n(5)]
    Placed {
        #[n(0)]
        attempt: u32,
        #[n(1)]
        nodes: Vec<NodeId>,
        #[n(2)]
        borrowed: bool,
    },
    #[n(6)]
    WorkerStarted(#[n(0)] u32),
    #[n(7)]
    WorkerEnded(#[n(0)] u32, #[n(1)] Exit),
    #[n(8)]
    WorkerLost(#[n(0)] u32),
    #[n(9)]
    WorkerFound(#[n(0)] u32),
    #[n(10)]
    Checkpointed(#[n(0)] Name),
    #[n(11)]
    Stopping(#[n(0)] StopCause),
    #[n(12)]
    Requeued {
        #[n(0)]
        not_before: Option<Time>,
    },
    #[n(13)]
    Ended(#[n(0)] Ending, #[n(1)] Option<Name>),
    /// With no evidence, it is no longer so.
    #[n(14)]
    Found {
        #[n(0)]
        kind: Name,
        #[n(1)]
        evidence: Option<Name>,
    },
    #[n(15)]
    Snoozed(#[n(0)] Span),
    #[n(16)]
    Pods(#[n(0)] Pods),
    /// This pod is to be the worker.
    #[n(17)]
    Claimed(#[n(0)] u32, #[n(1)] Name),
    /// The worker turns out to be on other GPUs of its node.
    #[n(18)]
    Reseated(#[n(0)] u32),
    /// The reason why this worker's pod cannot start. With none, it no longer has one.
    #[n(19)]
    Hitch(#[n(0)] u32, #[n(1)] Option<Name>),
    /// Each scene is given with its worker's rank.
    #[n(40)]
    Examined {
        #[n(0)]
        attempt: u32,
        #[n(1)]
        scenes: Vec<(u32, crate::Sealed)>,
    },
    #[n(65)]
    Service(#[n(0)] crate::ServiceEvent),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum NodeEvent {
    #[n(0)]
    Registered,
    #[n(1)]
    Lost,
    #[n(2)]
    DeclaredDead,
    #[n(3)]
    Isolated(#[n(0)] Box<Verdict>),
    #[n(4)]
    StrayEnded(#[n(0)] JobId),
    #[n(5)]
    StrayCancelled(#[n(0)] JobId),
    #[n(6)]
    Cleared(#[n(0)] Box<Verdict>),
    /// A verdict that changed nothing.
    #[n(7)]
    Noted {
        #[n(0)]
        verdict: Box<Verdict>,
        #[n(1)]
        withheld: bool,
    },
    #[n(8)]
    Cordoned(#[n(0)] Box<Cordon>),
    #[n(9)]
    Uncordoned(#[n(0)] Option<Name>),
    #[n(10)]
    HookAsked(#[n(0)] Hook),
    #[n(11)]
    HookEnded {
        #[n(0)]
        hook: Hook,
        #[n(1)]
        passed: bool,
        #[n(2)]
        output: Name,
    },
    /// On Kubernetes: its labels, its taints, or who holds what.
    #[n(12)]
    Changed,
    /// It does not say which, since their names are their teams' own.
    #[n(90)]
    DatasetsChanged,
    #[n(75)]
    Window(#[n(0)] crate::Shared<crate::Window>, #[n(1)] crate::WindowChange),
}
