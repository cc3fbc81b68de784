//! `muster sim pack` and `muster sim generate`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use muster_simulation::trace::Decimal;
use muster_simulation::{Packer, pack, write_synthetic_trace};

use super::input::number_in;
use crate::failure::{Result, in_file, read_file};
use crate::output;

#[derive(Args)]
pub struct Pack {
    /// Pods, in the layout of Alibaba's openb
    pods: PathBuf,
    /// Nodes, in the same
    #[arg(long, value_name = "NODES.csv")]
    nodes: PathBuf,
    /// Offer pods until they ask for this many times the GPUs that there are
    #[arg(long, default_value = "1.3", value_parser = number_in(0.0..=100.0))]
    demand: f64,
    /// For the order of the pods
    #[arg(long, default_value_t = 42)]
    seed: u64,
    /// muster or best-fit
    #[arg(long, default_value = "muster")]
    policy: Packer,
    /// The decimal mark: point or comma [default: worked out]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

impl Pack {
    pub fn run(self, json: bool) -> Result {
        let pods = Packer::read_pods(&read_file(&self.pods)?, self.decimal).map_err(in_file(&self.pods))?;
        let nodes = Packer::read_nodes(&read_file(&self.nodes)?, self.decimal).map_err(in_file(&self.nodes))?;
        output::show(json, &pack(&pods, &nodes, self.demand, self.seed, self.policy), |packed| {
            say!(
                "{:.2}% of {} GPUs allocated; {} of {} pods placed.",
                packed.allocated_percent,
                packed.gpus,
                packed.pods_placed,
                packed.pods_offered
            );
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Generate {
    /// Where to write it
    #[arg(value_name = "OUT.csv")]
    out: PathBuf,
    /// How many jobs
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u64).range(1..=100_000_000))]
    jobs: u64,
    /// The size of the cluster that they are meant for
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u64).range(1..=10_000_000))]
    gpus: u64,
    /// How full they would keep it on average
    #[arg(long, default_value = "0.85", value_parser = number_in(0.01..=100.0))]
    load: f64,
    /// How many teams, called team-0 and up
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..=100_000))]
    teams: u32,
    /// The same seed gives the same trace
    #[arg(long, default_value_t = 42)]
    seed: u64,
}

impl Generate {
    pub fn run(self, json: bool) -> Result {
        let Self { out, jobs, gpus, load, teams, seed } = self;
        std::fs::File::create(&out)
            .and_then(|file| write_synthetic_trace(file, jobs, gpus, teams, load, seed))
            .map_err(in_file(&out))?;
        let written = serde_json::json!({ "file": out.to_string_lossy(), "jobs": jobs, "synthetic": true });
        output::show(json, &written, |_| say!("Wrote {jobs} synthetic jobs to {}.", out.display()));
        Ok(())
    }
}
