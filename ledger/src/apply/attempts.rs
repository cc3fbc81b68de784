//! An attempt's way from running to its end, and what the job does next.

use super::Step;
use crate::{
    Attempt, AttemptId, Checkpoint, Ending, Exit, Job, JobEvent, JobId, MAX_PATH_BYTES, MilliGpus, Name, News, NodeId,
    OnLost, Preempt, Report, Span, Stop, StopCause, Time, Usage, Worker, WorkerId,
};

const CHECKPOINTS_KEPT: usize = 3;
const MAX_BACKOFF: Span = Span::minutes(10);
const FALSE_START: Span = Span::seconds(30);
const MAX_REFUND: Span = Span::hours(1);

/// What a job does once an attempt is over.
enum Next {
    End(Ending, Option<Name>),
    Requeue { not_before: Option<Time> },
}

impl Step<'_> {
    /// The worker, if it belongs to its job's live attempt and has not ended.
    pub(super) fn live_worker(&self, id: WorkerId) -> Option<&Worker> {
        let attempt = self.state.job(id.attempt.job)?.live_attempt().filter(|live| live.number == id.attempt.number)?;
        attempt.workers.get(id.rank as usize).filter(|worker| worker.exit.is_none())
    }

    fn update_attempt<R>(&mut self, job: JobId, change: impl FnOnce(&mut Attempt) -> R) -> Option<R> {
        self.state.jobs.update(&job, |job| job.attempts.last_mut().map(change))?
    }

    /// Changes a live worker, and keeps its node's load and its team's use in step.
    pub(super) fn update_worker(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let changed = self.state.jobs.update(&id.attempt.job, |job| {
            let worker = job.attempts.last_mut()?.workers.get_mut(id.rank as usize)?;
            let held = worker.holds_room();
            change(worker);
            Some((held, worker.clone(), job.spec.clone(), job.owner.clone()))
        });
        let Some((held, worker, spec, owner)) = changed.flatten() else { return };
        if worker.exit.is_some() {
            self.state.derived.residents.remove(&(worker.slot.node, id));
        }
        if held != worker.holds_room() {
            let role = spec.demand.role_of(id.rank as usize);
            let (load, charge) = (self.state.derived.load_mut(worker.slot.node), spec.demand.charge_of(role));
            if held {
                load.remove(role, worker.slot.gpus);
            } else {
                load.add(role, worker.slot.gpus);
            }
            self.update_usage(&spec.team, &owner, charge, |usage| {
                usage.held = if held { usage.held - charge } else { usage.held + charge };
            });
        }
    }

    pub(super) fn update_usage(&mut self, team: &Name, user: &Name, gpus: MilliGpus, change: impl Fn(&mut Usage)) {
        if gpus.is_zero() {
            return;
        }
        let (key, now, half_life) = ((team.clone(), user.clone()), self.now, self.state.config.policy.half_life);
        let change = |usage: &mut Usage| {
            usage.advance(now, half_life);
            change(usage);
        };
        if self.state.usage.update(&key, change).is_none() {
            let mut usage = Usage::default();
            change(&mut usage);
            self.state.usage.insert(key, usage);
        }
    }

    /// Reports are sent again until they are acknowledged, so one that brings no news changes nothing.
    pub(super) fn take_report(&mut self, node: NodeId, report: &Report) {
        let (id, job) = (report.worker, report.worker.attempt.job);
        let Some(worker) = self.live_worker(id).filter(|worker| worker.slot.node == node) else { return };
        match &report.news {
            News::Started { port } if !worker.running => {
                self.update_attempt(job, |attempt| {
                    attempt.workers[id.rank as usize].running = true;
                    attempt.port = if id.rank == 0 { *port } else { attempt.port };
                });
                self.announce(job, JobEvent::WorkerStarted(id.rank));
            }
            News::Checkpoint { path, offset } if *offset > worker.reported && is_path(path) => {
                let checkpoint =
                    Checkpoint { path: path.clone(), attempt: id.attempt.number, at: self.now, resume_failures: 0 };
                self.update_worker(id, |worker| worker.reported = *offset);
                self.state.jobs.update(&job, |job| {
                    job.checkpoints.retain(|older| older.path != *path);
                    job.checkpoints.push(checkpoint);
                    job.checkpoints.drain(..job.checkpoints.len().saturating_sub(CHECKPOINTS_KEPT));
                });
                self.announce(job, JobEvent::Checkpointed(path.clone()));
            }
            News::Ended(exit) => self.end_worker(id, exit.clone()),
            News::Started { .. } | News::Checkpoint { .. } => {}
        }
    }

    /// Ends a worker if it is live. Unless it succeeded, the gang stops.
    pub(super) fn end_worker(&mut self, id: WorkerId, exit: Exit) {
        if self.live_worker(id).is_none() {
            return;
        }
        let cause = match exit {
            Exit::Code(0) => None,
            Exit::Code(_) | Exit::Signal(_) | Exit::Obeyed => Some(StopCause::WorkerFailed { rank: id.rank }),
            Exit::Refused(_) | Exit::NeverStarted => Some(StopCause::Refused),
            Exit::Lost => Some(StopCause::NodeLost),
        };
        self.record_exit(id, exit);
        match cause {
            Some(cause) => self.stop(id.attempt.job, cause),
            None => self.settle(id.attempt.job),
        }
    }

    fn record_exit(&mut self, id: WorkerId, exit: Exit) {
        self.update_worker(id, |worker| worker.exit = Some(exit.clone()));
        self.announce(id.attempt.job, JobEvent::WorkerEnded(id.rank, exit));
    }

    pub(super) fn expire(&mut self, id: AttemptId) {
        let due = |job: &Job| job.live_attempt_id() == Some(id) && job.deadline().is_some_and(|at| at <= self.now);
        if self.state.job(id.job).is_some_and(|job| due(job)) {
            self.stop(id.job, StopCause::TimeLimit);
        }
    }

    /// Asks the live attempt to stop. The first cause stands.
    pub(super) fn stop(&mut self, job: JobId, cause: StopCause) {
        if self.state.job(job).and_then(|job| job.live_attempt()).is_some_and(|attempt| attempt.stop.is_none()) {
            let stop = Stop { at: self.now, cause: cause.clone() };
            self.update_attempt(job, |attempt| attempt.stop = Some(stop));
            self.announce(job, JobEvent::Stopping(cause));
        }
        self.settle(job);
    }

    /// Ends the live attempt if no worker is left to wait for.
    pub(super) fn settle(&mut self, id: JobId) {
        let Some(job) = self.state.job(id) else { return };
        let (Some(attempt), Some(attempt_id)) = (job.live_attempt(), job.live_attempt_id()) else { return };
        let gives_up_lost = attempt.stop.is_some() && job.spec.on_lost == OnLost::Requeue;
        let open = || attempt.workers.iter().enumerate().filter(|(_, worker)| worker.exit.is_none());
        if open().any(|(_, worker)| !(worker.lost && gives_up_lost)) {
            return;
        }
        for rank in open().map(|(rank, _)| rank).collect::<Vec<_>>() {
            self.record_exit(attempt_id.worker(rank), Exit::Lost);
        }
        self.conclude(id);
    }

    fn conclude(&mut self, id: JobId) {
        let (now, config) = (self.now, self.state.config.clone());
        let concluded = self.state.jobs.update(&id, |job| {
            let refunded = close_attempt(job, now);
            let next = next_step(job, now, config.policy.retry_backoff);
            if let Next::Requeue { not_before } = next {
                job.not_before = not_before;
            }
            (next, refunded, job.spec.clone(), job.owner.clone())
        });
        let Some((next, refunded, spec, owner)) = concluded else { return };
        if !refunded.is_zero() {
            let gpus = spec.demand.charge();
            self.update_usage(&spec.team, &owner, gpus, |usage| usage.refund(gpus, refunded, config.policy.half_life));
        }
        match next {
            Next::End(ending, reason) => self.end(id, ending, reason),
            Next::Requeue { not_before } => self.announce(id, JobEvent::Requeued { not_before }),
        }
    }
}

fn is_path(path: &str) -> bool {
    !path.is_empty() && path.len() <= MAX_PATH_BYTES && !path.contains(char::is_control)
}

/// Returns the run time to refund.
fn close_attempt(job: &mut Job, now: Time) -> Span {
    let saved_at = job.saved_at().unwrap_or(now);
    let Some(attempt) = job.attempts.last_mut() else { return Span::ZERO };
    attempt.ended = Some(now);
    // The workers finished by themselves before the stop reached them, as when their agent was away.
    let finished = attempt.workers.iter().all(|worker| worker.exit == Some(Exit::Code(0)));
    attempt.stop.take_if(|stop| finished && matches!(stop.cause, StopCause::Preempted { .. } | StopCause::TimeLimit));
    let Some(stop) = &mut attempt.stop else { return Span::ZERO };
    // A gang's other workers fail as soon as one vanishes, well before its node is declared lost. Nor
    // can anyone say that a lost worker was still running at its time limit.
    if matches!(stop.cause, StopCause::WorkerFailed { .. } | StopCause::TimeLimit)
        && attempt.workers.iter().any(|worker| worker.exit == Some(Exit::Lost))
    {
        stop.cause = StopCause::NodeLost;
    }
    match stop.cause {
        StopCause::WorkerFailed { .. }
            if job.checkpoints.last().is_some_and(|newest| newest.attempt < attempt.number) =>
        {
            let resumed =
                job.checkpoints.iter_mut().find(|checkpoint| Some(&checkpoint.path) == attempt.resume_from.as_ref());
            resumed.into_iter().for_each(|checkpoint| checkpoint.resume_failures += 1);
        }
        StopCause::Preempted { .. } | StopCause::NodeLost | StopCause::HardwareFault(_)
            if !job.checkpoints.is_empty() =>
        {
            // A job that saved on the signal has thrown nothing away.
            let saved_on_signal = job.spec.preempt == Preempt::Checkpoint && saved_at >= stop.at;
            attempt.refunded = if saved_on_signal { Span::ZERO } else { (now - saved_at).min(MAX_REFUND) };
        }
        _ => {}
    }
    attempt.refunded
}

fn next_step(job: &Job, now: Time, backoff: Span) -> Next {
    let Some((attempt, cause)) = job.attempts.last().and_then(|attempt| Some((attempt, attempt.cause()?))) else {
        return Next::End(Ending::Succeeded, None);
    };
    if let Some(by) = &job.cancelled_by {
        return Next::End(Ending::Cancelled, Some(format!("cancelled by {by}").into()));
    }
    let back_off = |first: Span, times: u32| {
        let wait = (first * (1 << times.saturating_sub(1).min(20))).min(MAX_BACKOFF.max(first));
        Next::Requeue { not_before: Some(now + wait) }
    };
    let is_false_start = |attempt: &&Attempt| match attempt.cause() {
        Some(StopCause::NodeLost) => attempt.run_time(now) < FALSE_START,
        cause => cause == Some(&StopCause::Refused),
    };
    let false_starts = job.attempts.iter().rev().take_while(is_false_start).count() as u32;
    match cause {
        StopCause::WorkerFailed { .. } if job.failures() <= job.spec.retries => back_off(backoff, job.failures()),
        StopCause::WorkerFailed { .. } | StopCause::TimeLimit | StopCause::Cancelled => {
            Next::End(Ending::Failed, attempt.describe_stop().map(Name::from))
        }
        StopCause::Refused => back_off(Span::seconds(1), false_starts),
        // One loss is bad luck. Several at once are something that the next attempt will meet too.
        StopCause::NodeLost if false_starts > 2 => back_off(Span::seconds(1), false_starts - 2),
        StopCause::Preempted { .. } | StopCause::NodeLost | StopCause::HardwareFault(_) => {
            Next::Requeue { not_before: None }
        }
    }
}
