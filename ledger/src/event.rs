//! What an entry changed. Events feed the scheduler's indexes, watchers and the audit trail.

use minicbor::{Decode, Encode};

use crate::{Ending, Exit, JobId, Name, NodeId, StopCause, Time};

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
    Verdict {
        #[n(0)]
        gpu: Option<u8>,
        #[n(1)]
        unfit: Option<Name>,
    },
    #[n(4)]
    StrayEnded(#[n(0)] JobId),
}
