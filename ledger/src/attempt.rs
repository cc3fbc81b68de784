//! One run of a job.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::{Finding, GpuSet, Hitch, Inquest, JobId, Metered, Name, NodeId, Phase, Pod, Span, Stint, Time};

/// The room of one worker. A gang's placement is a list of them, in order of rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Slot {
    #[n(0)]
    pub node: NodeId,
    #[n(1)]
    pub gpus: GpuSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Attempt {
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub started: Time,
    #[n(2)]
    pub workers: Vec<Worker>,
    /// Where the gang meets. The first worker's executor picks it, and the others wait to hear it.
    #[n(3)]
    pub port: Option<u16>,
    #[n(4)]
    pub resume_from: Option<Name>,
    /// The attempt uses room that is reserved for this job, and gives way when that is due.
    #[n(5)]
    pub backfill_for: Option<JobId>,
    /// No quota covered it when it started.
    #[n(6)]
    pub borrowed: bool,
    #[n(7)]
    pub stop: Option<Stop>,
    #[n(8)]
    pub ended: Option<Time>,
    /// Run time that was thrown away through no fault of the job's, and is not charged.
    #[n(9)]
    pub refunded: Span,
    /// The job's own, or that of the pool where it was placed.
    #[n(10)]
    pub time_limit: Option<Span>,
    #[n(11)]
    pub findings: Vec<Finding>,
    #[n(12)]
    pub metered: Metered,
    /// Its hardware has failed, so nothing more that it saves is trusted.
    #[n(13)]
    pub tainted: bool,
    /// The run time whose work was thrown away by a preemption or a fault.
    #[n(14)]
    pub lost: Span,
    #[n(15)]
    pub stints: Vec<Stint>,
    /// When its job began to wait for it.
    #[n(16)]
    pub queued: Time,
    /// When each after the first began.
    #[n(17)]
    pub phases: Vec<(Phase, Time)>,
    #[n(40)]
    pub inquest: Option<Box<Inquest>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Worker {
    #[n(0)]
    pub slot: Slot,
    #[n(1)]
    pub running: bool,
    /// Its node is lost, so nobody knows whether it runs.
    #[n(2)]
    pub lost: bool,
    #[n(3)]
    pub exit: Option<Exit>,
    /// How far into its report file checkpoints have been taken, so that none is taken twice.
    #[n(4)]
    pub reported: u64,
    #[n(5)]
    pub pod: Option<Box<Pod>>,
    #[n(6)]
    pub pulling: bool,
    #[n(7)]
    pub saving: bool,
    /// How many checkpoints it has reported.
    #[n(8)]
    pub saves: u32,
    #[n(9)]
    pub hitch: Option<Box<Hitch>>,
    #[n(90)]
    pub stage: Option<crate::Stage>,
}

impl Worker {
    pub fn holds_room(&self) -> bool {
        self.exit.is_none() && !self.lost
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Exit {
    #[n(0)]
    Code(#[n(0)] i32),
    #[n(1)]
    Signal(#[n(0)] i32),
    /// The attempt was stopped before this worker's process began.
    #[n(2)]
    NeverStarted,
    /// The executor would not take the placement.
    #[n(3)]
    Refused(#[n(0)] Name),
    /// It went with its node, or its machine shut down.
    #[n(4)]
    Lost,
    /// Exit code 0 after the stop signal, which does not say that its work is done.
    #[n(5)]
    Obeyed,
    /// Someone else removed its pod.
    #[n(6)]
    Deleted,
    /// Its node's stage-in or stage-out failed, as this says.
    #[n(90)]
    Unstaged(#[n(0)] Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Stop {
    #[n(0)]
    pub at: Time,
    #[n(1)]
    pub cause: StopCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum StopCause {
    #[n(0)]
    Preempted {
        #[n(0)]
        by: JobId,
        #[n(1)]
        ground: Ground,
    },
    #[n(1)]
    Cancelled,
    #[n(2)]
    TimeLimit,
    #[n(3)]
    WorkerFailed {
        #[n(0)]
        rank: u32,
    },
    #[n(4)]
    NodeLost,
    #[n(5)]
    HardwareFault(#[n(0)] Name),
    #[n(6)]
    Refused,
    /// Its node is to be emptied, for this reason.
    #[n(7)]
    Moved(#[n(0)] Name),
    #[n(8)]
    Idle,
    #[n(9)]
    Hung,
}

/// The sharing rule that allowed a preemption.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Ground {
    #[n(0)]
    Priority,
    #[n(1)]
    Reclaim,
    #[n(2)]
    FairShare,
    #[n(3)]
    ShortWork,
    #[n(4)]
    Reservation,
    #[n(5)]
    Defragment,
    /// The attempt had lost a node, so its other workers were getting nowhere.
    #[n(6)]
    Adrift,
}

impl Attempt {
    pub fn is_live(&self) -> bool {
        self.ended.is_none()
    }

    /// It has lost a worker, and has not been given up.
    pub fn is_adrift(&self) -> bool {
        self.stop.is_none() && self.workers.iter().any(|worker| worker.lost && worker.exit.is_none())
    }

    pub fn cause(&self) -> Option<&StopCause> {
        self.stop.as_ref().map(|stop| &stop.cause)
    }

    pub fn finding(&self, kind: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| *finding.kind == *kind)
    }

    pub fn run_time(&self, now: Time) -> Span {
        self.ended.unwrap_or(now) - self.started
    }

    /// How it ended or is ending, in words.
    pub fn describe_stop(&self) -> Option<String> {
        let cause = self.cause()?;
        let exit = match cause {
            StopCause::WorkerFailed { rank } => {
                self.workers.get(*rank as usize).and_then(|worker| worker.exit.as_ref())
            }
            StopCause::Refused => {
                self.workers.iter().flat_map(|worker| &worker.exit).find(|exit| matches!(exit, Exit::Refused(_)))
            }
            _ => None,
        };
        Some(exit.map_or_else(|| cause.to_string(), |exit| format!("{cause}: {exit}")))
    }
}

impl StopCause {
    /// The hardware let the job down.
    pub fn displaces(&self) -> bool {
        matches!(self, Self::NodeLost | Self::HardwareFault(_) | Self::Moved(_))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::Obeyed => f.write_str("exit code 0, after the stop signal"),
            Self::Deleted => f.write_str("its pod was deleted"),
            Self::NeverStarted => f.write_str("never started"),
            Self::Refused(reason) | Self::Unstaged(reason) => f.write_str(reason),
            Self::Lost => f.write_str("lost with its node"),
        }
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preempted { by, ground } => write!(f, "preempted by job {by}, {ground}"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::TimeLimit => f.write_str("reached its time limit"),
            Self::WorkerFailed { rank } => write!(f, "worker {rank} failed"),
            Self::NodeLost => f.write_str("lost a node"),
            Self::HardwareFault(reason) => write!(f, "hardware fault: {reason}"),
            Self::Refused => f.write_str("a node refused it"),
            Self::Moved(reason) => write!(f, "moved: {reason}"),
            Self::Idle => f.write_str("idle; `muster release` runs it again"),
            Self::Hung => f.write_str("it hung"),
        }
    }
}

impl fmt::Display for Ground {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Priority => "which has a higher priority",
            Self::Reclaim => "whose team took back GPUs that it had lent",
            Self::FairShare => "whose team had less than its share of the spare GPUs",
            Self::ShortWork => "which had used less GPU time",
            Self::Reservation => "for which its room was reserved",
            Self::Defragment => "to move it and free room in one piece",
            Self::Adrift => "after it had lost a node",
        })
    }
}
