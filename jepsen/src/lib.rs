//! A cluster of real processes for tests to use and to break. It knows Muster only from outside.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub use rustix::process::Signal;

/// Only there to turn a hang into a failure. No test depends on how long anything takes.
const GIVE_UP_AFTER: Duration = Duration::from_secs(180);

/// Polls until `probe` has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match probe() {
            Some(answer) => return answer,
            None => assert!(started.elapsed() < GIVE_UP_AFTER, "gave up waiting until {what}"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A zombie does not count.
pub fn is_running(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: i32, signal: Signal) -> bool {
    Pid::from_raw(pid).is_some_and(|pid| kill_process(pid, signal).is_ok())
}

/// Where the public traces and their tools are. A test that needs them says that it is skipped without.
pub fn shared_dir(test: &str) -> Option<PathBuf> {
    let dir = std::env::var_os("MUSTER_SHARED").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    if dir.is_none() {
        // Not through `eprintln`, whose output a passing test hides.
        _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped {test}: MUSTER_SHARED is not set\n").as_bytes(),
        );
    }
    dir
}

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The `bin` folder of one of the environments that `scripts/python-env` makes.
pub fn python_bin(name: &str) -> PathBuf {
    succeeded(Command::new(repository().join("scripts/python-env")).arg(name)).trim().into()
}

/// Returns the command's standard output.
#[track_caller]
pub fn succeeded(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().expect("the command should start");
    assert!(
        status.success(),
        "{command:?}: {status}\n{}{}",
        String::from_utf8_lossy(&stdout),
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8_lossy(&stdout).into_owned()
}

/// Returns the command's standard error.
#[track_caller]
pub fn exited_with(code: i32, command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().expect("the command should start");
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    assert_eq!(status.code(), Some(code), "{command:?}\n{stderr}");
    stderr
}

#[track_caller]
pub fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&succeeded(command)).expect("the output should be one JSON document")
}

/// `muster dev` in a temporary directory, which is also where commands run. Dropping it stops everything.
pub struct Cluster {
    binary: PathBuf,
    dir: TempDir,
    dev: Option<Child>,
}

impl Cluster {
    pub fn start(binary: &str, flags: &str) -> Self {
        let mut cluster =
            Self { binary: binary.into(), dir: TempDir::new().expect("a temporary directory"), dev: None };
        cluster.open(flags);
        cluster
    }

    pub fn open(&mut self, flags: &str) {
        _ = fs::remove_file(self.path("dev/client.yaml"));
        let log = fs::File::create(self.path("dev.log")).expect("a log file");
        self.dev = Some(
            self.muster(&format!("dev --dir dev {flags}"))
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .expect("muster should start"),
        );
        until("the cluster is ready", || {
            assert!(self.dev.as_mut().is_some_and(|dev| matches!(dev.try_wait(), Ok(None))), "muster dev has ended");
            self.path("dev/client.yaml").exists()
        });
    }

    pub fn close(&mut self) {
        if let Some(mut dev) = self.dev.take().filter(|dev| is_running(dev.id() as i32)) {
            signal(dev.id() as i32, Signal::TERM);
            _ = dev.wait();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Empty if the file is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).expect("the file should be writable");
    }

    /// `words` are split at spaces.
    pub fn muster(&self, words: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(words.split_whitespace())
            .current_dir(self.dir.path())
            .env("MUSTER_CONFIG", self.path("dev/client.yaml"));
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        succeeded(&mut self.muster(words))
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        json_of(&mut self.muster(&format!("--json {words}")))
    }

    /// Submits a shell script, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, flags: &str, script: &str) -> u64 {
        json_of(self.muster(&format!("submit --json {flags} -- sh -c")).arg(script))["id"].as_u64().expect("an id")
    }

    #[track_caller]
    pub fn configure(&self, yaml: &str) {
        self.write("config.yaml", yaml);
        self.run("apply -f config.yaml");
    }

    pub fn job(&self, id: u64) -> Value {
        self.json(&format!("job {id}"))
    }

    #[track_caller]
    pub fn await_state(&self, id: u64, state: &str) -> Value {
        eventually(&format!("job {id} is {state}"), || Some(self.job(id)).filter(|job| job["state"] == state))
    }

    /// The state of each of a job's attempts.
    pub fn attempts(&self, id: u64) -> Vec<String> {
        let job = self.job(id);
        job["attempts"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|attempt| Some(attempt["state"].as_str()?.to_owned()))
            .collect()
    }

    /// Waits for a file to hold at least one whole line, and returns its text.
    #[track_caller]
    pub fn await_file(&self, name: &str) -> String {
        eventually(&format!("{name} is written"), || Some(self.read(name)).filter(|text| text.ends_with('\n')))
    }

    pub fn servers(&self) -> Vec<String> {
        muster_manifest::ClientConfig::parse(self.read("dev/client.yaml").as_bytes())
            .expect("a valid client.yaml")
            .servers
    }

    /// Waits until there is one, and returns its name, such as `replica-2`.
    pub fn leader(&self) -> String {
        eventually("there is a leader", || {
            let status: Value = serde_json::from_slice(&self.muster("status --json").output().ok()?.stdout).ok()?;
            Some(format!("replica-{}", status["leader"].as_u64()?))
        })
    }

    /// Waits until the child, such as `agent-node-0`, is running, and signals it.
    pub fn signal(&self, child: &str, sent: Signal) {
        until(&format!("{child} is running"), || {
            self.read(&format!("dev/{child}.pid")).trim().parse().is_ok_and(|pid| is_running(pid) && signal(pid, sent))
        });
    }

    /// Waits until every replica has applied the same entries and has its whole history, and returns their status.
    pub fn await_agreement(&self) -> Value {
        eventually("the replicas have applied the same entries", || {
            let status: Value = serde_json::from_slice(&self.muster("status --json").output().ok()?.stdout).ok()?;
            let replicas = status["replicas"].as_array()?;
            let agrees = |replica: &Value| {
                replica["applied"].is_u64()
                    && replica["applied"] == replicas[0]["applied"]
                    && replica["history_incomplete"] == false
            };
            replicas.iter().all(agrees).then_some(status.clone())
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.close();
        if std::thread::panicking() {
            let logs = fs::read_dir(self.path("dev")).into_iter().flatten().flatten().map(|file| file.path());
            for log in logs
                .filter(|path| path.extension().is_some_and(|extension| extension == "log"))
                .chain([self.path("dev.log")])
            {
                let text = fs::read_to_string(&log).unwrap_or_default();
                let lines: Vec<&str> = text.lines().collect();
                eprintln!("--- {}\n{}", log.display(), lines[lines.len().saturating_sub(12)..].join("\n"));
            }
        }
    }
}
