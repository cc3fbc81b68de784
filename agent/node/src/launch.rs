//! Turns the leader's description of a worker into a supervisor's orders.

use std::collections::BTreeMap;
use std::path::PathBuf;

use muster_ledger::{KnownWorker, NodeSpec};
use muster_proto::v1;

use crate::home::WorkerDir;
use crate::supervisor::Orders;

/// What a worker gets from the agent if its submitter sent no environment.
const BASIC_VARIABLES: [&str; 4] = ["PATH", "HOME", "USER", "LANG"];

pub struct Launch<'a> {
    pub given: &'a v1::Launch,
    pub desired: &'a v1::Desired,
    pub worker: &'a KnownWorker,
    pub node: &'a NodeSpec,
    pub dir: &'a WorkerDir,
    pub port: u16,
}

impl Launch<'_> {
    /// Fails with the reason to refuse the placement.
    pub fn orders(&self) -> Result<Orders, String> {
        let (given, attempt) = (self.given, self.worker.id.attempt);
        let home = || std::env::home_dir().unwrap_or_else(|| "/".into());
        let directory = if given.directory.is_empty() { home() } else { PathBuf::from(&given.directory) };
        let checkpoints = match given.checkpoint_dir.as_str() {
            "" => directory.join(".muster/checkpoints"),
            chosen => chosen.into(),
        };
        // Job ids start again with each control plane, and two may share a file system.
        let checkpoint_dir = checkpoints.join(format!(
            "job-{}-{:08x}/attempt-{}",
            attempt.job,
            self.desired.cluster_id >> 32,
            attempt.number
        ));
        Ok(Orders {
            command: given.command.clone(),
            environment: self.environment(&checkpoint_dir)?,
            directory,
            checkpoint_dir,
            alone: given.workers == 1,
            stop_signal: given.stop_signal.clone(),
            signal_to: given.signal_to.clone(),
            grace_seconds: given.grace,
        })
    }

    fn environment(&self, checkpoint_dir: &std::path::Path) -> Result<BTreeMap<String, String>, String> {
        let Self { given, worker, node, port, .. } = *self;
        let mut variables = match given.inherited.and_then(|position| self.desired.environments.get(position as usize))
        {
            Some(inherited) => inherited.variables.clone(),
            None => BASIC_VARIABLES
                .into_iter()
                .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
                .collect(),
        };
        // torchrun reads each of its flags from PET_*, so it needs none. The job's own `env` may override these.
        let (rank, workers) = (worker.id.rank.to_string(), given.workers.to_string());
        for (name, value) in [
            ("MASTER_ADDR", &given.master_address),
            ("MASTER_PORT", &port.to_string()),
            ("NODE_RANK", &rank),
            ("NNODES", &workers),
        ] {
            variables.extend([(name.to_owned(), value.clone()), (format!("PET_{name}"), value.clone())]);
        }
        variables.insert("PET_NPROC_PER_NODE".to_owned(), worker.gpus.len().max(1).to_string());
        // By default torchrun kills its processes 30 s after it passes on the stop signal, however long the grace is.
        variables.insert("TORCH_ELASTIC_SHUTDOWN_TIMEOUT".to_owned(), (given.grace.ceil() as u64 + 1).to_string());
        variables.extend(given.env.clone());

        let device = |uuid: &muster_ledger::Name| {
            let position = node
                .gpus
                .iter()
                .position(|gpu| gpu.uuid == *uuid)
                .ok_or_else(|| format!("node {} has no GPU {uuid}", node.name))?;
            // CUDA's own numbering can differ from NVML's, so real GPUs go by UUID.
            Ok(if node.emulated { position.to_string() } else { uuid.to_string() })
        };
        let text = |value: &dyn ToString| Some(value.to_string());
        let identity = [
            (
                "CUDA_VISIBLE_DEVICES",
                Some(worker.gpus.iter().map(device).collect::<Result<Vec<_>, String>>()?.join(",")),
            ),
            ("MUSTER_JOB", text(&worker.id.attempt.job)),
            ("MUSTER_JOB_NAME", text(&given.job_name)),
            ("MUSTER_ATTEMPT", text(&worker.id.attempt.number)),
            ("MUSTER_NODE", text(&node.name)),
            ("MUSTER_WORKER", Some(rank)),
            ("MUSTER_WORKERS", Some(workers)),
            ("MUSTER_ROLE", worker.size.name.as_ref().map(ToString::to_string)),
            ("MUSTER_ARRAY", given.array_id.map(|id| id.to_string())),
            ("MUSTER_ARRAY_INDEX", given.array_index.map(|index| index.to_string())),
            ("MUSTER_CHECKPOINT_DIR", text(&checkpoint_dir.display())),
            ("MUSTER_RESUME_FROM", given.resume_from.clone()),
            ("MUSTER_REPORT", text(&self.dir.report().display())),
        ];
        // A job that was submitted from inside another must not inherit what applies only to that one.
        for (name, value) in identity {
            variables.remove(name);
            variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(variables)
    }
}
