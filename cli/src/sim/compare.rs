//! `muster sim compare`.

use std::path::PathBuf;
use std::sync::Mutex;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use muster_ledger::{State, Time, counted};
use muster_simulation::{Compared, Group, PolicyName, Simulation, Summary, Watcher, Workload, World, html_report};

use super::input::{Input, setting};
use super::run::label;
use crate::failure::{Result, in_file};
use crate::output::{self, duration, some_of};

#[derive(Args)]
pub struct Compare {
    /// The policies to run. Give muster settings after colons, as in muster,muster:min_run=5m:defragment=false
    #[arg(long, alias = "policies", value_delimiter = ',', value_parser = contender, default_value = "muster,fifo,easy,sjf,srtf,las")]
    policy: Vec<Contender>,
    /// Write charts to one self-contained file
    #[arg(long, value_name = "OUT.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone)]
struct Contender {
    name: String,
    policy: PolicyName,
    settings: Vec<(String, String)>,
}

fn contender(text: &str) -> std::result::Result<Contender, String> {
    let mut parts = text.split(':');
    let policy = parts.next().unwrap_or_default().parse()?;
    Ok(Contender {
        name: text.trim().to_owned(),
        policy,
        settings: parts.map(setting).collect::<std::result::Result<_, _>>()?,
    })
}

struct Progress<'a>(&'a ProgressBar, usize);

impl Watcher for Progress<'_> {
    fn settled(&mut self, _: &State, _: Time, submitted: usize) -> bool {
        self.0.inc((submitted - std::mem::replace(&mut self.1, submitted)) as u64);
        true
    }
}

impl Contender {
    fn run(&self, workload: &Workload, world: &World, bar: &ProgressBar) -> Result<Compared> {
        let mut workload = std::borrow::Cow::Borrowed(workload);
        self.settings
            .iter()
            .for_each(|(key, value)| _ = workload.to_mut().cluster.config.policy.insert(key.clone(), value.clone()));
        let history =
            Simulation { workload: &workload, world, policy: self.policy }.run_watched(&mut Progress(bar, 0))?;
        Ok(Compared::of(if self.settings.is_empty() { label(self.policy) } else { self.name.clone() }, &history))
    }
}

impl Compare {
    pub fn run(self, json: bool) -> Result {
        let ((mut workload, source), world) = (self.input.load()?, self.input.world.world());
        self.input.world.add_faults(&mut workload)?;
        let style = ProgressStyle::with_template("simulating {wide_bar} {percent}%")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new((workload.jobs.len() * self.policy.len()) as u64).with_style(style);
        let (pending, mut results) = (Mutex::new(self.policy.iter().enumerate()), Vec::new());
        std::thread::scope(|scope| {
            let next = || pending.lock().ok()?.next();
            let (workload, world, bar) = (&workload, &world, &bar);
            let work = move || {
                std::iter::from_fn(next)
                    .map(|(position, contender)| (position, contender.run(workload, world, bar)))
                    .collect::<Vec<_>>()
            };
            let threads: Vec<_> =
                (0..std::thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
            results.extend(
                threads
                    .into_iter()
                    .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            );
        });
        bar.finish_and_clear();
        results.sort_by_key(|(position, _)| *position);
        let runs = results.into_iter().map(|(_, run)| run).collect::<Result<Vec<Compared>>>()?;

        if let Some(path) = &self.report {
            let gpus: usize = workload.cluster.nodes.iter().map(|node| node.gpus.len()).sum();
            let kind = if workload.jobs.iter().all(|job| job.name.starts_with("synthetic-")) {
                "synthetic job"
            } else {
                "job"
            };
            let size = format!(
                "{} on {}. A restart costs {}, and stopping takes {}.",
                counted(runs[0].summary.jobs, kind),
                counted(gpus, "GPU"),
                world.restart_cost,
                world.stop_time
            );
            let notes: Vec<String> = [size].into_iter().chain(source.assumptions.iter().cloned()).collect();
            let title = format!("Policies compared on {}", self.input.input.file_name().unwrap_or_default().display());
            std::fs::write(path, html_report(&title, &notes, &runs)).map_err(in_file(path))?;
        }
        let described = |(contender, run): (&Contender, &Compared)| {
            let mut figures = serde_json::json!(run.summary);
            (figures["policy"], figures["knows_durations"]) =
                (contender.name.clone().into(), contender.policy.knows_durations().into());
            figures
        };
        let policies: Vec<_> = self.policy.iter().zip(&runs).map(described).collect();
        output::show(json, &serde_json::json!({ "policies": policies, "source": source }), |_| {
            let headings = Compared::HEADINGS.map(|heading| format!(">{}", heading.to_uppercase()));
            let headings: Vec<&str> = ["POLICY"].into_iter().chain(headings.iter().map(String::as_str)).collect();
            output::table(&headings, runs.iter().map(|run| [vec![run.label.clone()], run.figures()].concat()));
            self.groups("MEAN / P99 DELAY BY TEAM", &runs, |summary| &summary.by_team);
            self.groups("MEAN / P99 DELAY BY GPUS", &runs, |summary| &summary.by_size);
            for run in runs.iter().filter(|run| !run.summary.never_ran.is_empty()) {
                say!("Never ran under {}: {}", run.label, some_of(&run.summary.never_ran, 10));
            }
        });
        Ok(())
    }

    fn groups(&self, title: &str, runs: &[Compared], of: impl Fn(&Summary) -> &Vec<Group>) {
        let names: Vec<String> = self.policy.iter().map(|contender| format!(">{}", contender.name)).collect();
        let row = |(position, group): (usize, &Group)| {
            let delays = runs
                .iter()
                .map(|run| &of(&run.summary)[position].delay)
                .map(|delay| format!("{} / {}", duration(delay.mean), duration(delay.p99)));
            [group.name.clone()].into_iter().chain(delays).collect::<Vec<_>>()
        };
        say!("");
        output::table(
            &[title].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>(),
            of(&runs[0].summary).iter().enumerate().map(row),
        );
    }
}
