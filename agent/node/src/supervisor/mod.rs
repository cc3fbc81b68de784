//! The process that is one worker's parent. It outlives agents, times the grace period itself, and leaves the
//! worker's output and outcome on disk.

mod output;
mod tree;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_ledger::{Exit, decode, encode};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use crate::home::{WorkerDir, write_whole};
use tree::Tree;

const POLL: Duration = Duration::from_millis(100);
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
    pub stop_signal: String,
    pub signal_to: String,
    pub grace_seconds: f64,
}

pub fn mark_begun(dir: &WorkerDir) -> io::Result<File> {
    fs::create_dir_all(&dir.0)?;
    File::create_new(dir.begun())
}

/// How a worker ended, once its supervisor is gone. If that left no word, it was killed or the machine went down, and
/// anything left of the worker is killed now.
pub fn outcome(dir: &WorkerDir) -> Exit {
    fs::read(dir.exit()).ok().and_then(|bytes| decode(&bytes).ok()).unwrap_or_else(|| {
        if let Some(tree) = fs::read(dir.begun()).ok().and_then(|bytes| serde_json::from_slice::<Tree>(&bytes).ok()) {
            tree.kill_orphaned();
        }
        _ = mark_begun(dir);
        _ = fs::remove_file(dir.orders());
        Exit::Lost
    })
}

pub fn supervise(dir: &Path) -> io::Result<()> {
    // Signals meant for the agent's process group or terminal must not reach here.
    rustix::process::setsid()?;
    // Processes that the worker abandons become this one's children, so none can hide.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (terminated, (wakeups, alarm)) = (Arc::new(AtomicBool::new(false)), UnixStream::pair()?);
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, terminated.clone())?;
    }
    signal_hook::low_level::pipe::register(SIGCHLD, alarm)?;
    wakeups.set_read_timeout(Some(POLL))?;

    let dir = WorkerDir(dir.to_owned());
    let orders: Orders = serde_json::from_slice(&fs::read(dir.orders())?)?;
    fs::remove_file(dir.orders())?;
    let begun = mark_begun(&dir)?;
    let (pipe, mut output) = io::pipe()?;
    let drained = output::keep(dir.clone(), pipe)?;
    let tree = Tree::new();
    serde_json::to_writer(begun, &tree)?;

    let exit = match start(&orders, &tree, &mut output) {
        Ok(first) => watch(&dir, &orders, first, &terminated, wakeups),
        Err(problem) => {
            _ = writeln!(output, "muster: {problem}");
            Exit::Code(CANNOT_RUN)
        }
    };
    tree.kill();
    drop(output);
    _ = drained.recv_timeout(DRAIN_WAIT);
    // Most jobs save nothing, and should not litter. In a gang, another worker may still want the folder.
    if orders.alone {
        _ = orders.checkpoint_dir.ancestors().take(2).try_for_each(fs::remove_dir);
    }
    // On a full disk, the outcome waits here until there is room for it.
    while write_whole(&dir.exit(), &encode(&exit), true).is_err() && dir.0.exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn start(orders: &Orders, tree: &Tree, output: &mut io::PipeWriter) -> Result<Pid, String> {
    let Some((program, arguments)) = orders.command.split_first() else {
        return Err("the job has no command".to_owned());
    };
    if !orders.directory.is_dir() {
        return Err(format!(
            "this node has no directory {}; submit from one that all nodes share",
            orders.directory.display()
        ));
    }
    if let Err(error) = fs::create_dir_all(&orders.checkpoint_dir) {
        _ = writeln!(
            output,
            "muster: cannot make {}, so set checkpoint_dir if the job saves: {error}",
            orders.checkpoint_dir.display()
        );
    }
    let spawn = || {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&orders.directory)
            .env_clear()
            .envs(&orders.environment)
            .env("PWD", &orders.directory);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
        tree.enclose(&mut command);
        command.spawn()
    };
    spawn().map(|child| Pid::from_child(&child)).map_err(|error| format!("cannot run {program}: {error}"))
}

/// Waits for the first process to end, or for its grace period to.
fn watch(dir: &WorkerDir, orders: &Orders, first: Pid, terminated: &AtomicBool, mut wakeups: UnixStream) -> Exit {
    let grace = Duration::try_from_secs_f64(orders.grace_seconds).unwrap_or_default();
    let (mut signalled, mut asked_by_leader) = (None::<Instant>, false);
    let mut shutting_down = None::<Instant>;
    let exit = loop {
        if let Some(exit) = tree::reap(first) {
            break exit;
        }
        // If its directory has been removed, nobody can ever hear of the worker again.
        if shutting_down.is_none() && (dir.shutdown().exists() || !dir.0.exists()) {
            shutting_down = Some(Instant::now());
        }
        if signalled.is_none() {
            asked_by_leader = dir.stop().exists();
            if asked_by_leader || shutting_down.is_some() || terminated.load(Ordering::Relaxed) {
                tree::signal(
                    first,
                    orders.stop_signal.parse().unwrap_or_default(),
                    orders.signal_to.parse().unwrap_or_default(),
                );
                signalled = Some(Instant::now());
            }
        }
        if signalled.is_some_and(|at| at.elapsed() >= grace)
            || shutting_down.is_some_and(|at| at.elapsed() >= SHUTDOWN_GRACE)
        {
            break Exit::Signal(rustix::process::Signal::KILL.as_raw());
        }
        _ = wakeups.read(&mut [0; 64]);
    };
    // A worker that exits cleanly because its machine is going down has not succeeded, nor failed.
    let interrupted = signalled.is_some() || terminated.load(Ordering::Relaxed);
    match exit {
        _ if interrupted && !asked_by_leader => Exit::Lost,
        Exit::Code(0) if interrupted => Exit::Obeyed,
        exit => exit,
    }
}
