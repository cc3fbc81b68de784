//! `muster whatif`.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use muster_consensus::{Archive, Until};
use muster_ledger::{Entry, Span, State};
use muster_manifest::Cluster;
use muster_proto::{call, v1};
use muster_simulation::whatif::{Change, Recorder, UNFINISHED_JOBS};
use muster_simulation::{History, PolicyName, Simulation, Summary, World};
use serde::Serialize;

use super::input::setting;
use crate::connect::Target;
use crate::failure::{Result, failed, in_file, read_file};
use crate::output::{self, duration, some_of};

#[derive(Args)]
pub struct WhatIf {
    /// A replica's directory [default: ask the live cluster]
    data_dir: Option<PathBuf>,
    /// Teams, pools, policy or nodes to use throughout, in place of the history's
    #[arg(short, long, value_name = "FILE", aliases = ["cluster", "teams"])]
    file: Option<PathBuf>,
    /// Change a policy setting, such as min_run=5m
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// The policy to plan with
    #[arg(long, default_value = "muster")]
    policy: PolicyName,
    /// Added to a job's remaining time whenever it starts again. Restarts that really happened are already in its time
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    restart_cost: Span,
    /// How long a preempted job takes to stop [default: the history's median]
    #[arg(long, value_name = "DURATION")]
    stop_time: Option<Span>,
    /// Write the new schedule as CSV
    #[arg(long, value_name = "OUT.csv")]
    schedule: Option<PathBuf>,
    /// Write what really happened in the same form
    #[arg(long, value_name = "OUT.csv")]
    actual_schedule: Option<PathBuf>,
}

#[derive(Serialize)]
struct Answer {
    actual: Summary,
    whatif: Summary,
    /// The jobs whose completion moved most, gains first. A negative change is a gain.
    jobs: Vec<Moved>,
    unfinished_jobs: &'static str,
}

#[derive(Serialize)]
struct Moved {
    job: String,
    team: String,
    change: f64,
}

fn moved(actual: &History, whatif: &History) -> Vec<Moved> {
    const LISTED: usize = 5;
    let pairs = actual.jobs.iter().zip(&whatif.jobs).filter_map(|(was, now)| {
        let change = (now.finished?.0 as f64 - was.finished?.0 as f64) / 1000.0;
        (change.abs() >= 1.0).then(|| Moved { job: was.name.to_string(), team: was.team.to_string(), change })
    });
    let mut jobs: Vec<Moved> = pairs.collect();
    jobs.sort_by(|a, b| a.change.total_cmp(&b.change));
    jobs.drain(LISTED.min(jobs.len())..jobs.len().saturating_sub(LISTED).max(LISTED.min(jobs.len())));
    jobs
}

fn verdict(change: f64) -> String {
    match change {
        ..=-1.0 => format!("gains {}", duration(-change)),
        1.0.. => format!("loses {}", duration(change)),
        _ => "same".to_owned(),
    }
}

impl WhatIf {
    async fn record(&self, target: &Target) -> Result<Recorder> {
        let (mut recorder, mut state) = (Recorder::default(), State::default());
        if let Some(dir) = &self.data_dir {
            let replayed = Archive::open(dir)
                .map_err(in_file(dir))?
                .replay(Until::End, |entry, applied, state| recorder.see(entry, applied, state))?;
            return match replayed.base {
                None => Ok(recorder.finish(replayed.state)),
                Some(_) => Err(failed("this replica is still fetching its history; use another's directory")),
            };
        }
        let mut parts = call!(target.client()?, export_history, v1::ExportHistoryRequest {}).await?;
        while let Some(part) = parts.message().await? {
            for bytes in part.entries {
                let entry: Entry = muster_ledger::decode(&bytes)
                    .map_err(|_| failed("the history is newer than this binary; upgrade it"))?;
                let applied = state.apply(&entry);
                recorder.see(&entry, &applied, &state);
            }
        }
        Ok(recorder.finish(state))
    }

    pub async fn run(self, target: &Target, json: bool) -> Result {
        let given = self
            .file
            .as_ref()
            .map(|path| Cluster::parse(&read_file(path)?).map_err(in_file(path)))
            .transpose()?
            .unwrap_or_default();
        let mut change = Change { config: given.config, nodes: Some(given.nodes).filter(|nodes| !nodes.is_empty()) };
        change.config.policy.extend(self.set.iter().cloned());
        let recorder = self.record(target).await?;
        let world = World {
            restart_cost: self.restart_cost,
            stop_time: self.stop_time.unwrap_or_else(|| recorder.stop_time()),
            ..World::default()
        };
        let (actual, whatif) = (
            recorder.history(),
            Simulation { workload: &recorder.workload(&change), world: &world, policy: self.policy }.run()?,
        );
        for (path, history) in [(&self.actual_schedule, &actual), (&self.schedule, &whatif)] {
            path.iter().try_for_each(|path| {
                File::create(path).and_then(|file| history.write_schedule(file)).map_err(in_file(path))
            })?;
        }
        let answer = Answer {
            jobs: moved(&actual, &whatif),
            actual: Summary::of(&actual),
            whatif: Summary::of(&whatif),
            unfinished_jobs: UNFINISHED_JOBS,
        };
        output::show(json, &answer, |Answer { actual: was, whatif: now, jobs, .. }| {
            let row = |(name, of): (&str, &Summary)| {
                [
                    name.to_owned(),
                    format!("{} of {}", of.finished, of.jobs),
                    duration(of.mean_delay),
                    duration(of.p99_delay),
                    of.preemptions.to_string(),
                    format!("{:.1}", of.destroyed_gpu_hours),
                ]
            };
            output::table(
                &["", ">FINISHED", ">MEAN DELAY", ">P99", ">PREEMPTIONS", ">GPU-HOURS DESTROYED"],
                [("Actual", was), ("What if", now)].map(row),
            );
            say!("");
            let teams = was.by_team.iter().zip(&now.by_team).map(|(was, now)| {
                let outcome = if now.finished < was.finished {
                    format!("loses {} jobs", was.finished - now.finished)
                } else {
                    verdict(now.delay.mean - was.delay.mean)
                };
                [
                    was.name.clone(),
                    was.finished.to_string(),
                    duration(was.delay.mean),
                    duration(now.delay.mean),
                    outcome,
                ]
            });
            output::table(&["TEAM", ">JOBS", ">MEAN DELAY", ">WHAT IF", "FOR EACH JOB"], teams);
            say!("");
            if !jobs.is_empty() {
                say!(
                    "Most moved: {}.",
                    some_of(
                        jobs.iter().map(|moved| format!("job {} {}", moved.job, verdict(moved.change))),
                        jobs.len()
                    )
                );
            }
            say!("{UNFINISHED_JOBS}");
        });
        Ok(())
    }
}
