//! `muster sim size`.

use std::collections::BTreeSet;

use clap::Args;
use jiff::civil::Date;
use muster_ledger::{Name, Span, counted};
use muster_simulation::sizing::{Delivery, Question};
use muster_simulation::{PolicyName, Simulation, Workload};

use super::input::{Input, number_in};
use crate::failure::{Result, bad_input, failed};
use crate::output::{self, duration, some_of};

#[derive(Args)]
pub struct Size {
    /// The longest acceptable mean delay, such as 10m
    #[arg(long, value_name = "DURATION", alias = "target")]
    delay: Span,
    /// Hold the 99th percentile of delay to that, in place of the mean
    #[arg(long)]
    p99: bool,
    /// The pool to size, if there are several. Added nodes repeat its present ones, and quotas keep their shares
    #[arg(long)]
    pool: Option<String>,
    /// How much demand grows each week, such as 2%
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = number_in(0.0..=10.0))]
    growth: f64,
    /// Repeat the jobs until they cover this many weeks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=520))]
    weeks: Option<u64>,
    /// Nodes that arrive on a date, or a time after the start: 2027-03-01=16, or 30d=16:POOL
    #[arg(long, value_name = "WHEN=NODES[:POOL]")]
    delivery: Vec<String>,
    /// The date that the first submission stands for [default: today]
    #[arg(long, value_name = "DATE")]
    start_date: Option<Date>,
    /// The policy to run
    #[arg(long, default_value = "muster")]
    policy: PolicyName,
    #[command(flatten)]
    input: Input,
}

impl Size {
    fn question(&self, workload: &Workload) -> Result<Question> {
        let pools: BTreeSet<&Name> = workload.cluster.nodes.iter().map(|node| &node.pool).collect();
        let known = |flag: &str, pool: Option<&str>| {
            let found = pools.iter().find(|known| pool.map_or(pools.len() == 1, |pool| pool == known.as_str()));
            found.map(|pool| (*pool).clone()).ok_or_else(|| {
                bad_input(format_args!("{flag}: name one of the cluster's pools: {}", some_of(&pools, 20)))
            })
        };
        let start = self.start_date.unwrap_or_else(|| jiff::ZonedDateTime::now().date());
        let delivery = |text: &String| {
            let malformed = || {
                bad_input(format_args!(
                    "--delivery: {text:?} should be like 2027-03-01=16 or 30d=16:POOL, and not before {start}"
                ))
            };
            let (when, what) = text.split_once('=').ok_or_else(malformed)?;
            let (nodes, pool) = what.split_once(':').map_or((what, None), |(nodes, pool)| (nodes, Some(pool)));
            let by_date =
                || Some(Span::seconds(when.parse::<Date>().ok()?.duration_since(start).as_secs().try_into().ok()?));
            let (after, nodes) = when.parse().ok().or_else(by_date).zip(nodes.parse().ok()).ok_or_else(malformed)?;
            Ok(Delivery { after, nodes, pool: pool.map(|pool| known("--delivery", Some(pool))).transpose()? })
        };
        let deliveries = self.delivery.iter().map(delivery).collect::<Result<_>>()?;
        Ok(Question { target: self.delay, p99: self.p99, pool: known("--pool", self.pool.as_deref())?, deliveries })
    }

    pub fn run(self, json: bool) -> Result {
        let ((mut base, _), world) = (self.input.load()?, self.input.world.world());
        base.grow(self.growth, self.weeks, self.input.world.seed)?;
        let sizing = self.question(&base)?.answer(&base, |mut workload| -> Result<_> {
            note!("Trying {}.", counted(workload.cluster.nodes.len(), "node"));
            self.input.world.add_faults(&mut workload)?;
            Ok(Simulation { workload: &workload, world: &world, policy: self.policy }.run()?)
        })?;
        let measure = if self.p99 { "p99" } else { "mean" };
        output::show(json, &sizing, |sizing| {
            if let Some(nodes) = sizing.nodes {
                let besides = if self.delivery.is_empty() { "" } else { ", besides the deliveries," };
                say!(
                    "Pool {} needs {}{besides} to keep the {measure} delay within {}. It has {}.",
                    sizing.pool,
                    counted(nodes, "node"),
                    self.delay,
                    sizing.nodes_now
                );
                say!("");
            }
            let trials = sizing.trials.iter().map(|trial| {
                [
                    trial.nodes.to_string(),
                    duration(trial.delay),
                    trial.finished.to_string(),
                    if trial.meets_target { "yes" } else { "no" }.to_owned(),
                ]
            });
            output::table(&[">NODES", &format!(">{} DELAY", measure.to_uppercase()), ">FINISHED", "ENOUGH"], trials);
            say!("");
            let weeks = sizing.weeks.iter().map(|week| {
                [
                    week.week.to_string(),
                    week.pool.clone(),
                    week.gpus.to_string(),
                    format!("{:.1}%", week.allocated_percent),
                    output::optional(week.full.then_some("full")),
                ]
            });
            output::table(&[">WEEK", "POOL", ">GPUS", ">ALLOCATED", ""], weeks);
        });
        sizing.nodes.map(drop).ok_or_else(|| {
            failed(format_args!(
                "no number of nodes in pool {} meets the target; something else holds jobs back",
                sizing.pool
            ))
        })
    }
}
