//! Watches a simulation, and stops it at the first broken rule.

use std::collections::{BTreeMap, BTreeSet};

use muster_ledger::*;
use muster_simulation::Watcher;

use crate::brute_force::{Rooms, domain, suits};

pub struct Referee {
    seed: u64,
    entries: usize,
    pub grounds: BTreeSet<Ground>,
}

pub fn has_limits(config: &Config) -> bool {
    config.teams.values().any(|team| team.lend_limit.or(team.borrow_limit).or(team.user_limit).is_some())
}

/// False also where that depends on models.
pub fn quota_could_cover(config: &Config, spec: &JobSpec) -> bool {
    config.teams.is_empty()
        || (!is_by_model(config, &spec.team) && spec.demand.charge() <= config.own_quota(&spec.team))
}

fn is_by_model(config: &Config, team: &Name) -> bool {
    matches!(config.teams.get(team), Some(Team { quota: Some(Quota::ByModel(_)), .. }))
}

fn is_staying(job: &Job) -> bool {
    job.hold.is_some() || job.live_attempt().is_some_and(|attempt| attempt.stop.is_none())
}

fn members<'a>(state: &'a State, team: &'a Name) -> impl Iterator<Item = &'a Shared<Job>> {
    state.jobs(..).filter(move |job| job.spec.team == *team && is_staying(job))
}

fn held(state: &State, team: &Name) -> MilliGpus {
    members(state, team).map(|job| job.spec.demand.charge()).sum()
}

fn work_at_risk(job: &Job, now: Time) -> u64 {
    let attempt =
        job.live_attempt().filter(|attempt| attempt.stop.is_none() && job.spec.preempt != Preempt::Checkpoint);
    attempt.map_or(0, |attempt| (now - attempt.started).0 * job.spec.demand.charge().0)
}

/// The gang is whole, and each worker is where the job allows.
pub fn check_placement(state: &State, id: JobId, seed: u64) {
    let Some((job, attempt)) = state.job(id).and_then(|job| Some((job, job.live_attempt()?))) else { return };
    let demand = &job.spec.demand;
    let nodes: Vec<&NodeSpec> =
        attempt.workers.iter().map(|worker| &state.node(worker.slot.node).unwrap().spec).collect();
    assert_eq!(nodes.len(), demand.worker_count(), "seed {seed}");
    for ((role, worker), node) in demand.workers().zip(&attempt.workers).zip(&nodes) {
        let gpus = worker.slot.gpus.iter().filter(|gpu| demand.accepts_gpu(&node.gpus[*gpu])).count();
        let sound = gpus == role.gpus.devices()
            && suits(node, &job.spec, state.config())
            && domain(node, demand) == domain(nodes[0], demand);
        assert!(sound, "seed {seed}: job {id} is misplaced");
    }
}

impl Referee {
    pub fn new(seed: u64) -> Self {
        Self { seed, entries: 0, grounds: BTreeSet::new() }
    }

    fn check_books(&self, state: &State) {
        let (mut gpus, mut teams) = (BTreeMap::<_, (u64, BTreeSet<&Name>)>::new(), BTreeMap::<&Name, MilliGpus>::new());
        for job in state.jobs(..) {
            for (role, slot) in job.rooms() {
                *teams.entry(&job.spec.team).or_default() += role.gpus;
                for gpu in slot.gpus.iter() {
                    let (taken, owners) = gpus.entry((slot.node, gpu)).or_default();
                    *taken += role.gpus.0.min(1000);
                    owners.insert(&job.spec.team);
                    assert!(*taken <= 1000 && owners.len() == 1, "seed {}: a GPU has two owners", self.seed);
                }
            }
        }
        for (team, ..) in state.usages() {
            assert_eq!(state.held_by(team), teams.get(team).copied().unwrap_or_default(), "seed {}", self.seed);
        }
    }

    fn check_limits(&self, after: &State, job: &Job) {
        let Some(team) = after.config().teams.get(&job.spec.team).filter(|team| team.quota.is_some()) else { return };
        let (quota, by_user) =
            (after.config().own_quota(&team.name), members(after, &team.name).filter(|other| other.owner == job.owner));
        assert!(
            team.user_limit.is_none_or(|most| by_user.map(|job| job.spec.demand.charge()).sum::<MilliGpus>() <= most),
            "seed {}",
            self.seed
        );
        assert!(team.borrow_limit.is_none_or(|most| held(after, &team.name) <= quota + most), "seed {}", self.seed);
        let pinned = members(after, &team.name).filter(|job| job.spec.preempt == Preempt::Never);
        assert!(
            pinned.map(|job| job.spec.demand.charge()).sum::<MilliGpus>() <= quota,
            "seed {}: `never` runs beyond quota",
            self.seed
        );
    }

    fn check_victim(
        &self,
        (before, after): (&State, &State),
        taker: &Job,
        Victim { attempt, ground, move_to }: &Victim,
    ) {
        let (victim, now, config) = (before.job(attempt.job).unwrap(), after.time(), before.config());
        let (running, [own, other]) = (victim.live_attempt().unwrap(), [taker, victim].map(|job| &job.spec.team));
        if running.stop.is_some() {
            return;
        }
        let excess =
            |team: &Name| (held(after, team) - config.own_quota(team)).0 as f64 / f64::from(config.teams[team].weight);
        let is_simple = || {
            [own, other].iter().all(|team| {
                config.lineage(team).count() == 1 && !is_by_model(config, team) && config.teams[*team].quota.is_some()
            })
        };
        let rank = |job: &Job| (job.spec.preempt == Preempt::Never, job.priority, work_at_risk(job, now));
        let with_those_before_it: MilliGpus =
            members(before, other).filter(|job| rank(job) >= rank(victim)).map(|job| job.spec.demand.charge()).sum();
        let exposed = own == other || is_by_model(config, other) || with_those_before_it > config.own_quota(other);
        let (equal, saves) = (victim.priority == taker.priority, victim.spec.preempt == Preempt::Checkpoint);
        let allowed = match ground {
            Ground::Priority => exposed && victim.priority < taker.priority,
            Ground::Reclaim => exposed && own != other && (!is_simple() || quota_could_cover(config, &taker.spec)),
            Ground::FairShare => {
                exposed && own != other && equal && (!is_simple() || excess(own) <= excess(other) + 1e-9)
            }
            Ground::ShortWork => {
                own == other
                    && equal
                    && saves
                    && victim.run_time(now).0 * victim.spec.demand.charge().0
                        > taker.run_time(now).0 * taker.spec.demand.charge().0
            }
            Ground::Reservation => exposed && equal && running.backfill_for == Some(taker.id),
            Ground::Defragment => saves && move_to.is_some(),
            Ground::Adrift => false,
        };
        let protected = victim.spec.preempt == Preempt::Never || now - running.started < config.policy.min_run;
        assert!(
            allowed && !protected,
            "seed {}: job {} may not preempt job {} on the ground {ground:?}",
            self.seed,
            taker.id,
            victim.id
        );
    }

    /// With nobody else waiting there is no reservation in the way, and brute force can judge the choice of victims.
    fn check_choice(&self, before: &State, now: Time, taker: &Job, victims: &[Victim]) {
        let config = before.config();
        if has_limits(config)
            || is_by_model(config, &taker.spec.team)
            || before.jobs(..).filter(|job| job.wants_room() && job.hold.is_none()).count() > 1
        {
            return;
        }
        let (chosen, is_enough): (Vec<JobId>, _) =
            (victims.iter().map(|victim| victim.attempt.job).collect(), |gone: &[JobId]| {
                Rooms::of(before, gone).hold(&taker.spec, config)
            });
        for spared in &chosen {
            let rest: Vec<JobId> = chosen.iter().copied().filter(|job| job != spared).collect();
            assert!(!is_enough(&rest), "seed {}: job {spared} is a needless victim", self.seed);
        }
        let is_fair_game = |job: &&Shared<Job>| {
            let mature = job.live_attempt().is_some_and(|attempt| now - attempt.started >= config.policy.min_run);
            mature
                && job.spec.team == taker.spec.team
                && job.priority < taker.priority
                && job.spec.preempt != Preempt::Never
        };
        let others: Vec<JobId> = before.jobs(..).filter(is_fair_game).map(|job| job.id).take(8).collect();
        let loss = |jobs: &[JobId]| jobs.iter().map(|job| work_at_risk(before.job(*job).unwrap(), now)).sum::<u64>();
        for subset in 0..1_u32 << others.len() {
            let gone: Vec<JobId> = (0..others.len()).filter(|at| subset >> at & 1 == 1).map(|at| others[at]).collect();
            assert!(
                loss(&gone) >= loss(&chosen) || !is_enough(&gone),
                "seed {}: {gone:?} would lose less than {chosen:?}",
                self.seed
            );
        }
    }
}

impl Watcher for Referee {
    fn wants_states(&self) -> bool {
        true
    }

    fn applied(&mut self, before: Option<&State>, entry: &Entry, after: &State) {
        self.entries += 1;
        if after.jobs(..).any(|job| job.attempts.len() > 100) {
            let story = |job: &Shared<Job>| {
                let stops: Vec<_> =
                    job.attempts.iter().rev().take(3).map(|attempt| (attempt.started, &attempt.stop)).collect();
                format!(
                    "{} of {} ({}, {} GPUs, priority {}): {stops:?}\n",
                    job.id,
                    job.spec.team,
                    job.spec.preempt,
                    job.spec.demand.charge(),
                    job.priority
                )
            };
            let restless: String = after.jobs(..).filter(|job| job.attempts.len() > 20).map(story).collect();
            panic!("seed {}: it does not settle\n{restless}{:?}", self.seed, after.config().teams);
        }
        self.check_books(after);
        let (Command::Plan(decisions), Some(mut state)) = (&entry.command, before.cloned()) else { return };
        for decision in decisions {
            let before = state.clone();
            state.apply(&Entry { command: Command::Plan(vec![decision.clone()]), ..entry.clone() });
            let job = before.job(decision.jobs().next().unwrap()).unwrap();
            self.check_limits(&state, job);
            match decision {
                Decision::Start { .. } => check_placement(&state, job.id, self.seed),
                Decision::Preempt { victims, .. } => {
                    victims.iter().for_each(|victim| self.check_victim((&before, &state), job, victim));
                    self.check_choice(&before, entry.time, job, victims);
                    self.grounds.extend(victims.iter().map(|victim| victim.ground));
                }
                Decision::DropHold(_) => {}
            }
        }
        if self.entries.is_multiple_of(7) {
            let mut bytes = Vec::new();
            after.write_to(&mut bytes).unwrap();
            let restored = State::read_from(bytes.as_slice()).unwrap();
            assert!(restored.digest() == after.digest() && after.indexes_agree_with(&restored), "seed {}", self.seed);
        }
    }

    /// A lone waiting job has no reservation to respect, so if there is room it must have taken it.
    fn settled(&mut self, state: &State, _: Time, _: usize) -> bool {
        let waiting: Vec<_> = state.jobs(..).filter(|job| job.wants_room() && job.hold.is_none()).collect();
        if let [job] = waiting[..]
            && job.spec.preempt != Preempt::Never
            && !has_limits(state.config())
        {
            assert!(
                !Rooms::of(state, &[]).hold(&job.spec, state.config()),
                "seed {}: job {} waits beside room that it fits",
                self.seed,
                job.id
            );
        }
        true
    }
}
