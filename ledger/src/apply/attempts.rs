//! An attempt's way from running to its end, and what the job does next.

use super::Step;
use crate::{
    Attempt, AttemptId, Ending, Exit, Job, JobEvent, JobId, MilliGpus, Name, News, NodeId, OnLost, Pods, Preempt,
    Remedy, Report, Span, Stop, StopCause, Time, Usage, Worker, WorkerId,
};

const MAX_BACKOFF: Span = Span::minutes(10);
const FALSE_START: Span = Span::seconds(30);
/// In a row, with nothing saved between them.
const HANGS_ALLOWED: usize = 2;
/// A replica that ran this long has its back-off begun afresh.
const STEADY_RUN: Span = Span::minutes(10);
/// A new replica then takes its place, so that no record grows for ever.
const REPLICA_ATTEMPTS: usize = 100;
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

    pub(super) fn update_attempt<R>(&mut self, job: JobId, change: impl FnOnce(&mut Attempt) -> R) -> Option<R> {
        self.state.jobs.update(&job, |job| {
            let attempt = job.attempts.last_mut()?;
            let result = change(attempt);
            attempt.mark_phase(self.now);
            Some(result)
        })?
    }

    /// Changes a live worker, and keeps its node's load and its team's use in step.
    pub(super) fn update_worker(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let changed = self.state.jobs.update(&id.attempt.job, |job| {
            let attempt = job.attempts.last_mut()?;
            let worker = attempt.workers.get_mut(id.rank as usize)?;
            let held = worker.holds_room();
            change(worker);
            let worker = worker.clone();
            attempt.mark_phase(self.now);
            Some((held, worker, job.spec.clone(), job.owner.clone()))
        });
        let Some((held, worker, spec, owner)) = changed.flatten() else { return };
        if worker.exit.is_some() {
            self.state.derived.residents.remove(&(worker.slot.node, id));
        }
        if held != worker.holds_room() {
            self.loaded.push(worker.slot.node);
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
        self.state.usage.upsert(key, |usage| {
            usage.advance(now, half_life);
            change(usage);
        });
    }

    /// Reports are sent again until they are acknowledged, so one that brings no news changes nothing.
    pub(super) fn take_report(&mut self, node: NodeId, report: &Report) {
        let (id, job) = (report.worker, report.worker.attempt.job);
        let Some(worker) = self.live_worker(id).filter(|worker| worker.slot.node == node) else { return };
        let is_trusted = self.state.live_attempt(job).is_some_and(|attempt| !attempt.tainted);
        match &report.news {
            News::Started { port } if !worker.running => {
                self.update_attempt(job, |attempt| {
                    attempt.workers[id.rank as usize].running = true;
                    attempt.port = if id.rank == 0 { *port } else { attempt.port };
                });
                self.announce(job, JobEvent::WorkerStarted(id.rank));
            }
            News::Pulling(pulling) if *pulling != worker.pulling => {
                self.update_worker(id, |worker| worker.pulling = *pulling)
            }
            News::Stage(stage) if Some(*stage) > worker.stage => self.take_stage(id, node, *stage),
            News::Saving { offset } if *offset > worker.reported && is_trusted => self.begin_save(id, *offset),
            News::Checkpoint { path, offset } if *offset > worker.reported && is_trusted => {
                self.take_checkpoint(id, path, *offset)
            }
            News::SaveFailed { why, offset } if *offset > worker.reported => self.fail_save(id, why, *offset),
            News::Ready(ready) => self.take_readiness(id, *ready),
            News::Ended(exit) => self.end_worker(id, exit.clone()),
            News::Started { .. }
            | News::Checkpoint { .. }
            | News::Pulling(_)
            | News::Stage(_)
            | News::Saving { .. }
            | News::SaveFailed { .. } => {}
        }
    }

    /// Ends a worker if it is live. Unless it succeeded, the gang stops.
    pub(super) fn end_worker(&mut self, id: WorkerId, exit: Exit) {
        let Some(node) = self.live_worker(id).map(|worker| worker.slot.node) else { return };
        let is_first = self.state.live_attempt(id.attempt.job).is_some_and(|attempt| attempt.stop.is_none());
        if is_first && matches!(exit, Exit::Code(_) | Exit::Signal(_)) {
            self.note_outcome(node, id.attempt.job, exit == Exit::Code(0));
        }
        if matches!(exit, Exit::Unstaged(_)) {
            self.doubt_dataset(id, node);
        }
        // Whether pods go on without one of their number is for their own controller to say.
        let goes_on = self.state.job(id.attempt.job).is_some_and(|job| job.spec.origin.is_some());
        let cause = cause_of(&exit, id.rank).filter(|cause| !goes_on || *cause == StopCause::Refused);
        self.record_exit(id, exit);
        match cause {
            Some(cause) => self.stop(id.attempt.job, cause),
            None => self.settle(id.attempt.job),
        }
    }

    fn record_exit(&mut self, id: WorkerId, exit: Exit) {
        self.update_worker(id, |worker| (worker.exit, worker.hitch) = (Some(exit.clone()), None));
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
        if self.state.live_attempt(job).is_some_and(|attempt| attempt.stop.is_none()) {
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
            self.state.books.close_attempt(job, now);
            let next = next_step(job, now, config.policy.retry_backoff);
            if let Next::Requeue { not_before } = next {
                job.not_before = not_before;
                job.pods = if job.spec.origin.is_some() { Pods::Awaited } else { Pods::Ready };
                job.held |= job.attempts.last().and_then(Attempt::cause) == Some(&StopCause::Idle);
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

/// What a worker's end means for its attempt.
fn cause_of(exit: &Exit, rank: u32) -> Option<StopCause> {
    match exit {
        Exit::Code(0) => None,
        Exit::Code(_) | Exit::Signal(_) | Exit::Obeyed | Exit::Unstaged(_) => Some(StopCause::WorkerFailed { rank }),
        Exit::Refused(_) | Exit::NeverStarted => Some(StopCause::Refused),
        Exit::Lost => Some(StopCause::NodeLost),
        Exit::Deleted => Some(StopCause::Moved(exit.to_string().into())),
    }
}

/// Returns the run time to refund.
fn close_attempt(job: &mut Job, now: Time) -> Span {
    let saved_at = job.saved_at().unwrap_or(now);
    let Some(attempt) = job.attempts.last_mut() else { return Span::ZERO };
    attempt.ended = Some(now);
    let first_bad = || (0..).zip(&attempt.workers).find_map(|(rank, worker)| cause_of(worker.exit.as_ref()?, rank));
    attempt.stop = attempt.stop.take().or_else(|| first_bad().map(|cause| Stop { at: now, cause }));
    // The workers finished by themselves before the stop reached them, as when their agent was away.
    let finished = attempt.workers.iter().all(|worker| worker.exit == Some(Exit::Code(0)));
    attempt.stop.take_if(|stop| finished && !matches!(stop.cause, StopCause::Cancelled | StopCause::HardwareFault(_)));
    let is_excused = attempt.remedy() == Remedy::Excuse;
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
            if !is_excused && job.checkpoints.last().is_some_and(|newest| newest.attempt < attempt.number) =>
        {
            let resumed =
                job.checkpoints.iter_mut().find(|checkpoint| Some(&checkpoint.path) == attempt.resume_from.as_ref());
            resumed.into_iter().for_each(|checkpoint| checkpoint.resume_failures += 1);
        }
        StopCause::Preempted { .. } | StopCause::NodeLost | StopCause::HardwareFault(_) | StopCause::Moved(_) => {
            // A job that saved on the signal has thrown nothing away.
            let saved_on_signal = job.spec.preempt == Preempt::Checkpoint && saved_at >= stop.at;
            attempt.lost = if saved_on_signal { Span::ZERO } else { now - saved_at };
            attempt.refunded = if job.checkpoints.is_empty() { Span::ZERO } else { attempt.lost.min(MAX_REFUND) };
        }
        _ => {}
    }
    attempt.refunded
}

/// However a service's replica ends of itself, it starts again. Nothing, if the rules for any job apply.
fn restart(job: &Job, now: Time, backoff: Span) -> Option<Next> {
    job.head().filter(|_| job.cancelled_by.is_none())?;
    if job.attempts.len() >= REPLICA_ATTEMPTS {
        let reason = format!("it has started {REPLICA_ATTEMPTS} times, so a new replica takes its place");
        return Some(Next::End(Ending::Failed, Some(reason.into())));
    }
    let cause = job.attempts.last()?.cause();
    let is_own = matches!(cause, None | Some(StopCause::WorkerFailed { .. } | StopCause::TimeLimit | StopCause::Hung));
    let short_runs = job.attempts.iter().rev().take_while(|attempt| attempt.run_time(now) < STEADY_RUN).count();
    let first = backoff.max(Span::seconds(1));
    let wait = (first * (1 << short_runs.saturating_sub(1).min(20))).min(MAX_BACKOFF.max(first));
    is_own.then_some(Next::Requeue { not_before: Some(now + wait) })
}

fn next_step(job: &Job, now: Time, backoff: Span) -> Next {
    if let Some(next) = restart(job, now, backoff) {
        return next;
    }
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
    let is_unsaved_hang = |attempt: &&Attempt| {
        attempt.cause() == Some(&StopCause::Hung) && job.checkpoints.iter().all(|saved| saved.attempt < attempt.number)
    };
    match cause {
        StopCause::Hung if job.attempts.iter().rev().take_while(is_unsaved_hang).count() > HANGS_ALLOWED => {
            Next::End(Ending::Failed, Some("it hung again and again, and saved nothing new".into()))
        }
        StopCause::Moved(_) | StopCause::Idle | StopCause::Hung => Next::Requeue { not_before: None },
        StopCause::WorkerFailed { .. } if attempt.remedy() == Remedy::Excuse => Next::Requeue { not_before: None },
        StopCause::WorkerFailed { .. } if attempt.remedy() == Remedy::GiveUp && job.failures() <= job.spec.retries => {
            let reason = attempt.describe_stop().map(|stop| format!("{stop}; a retry would fail in the same way"));
            Next::End(Ending::Failed, reason.map(Name::from))
        }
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
