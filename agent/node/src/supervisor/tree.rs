//! A worker's processes: how they are kept together, signalled and killed.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use muster_ledger::{Exit, SignalTo};
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

/// What is needed to find a worker's processes even without its supervisor. Later agents read this.
#[derive(Serialize, Deserialize)]
pub struct Tree {
    boot: String,
    /// The supervisor's process id, which the kernel does not reuse while any process is in its session.
    session: i32,
    cgroup: Option<PathBuf>,
}

struct Process {
    pid: Pid,
    parent: i32,
    session: i32,
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Those that have not died.
fn processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before the last parenthesis can hold anything.
        let fields = std::str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let [state, parent, _, session, ..] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some(Process { pid, parent: parent.parse().ok()?, session: session.parse().ok()? }).filter(|_| state != "Z")
    })
}

fn children_of(parent: Pid) -> Vec<Pid> {
    processes().filter(|process| process.parent == parent.as_raw_pid()).map(|process| process.pid).collect()
}

/// A new cgroup below this process's own, if cgroup v2 is there and allows it.
fn new_cgroup() -> Option<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = own.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let root = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .map(PathBuf::from)
        .into_iter()
        .find(|root| root.join("cgroup.controllers").exists())?;
    let cgroup = root.join(own).join(format!("muster-worker-{:016x}", fastrand::u64(..)));
    fs::create_dir(&cgroup).ok().map(|()| cgroup)
}

impl Tree {
    pub fn new() -> Self {
        Self { boot: boot_id(), session: process::getpid().as_raw_pid(), cgroup: new_cgroup() }
    }

    /// Has the command start inside the cgroup, so that it cannot fork before it is moved.
    #[allow(unsafe_code)]
    pub fn enclose(&self, command: &mut Command) {
        let members = self
            .cgroup
            .as_ref()
            .and_then(|cgroup| OpenOptions::new().write(true).open(cgroup.join("cgroup.procs")).ok());
        if let Some(mut members) = members {
            let join = move || {
                _ = members.write(b"0");
                Ok(())
            };
            // SAFETY: between fork and exec the closure makes one write to an open file. It takes no lock and does not
            // allocate.
            unsafe { command.pre_exec(join) };
        }
    }

    /// Returns when none is left, so that their GPUs really are free. Only the supervisor can call this.
    pub fn kill(&self) {
        // The children of a killed process become the supervisor's, so going round again reaches them.
        while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                self.kill_cgroup();
                children_of(process::getpid())
                    .into_iter()
                    .for_each(|child| _ = process::kill_process(child, Signal::KILL));
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        self.cgroup.iter().for_each(|cgroup| _ = fs::remove_dir(cgroup));
    }

    /// Kills what is left after the supervisor itself was killed.
    pub fn kill_orphaned(&self) {
        let is_reused = || processes().any(|process| process.pid.as_raw_pid() == self.session);
        if self.boot != boot_id() {
            return;
        }
        self.kill_cgroup();
        for _ in (0..100).take_while(|_| !is_reused()) {
            let left = processes().filter(|process| process.session == self.session);
            if left.filter(|process| process::kill_process(process.pid, Signal::KILL).is_ok()).count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        self.cgroup.iter().for_each(|cgroup| _ = fs::remove_dir(cgroup));
    }

    fn kill_cgroup(&self) {
        self.cgroup.iter().for_each(|cgroup| _ = fs::write(cgroup.join("cgroup.kill"), "1"));
    }
}

/// Collects every child that has ended, and returns the exit of `first` if it is one.
pub fn reap(first: Pid) -> Option<Exit> {
    let (_, status) = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok()?).find(|(pid, _)| *pid == first)?;
    status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal))
}

pub fn signal(first: Pid, signal: muster_ledger::Signal, to: SignalTo) {
    use muster_ledger::Signal as Named;
    let signal = match signal {
        Named::Term => Signal::TERM,
        Named::Int => Signal::INT,
        Named::Hup => Signal::HUP,
        Named::Quit => Signal::QUIT,
        Named::Usr1 => Signal::USR1,
        Named::Usr2 => Signal::USR2,
        Named::Kill => Signal::KILL,
    };
    let children = if to == SignalTo::Children { children_of(first) } else { Vec::new() };
    match to {
        SignalTo::Group => _ = process::kill_process_group(first, signal),
        // A launcher that has not started anything yet has nothing to save.
        _ if children.is_empty() => _ = process::kill_process(first, signal),
        _ => children.into_iter().for_each(|child| _ = process::kill_process(child, signal)),
    }
}
