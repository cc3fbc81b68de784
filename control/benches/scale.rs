//! The ledger, scheduler and control on one thread, with a synthetic fleet and queue: `make bench-scheduler`.
//!
//! Every time includes `apply` and its digest, for the event and for the plan. None includes Raft or the network.

use std::time::{Duration, Instant};

use fastrand::Rng;
use hdrhistogram::Histogram;
use muster_control::{Effect, Input, Leader};
use muster_ledger::*;
use muster_scheduler::Scheduler;

const MODELS: [(&str, u64); 4] = [("H100", 80), ("H100", 80), ("A100", 80), ("A100", 40)];
/// Milli-GPUs for each worker, workers, and how many shapes in a hundred are like that.
const SIZES: [(u64, u32, usize); 9] = [
    (250, 1, 3),
    (500, 1, 5),
    (1000, 1, 44),
    (2000, 1, 12),
    (4000, 1, 11),
    (8000, 1, 16),
    (8000, 2, 5),
    (8000, 4, 3),
    (8000, 16, 1),
];
const USERS_PER_TEAM: usize = 5;
const EVENTS: usize = 10_000;

struct Bench {
    state: State,
    leader: Leader,
    inputs: Vec<Input>,
    now: Time,
    random: Rng,
    shapes: Vec<Shared<Demand>>,
    teams: usize,
    running: Vec<JobId>,
    stopping: Vec<JobId>,
    placements: usize,
    preemptions: usize,
}

fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok())
        .unwrap()
        * 1024.0
}

/// All different, through their memory.
fn shape(number: usize, random: &mut Rng) -> Shared<Demand> {
    let sizes = SIZES.into_iter().flat_map(|(gpus, workers, share)| std::iter::repeat_n((gpus, workers), share));
    let (gpus, workers) = sizes.cycle().nth(number % 100).unwrap();
    let memory = Bytes(Bytes::gibibytes(random.u64(16..=120)).0 * gpus / 1000 + number as u64);
    let role = Role { cpus: MilliCpus(gpus * random.u64(2..=16)), memory, ..Role::new(workers, MilliGpus(gpus)) };
    let models =
        random.choice([None, None, Some("H100"), Some("A100")]).flatten().map(Name::from).into_iter().collect();
    Demand { models, gpu_memory: (random.u8(..5) == 0).then_some(Bytes::gibibytes(60)), ..Demand::of([role]) }.into()
}

impl Bench {
    fn new(nodes: usize, teams: usize, shapes: usize) -> Self {
        let mut state = State::default();
        let mut apply = |command| state.apply(&Entry::new(Time::ZERO, Principal::Leader, command)).result.unwrap();
        let departments = (0..teams / 20).map(|number| Team::new(&format!("department-{number}")));
        let team = |number: usize| Team {
            parent: Some(format!("department-{}", number / 20).into()),
            quota: Some(Quota::Total(MilliGpus::whole(32 + 16 * (number as u64 % 7)))),
            ..Team::new(&format!("team-{number}"))
        };
        apply(Command::Configure(ConfigChange {
            teams: Some(departments.chain((0..teams).map(team)).collect()),
            ..Default::default()
        }));
        for number in 0..nodes {
            let (model, memory) = MODELS[number * MODELS.len() / nodes];
            let gpu = Gpu {
                model: model.into(),
                memory: Some(Bytes::gibibytes(memory)),
                link_group: Some(0),
                ..Gpu::default()
            };
            let spec = NodeSpec {
                topology: vec![format!("block-{}", number / 256).into(), format!("rack-{}", number / 16).into()],
                cpus: Some(MilliCpus(128_000)),
                memory: Some(Bytes::gibibytes(1024)),
                ..NodeSpec::emulated(&format!("node-{number}"), 8, &gpu)
            };
            apply(Command::Register(Box::new(Registration { spec, incarnation: Incarnation(0), workers: Vec::new() })));
        }
        let mut random = Rng::with_seed(1);
        let shapes = (0..shapes).map(|number| shape(number, &mut random)).collect();
        let leader = Leader::without_executors(&state, Scheduler::new(&state));
        let (inputs, running, stopping) = Default::default();
        Self {
            state,
            leader,
            inputs,
            now: Time::ZERO,
            random,
            shapes,
            teams,
            running,
            stopping,
            placements: 0,
            preemptions: 0,
        }
    }

    fn apply(&mut self, principal: Principal, command: Command) {
        let applied = self.state.apply(&Entry::new(self.now, principal, command));
        assert_eq!(applied.result.unwrap().rejected, []);
        for event in &applied.events {
            match event {
                Event::Job(job, JobEvent::Placed { .. }) => self.running.push(*job),
                Event::Job(job, JobEvent::Stopping(_)) => self.stopping.push(*job),
                _ => continue,
            }
            let is_placement = matches!(event, Event::Job(_, JobEvent::Placed { .. }));
            *if is_placement { &mut self.placements } else { &mut self.preemptions } += 1;
        }
        self.inputs.push(Input::Applied(applied.events));
    }

    /// Each job's team, user and shape are drawn apart, so almost no two share a line in the queue.
    fn submission(&mut self, priority: i32) -> (Principal, Command) {
        let (team, random) = (self.random.usize(..self.teams), &mut self.random);
        let argument = format!("--config=/data/runs/{:0>166}", self.state.last_job());
        let launch = Launch {
            command: vec!["python".into(), "train.py".into(), argument],
            directory: Some("/home/someone/project".into()),
            ..Launch::default()
        };
        let spec = JobSpec {
            name: format!("run-{}", self.state.last_job()).into(),
            team: format!("team-{team}").into(),
            demand: Demand::clone(random.choice(&self.shapes).unwrap()).into(),
            priority,
            preempt: if random.bool() { Preempt::Checkpoint } else { Preempt::Restart },
            launch: Packed::new(&launch),
            ..JobSpec::default()
        };
        (
            Principal::User(format!("user-{team}-{}", random.usize(..USERS_PER_TEAM)).into()),
            Command::Submit(Batch::of([spec.into()])),
        )
    }

    fn exits(&self, id: JobId) -> Vec<(Principal, Command)> {
        let Some((job, attempt)) = self.state.job(id).and_then(|job| Some((job, job.live_attempt_id()?))) else {
            return Vec::new();
        };
        let report = |(rank, (_, slot)): (usize, (_, Slot))| {
            let (node, reports) = (
                Name::from(self.state.node_name(slot.node)),
                vec![Report {
                    worker: attempt.worker(rank),
                    news: News::Ended(if job.state() == JobState::Stopping { Exit::Signal(15) } else { Exit::Code(0) }),
                }],
            );
            (Principal::Executor(node.clone()), Command::Report { node, incarnation: Incarnation(0), reports })
        };
        job.rooms().enumerate().map(report).collect()
    }

    fn step(&mut self) {
        for effect in self.leader.step(&self.state, self.inputs.drain(..), self.now) {
            let Effect::Plan(decisions) = effect else { continue };
            self.apply(Principal::Leader, Command::Plan(decisions));
            self.inputs.push(Input::PlanSettled(Vec::new()));
        }
    }

    fn allocated(&self) -> f64 {
        self.state.usages().map(|(.., usage)| usage.held).sum::<MilliGpus>().as_gpus()
            / (8 * self.state.nodes().count()) as f64
    }

    /// Victims stop, jobs finish, and jobs arrive to take their places, one in five with a priority that preempts.
    fn next_event(&mut self) -> Vec<(Principal, Command)> {
        if let Some(job) = self.stopping.pop() {
            self.exits(job)
        } else if self.random.bool() {
            let job = self.running.swap_remove(self.random.usize(..self.running.len()));
            self.exits(job)
        } else {
            let priority = i32::from(self.random.u8(..5) == 0);
            vec![self.submission(priority)]
        }
    }
}

fn run(scale: usize) {
    let (nodes, teams, shapes, jobs) = (1250 * scale, 100 * scale, 1000 * scale, 100_000 * scale);
    println!("{nodes} nodes ({} GPUs), {teams} teams, {jobs} queued jobs of {shapes} shapes", nodes * 8);
    let mut bench = Bench::new(nodes, teams, shapes);
    let empty = resident_bytes();
    for _ in 0..jobs {
        let (user, command) = bench.submission(0);
        bench.apply(user, command);
        let Some(Input::Applied(events)) = bench.inputs.pop() else { continue };
        muster_scheduler::Planner::observe(&mut bench.leader.planner, &bench.state, &events);
    }
    println!("  memory: {:.0} bytes for each queued job", (resident_bytes() - empty) / jobs as f64);

    let mut spent = Duration::ZERO;
    while bench.allocated() < 0.95 {
        let started = Instant::now();
        bench.step();
        spent += started.elapsed();
    }
    println!(
        "  filling to 95%: {} placements, {:.0} a second",
        bench.placements,
        bench.placements as f64 / spent.as_secs_f64()
    );

    // Past the minimum run, so that there are victims. All of those timers come due in this one step, which is not
    // timed.
    bench.now = bench.now + Span::minutes(11);
    bench.step();
    let (mut latencies, mut allocated, before) =
        (Histogram::<u64>::new(3).unwrap(), Vec::new(), (bench.placements, bench.preemptions));
    while latencies.len() < EVENTS as u64 {
        bench.now = bench.now + Span(500 / scale as u64);
        let entries = bench.next_event();
        if entries.is_empty() {
            continue;
        }
        let started = Instant::now();
        entries.into_iter().for_each(|(principal, command)| bench.apply(principal, command));
        bench.step();
        latencies.record(started.elapsed().as_micros() as u64).unwrap();
        allocated.extend(latencies.len().is_multiple_of(100).then(|| bench.allocated()));
    }
    let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0);
    let (placements, preemptions) = (bench.placements - before.0, bench.preemptions - before.1);
    let allocated = 100.0 * allocated.iter().sum::<f64>() / allocated.len() as f64;
    println!(
        "  churn at {allocated:.1}% allocated: {EVENTS} events, {placements} placements, {preemptions} preemptions"
    );
    println!("  event to applied plan: p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.2} ms");
}

/// Each size runs in a process of its own, so that its memory is its own.
fn main() {
    match std::env::args().nth(1).and_then(|scale| scale.parse().ok()) {
        Some(scale) => run(scale),
        None => {
            for scale in ["1", "10"] {
                assert!(
                    std::process::Command::new(std::env::current_exe().unwrap()).arg(scale).status().unwrap().success()
                );
            }
        }
    }
}
