//! Keeps the indexes in step with the ledger. An event only says where to look: a job or node is always read whole
//! from the state, so events can be repeated, batched or guessed ahead without harm.

use std::collections::{BTreeSet, VecDeque};

use muster_ledger::{
    Attempt, AttemptId, Event, Ground, Job, JobEvent, JobId, NodeId, Pods, Role, Slot, Span, State, StopCause, Time,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Scheduler;
use crate::claim::{Claim, Claims, Run, level_of, running_level};
use crate::placement::{Fleet, Shape, Tenancy, Tenant};
use crate::premises::Premises;
use crate::sharing::{Queue, Rank, Teams, Urgency, Waiting, budgets};

#[derive(Default)]
pub struct Alarms {
    /// At most one for each job.
    by_job: FxHashMap<JobId, Time>,
    by_time: BTreeSet<(Time, JobId)>,
    /// When jobs that have never run become overdue. They are many, and come in order, so a list is enough.
    overdue: VecDeque<(Time, JobId)>,
}

impl Alarms {
    fn set(&mut self, job: JobId, at: Option<Time>) {
        let before = match at {
            Some(at) => self.by_job.insert(job, at),
            None => self.by_job.remove(&job),
        };
        if before != at {
            before.map(|before| self.by_time.remove(&(before, job)));
            self.by_time.extend(at.map(|at| (at, job)));
        }
    }

    pub fn first(&self) -> Option<Time> {
        self.by_time.first().into_iter().chain(self.overdue.front()).map(|(at, _)| *at).min()
    }

    /// An alarm of the first kind stays until the job's next is set.
    fn next_due(&mut self, now: Time) -> Option<JobId> {
        let overdue = self.overdue.pop_front_if(|(at, _)| *at <= now);
        overdue.or(self.by_time.first().copied().filter(|(at, _)| *at <= now)).map(|(_, job)| job)
    }
}

impl Scheduler {
    pub(crate) fn rebuilt(state: &State, unreachable: BTreeSet<NodeId>) -> Self {
        let mut scheduler = Self {
            premises: Premises::of(state),
            fleet: Fleet::new(&state.config().policy),
            shapes: Default::default(),
            mix: Default::default(),
            teams: Teams::new(state),
            queue: Queue::default(),
            claims: Claims::default(),
            alarms: Alarms::default(),
            unreachable,
            reservations: Vec::new(),
            backlog: Default::default(),
            now: state.time(),
        };
        scheduler.fleet.has_windows = state.nodes().any(|node| !node.windows().is_empty());
        scheduler.mirror_new_nodes(state);
        for job in state.jobs(..) {
            scheduler.mix.learn(&job.spec.demand);
            scheduler.mirror_job(state, job.id);
        }
        scheduler
    }

    pub(crate) fn mirror_events(&mut self, state: &State, events: &[Event]) {
        let is_reconfigured = events.iter().any(|event| matches!(event, Event::Configured | Event::Restrained(_)));
        if (is_reconfigured && self.premises != Premises::of(state)) || self.calendar_has_flipped(state, events) {
            let now = self.now;
            *self = Self::rebuilt(state, std::mem::take(&mut self.unreachable));
            self.now = self.now.max(now);
            return;
        }
        self.now = self.now.max(state.time());
        self.mirror_new_nodes(state);
        let mut last = None;
        for event in events {
            match event {
                Event::Job(_, JobEvent::WorkerStarted(_) | JobEvent::Claimed(..) | JobEvent::Hitch(..))
                | Event::Configured
                | Event::Restrained(_)
                | Event::LeaderBegan(_)
                | Event::Audited(_) => {}
                Event::Job(id, event) => {
                    if *event == JobEvent::Submitted {
                        state.job(*id).iter().for_each(|job| self.mix.learn(&job.spec.demand));
                    }
                    // Its pods may now ask for something else, or it may now be one of its service's minimum.
                    if matches!(event, JobEvent::Pods(Pods::Ready) | JobEvent::Service(_)) {
                        self.dequeue(state, *id);
                        last = None;
                    }
                    if last.replace(*id) != Some(*id) {
                        self.mirror_job(state, *id);
                    }
                }
                Event::Node(id, _) => self.mirror_node(state, *id),
            }
        }
    }

    fn mirror_new_nodes(&mut self, state: &State) {
        while let Some(node) = state.node(NodeId(self.fleet.node_count() as u32)) {
            self.mirror_node(state, node.id);
        }
    }

    fn mirror_node(&mut self, state: &State, id: NodeId) {
        if let Some(node) = state.node(id) {
            self.fleet.set_node(node, !self.unreachable.contains(&id));
            self.backlog.note_change();
        }
    }

    /// Brings in what the passing of time alone has changed.
    pub(crate) fn advance(&mut self, state: &State, now: Time) {
        self.now = self.now.max(now);
        while let Some(job) = self.alarms.next_due(self.now) {
            self.mirror_job(state, job);
            self.backlog.note_change();
        }
        self.backlog.end_rests(self.now);
        self.mix.refresh();
        if self.queue.len() > 1 {
            self.teams.refresh_past_use(state, self.now);
        }
    }

    pub(crate) fn mirror_job(&mut self, state: &State, id: JobId) {
        let Some(job) = state.job(id) else {
            self.dequeue(state, id);
            self.set_claim(id, None);
            return self.alarms.set(id, None);
        };
        let attempt = job.live_attempt().filter(|attempt| attempt.workers.iter().any(|worker| worker.holds_room()));
        let run = attempt.map(|attempt| self.run_of(state, job, attempt));
        let hold = job.hold.as_ref().map(|hold| (hold.slots.as_slice(), hold.expires));
        let claim = (run.is_some() || hold.is_some()).then(|| self.claim_of(state, job, run, job.rooms(), hold));
        self.set_claim(id, claim);
        let is_due = job.not_before.is_none_or(|at| at <= self.now);
        if job.wants_room() && hold.is_none() && is_due && !state.is_held_for_budget(job) {
            self.enqueue(state, job);
        } else {
            self.dequeue(state, id);
        }
        self.set_alarm(state, job);
    }

    pub(crate) fn set_alarm(&mut self, state: &State, job: &Job) {
        let (policy, claim) = (&state.config().policy, self.claims.get(job.id));
        let run = claim.and_then(Claim::active);
        let next_level = run.and_then(|run| running_level(job, run.attempt.number, run.started, self.now, policy).1);
        let overdue = self
            .queue
            .get(job.id)
            .and(job.attempts.last())
            .and_then(|last| last.ended)
            .map(|since| since + policy.overdue_after);
        let times = [
            job.not_before,
            claim.and_then(|claim| claim.hold_expires),
            run.map(|run| run.matures),
            next_level,
            overdue,
        ];
        self.alarms.set(job.id, times.into_iter().flatten().filter(|at| *at > self.now).min());
    }

    fn run_of(&self, state: &State, job: &Job, attempt: &Attempt) -> Run {
        // A drain can wait on a disruption budget for ever.
        let leaving =
            (attempt.stop.is_some() && job.pods != Pods::Shielded) || (attempt.is_adrift() && job.wants_room());
        let run = self.new_run(state, job, attempt.number, attempt.started, attempt.time_limit);
        Run { leaving, saved_at: job.saved_at().unwrap_or(attempt.started), backfill_for: attempt.backfill_for, ..run }
    }

    pub(crate) fn new_run(&self, state: &State, job: &Job, number: u32, started: Time, limit: Option<Span>) -> Run {
        let policy = &state.config().policy;
        Run {
            attempt: AttemptId { job: job.id, number },
            leaving: false,
            started,
            saved_at: started,
            // Never at once, so that one plan cannot both start and stop an attempt.
            matures: started + policy.min_run.max(Span(1)),
            gone_by: limit.map_or(Time::NEVER, |limit| started + limit + job.spec.grace),
            backfill_for: None,
            level: running_level(job, number, started, self.now, policy).0,
        }
    }

    pub(crate) fn claim_of<'a>(
        &mut self,
        state: &State,
        job: &'a Job,
        run: Option<Run>,
        workers: impl Iterator<Item = (&'a Role, Slot)>,
        hold: Option<(&[Slot], Time)>,
    ) -> Claim {
        let spare_only = budgets::is_spare_only(state, job, run.as_ref().map(|run| run.started));
        let (demand, user) = (&job.spec.demand, self.teams.user_id(&job.spec.team, &job.owner, spare_only));
        let team = self.teams[user].team;
        let held = demand.workers().zip(hold.iter().flat_map(|(slots, _)| slots.iter().copied()));
        let rooms = workers.map(|room| (Tenancy::Worker, room)).chain(held.map(|room| (Tenancy::Hold, room)));
        let (mut tenants, mut charges) = (SmallVec::new(), SmallVec::<[(u8, muster_ledger::MilliGpus); 1]>::new());
        for (tenancy, (role, slot)) in rooms {
            tenants.push((slot.node, Tenant::new(job.id, tenancy, self.fleet.sharing(team), role, slot.gpus)));
            let counts = tenancy == Tenancy::Hold || run.as_ref().is_some_and(|run| !run.leaving);
            if let Some(gpu) = slot.gpus.iter().next().filter(|_| counts) {
                let part = self.teams[team].quota_part(&self.fleet.host(slot.node).node.spec.gpus[gpu]);
                match charges.iter_mut().find(|(other, _)| *other == part) {
                    Some((_, gpus)) => *gpus += demand.charge_of(role),
                    None => charges.push((part, demand.charge_of(role))),
                }
            }
        }
        let (priority, preempt, hold_expires) = (job.priority, job.preempt(), hold.map(|(_, expires)| expires));
        Claim {
            job: job.id,
            is_shielded: job.pods == Pods::Shielded,
            team,
            user,
            priority,
            preempt,
            tenants,
            charges,
            run,
            hold_expires,
        }
    }

    pub(crate) fn set_claim(&mut self, job: JobId, claim: Option<Claim>) {
        if self.claims.get(job) == claim.as_ref() {
            return;
        }
        let before = self.claims.remove(job);
        let moved = before.as_ref().map(|claim| &claim.tenants) != claim.as_ref().map(|claim| &claim.tenants);
        if let Some(before) = before {
            before.tenants.iter().filter(|_| moved).for_each(|(node, tenant)| self.fleet.remove_tenant(*node, tenant));
            self.teams.remove_claim(&before);
            self.backlog.note_change();
        }
        if let Some(claim) = claim {
            claim
                .tenants
                .iter()
                .filter(|_| moved)
                .for_each(|(node, tenant)| self.fleet.add_tenant(*node, tenant.clone()));
            self.teams.add_claim(&claim);
            self.claims.insert(claim);
        }
    }

    fn enqueue(&mut self, state: &State, job: &Job) {
        let policy = &state.config().policy;
        let last = job.attempts.last();
        // A job that has run counts its wait from then. One that has not counts from when it first led its line.
        let since =
            last.and_then(|last| last.ended).or(self.queue.get(job.id).map(|waiting| waiting.passed_over_since));
        let urgency = match since {
            _ if job.is_displaced() => Urgency::Displaced,
            Some(since) if since + policy.overdue_after <= self.now => Urgency::Overdue,
            _ => Urgency::Usual,
        };
        // Only a job that gave way to shorter work queues behind it. Any other keeps its place.
        let paused =
            matches!(last.and_then(Attempt::cause), Some(StopCause::Preempted { ground: Ground::ShortWork, .. }));
        let level = level_of(job, self.now, policy).0;
        let rank =
            Rank::new(job.priority, urgency, if paused && urgency == Urgency::Usual { level } else { 0 }, job.id);
        if self.queue.get(job.id).is_some_and(|waiting| waiting.rank == rank) {
            return;
        }
        self.dequeue(state, job.id);
        let user = self.teams.user_id(&job.spec.team, &job.owner, budgets::is_spare_only(state, job, None));
        let preemptions =
            job.attempts.iter().filter(|attempt| matches!(attempt.cause(), Some(StopCause::Preempted { .. })));
        let shape = Shape {
            level,
            bounced: preemptions.count() > 2,
            shunned: job.shunned(),
            never: job.preempt() == muster_ledger::Preempt::Never,
            saves: self.fleet.has_windows && job.spec.preempt == muster_ledger::Preempt::Checkpoint,
            serves: self.fleet.has_windows && job.spec.service.is_some(),
            ..Shape::new(&job.spec, self.teams[self.teams[user].team].pools.clone())
        };
        let shape = self.shapes.retain(shape, &mut self.fleet);
        let waiting = Waiting { user, shape, rank, passed_over_since: since.unwrap_or(Time::NEVER) };
        if self.queue.insert(waiting, &mut self.teams, &self.shapes) {
            self.lead_line(state, job.id);
        }
    }

    pub(crate) fn dequeue(&mut self, state: &State, job: JobId) {
        let Some((waiting, successor)) = self.queue.remove(job, &mut self.teams, &self.shapes) else { return };
        self.shapes.release(waiting.shape);
        if self.reservations.iter().any(|(reserver, _)| *reserver == job) {
            self.backlog.note_change();
        }
        if let Some(successor) = successor {
            self.lead_line(state, successor);
        }
    }

    /// Starts the clock on a job that has come to the head of its line.
    fn lead_line(&mut self, state: &State, job: JobId) {
        let Some(waiting) = self.queue.get_mut(job) else { return };
        self.backlog.note_line(waiting.line());
        if waiting.passed_over_since == Time::NEVER {
            waiting.passed_over_since = self.now;
            self.alarms.overdue.push_back((self.now + state.config().policy.overdue_after, job));
            // Most jobs start long before then. Sweeping out theirs now and then keeps the list as short as the queue.
            if self.alarms.overdue.len() > 2 * self.queue.len() + 16 {
                self.alarms.overdue.retain(|(_, job)| self.queue.get(*job).is_some());
            }
        }
    }
}
