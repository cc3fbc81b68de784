//! The leader's decisions. They are checked for safety and never for policy, so that an old log replays the same under
//! a newer scheduler.

use std::collections::BTreeMap;

use super::Step;
use crate::billing::holdings;
use crate::{
    Attempt, AttemptId, Decision, Hold, Job, JobEvent, JobId, Load, NodeId, Pods, Preempt, Rejection, Shared, Slot,
    Span, StopCause, Victim, Worker,
};

/// How long a hold outlasts its victims' grace periods.
const HOLD_MARGIN: Span = Span::seconds(30);

/// The loads that a decision would leave on the nodes that it touches.
type Loads = BTreeMap<NodeId, Load>;

impl Step<'_> {
    pub(super) fn decide(&mut self, decision: &Decision) -> Result<(), Rejection> {
        match decision {
            Decision::Start { attempt, slots, borrowed, backfill_for } => {
                self.start(*attempt, slots, *borrowed, *backfill_for)
            }
            Decision::Preempt { job, slots, victims } => self.preempt(*job, slots, victims),
            Decision::DropHold(job) => {
                self.drop_hold(*job);
                Ok(())
            }
        }
    }

    fn waiting_job(&self, id: JobId) -> Result<&Shared<Job>, Rejection> {
        let job = self.state.live_job(id)?;
        let due = job.wants_room() && job.not_before.is_none_or(|at| at <= self.now);
        if due { Ok(job) } else { Err(Rejection::JobNotWaiting(id)) }
    }

    fn check_slots(&self, job: &Job, slots: &[Slot], loads: &mut Loads) -> Result<(), Rejection> {
        let require = |holds: bool, problem| {
            if holds { Ok(()) } else { Err(Rejection::UnsafePlacement { job: job.id, problem }) }
        };
        let demand = &job.spec.demand;
        require(slots.len() == demand.worker_count(), "it is not the whole gang")?;
        let mut cluster = None;
        for (role, slot) in demand.workers().zip(slots) {
            let Some(node) = self.state.node(slot.node).filter(|node| node.takes_work()) else {
                return require(false, "a node is not in service");
            };
            require(*cluster.get_or_insert(&node.spec.cluster) == &node.spec.cluster, "it spans clusters")?;
            require(slot.gpus.len() == role.gpus.devices(), "a worker gets the wrong number of GPUs")?;
            require(slot.gpus.without(node.fit_gpus()).is_empty(), "a GPU is not in service")?;
            let load = loads.entry(slot.node).or_insert_with(|| self.state.load(slot.node));
            require(load.has_room(&node.spec, role, slot.gpus), "the room is taken")?;
            load.add(role, slot.gpus);
        }
        Ok(())
    }

    fn start(
        &mut self,
        id: AttemptId,
        slots: &[Slot],
        borrowed: bool,
        backfill_for: Option<JobId>,
    ) -> Result<(), Rejection> {
        let job = self.waiting_job(id.job)?;
        // Workers that outlived a lost node must be stopped first, as victims of their own job.
        if job.next_attempt_id() != id || job.rooms().next().is_some() {
            return Err(Rejection::StaleAttempt(id));
        }
        let mut loads = Loads::new();
        self.check_slots(job, slots, &mut loads)?;

        let (spec, owner, supersedes) = (job.spec.clone(), job.owner.clone(), job.live_attempt().is_some());
        let queued = job.waiting_since(self.now).unwrap_or(self.now);
        if supersedes {
            self.stop(id.job, StopCause::NodeLost);
        }
        let pools = loads.keys().filter_map(|node| self.state.node(*node)).map(|node| &node.spec.pool);
        let time_limit = self.state.config.shortest_time_limit(spec.time_limit, pools);
        let nodes: Vec<NodeId> = loads.keys().copied().collect();
        let held = holdings(self.state, &spec.demand, slots.iter().copied().enumerate());
        self.loaded.extend(&nodes);
        let derived = &mut self.state.derived;
        derived.loads.extend(loads);
        derived.residents.extend(slots.iter().enumerate().map(|(rank, slot)| (slot.node, id.worker(rank))));
        let started = self.now;
        self.state.jobs.update(&id.job, |job| {
            let workers = slots.iter().map(|&slot| Worker {
                slot,
                running: false,
                lost: false,
                exit: None,
                reported: 0,
                pod: None,
                pulling: false,
                saving: false,
                saves: 0,
                hitch: None,
                stage: None,
            });
            let attempt = Attempt {
                number: id.number,
                started,
                workers: workers.collect(),
                port: None,
                resume_from: job.resume_point().map(|checkpoint| checkpoint.path.clone()),
                backfill_for,
                borrowed,
                stop: None,
                ended: None,
                refunded: Span::ZERO,
                findings: Vec::new(),
                metered: Default::default(),
                tainted: false,
                time_limit,
                lost: Span::ZERO,
                stints: Vec::new(),
                queued,
                phases: Vec::new(),
                inquest: None,
            };
            job.attempts.reserve_exact(1);
            job.attempts.push(attempt);
            self.state.books.cut(job, held, started);
            (job.hold, job.not_before, job.pods) = (None, None, Pods::Ready);
        });
        let charge = spec.demand.charge();
        self.update_usage(&spec.team, &owner, charge, |usage| usage.held += charge);
        self.announce(id.job, JobEvent::Placed { attempt: id.number, nodes, borrowed });
        Ok(())
    }

    fn preempt(&mut self, id: JobId, slots: &[Slot], victims: &[Victim]) -> Result<(), Rejection> {
        let job = self.waiting_job(id)?;
        let (mut loads, mut longest_grace) = (Loads::new(), Span::ZERO);
        let mut leaving = BTreeMap::new();
        for victim in victims {
            // A victim that has ended since the plan was made has left its room all the same.
            let current =
                self.state.job(victim.attempt.job).filter(|job| job.live_attempt_id() == Some(victim.attempt));
            let Some((other, attempt)) = current.and_then(|job| Some((job, job.live_attempt()?))) else { continue };
            if leaving.insert(other.id, victim).is_some() {
                return Err(Rejection::UnsafePlacement { job: id, problem: "a victim is listed twice" });
            }
            if (other.preempt() == Preempt::Never || other.pods == Pods::Shielded)
                && attempt.stop.is_none()
                && !(attempt.is_adrift() && other.wants_room())
            {
                return Err(Rejection::NotPreemptible(victim.attempt));
            }
            for (role, slot) in other.rooms() {
                loads.entry(slot.node).or_insert_with(|| self.state.load(slot.node)).remove(role, slot.gpus);
            }
            longest_grace = longest_grace.max(other.spec.grace);
        }
        if job.rooms().next().is_some() && !leaving.contains_key(&id) {
            return Err(Rejection::UnsafePlacement { job: id, problem: "its last attempt still has workers" });
        }
        self.check_slots(job, slots, &mut loads)?;
        for (other, victim) in &leaving {
            if let Some(slots) = &victim.move_to {
                self.check_slots(self.state.live_job(*other)?, slots, &mut loads)?;
            }
        }

        let expires = self.now + longest_grace + HOLD_MARGIN;
        for (other, victim) in leaving {
            let Some(job) = self.state.job(other) else { continue };
            let (adrift, returns) = (job.is_displaced() && job.wants_room(), job.cancelled_by.is_none());
            if let Some(slots) = victim.move_to.clone().filter(|_| returns) {
                self.hold(other, Hold { slots, expires });
            }
            self.stop(
                other,
                if adrift { StopCause::NodeLost } else { StopCause::Preempted { by: id, ground: victim.ground } },
            );
        }
        self.hold(id, Hold { slots: slots.to_vec(), expires });
        Ok(())
    }

    fn hold(&mut self, id: JobId, hold: Hold) {
        self.state.jobs.update(&id, |job| job.hold = Some(Box::new(hold)));
        self.announce(id, JobEvent::RoomHeld);
    }

    pub(super) fn drop_hold(&mut self, id: JobId) {
        if self.state.job(id).is_some_and(|job| job.hold.is_some()) {
            self.state.jobs.update(&id, |job| job.hold = None);
            self.announce(id, JobEvent::HoldDropped);
        }
    }
}
