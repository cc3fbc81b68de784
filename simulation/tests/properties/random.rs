//! Random inputs, small enough for brute force and crowded enough for conflict.

use fastrand::Rng;
use muster_ledger::*;
use muster_manifest::{Cluster, Fault, Incident};
use muster_simulation::{SimJob, Workload};

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn sometimes<T>(random: &mut Rng, one_in: u32, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u32(..one_in) == 0).then(|| make(random))
}

pub fn nodes(random: &mut Rng, count: usize) -> Vec<NodeSpec> {
    let node = |number: usize| {
        let (model, memory) = pick(random, &[("H100", 80), ("H100", 80), ("A100", 40)]);
        let gpu = Gpu { model: model.into(), memory: Some(Bytes::gibibytes(memory)), ..Gpu::default() };
        let mut node = NodeSpec {
            cluster: pick(random, &["east", "east", "east", "east", "west"]).into(),
            pool: pick(random, &["main", "main", "main", "old"]).into(),
            topology: vec![
                format!("block-{}", number / 32).into(),
                format!("rack-{}", random.usize(..2 + count / 100)).into(),
            ],
            labels: sometimes(random, 2, |_| ("data".into(), "cached".into())).into_iter().collect(),
            cpus: sometimes(random, 2, |_| MilliCpus(32_000)),
            ..NodeSpec::emulated(&format!("n{number}"), pick(random, &[8, 8, 8, 4, 7]), &gpu)
        };
        node.gpus
            .iter_mut()
            .zip(0..)
            .for_each(|(gpu, position)| gpu.link_group = number.is_multiple_of(2).then_some(position / 4));
        node
    };
    (0..count).map(node).collect()
}

pub fn demand(random: &mut Rng) -> Demand {
    let role = |random: &mut Rng, sizes: &[u64]| Role {
        cpus: MilliCpus(pick(random, &[0, 0, 0, 4000, 12_000])),
        ..Role::new(pick(random, &[1, 1, 1, 2, 3]), MilliGpus(pick(random, sizes)))
    };
    let roles = match random.u8(..8) {
        0 => vec![role(random, &[0, 1000, 3000]), role(random, &[2000, 5000, 6000])],
        _ => vec![role(random, &[300, 500, 1000, 1000, 2000, 2000, 3000, 4000, 4000, 8000])],
    };
    Demand {
        models: sometimes(random, 6, |random| pick(random, &["H100", "A100"]).into()).into_iter().collect(),
        gpu_memory: sometimes(random, 8, |_| Bytes::gibibytes(60)),
        require: sometimes(random, 10, |random| pick(random, &["data", "!data"]).parse().unwrap())
            .into_iter()
            .collect(),
        prefer: sometimes(random, 6, |_| "data=cached".parse().unwrap()).into_iter().collect(),
        within: sometimes(random, 8, |random| pick(random, &["rack", "node"]).into()),
        ..Demand::of(roles)
    }
}

fn teams(random: &mut Rng) -> Vec<Team> {
    let (limited, nested, count) = (random.u8(..4) == 0, random.u8(..3) == 0, random.usize(0..=4));
    let team = |number: usize| {
        let gpus = |random: &mut Rng| MilliGpus::whole(pick(random, &[0, 0, 2, 4, 6, 8, 12]));
        let mut limit = || sometimes(random, 3, gpus).filter(|_| limited);
        Team {
            lend_limit: limit(),
            borrow_limit: limit(),
            user_limit: limit(),
            parent: (nested && number < 2).then(|| "department".into()),
            quota: Some(match random.u8(..8) {
                0 => Quota::ByModel([("H100".into(), gpus(random)), ("A100".into(), gpus(random))].into()),
                _ => Quota::Total(gpus(random)),
            }),
            weight: pick(random, &[1000, 1000, 2000, 500]),
            pools: sometimes(random, 8, |_| "main".into()).into_iter().collect(),
            ..Team::new(&format!("t{number}"))
        }
    };
    let teams: Vec<Team> = (0..count).map(team).collect();
    let department = (nested && count > 0).then(|| Team::new("department"));
    teams.into_iter().chain(department).collect()
}

pub fn workload(random: &mut Rng) -> Workload {
    let count = random.usize(1..=5);
    let (nodes, teams) = (nodes(random, count), teams(random));
    let job = |number: usize| {
        let (team, duration) =
            (random.choice(&teams).map_or(DEFAULT.into(), |team| team.name.clone()), Span::minutes(random.u64(1..600)));
        let spec = JobSpec {
            team: team.clone(),
            demand: demand(random).into(),
            priority: pick(random, &[0, 0, 0, 0, 5, -5]),
            preempt: pick(
                random,
                &[Preempt::Restart, Preempt::Restart, Preempt::Checkpoint, Preempt::Checkpoint, Preempt::Never],
            ),
            time_limit: sometimes(random, 3, |random| duration + Span::minutes(random.u64(..60))),
            grace: Span::ZERO,
            ..JobSpec::default()
        };
        let (user, submit) = (pick(random, &["ann", "bo"]).into(), Time::ZERO + Span::minutes(5 * random.u64(..100)));
        SimJob {
            name: format!("j{number}").into(),
            user,
            team,
            submit,
            duration,
            member_durations: Box::default(),
            submission: Submission::from(spec).into(),
            after: Vec::new(),
        }
    };
    let jobs = (0..4 + 4 * count).map(job).collect();
    let mut incidents = Vec::new();
    for node in &nodes {
        let faults = sometimes(random, 5, |random| {
            pick(random, &[[Fault::NodeDown, Fault::NodeUp], [Fault::GpuDown(1), Fault::GpuUp(1)]])
        });
        let at = Time::ZERO + Span::minutes(random.u64(..600));
        incidents.extend(faults.into_iter().flatten().zip([at, at + Span::hours(2)]).map(|(fault, at)| Incident {
            at,
            node: node.name.clone(),
            fault,
        }));
    }
    let config = ConfigChange { teams: Some(teams), ..ConfigChange::default() };
    Workload { cluster: Cluster { nodes, config }, jobs, incidents, ..Workload::default() }
}
