//! The event loop. It plays the parts of users, executors and consensus, and leaves every rule to the real code.
//!
//! At one instant the order is: completions, incidents, submissions, planning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use muster_control::{Effect, Input, Leader};
use muster_ledger::{
    AttemptId, Batch, Command, Dependency, Entry, Event, Exit, Incarnation, Job, JobEvent, JobId, Name, News, NodeId,
    OnLost, Outcome, Preempt, Principal, Registration, Rejection, Report, Span, State, StopCause, Submission, Time,
};
use muster_manifest::{Fault, Incident};
use muster_scheduler::Scheduler;
use rustc_hash::FxHashMap;

use crate::policy::SimPlanner;
use crate::reference::Reference;
use crate::world::Pace;
use crate::{AttemptOutcome, AttemptRecord, History, JobRecord, PolicyName, Workload, World};

#[derive(Debug, thiserror::Error)]
pub enum SimulationError {
    #[error("{what}: {rejection}")]
    Input { what: String, rejection: Rejection },
    #[error("the ledger refused the planner's decision, which is a bug in Muster: {0}")]
    Plan(Rejection),
}

type Result<T> = std::result::Result<T, SimulationError>;

#[derive(Clone, Copy)]
pub struct Simulation<'a> {
    pub workload: &'a Workload,
    pub world: &'a World,
    pub policy: PolicyName,
}

/// Looks on as a simulation runs.
pub trait Watcher {
    /// Called for each entry, with the states on either side of it if [`Self::wants_states`].
    fn applied(&mut self, _before: Option<&State>, _entry: &Entry, _after: &State) {}

    fn wants_states(&self) -> bool {
        false
    }

    /// Called when all that happens at an instant has happened. Returns whether to go on.
    fn settled(&mut self, _state: &State, _now: Time, _submitted: usize) -> bool {
        true
    }
}

impl Watcher for () {}

impl Simulation<'_> {
    /// Runs until nothing more can happen.
    pub fn run(self) -> Result<History> {
        self.run_watched(&mut ())
    }

    pub fn run_watched(self, watcher: &mut dyn Watcher) -> Result<History> {
        let mut state = State::default();
        let cluster = &self.workload.cluster;
        let registrations = cluster.nodes.iter().map(|node| (format!("node {}", node.name), register(node)));
        for (what, command) in
            [("the cluster".to_owned(), Command::Configure(cluster.config.clone()))].into_iter().chain(registrations)
        {
            let applied = state.apply(&Entry::new(Time::ZERO, Principal::Leader, command));
            applied.result.map_err(|rejection| SimulationError::Input { what, rejection })?;
        }
        match self.policy {
            PolicyName::Muster => Engine::new(self, Scheduler::new(&state), state, watcher).run(),
            policy => Engine::new(self, Reference::new(policy), state, watcher).run(),
        }
    }
}

pub(crate) fn register(node: &muster_ledger::NodeSpec) -> Command {
    Command::Register(Box::new(Registration { spec: node.clone(), incarnation: Incarnation(0), workers: Vec::new() }))
}

/// What the world knows of a live job and the ledger does not.
struct Progress {
    /// A position in the history's jobs.
    record: usize,
    remaining: Span,
    /// The open attempt's position in the history, and its pace.
    attempt: Option<(usize, Pace)>,
    /// Changes whenever a completion that was expected is called off.
    generation: u32,
}

struct Engine<'a, P> {
    workload: &'a Workload,
    world: &'a World,
    policy: PolicyName,
    watcher: &'a mut dyn Watcher,
    state: State,
    leader: Leader<P>,
    inputs: Vec<Input>,
    now: Time,
    live: FxHashMap<JobId, Progress>,
    /// When the workers of a job will exit, and the generation that said so.
    exits: BinaryHeap<Reverse<(Time, JobId, u32)>>,
    /// By position in the workload.
    ids: Vec<JobId>,
    succeeded: FxHashMap<JobId, bool>,
    has_dependencies: bool,
    history: History,
}

impl<'a, P: SimPlanner> Engine<'a, P> {
    fn new(simulation: Simulation<'a>, planner: P, state: State, watcher: &'a mut dyn Watcher) -> Self {
        let Simulation { workload, world, policy } = simulation;
        let nodes = state.nodes().map(|node| node.spec.name.clone()).collect();
        let capacity = state.nodes().flat_map(|node| &node.spec.gpus).map(|gpu| gpu.size()).sum();
        Self {
            workload,
            world,
            policy,
            watcher,
            leader: Leader::without_executors(&state, planner),
            now: state.time(),
            state,
            inputs: Vec::new(),
            live: FxHashMap::default(),
            exits: BinaryHeap::new(),
            ids: vec![JobId(0); workload.jobs.len()],
            succeeded: FxHashMap::default(),
            has_dependencies: workload.jobs.iter().any(|job| !job.after.is_empty()),
            history: History { nodes, capacity, jobs: Vec::with_capacity(workload.jobs.len()), attempts: Vec::new() },
        }
    }

    fn run(mut self) -> Result<History> {
        let (jobs, mut submitted) = (&self.workload.jobs, 0);
        let mut order: Vec<usize> = (0..jobs.len()).collect();
        order.sort_by_key(|position| jobs[*position].submit);
        let mut incidents: Vec<&Incident> = self.workload.incidents.iter().collect();
        incidents.sort_by_key(|incident| incident.at);
        let mut incidents = incidents.into_iter().peekable();
        loop {
            self.deliver_exits();
            while let Some(incident) = incidents.next_if(|incident| incident.at <= self.now) {
                self.suffer(incident)?;
            }
            while let Some(&position) = order.get(submitted).filter(|position| jobs[**position].submit <= self.now) {
                self.submit(position)?;
                submitted += 1;
            }
            self.lead()?;
            let next = [
                self.exits.peek().map(|Reverse((at, ..))| *at),
                incidents.peek().map(|incident| incident.at),
                order.get(submitted).map(|position| jobs[*position].submit),
                self.leader.next_wake(),
            ];
            match next.into_iter().flatten().min() {
                Some(next) if next < Time::NEVER && self.watcher.settled(&self.state, self.now, submitted) => {
                    self.now = next.max(self.now)
                }
                _ => return Ok(self.history),
            }
        }
    }

    /// Steps the leader until it has nothing more to do at this instant.
    fn lead(&mut self) -> Result<()> {
        loop {
            self.deliver_exits();
            let effects = self.leader.step(&self.state, self.inputs.drain(..), self.now);
            if effects.is_empty() && self.leader.next_wake().is_none_or(|at| at > self.now) {
                return Ok(());
            }
            // A plan that was made beside an expiry has not seen it, which is safe: it only frees more room.
            for effect in effects {
                match effect {
                    Effect::Propose(command) => _ = self.apply(Principal::Leader, command),
                    Effect::Plan(decisions) => {
                        let outcome =
                            self.apply(Principal::Leader, Command::Plan(decisions)).map_err(SimulationError::Plan)?;
                        if let Some((_, rejection)) = outcome.rejected.into_iter().next() {
                            return Err(SimulationError::Plan(rejection));
                        }
                        self.inputs.push(Input::PlanSettled(Vec::new()));
                    }
                    Effect::Refresh(_) | Effect::Alert(_) => {}
                }
            }
        }
    }

    fn apply(&mut self, principal: Principal, command: Command) -> std::result::Result<Outcome, Rejection> {
        let (entry, before) =
            (Entry::new(self.now, principal, command), self.watcher.wants_states().then(|| self.state.clone()));
        let applied = self.state.apply(&entry);
        self.watcher.applied(before.as_ref(), &entry, &self.state);
        for event in &applied.events {
            match event {
                Event::Job(job, JobEvent::Placed { .. }) => self.begin_attempt(*job),
                Event::Job(job, JobEvent::Stopping(cause)) => self.interrupt(*job, cause),
                Event::Job(job, JobEvent::WorkerLost(_)) => self.interrupt(*job, &StopCause::NodeLost),
                _ => {}
            }
        }
        for job in &applied.ended {
            let finished = job.end.as_ref().is_some_and(|end| end.ending == muster_ledger::Ending::Succeeded);
            if let Some(progress) = self.live.remove(&job.id) {
                self.history.jobs[progress.record].finished = finished.then_some(self.now);
            }
            self.succeeded.extend(self.has_dependencies.then_some((job.id, finished)));
        }
        match self.inputs.last_mut() {
            Some(Input::Applied(events)) => events.extend(applied.events),
            _ => self.inputs.push(Input::Applied(applied.events)),
        }
        applied.result
    }

    fn submit(&mut self, position: usize) -> Result<()> {
        let job = &self.workload.jobs[position];
        let mut submission = Submission::clone(&job.submission);
        let spec = &mut submission.spec;
        spec.grace = spec.grace.max(self.world.stop_time);
        if self.workload.fits_time_limits {
            let slowest = self.world.pace(true, true).time_for(job.duration + self.world.restart_cost);
            spec.time_limit =
                spec.time_limit.filter(|_| self.policy.uses_time_limits()).map(|limit| limit.max(slowest));
        }
        submission.after =
            job.after.iter().map(|&(other, must_succeed)| Dependency { job: self.ids[other], must_succeed }).collect();
        let ended = submission.after.iter().filter_map(|other| Some((other.job, *self.succeeded.get(&other.job)?)));
        let batch = Batch { succeeded: ended.collect(), jobs: vec![submission], environment: None };

        let id = JobId(self.state.last_job().0 + 1);
        self.ids[position] = id;
        match &job.submission.array {
            None => self.track(id, position, job.name.clone()),
            Some(array) => {
                for (member, index) in (id.0 + 1..).zip(&array.indices) {
                    self.track(JobId(member), position, format!("{}[{index}]", job.name).into());
                }
            }
        }
        let result = self.apply(Principal::User(job.user.clone()), Command::Submit(batch));
        result.map(drop).map_err(|rejection| SimulationError::Input { what: format!("job {}", job.name), rejection })
    }

    fn track(&mut self, id: JobId, position: usize, name: Name) {
        let job = &self.workload.jobs[position];
        let (spec, duration) = (&job.submission.spec, job.duration);
        self.live.insert(
            id,
            Progress { record: self.history.jobs.len(), remaining: duration, attempt: None, generation: 0 },
        );
        let (team, demand) = (job.team.clone(), spec.demand.clone());
        self.history.jobs.push(JobRecord {
            name,
            team,
            demand,
            submit: self.now,
            duration,
            first_start: None,
            finished: None,
        });
        self.leader.planner.foretell(id, duration);
    }

    fn begin_attempt(&mut self, id: JobId) {
        let Some((job, progress)) = self.state.job(id).zip(self.live.get_mut(&id)) else { return };
        let Some(attempt) = job.live_attempt() else { return };
        let nodes: Box<[NodeId]> = attempt.workers.iter().map(|worker| worker.slot.node).collect();
        let topology = |node: &NodeId| self.state.node(*node).map(|node| &node.spec.topology);
        let spread = self.world.spread_slowdown > 0 && nodes.iter().any(|node| topology(node) != topology(&nodes[0]));
        let pace = self.world.pace(job.spec.preempt == Preempt::Checkpoint, spread);
        let end = self.now + pace.time_for(progress.remaining);
        progress.attempt = Some((self.history.attempts.len(), pace));
        self.exits.push(Reverse((end, id, progress.generation)));
        self.history.jobs[progress.record].first_start.get_or_insert(self.now);
        let (job, number, outcome) = (progress.record, attempt.number, AttemptOutcome::Finished);
        self.history.attempts.push(AttemptRecord {
            job,
            number,
            nodes,
            start: self.now,
            end,
            outcome,
            work_lost: Span::ZERO,
        });
    }

    /// The attempt makes no more progress, and its workers exit when they have stopped.
    fn interrupt(&mut self, id: JobId, cause: &StopCause) {
        let Some(progress) = self.live.get_mut(&id) else { return };
        let Some((position, pace)) = progress.attempt.take() else { return };
        let attempt = &mut self.history.attempts[position];
        let (outcome, stop_time) = match cause {
            StopCause::Preempted { .. } => (AttemptOutcome::Preempted, self.world.stop_time),
            StopCause::TimeLimit => (AttemptOutcome::TimedOut, Span::ZERO),
            _ => (AttemptOutcome::Failed, Span::ZERO),
        };
        let ran = self.now - attempt.start;
        let saves = self.state.job(id).is_some_and(|job| job.spec.preempt == Preempt::Checkpoint);
        let kept = if outcome == AttemptOutcome::Preempted { pace.work_in(ran) } else { pace.saved_in(ran) };
        (attempt.end, attempt.outcome) = (self.now + stop_time, outcome);
        attempt.work_lost = pace.work_in(ran) - if saves { kept } else { Span::ZERO };
        let left = if saves { progress.remaining - kept } else { self.history.jobs[progress.record].duration };
        progress.remaining = left + self.world.restart_cost;
        progress.generation += 1;
        self.exits.push(Reverse((attempt.end, id, progress.generation)));
        self.leader.planner.foretell(id, progress.remaining);
    }

    fn deliver_exits(&mut self) {
        while let Some(&Reverse((at, id, generation))) = self.exits.peek() {
            let expected = self.live.get_mut(&id).filter(|progress| progress.generation == generation);
            if let Some(progress) = expected {
                if at > self.now {
                    return;
                }
                let exit = if progress.attempt.take().is_some() { Exit::Code(0) } else { Exit::Signal(15) };
                self.exits.pop();
                self.end_workers(id, None, &exit);
            } else {
                self.exits.pop();
            }
        }
    }

    /// Reports the end of a job's workers, on one node or on all that are not lost.
    fn end_workers(&mut self, id: JobId, only_on: Option<NodeId>, exit: &Exit) {
        let Some(job) = self.state.job(id) else { return };
        let Some(attempt) = job.live_attempt() else { return };
        let mut by_node = BTreeMap::<NodeId, Vec<Report>>::new();
        for (rank, worker) in attempt.workers.iter().enumerate() {
            if worker.holds_room() && only_on.is_none_or(|node| node == worker.slot.node) {
                let worker_id = AttemptId { job: id, number: attempt.number }.worker(rank);
                by_node
                    .entry(worker.slot.node)
                    .or_default()
                    .push(Report { worker: worker_id, news: News::Ended(exit.clone()) });
            }
        }
        for (node, reports) in by_node {
            let node = self.history.nodes[node.index()].clone();
            _ = self.apply(
                Principal::Executor(node.clone()),
                Command::Report { node, incarnation: Incarnation(0), reports },
            );
        }
    }

    fn suffer(&mut self, Incident { node: name, fault, .. }: &Incident) -> Result<()> {
        let refused = |rejection| SimulationError::Input { what: format!("the event on {name}"), rejection };
        let node = self.state.node_named(name).cloned().ok_or_else(|| refused(Rejection::NoSuchNode(name.clone())))?;
        let verdict = |gpu: u8, unfit: Option<&str>| Command::Verdict {
            node: name.clone(),
            gpu: Some(gpu),
            unfit: unfit.map(Name::from),
        };
        let commands = match *fault {
            Fault::NodeDown => {
                // Unlike the live system, this world knows that the workers died. Only `on_lost: wait` must doubt it.
                let requeues = |job: &&muster_ledger::Shared<Job>| job.spec.on_lost == OnLost::Requeue;
                let jobs = self
                    .state
                    .workers_on(node.id)
                    .filter_map(|worker| self.state.job(worker.attempt.job).filter(requeues));
                for job in jobs.map(|job| job.id).collect::<Vec<_>>() {
                    self.end_workers(job, Some(node.id), &Exit::Lost);
                }
                vec![Command::NodeLost(name.clone())]
            }
            Fault::NodeUp if node.presence == muster_ledger::Presence::Present => Vec::new(),
            Fault::NodeUp => vec![Command::DeclareDead(name.clone()), register(&node.spec)],
            Fault::GpuDown(gpu) => vec![verdict(gpu, Some("simulated fault"))],
            Fault::GpuUp(gpu) => vec![verdict(gpu, None)],
        };
        commands.into_iter().try_for_each(|command| self.apply(Principal::Leader, command).map(drop).map_err(refused))
    }
}
