//! `muster replay`.

use std::path::PathBuf;

use clap::Args;
use muster_consensus::{Archive, Until};

use crate::failure::{Failure, Result, failed, in_file};
use crate::output::{self, optional};

#[derive(Args)]
pub struct Replay {
    /// A replica's directory. It is only read, and the replica may be running
    data_dir: PathBuf,
    /// Stop after this entry of the log
    #[arg(long, value_name = "INDEX")]
    until: Option<u64>,
}

#[derive(serde::Serialize)]
struct Replayed {
    applied: u64,
    digest: String,
    time: f64,
    nodes: usize,
    live_jobs: usize,
    /// Set only if the history has been trimmed or has a gap, so that the replay could not start from the first entry.
    from_snapshot: Option<u64>,
}

impl Replay {
    pub fn run(self, json: bool) -> Result {
        let archive = Archive::open(&self.data_dir).map_err(in_file(&self.data_dir))?;
        let replayed =
            archive.replay(self.until.map_or(Until::End, Until::Index)).map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidInput => Failure::BadInput(format!("--until: {error}")),
                _ => failed(error),
            })?;
        let (state, applied, from_snapshot) = (replayed.state, replayed.applied, replayed.base);
        let (digest, time) = (state.digest().to_string(), state.time().as_seconds());
        let replayed = Replayed {
            applied,
            digest,
            time,
            nodes: state.nodes().count(),
            live_jobs: state.job_count(),
            from_snapshot,
        };
        output::show(json, &replayed, |replayed| {
            output::fields([
                ("Applied", format!("{} ({})", replayed.applied, output::time(replayed.time))),
                ("Digest", replayed.digest.clone()),
                ("Nodes", replayed.nodes.to_string()),
                ("Live jobs", replayed.live_jobs.to_string()),
                ("From snapshot", optional(replayed.from_snapshot)),
            ]);
        });
        // The process is about to end, and to free millions of records one by one would only delay that.
        std::mem::forget(state);
        Ok(())
    }
}
