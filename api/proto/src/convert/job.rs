//! A job and its attempts, on their way out.

use muster_ledger::{Attempt, Ending, Exit, Job, JobState, State, StopCause, Time, Worker};

use super::text;
use crate::v1;

impl From<JobState> for v1::JobState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Queued => Self::Queued,
            JobState::Held => Self::Held,
            JobState::Running => Self::Running,
            JobState::Stopping => Self::Stopping,
            JobState::Unknown => Self::Unknown,
            JobState::Ended(Ending::Succeeded) => Self::Succeeded,
            JobState::Ended(Ending::Failed) => Self::Failed,
            JobState::Ended(Ending::Cancelled) => Self::Cancelled,
        }
    }
}

/// `state` gives the nodes' names.
pub fn job(job: &Job, state: &State) -> v1::Job {
    let checkpoint = |saved: &muster_ledger::Checkpoint| v1::Checkpoint {
        path: saved.path.to_string(),
        attempt: saved.attempt,
        time: saved.at.as_seconds(),
    };
    let array = |array: &muster_ledger::Array| v1::ArrayStatus {
        size: array.size,
        limit: array.limit,
        succeeded: array.succeeded,
        failed: array.failed,
        cancelled: array.cancelled,
    };
    v1::Job {
        id: job.id.0,
        name: job.spec.name.to_string(),
        state: v1::JobState::from(state.state_of(job)).into(),
        team: job.spec.team.to_string(),
        user: job.owner.to_string(),
        priority: job.priority,
        gpus: job.spec.demand.charge().as_gpus(),
        submitted: job.submitted.as_seconds(),
        ended: job.end.as_ref().map(|end| end.at.as_seconds()),
        message: job.end.as_ref().map(|end| text(&end.reason)).unwrap_or_default(),
        attempts: job.attempts.iter().map(|one| attempt(one, state)).collect(),
        checkpoints: job.checkpoints.iter().map(checkpoint).collect(),
        progress: None,
        awaiting: job.awaiting.iter().map(|dependency| dependency.job.0).collect(),
        array_id: job.member.map(|member| member.array.0),
        array_index: job.member.map(|member| member.index),
        array: job.array.as_deref().map(array),
        service: super::service::status(job, state),
        replica: super::service::replica(job, state),
        spec: Some((&*job.spec).into()),
        unix_user: text(&job.spec.launch.unpack().account.map(|account| account.user)),
        redacted: false,
        in_doubt: job.in_doubt,
        snoozed_until: job.snoozed_until.map(Time::as_seconds),
        reclaim_at: job.reclaim_at(state.config()).map(Time::as_seconds),
        waiting_since: job.waiting_since(Time::NEVER).map(Time::as_seconds),
        delay: job.describe_delay().unwrap_or_default(),
        delay_detail: text(&job.laggard().and_then(|(_, worker)| worker.hitch.as_ref()).map(|hitch| &hitch.message)),
    }
}

/// What those outside the job's team may see: its size and its course, and nothing of its work.
pub fn redact(mut job: v1::Job) -> v1::Job {
    if let Some(spec) = &mut job.spec {
        (spec.command, spec.directory, spec.checkpoint_dir, spec.secrets) = Default::default();
        (spec.image, spec.container, spec.labels) = Default::default();
        (spec.stage_in, spec.stage_out, spec.dataset) = Default::default();
        spec.service.iter_mut().for_each(|service| service.ready = None);
        spec.roles.iter_mut().for_each(|role| (role.command, role.constraints) = Default::default());
    }
    job.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.path.clear());
    job.attempts.iter_mut().flat_map(|attempt| &mut attempt.resumed_from).for_each(String::clear);
    job.attempts.iter_mut().flat_map(|attempt| &mut attempt.findings).for_each(|finding| finding.evidence.clear());
    job.attempts.iter_mut().filter(|attempt| attempt.blame != "node").for_each(|attempt| attempt.cause.clear());
    v1::Job { progress: None, delay_detail: String::new(), redacted: true, ..job }
}

fn attempt_state(attempt: &Attempt) -> v1::AttemptState {
    use v1::AttemptState as Is;
    match (attempt.is_live(), attempt.cause()) {
        (true, None) if attempt.is_adrift() => Is::Unknown,
        (true, None) => Is::Running,
        (true, Some(_)) => Is::Stopping,
        (false, None) => Is::Succeeded,
        (false, Some(StopCause::Preempted { .. })) => Is::Preempted,
        (false, Some(StopCause::Cancelled)) => Is::Cancelled,
        (false, Some(StopCause::TimeLimit)) => Is::TimedOut,
        (false, Some(StopCause::WorkerFailed { .. })) => Is::Failed,
        (false, Some(StopCause::NodeLost)) => Is::Lost,
        (false, Some(StopCause::HardwareFault(_))) => Is::HardwareFault,
        (false, Some(StopCause::Refused)) => Is::Refused,
        (false, Some(StopCause::Moved(_))) => Is::Moved,
        (false, Some(StopCause::Idle)) => Is::Reclaimed,
        (false, Some(StopCause::Hung)) => Is::Hung,
    }
}

fn attempt(attempt: &Attempt, state: &State) -> v1::Attempt {
    let worker = |(rank, worker): (usize, &Worker)| v1::Worker {
        rank: rank as u32,
        node: state.node_name(worker.slot.node).to_owned(),
        gpus: worker.slot.gpus.iter().map(|gpu| gpu as u32).collect(),
        emulated: state.node(worker.slot.node).is_some_and(|node| node.spec.emulated),
        started: worker.running,
        pod: text(&worker.pod.as_ref().map(|pod| &pod.name)),
        ended: worker.exit.is_some(),
        exit_code: if let Some(Exit::Code(code)) = worker.exit {
            Some(code)
        } else {
            (worker.exit == Some(Exit::Obeyed)).then_some(0)
        },
        signal: if let Some(Exit::Signal(signal)) = worker.exit { Some(signal) } else { None },
    };
    let phase =
        |name, from: Time, to: Option<Time>| v1::Phase { name, from: from.as_seconds(), to: to.map(Time::as_seconds) };
    let (cause, blame) = attempt.cause_and_blame().unwrap_or_default();
    v1::Attempt {
        cause: cause.to_owned(),
        blame: blame.to_owned(),
        number: attempt.number,
        state: attempt_state(attempt).into(),
        message: attempt.describe_stop().unwrap_or_default(),
        started: attempt.started.as_seconds(),
        ended: attempt.ended.map(Time::as_seconds),
        workers: attempt.workers.iter().enumerate().map(worker).collect(),
        borrowed: attempt.borrowed,
        preempted_by: if let Some(StopCause::Preempted { by, .. }) = attempt.cause() { Some(by.0) } else { None },
        resumed_from: attempt.resume_from.as_ref().map(ToString::to_string),
        refunded: attempt.refunded.as_seconds(),
        findings: attempt
            .findings
            .iter()
            .map(|finding| v1::Finding {
                kind: finding.kind.to_string(),
                evidence: finding.evidence.to_string(),
                since: finding.since.as_seconds(),
            })
            .collect(),
        gpu_seconds_measured: attempt.metered.measured.as_seconds(),
        gpu_seconds_busy: attempt.metered.busy.as_seconds(),
        phases: [phase("queued".to_owned(), attempt.queued, Some(attempt.started))]
            .into_iter()
            .chain(attempt.timeline().map(|(name, from, to)| phase(name.to_string(), from, to)))
            .collect(),
    }
}
