//! Seeded random fleets, teams and jobs, judged by rules that are written out again here, simply and slowly.
//! `MUSTER_SEEDS` sets how many of each are tried.

mod brute_force;
mod random;
mod referee;

use fastrand::Rng;
use muster_ledger::*;
use muster_scheduler::{Planner, Scheduler};
use muster_simulation::{AttemptOutcome, History, PolicyName, Simulation, Workload, World};

use brute_force::Rooms;
use referee::Referee;

fn seeds() -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("MUSTER_SEEDS").map_or(250, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

fn refereed(seed: u64, workload: &Workload, world: &World) -> (History, Referee) {
    let mut referee = Referee::new(seed);
    let history = Simulation { workload, world, policy: PolicyName::Muster }.run_watched(&mut referee);
    (history.unwrap_or_else(|error| panic!("seed {seed}: {error}")), referee)
}

#[test]
fn every_plan_keeps_the_rules_and_every_job_that_can_fit_finishes() {
    let mut grounds = std::collections::BTreeSet::new();
    for (seed, mut random) in seeds() {
        let workload = random::workload(&mut random);
        let world = World { stop_time: Span::seconds(random.choice([0, 0, 90]).unwrap()), ..World::default() };
        let (history, referee) = refereed(seed, &workload, &world);
        grounds.extend(referee.grounds);
        let config = Config::default().changed(&workload.cluster.config).unwrap();
        for record in history.jobs.iter().filter(|job| job.finished.is_none()) {
            let spec = &workload.jobs.iter().find(|job| job.name == record.name).unwrap().submission.spec;
            let is_limited = referee::has_limits(&config)
                || (spec.preempt == Preempt::Never && !referee::quota_could_cover(&config, spec));
            assert!(
                is_limited || !Rooms::of_empty(&workload.cluster.nodes).hold(spec, &config),
                "seed {seed}: {} never finished",
                record.name
            );
        }
    }
    use Ground::*;
    let wanted = [Priority, Reclaim, FairShare, ShortWork, Reservation, Defragment];
    assert!(wanted.iter().all(|ground| grounds.contains(ground)), "the seeds reach only {grounds:?}");
}

#[test]
fn with_no_new_input_preemptions_stop() {
    let (year, mut preempted) = (Span::hours(365 * 24), 0);
    for (seed, mut random) in seeds() {
        let mut workload = random::workload(&mut random);
        workload.incidents.clear();
        for job in &mut workload.jobs {
            (job.duration, job.submission.make_mut().spec.time_limit) = (year * 100, None);
        }
        let (history, _) = refereed(seed, &workload, &World::default());
        let preemptions = history.attempts.iter().filter(|attempt| attempt.outcome == AttemptOutcome::Preempted);
        for attempt in preemptions.inspect(|_| preempted += 1) {
            assert!(!(year * 10..year * 100).contains(&(attempt.end - Time::ZERO)), "seed {seed}");
        }
    }
    assert!(preempted > 100);
}

/// Jobs come one at a time and never wait, so whether each starts depends on the search for room alone.
#[test]
fn the_indexes_find_room_whenever_brute_force_does() {
    let mut answers = [0; 2];
    for (seed, mut random) in seeds() {
        // Large fleets take short cuts that small ones do not. Brute force can follow them only for gangs of one role.
        let is_large = seed % 25 == 0;
        let (mut state, count) = (State::default(), if is_large { 400 } else { random.usize(1..=5) });
        let mut scheduler = Scheduler::new(&state);
        let apply = |state: &mut State, scheduler: &mut Scheduler, command| {
            let applied = state.apply(&Entry::new(Time::ZERO, Principal::Leader, command));
            assert_eq!(applied.result.unwrap().rejected, [], "seed {seed}");
            scheduler.observe(state, &applied.events);
        };
        for spec in random::nodes(&mut random, count) {
            apply(
                &mut state,
                &mut scheduler,
                Command::Register(Box::new(Registration { spec, incarnation: Incarnation(0), workers: Vec::new() })),
            );
        }
        for _ in 0..if is_large { 250 } else { 20 } {
            let mut demand = random::demand(&mut random);
            if is_large {
                demand.roles.truncate(1);
                demand.roles[0].workers *= random.u32(1..=8);
            }
            let spec = JobSpec { demand: demand.into(), ..JobSpec::default() };
            let fits = Rooms::of(&state, &[]).hold(&spec, state.config());
            apply(&mut state, &mut scheduler, Command::Submit(Batch::of([spec.clone().into()])));
            let (plan, job) = (scheduler.plan(&state, Time::ZERO), state.last_job());
            assert_eq!(!plan.is_empty(), fits, "seed {seed}: {:?}", spec.demand);
            apply(&mut state, &mut scheduler, if fits { Command::Plan(plan) } else { Command::Cancel(job) });
            referee::check_placement(&state, job, seed);
            answers[usize::from(fits)] += 1;
        }
    }
    assert!(answers.iter().all(|count| *count > 500), "{answers:?}");
}

#[test]
fn the_reference_policies_make_only_safe_plans_and_finish_what_they_start() {
    for (seed, mut random) in seeds() {
        let workload = random::workload(&mut random);
        let world = World { stop_time: Span::seconds(random.choice([0, 90]).unwrap()), ..World::default() };
        for policy in PolicyName::ALL.into_iter().filter(|policy| *policy != PolicyName::Muster) {
            let history = Simulation { workload: &workload, world: &world, policy }
                .run()
                .unwrap_or_else(|error| panic!("seed {seed}, {policy}: {error}"));
            assert!(
                history.jobs.iter().all(|job| job.first_start.is_some() == job.finished.is_some()),
                "seed {seed}, {policy}"
            );
        }
    }
}
