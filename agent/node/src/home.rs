//! The agent's directory.
//!
//! ```text
//! identity.json              the node's incarnation, and the control plane that it belongs to
//! live/JOB.ATTEMPT.RANK      a worker whose outcome the leader has not acknowledged; locked while its supervisor lives
//! workers/JOB.ATTEMPT.RANK/  its orders, output, reports and exit status
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_ledger::{AttemptId, JobId, WorkerId};
use serde::{Deserialize, Serialize};

/// How long an ended worker's output is kept.
const LOGS_KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);

#[derive(Clone)]
pub struct Home(PathBuf);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub incarnation: u64,
    pub cluster: Option<u64>,
}

/// One worker's directory. The agent and the supervisor talk through its files.
#[derive(Clone)]
pub struct WorkerDir(pub PathBuf);

fn name_of(id: WorkerId) -> String {
    format!("{}.{}.{}", id.attempt.job, id.attempt.number, id.rank)
}

fn id_of(name: &str) -> Option<WorkerId> {
    let [job, number, rank] = name.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(WorkerId {
        attempt: AttemptId { job: JobId(job.parse().ok()?), number: number.parse().ok()? },
        rank: rank.parse().ok()?,
    })
}

/// Replaces a file in one step. If `durable`, it is on disk before it has its name.
pub fn write_whole(path: &Path, bytes: &[u8], durable: bool) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    if durable {
        file.sync_all()?;
    }
    fs::rename(draft, path)
}

impl Home {
    pub fn open(dir: &Path) -> io::Result<Self> {
        // Orders hold environments, and output can hold anything.
        ["live", "workers"]
            .iter()
            .try_for_each(|part| fs::DirBuilder::new().recursive(true).mode(0o700).create(dir.join(part)))?;
        Ok(Self(dir.canonicalize()?))
    }

    /// Keeps other agents out for as long as the file is open.
    pub fn lock(&self) -> io::Result<File> {
        let file = File::create(self.0.join("agent.lock"))?;
        file.try_lock().map_err(|_| io::Error::other("another agent is using it"))?;
        Ok(file)
    }

    pub fn identity(&self) -> io::Result<Identity> {
        match fs::read(self.0.join("identity.json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.set_identity(Identity { incarnation: fastrand::u64(..), cluster: None })
            }
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    pub fn set_identity(&self, identity: Identity) -> io::Result<Identity> {
        write_whole(&self.0.join("identity.json"), &serde_json::to_vec(&identity)?, true).map(|()| identity)
    }

    pub fn live_file(&self, id: WorkerId) -> PathBuf {
        self.0.join("live").join(name_of(id))
    }

    pub fn worker_dir(&self, id: WorkerId) -> WorkerDir {
        WorkerDir(self.0.join("workers").join(name_of(id)))
    }

    pub fn live_workers(&self) -> io::Result<Vec<WorkerId>> {
        self.workers_in("live")
    }

    fn workers_in(&self, part: &str) -> io::Result<Vec<WorkerId>> {
        let names = fs::read_dir(self.0.join(part))?
            .map(|entry| entry.map(|entry| entry.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| id_of(name.to_str()?)).collect())
    }

    /// The kernel drops the lock however the supervisor ends, and no reused process id can fool it.
    pub fn is_supervised(&self, id: WorkerId) -> bool {
        File::open(self.live_file(id))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    pub fn remove_old_logs(&self) -> io::Result<()> {
        for id in self.workers_in("workers")? {
            let WorkerDir(dir) = self.worker_dir(id);
            if !self.live_file(id).exists()
                && dir.metadata()?.modified()?.elapsed().is_ok_and(|age| age > LOGS_KEPT_FOR)
            {
                fs::remove_dir_all(dir)?;
            }
        }
        Ok(())
    }
}

impl WorkerDir {
    /// What the supervisor is to run. It removes them once read.
    pub fn orders(&self) -> PathBuf {
        self.0.join("orders.json")
    }

    /// Made by the supervisor before it starts the command, so that nothing is ever started twice.
    pub fn begun(&self) -> PathBuf {
        self.0.join("begun.json")
    }

    /// Made by the agent to have the worker stopped.
    pub fn stop(&self) -> PathBuf {
        self.0.join("stop")
    }

    /// Made to have the worker stopped quickly, and counted as lost with its machine.
    pub fn shutdown(&self) -> PathBuf {
        self.0.join("shutdown")
    }

    pub fn exit(&self) -> PathBuf {
        self.0.join("exit")
    }

    /// `MUSTER_REPORT`.
    pub fn report(&self) -> PathBuf {
        self.0.join("report")
    }

    /// The piece of output that begins at `offset`.
    pub fn output(&self, offset: u64) -> PathBuf {
        self.0.join(format!("output.{offset}"))
    }

    /// The offsets of the pieces that are kept, rising.
    pub fn outputs(&self) -> io::Result<Vec<u64>> {
        let mut offsets = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            offsets
                .extend(entry?.file_name().to_str().and_then(|name| name.strip_prefix("output.")?.parse::<u64>().ok()));
        }
        offsets.sort_unstable();
        Ok(offsets)
    }
}
