//! One queue under a reference policy.

use std::collections::{BTreeMap, BTreeSet};

use muster_ledger::{
    AttemptId, Decision, Demand, Ground, Job, JobId, NodeId, Preempt, Shared, Slot, Span, State, Time, Victim,
};
use rustc_hash::FxHashMap;

use super::nodes::Nodes;
use crate::PolicyName;

/// Tiresias demotes a job once it has had this many GPU-seconds, and decides once a minute.
const LAS_THRESHOLD: Span = Span::seconds(18_000);
const LAS_PERIOD: Span = Span::minutes(1);
/// How far down the queue the policies that skip over jobs look.
const DEPTH: usize = 500;

struct Waiting {
    key: u64,
    demand: Shared<Demand>,
    /// Its time limit, or failing that its true duration.
    expected: Span,
}

struct Running {
    attempt: AttemptId,
    demand: Shared<Demand>,
    slots: Vec<Slot>,
    ends: Time,
    expected_end: Time,
    demoted: Time,
    /// All of its workers still hold their room.
    whole: bool,
    preemptible: bool,
}

pub struct Queue {
    policy: PolicyName,
    /// Sorted.
    pub usable: Vec<NodeId>,
    nodes: Nodes,
    stale: BTreeSet<NodeId>,
    changed: bool,
    /// Whether each demand fits the nodes when they are empty. One that does not must not block the queue.
    fits_empty: FxHashMap<Shared<Demand>, bool>,
    order: BTreeSet<(u64, JobId)>,
    waiting: FxHashMap<JobId, Waiting>,
    running: BTreeMap<JobId, Running>,
    holds: BTreeMap<JobId, (Shared<Demand>, Vec<Slot>)>,
    pub wake: Option<Time>,
}

fn start(state: &State, job: JobId, slots: Vec<Slot>) -> Option<Decision> {
    Some(Decision::Start { attempt: state.job(job)?.next_attempt_id(), slots, borrowed: false, backfill_for: None })
}

impl Queue {
    pub fn new(policy: PolicyName, usable: Vec<NodeId>) -> Self {
        Self {
            policy,
            stale: usable.iter().copied().collect(),
            usable,
            nodes: Nodes::default(),
            changed: true,
            fits_empty: FxHashMap::default(),
            order: BTreeSet::new(),
            waiting: FxHashMap::default(),
            running: BTreeMap::new(),
            holds: BTreeMap::new(),
            wake: None,
        }
    }

    pub fn note_node(&mut self, node: NodeId) {
        if self.usable.binary_search(&node).is_ok() {
            self.stale.insert(node);
        }
    }

    pub fn note_fleet(&mut self, node: NodeId) {
        self.fits_empty.clear();
        self.note_node(node);
    }

    /// Returns the nodes whose load may have changed.
    pub fn sync_job(&mut self, id: JobId, job: Option<&Job>, remaining: Span) -> Vec<NodeId> {
        self.changed = true;
        if let Some(waiting) = self.waiting.remove(&id) {
            self.order.remove(&(waiting.key, id));
        }
        self.holds.remove(&id);
        let mut slots = self.running.remove(&id).map_or(Vec::new(), |running| running.slots);
        let Some(job) = job else { return slots.iter().map(|slot| slot.node).collect() };
        let (demand, expected) = (job.spec.demand.clone(), job.spec.time_limit.unwrap_or(remaining));
        let ended = job.attempts.iter().filter_map(|attempt| Some(attempt.ended? - attempt.started));
        let until_demoted = Span((LAS_THRESHOLD.0 * 1000).div_ceil(demand.charge().0.max(1))) - ended.sum();
        if let Some(hold) = &job.hold {
            self.holds.insert(id, (demand, hold.slots.clone()));
        } else if let Some((attempt, id)) = job.live_attempt().zip(job.live_attempt_id()) {
            let running = Running {
                attempt: id,
                demand,
                slots: attempt.workers.iter().map(|worker| worker.slot).collect(),
                ends: attempt.started + remaining,
                expected_end: attempt.started + expected,
                demoted: attempt.started + until_demoted,
                whole: attempt.workers.iter().all(|worker| worker.holds_room()),
                preemptible: job.spec.preempt != Preempt::Never && attempt.stop.is_none() && !attempt.is_adrift(),
            };
            slots.extend(&running.slots);
            self.running.insert(job.id, running);
        } else if job.wants_room() {
            let key = match self.policy {
                PolicyName::Sjf | PolicyName::Srtf => remaining.0,
                PolicyName::Las => until_demoted.is_zero().into(),
                _ => 0,
            };
            self.order.insert((key, id));
            self.waiting.insert(id, Waiting { key, demand, expected });
        }
        slots.iter().map(|slot| slot.node).collect()
    }

    pub fn plan(&mut self, state: &State, now: Time) -> Vec<Decision> {
        let woken = self.wake.take_if(|at| *at <= now).is_some();
        if !std::mem::take(&mut self.changed) && self.stale.is_empty() && !woken {
            return Vec::new();
        }
        for node in std::mem::take(&mut self.stale).into_iter().filter_map(|node| state.node(node)) {
            self.nodes.set(node, state.load(node.id));
        }
        let mut decisions = Vec::new();
        for (job, (demand, slots)) in &self.holds {
            self.nodes.take(demand, slots);
            self.stale.extend(slots.iter().map(|slot| slot.node));
            let in_service = |slot: &Slot| {
                state
                    .node(slot.node)
                    .is_some_and(|node| node.takes_work() && slot.gpus.without(node.fit_gpus()).is_empty())
            };
            if !slots.iter().all(in_service) {
                decisions.push(Decision::DropHold(*job));
            } else if self.nodes.is_sound(slots) {
                decisions.extend(start(state, *job, slots.clone()));
            }
        }
        self.serve(state, now, &mut decisions);
        decisions
    }

    fn serve(&mut self, state: &State, now: Time, decisions: &mut Vec<Decision>) {
        let (mut next, mut blocked) = (self.order.first().copied(), Vec::<Shared<Demand>>::new());
        // For `easy`: when the first blocked job can start, and the room that there will be beside it.
        let mut shadow: Option<(Time, Nodes)> = None;
        let mut passed_over = 0;
        while let Some((key, id)) = next.filter(|_| passed_over < DEPTH) {
            next = self.order.range((key, JobId(id.0 + 1))..).next().copied();
            let Waiting { demand, expected, .. } = &self.waiting[&id];
            let (demand, ends) = (demand.clone(), now + *expected);
            if !*self.fits_empty.entry(demand.clone()).or_insert_with(|| self.nodes.emptied().place(&demand).is_some())
            {
                continue;
            }
            passed_over += 1;
            if blocked.contains(&demand) {
                continue;
            }
            if let Some(slots) = self.nodes.place(&demand) {
                if let Some((_, later)) = shadow.as_mut().filter(|(due, _)| ends > *due) {
                    later.take(&demand, &slots);
                    if !later.is_sound(&slots) {
                        later.release(&demand, &slots);
                        self.nodes.release(&demand, &slots);
                        continue;
                    }
                }
                passed_over -= 1;
                // A job that takes no time has come and gone before any event can name its nodes.
                self.stale.extend(slots.iter().map(|slot| slot.node));
                decisions.extend(start(state, id, slots));
                continue;
            }
            match self.policy {
                // Jobs that this plan starts are not among the running yet, so the rest waits for the next plan.
                _ if !decisions.is_empty() && shadow.is_none() => return,
                PolicyName::Easy if shadow.is_none() => shadow = self.shadow_of(&demand),
                PolicyName::Easy => {}
                PolicyName::Srtf | PolicyName::Las => {
                    if self.may_preempt_at(now)
                        && let Some(decision) = self.preempt_for(id, key, &demand, now)
                    {
                        return decisions.push(decision);
                    }
                }
                _ => return,
            }
            blocked.push(demand);
        }
    }

    fn may_preempt_at(&mut self, now: Time) -> bool {
        if self.policy == PolicyName::Srtf {
            return true;
        }
        let on_the_minute = |at: Time| Time(at.0.next_multiple_of(LAS_PERIOD.0));
        let next_demotion = self.running.values().map(|running| running.demoted).filter(|at| *at > now).min();
        let decides = on_the_minute(now) == now;
        self.wake = if decides { next_demotion.map(on_the_minute) } else { Some(on_the_minute(now)) };
        decides
    }

    fn shadow_of(&self, demand: &Demand) -> Option<(Time, Nodes)> {
        let mut by_end: Vec<&Running> = self.running.values().filter(|running| running.whole).collect();
        by_end.sort_by_key(|running| running.expected_end);
        let mut later = self.nodes.clone();
        let due = by_end.into_iter().find(|running| {
            later.release(&running.demand, &running.slots);
            later.place(demand).is_some()
        })?;
        Some((due.expected_end, later))
    }

    /// Takes room from the running jobs that rank last, and spares those whose room it does not use.
    fn preempt_for(&mut self, job: JobId, key: u64, demand: &Demand, now: Time) -> Option<Decision> {
        let key_of = |running: &Running| match self.policy {
            PolicyName::Srtf => (running.ends - now).0,
            _ => (running.demoted <= now).into(),
        };
        let behind =
            self.running.iter().filter(|(id, running)| running.preemptible && (key_of(running), **id) > (key, job));
        let mut behind: Vec<&Running> = behind.map(|(_, running)| running).collect();
        behind.sort_by_key(|running| std::cmp::Reverse((key_of(running), running.attempt)));
        let (nodes, mut released) = (&mut self.nodes, 0);
        let slots = behind.iter().find_map(|running| {
            nodes.release(&running.demand, &running.slots);
            released += 1;
            nodes.place(demand)
        });
        let mut victims = Vec::new();
        for running in behind[..released].iter().rev() {
            nodes.take(&running.demand, &running.slots);
            if slots.as_ref().is_some_and(|slots| !nodes.is_sound(slots)) {
                nodes.release(&running.demand, &running.slots);
                self.stale.extend(running.slots.iter().map(|slot| slot.node));
                victims.push(Victim { attempt: running.attempt, ground: Ground::ShortWork, move_to: None });
            }
        }
        let slots = slots?;
        self.stale.extend(slots.iter().map(|slot| slot.node));
        Some(Decision::Preempt { job, slots, victims })
    }
}
