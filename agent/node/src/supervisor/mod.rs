//! The process that is one worker's parent. It outlives agents, times the grace period itself, and leaves the
//! worker's output and outcome on disk.

mod cgroups;
mod children;
mod console;
pub mod container;
mod devices;
mod door;
mod output;
pub mod readiness;
pub mod staging;
mod start;
mod tree;
mod wakeups;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_ledger::{Bytes, Exit, Name, decode, encode};
use muster_security::write_private;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

pub use cgroups::{Enforced, Limits};
pub use console::Console;
pub use devices::Device;
pub use tree::{Tree, boot_id};

use crate::Hook;
use crate::account::RunAs;
use crate::home::{WorkerDir, create_private};
use cgroups::Cgroups;
use door::Door;
use wakeups::Wakeups;

/// Enough to flush a log. A process that is stuck on a dead GPU would use the whole of any grace period.
const DOOMED_GRACE: Duration = Duration::from_secs(1);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// How long to wait for the last output, should a process outside the tree have been handed the pipe.
const DRAIN_WAIT: Duration = Duration::from_secs(5);
/// What a shell returns for a command that it cannot run.
const CANNOT_RUN: i32 = 127;

/// Only the binary that wrote these reads them, so they need no stable format.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub command: Vec<String>,
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
    pub checkpoint_dir: PathBuf,
    /// It is its gang's only worker.
    pub alone: bool,
    pub console: Option<Console>,
    pub stop_signal: String,
    pub signal_to: String,
    pub grace_seconds: f64,
    pub run_as: RunAs,
    pub limits: Limits,
    /// Variables, each with the file that holds its value.
    pub secrets: BTreeMap<String, String>,
    pub before_job: Option<Hook>,
    pub staging: Option<staging::Plan>,
    /// Set for a service's replica.
    pub readiness: Option<readiness::Check>,
    pub container: Option<container::Container>,
}

pub fn enforceable_limits() -> Enforced {
    Cgroups::probe()
}

pub fn mark_begun(dir: &WorkerDir) -> io::Result<File> {
    fs::create_dir_all(&dir.0)?;
    create_private(&dir.begun())
}

/// How a worker ended, once its supervisor is gone. If that left no word, it was killed or the machine went down, and
/// anything left of the worker is killed now.
pub fn outcome(dir: &WorkerDir) -> Exit {
    fs::read(dir.exit()).ok().and_then(|bytes| decode(&bytes).ok()).unwrap_or_else(|| {
        if let Some(tree) = Tree::of(dir) {
            tree.kill_orphaned();
        }
        _ = mark_begun(dir);
        Exit::Lost
    })
}

pub fn supervise(dir: &Path, orders: Orders) -> io::Result<()> {
    // Signals meant for the agent's process group or terminal must not reach here.
    rustix::process::setsid()?;
    // Processes that the worker abandons become this one's children, so none can hide.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let terminated = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, terminated.clone())?;
    }
    let wakeups = Wakeups::new(dir, &[SIGCHLD, SIGTERM, SIGINT, SIGHUP])?;

    let (dir, orders) = (WorkerDir(dir.to_owned()), Arc::new(orders));
    // A worker that cannot be entered is still of use.
    let listener = crate::socket::listen(&dir).ok();
    let mut begun = mark_begun(&dir)?;
    let (pipe, mut output) = io::pipe()?;
    let drained = output::keep(dir.clone(), pipe)?;
    let tree =
        Tree::new(Cgroups::new(&orders.limits).0, orders.container.as_ref().map(|container| container.handle.clone()));
    begun.write_all(&serde_json::to_vec(&tree)?)?;
    drop(begun);

    let mut door = None;
    let stager =
        staging::Stager { dir: &dir, orders: &orders, tree: &tree, terminated: &terminated, wakeups: &wakeups };
    let prepared = check_node(&dir, &orders)
        .map_err(|problem| Exit::Refused(Name::one_line(&format!("its check before the job failed: {problem}"))))
        .and_then(|()| stager.stage_in(&output));
    let exit = match prepared.map(|()| start::start(&orders, &dir, &tree.cgroups, &mut output)) {
        Ok(Ok((first, keyboard))) => {
            door =
                listener.map(|listener| Door::open(listener, &wakeups, orders.clone(), tree.cgroups.clone(), keyboard));
            readiness::during(&orders, &dir, &tree.cgroups, || watch(&dir, &orders, first, &terminated, &wakeups))
        }
        Ok(Err(problem)) => {
            _ = writeln!(output, "muster: {problem}");
            Exit::Code(CANNOT_RUN)
        }
        Err(exit) => exit,
    };
    let exit = stager.stage_out(exit, &output);
    if let Ok(why) = fs::read_to_string(dir.kill()) {
        _ = writeln!(output, "muster: {why}");
    }
    if tree.cgroups.ran_out_of_memory() {
        _ = create_private(&dir.out_of_memory());
        let limit = orders
            .limits
            .memory_bytes
            .map(|bytes| format!(", with a limit of {}; ask for more with --memory", Bytes(bytes)));
        _ = writeln!(
            output,
            "muster: the kernel killed a process of this worker because it was out of memory{}",
            limit.unwrap_or_default()
        );
    }
    tree.kill();
    crate::socket::remove(&dir);
    door.iter().for_each(|door| door.linger());
    _ = fs::remove_file(dir.container_variables());
    drop(output);
    _ = drained.recv_timeout(DRAIN_WAIT);
    // Most jobs save nothing, and should not litter. In a gang, another worker may still want the folder.
    if orders.alone && orders.container.is_none() && !matches!(orders.run_as, RunAs::Nobody(_)) {
        _ = orders.run_as.on_behalf(|| orders.checkpoint_dir.ancestors().take(2).try_for_each(fs::remove_dir));
    }
    // On a full disk, the outcome waits here until there is room for it.
    while write_private(&dir.exit(), encode(&exit), true).is_err() && dir.0.exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// The hook has the agent's rights, so it gets only variables that a job cannot set.
fn check_node(dir: &WorkerDir, orders: &Orders) -> Result<(), String> {
    let variables = ["MUSTER_NODE", "MUSTER_JOB", "CUDA_VISIBLE_DEVICES"]
        .map(|name| (name, orders.environment.get(name).cloned().unwrap_or_default()));
    orders.before_job.iter().try_for_each(|hook| hook.run(&variables, &dir.0.join("before-job.log")))
}

/// How long the worker has left, if its machine is going. If its directory is gone, nobody can hear of it again.
fn notice(dir: &WorkerDir) -> Option<Duration> {
    let given = fs::read_to_string(dir.shutdown()).ok().or_else(|| (!dir.0.exists()).then(String::new))?;
    Some(given.parse::<u32>().map_or(SHUTDOWN_GRACE, |seconds| Duration::from_secs(seconds.into())))
}

/// Waits for the first process to end, or for its grace period to.
fn watch(dir: &WorkerDir, orders: &Orders, first: Pid, terminated: &AtomicBool, wakeups: &Wakeups) -> Exit {
    let grace = Duration::try_from_secs_f64(orders.grace_seconds).unwrap_or_default();
    let (mut signalled, mut asked_by_leader) = (None::<Instant>, false);
    let mut shutting_down = None::<Instant>;
    let exit = loop {
        if let Some(exit) = tree::reap(first) {
            break exit;
        }
        shutting_down = shutting_down.into_iter().chain(notice(dir).map(|left| Instant::now() + left)).min();
        if signalled.is_none() {
            asked_by_leader = dir.stop().exists();
            if asked_by_leader || shutting_down.is_some() || terminated.load(Ordering::Relaxed) {
                tree::signal(
                    first,
                    orders.stop_signal.parse().unwrap_or_default(),
                    // An engine's client passes the signal on, to its container's first process.
                    orders.signal_to.parse().ok().filter(|_| orders.container.is_none()).unwrap_or_default(),
                );
                signalled = Some(Instant::now());
                _ = create_private(&dir.signalled());
            }
        }
        if signalled
            .is_some_and(|at| at.elapsed() >= if dir.doomed().exists() { grace.min(DOOMED_GRACE) } else { grace })
            || shutting_down.is_some_and(|end| Instant::now() >= end)
            || dir.kill().exists()
        {
            break Exit::Signal(rustix::process::Signal::KILL.as_raw());
        }
        wakeups.wait(signalled.is_some());
    };
    // A worker that exits cleanly because its machine is going down has not succeeded, nor failed.
    let interrupted = signalled.is_some() || terminated.load(Ordering::Relaxed);
    match exit {
        _ if interrupted && !asked_by_leader => Exit::Lost,
        Exit::Code(0) if interrupted => Exit::Obeyed,
        exit => exit,
    }
}
