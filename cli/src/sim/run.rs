//! `muster sim run`.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use muster_simulation::{Group, PolicyName, Simulation, SimulationError, Summary, unmet_expectations};
use serde::Serialize;

use super::input::{Input, Source};
use crate::failure::{Failure, Result, bad_input, failed, in_file};
use crate::output::{self, duration, some_of};

#[derive(Args)]
pub struct Run {
    /// muster, which the live system runs, or one that exists only here: fifo, las, or easy, sjf and srtf, which know
    /// durations
    #[arg(long, default_value = "muster")]
    policy: PolicyName,
    /// Write a CSV row for each worker of each attempt
    #[arg(long, value_name = "OUT.csv")]
    schedule: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Outcome {
    policy: String,
    knows_durations: bool,
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    source: Source,
    unmet_expectations: Vec<String>,
}

impl From<SimulationError> for Failure {
    fn from(error: SimulationError) -> Self {
        if matches!(error, SimulationError::Plan(_)) { failed(error) } else { bad_input(error) }
    }
}

pub fn label(policy: PolicyName) -> String {
    if policy.knows_durations() { format!("{policy} (knows durations)") } else { policy.to_string() }
}

impl Run {
    pub fn run(self, json: bool) -> Result {
        let ((mut workload, source), policy) = (self.input.load()?, self.policy);
        self.input.world.add_faults(&mut workload)?;
        let history = Simulation { workload: &workload, world: &self.input.world.world(), policy }.run()?;
        if let Some(path) = &self.schedule {
            File::create(path).and_then(|file| history.write_schedule(file)).map_err(in_file(path))?;
        }
        let (summary, unmet_expectations) =
            (Summary::of(&history), unmet_expectations(&history, &workload.expectations));
        let outcome = Outcome {
            policy: policy.to_string(),
            knows_durations: policy.knows_durations(),
            summary,
            source,
            unmet_expectations,
        };
        output::show(json, &outcome, |Outcome { summary, .. }| {
            let spread = |of: &muster_simulation::Distribution| {
                format!(
                    "mean {}, p50 {}, p99 {}, max {}",
                    duration(of.mean),
                    duration(of.p50),
                    duration(of.p99),
                    duration(of.max)
                )
            };
            let all_met = !workload.expectations.is_empty() && outcome.unmet_expectations.is_empty();
            output::fields([
                ("Policy", label(policy)),
                ("Jobs", format!("{} of {} finished, over {}", summary.finished, summary.jobs, duration(summary.span))),
                ("Completion time", spread(&summary.jct)),
                ("Delay", spread(&summary.delay)),
                ("Allocated", format!("{:.1}% of GPU time", summary.allocated_percent)),
                ("GPU-hours", format!("{:.0} useful, {:.0} lost", summary.useful_gpu_hours, summary.lost_gpu_hours)),
                (
                    "Preemptions",
                    format!("{}, which destroyed {:.0} GPU-hours", summary.preemptions, summary.destroyed_gpu_hours),
                ),
                ("Hit by faults", output::optional((summary.faults > 0).then_some(summary.faults))),
                ("Never ran", some_of(&summary.never_ran, 20)),
                ("Did not finish", some_of(&summary.unfinished, 20)),
                ("Expectations", output::optional(all_met.then_some("all met"))),
            ]);
            groups("TEAM", &summary.by_team);
            groups("GPUS", &summary.by_size);
        });
        if outcome.unmet_expectations.is_empty() { Ok(()) } else { Err(failed(outcome.unmet_expectations.join("\n"))) }
    }
}

fn groups(kind: &str, groups: &[Group]) {
    let row = |Group { name, jobs, gpu_hours, jct, delay, .. }: &Group| {
        [name.clone(), jobs.to_string(), format!("{gpu_hours:.0}")]
            .into_iter()
            .chain([jct.mean, delay.mean, delay.p50, delay.p99, delay.max].map(duration))
            .collect::<Vec<_>>()
    };
    if groups.len() > 1 {
        say!("");
        output::table(
            &[kind, ">JOBS", ">GPU-HOURS", ">MEAN JCT", ">MEAN DELAY", ">P50", ">P99", ">MAX"],
            groups.iter().map(row),
        );
    }
}
