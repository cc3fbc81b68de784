//! The simulator's speed, and the error of start estimates: `make bench-simulator`. Times are CPU seconds, and include
//! reading the trace and working out the figures.

use std::path::PathBuf;

use muster_ledger::{Job, JobId, Span, State, Time};
use muster_manifest::Cluster;
use muster_simulation::trace::{ReadOptions, Trace};
use muster_simulation::*;
use rustix::time::{ClockId, clock_gettime};

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn workload(trace: &[u8], cluster: &[u8]) -> Workload {
    Trace::read(trace, &ReadOptions::default())
        .unwrap()
        .into_workload(Some(Cluster::parse(cluster).unwrap()))
        .unwrap()
        .0
}

fn world() -> World {
    World { restart_cost: Span::seconds(60), ..World::default() }
}

fn time(what: &str, trace: &[u8], cluster: &[u8], policy: PolicyName) {
    let started = cpu_seconds();
    let summary =
        Summary::of(&Simulation { workload: &workload(trace, cluster), world: &world(), policy }.run().unwrap());
    println!(
        "{what}, {policy}: {:.2} s for {} jobs, {:.0}% allocated",
        cpu_seconds() - started,
        summary.finished,
        summary.allocated_percent
    );
}

/// Forecasts the start of each job that is still waiting once the instant of its submission is over.
#[derive(Default)]
struct Forecaster {
    past: PastRuns,
    seen: JobId,
    forecasts: Vec<(JobId, Option<Time>)>,
}

impl Watcher for Forecaster {
    fn ended(&mut self, job: &Job) {
        self.past.record(job);
    }

    fn settled(&mut self, state: &State, now: Time, _: usize) -> bool {
        let waiting = state.jobs(JobId(self.seen.0 + 1)..).filter(|job| job.attempts.is_empty());
        self.forecasts.extend(waiting.map(|job| (job.id, forecast_start(state, now, job.id, &[], &self.past))));
        self.seen = state.last_job();
        true
    }
}

fn measure_estimates(what: &str, workload: &Workload) {
    let mut forecaster = Forecaster::default();
    let history =
        Simulation { workload, world: &world(), policy: PolicyName::Muster }.run_watched(&mut forecaster).unwrap();
    let pairs = forecaster.forecasts.iter().filter_map(|(job, forecast)| {
        let job = &history.jobs[job.0 as usize - 1];
        Some(((*forecast)? - job.submit, job.first_start? - job.submit))
    });
    let pairs: Vec<(Span, Span)> = pairs.collect();
    let (errors, waits) = (
        Distribution::of(pairs.iter().map(|(guess, wait)| Span(guess.0.abs_diff(wait.0)))),
        Distribution::of(pairs.iter().map(|pair| pair.1)),
    );
    let close = pairs.iter().filter(|(guess, wait)| *guess <= *wait * 2 && *wait <= *guess * 2).count();
    println!(
        "{what}: {} of {} waiting jobs got an estimate, {}% within a factor of two",
        pairs.len(),
        forecaster.forecasts.len(),
        100 * close / pairs.len()
    );
    println!(
        "  error: median {:.0} s, mean {:.0} s; true wait: median {:.0} s, mean {:.0} s",
        errors.p50, errors.mean, waits.p50, waits.mean
    );
}

fn main() {
    match std::env::var_os("MUSTER_SHARED").map(PathBuf::from) {
        Some(shared) => {
            let read = |name: &str| std::fs::read(shared.join("traces/venus-sept").with_extension(name)).unwrap();
            for (cluster, policy) in
                [("partitioned", PolicyName::Fifo), ("partitioned", PolicyName::Muster), ("pooled", PolicyName::Muster)]
            {
                time(&format!("Venus {cluster}"), &read("csv"), &read(&format!("{cluster}.yaml")), policy);
            }
            measure_estimates("Venus pooled-80", &workload(&read("csv"), &read("pooled-80.yaml")));
        }
        None => println!("Venus is skipped: MUSTER_SHARED is not set"),
    }
    let mut trace = Vec::new();
    write_synthetic_trace(&mut trace, 1_000_000, 10_000, 20, 0.85, 42).unwrap();
    let teams: Vec<String> = (0..20).map(|team| format!("{{name: team-{team}, quota: 500}}")).collect();
    time(
        "Synthetic, 10000 GPUs",
        &trace,
        format!("nodes: [{{name: n, count: 1250, gpus: 8}}]\nteams: [{}]", teams.join(",")).as_bytes(),
        PolicyName::Muster,
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("  peak memory: {}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim());
}
