//! `muster dev`: real replicas and agents on this machine, with emulated GPUs.

use std::fs::{self, File, OpenOptions};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use muster_ledger::counted;
use muster_proto::{Client, call, new_request_id, v1};
use serde::{Deserialize, Serialize};

use crate::daemons::{Compaction, stop_signal};
use crate::failure::{Result, bad_input, failed, in_file};
use crate::output::{self, shell_word};

const RESTART_AFTER: Duration = Duration::from_secs(3);
/// Below the ports of outgoing connections and of gangs, either of which could take one while its replica is down.
const PORTS: std::ops::Range<u16> = 10_000..20_000;

#[derive(Args)]
pub struct Dev {
    /// Where the cluster keeps everything. The same one opens the same cluster again
    #[arg(long)]
    dir: PathBuf,
    /// How many replicas [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9))]
    replicas: Option<u8>,
    /// How many nodes [default: 4, or as before]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(0..=500))]
    nodes: Option<u16>,
    /// Emulated GPUs on each node [default: 8, or as before]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=64))]
    gpus: Option<u8>,
    #[command(flatten)]
    compaction: Compaction,
}

/// `DIR/dev.json`.
#[derive(Serialize, Deserialize)]
struct Layout {
    ports: Vec<u16>,
    nodes: u16,
    gpus: u8,
    configured: bool,
}

struct Child {
    name: String,
    arguments: Vec<String>,
    /// The process, or when to start it.
    process: std::result::Result<std::process::Child, Instant>,
}

fn replace_file(path: &Path, text: impl AsRef<[u8]>) -> std::io::Result<()> {
    let draft = path.with_added_extension("draft");
    fs::write(&draft, text).and_then(|()| fs::rename(draft, path))
}

impl Layout {
    fn save(&self, dir: &Path) -> Result {
        Ok(replace_file(&dir.join("dev.json"), serde_json::to_vec(self).map_err(failed)?)?)
    }

    fn servers(&self) -> Vec<String> {
        self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect()
    }

    fn node_names(&self) -> impl Iterator<Item = String> {
        (0..self.nodes).map(|number| format!("node-{number}"))
    }
}

impl Child {
    fn start(&mut self, dir: &Path) -> Result {
        let log = OpenOptions::new().create(true).append(true).open(dir.join(format!("{}.log", self.name)))?;
        let mut command = Command::new(
            std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into()),
        );
        command.args(&self.arguments).arg("--die-with-parent").arg("--dir").arg(dir.join(&self.name));
        // In a group of its own, so that Ctrl-C reaches only this process, which stops things in order.
        let process = command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let pid = process.id();
        self.process = Ok(process);
        Ok(replace_file(&dir.join(format!("{}.pid", self.name)), format!("{pid}\n"))?)
    }
}

impl Dev {
    pub async fn run(self, json: bool) -> Result {
        let stop = stop_signal()?;
        let dir = fs::create_dir_all(&self.dir).and_then(|()| self.dir.canonicalize()).map_err(in_file(&self.dir))?;
        let lock = File::create(dir.join("dev.lock")).map_err(in_file(&dir))?;
        lock.try_lock().map_err(|_| failed(format_args!("another `muster dev` is using {}", dir.display())))?;
        let mut layout = self.layout(&dir)?;
        _ = fs::remove_file(dir.join("client.yaml"));
        layout.save(&dir)?;

        let mut children = self.children(&layout);
        let agent_dirs: Vec<PathBuf> = layout.node_names().map(|node| dir.join(format!("agent-{node}"))).collect();
        let result = tokio::select! {
            () = stop => Ok(()),
            Err(failure) = keep_running(&mut children, &dir) => Err(failure),
            Err(failure) = announce_when_ready(&mut layout, &dir, json) => Err(failure),
        };
        // Both are built to be killed, and killing the replicas together spares the log a round of hand-overs.
        let mut running: Vec<_> = children.iter_mut().filter_map(|child| child.process.as_mut().ok()).collect();
        running.iter_mut().for_each(|process| _ = process.kill());
        running.iter_mut().for_each(|process| _ = process.wait());
        note!("Stopping. Running workers get their stop signal and 3s, and are queued again when the cluster reopens.");
        muster_agent::stop_all(agent_dirs.iter().filter(|dir| dir.exists()))?;
        children.iter().for_each(|child| _ = fs::remove_file(dir.join(format!("{}.pid", child.name))));
        result
    }

    fn layout(&self, dir: &Path) -> Result<Layout> {
        let path = dir.join("dev.json");
        let mut layout = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(in_file(&path))?,
            Err(_) => {
                Layout { ports: vec![0; self.replicas.unwrap_or(3).into()], nodes: 4, gpus: 8, configured: false }
            }
        };
        if self.replicas.is_some_and(|replicas| usize::from(replicas) != layout.ports.len()) {
            return Err(bad_input(format_args!(
                "--replicas: the cluster in {} has {}; use another --dir",
                dir.display(),
                layout.ports.len()
            )));
        }
        (layout.nodes, layout.gpus) = (self.nodes.unwrap_or(layout.nodes), self.gpus.unwrap_or(layout.gpus));
        let mut taken = Vec::new();
        for port in &mut layout.ports {
            let candidates = [*port].into_iter().chain(std::iter::repeat_with(|| fastrand::u16(PORTS)).take(1000));
            let listener =
                candidates.filter(|port| *port != 0).find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
            let listener = listener.ok_or_else(|| failed("no loopback port is free"))?;
            *port = listener.local_addr()?.port();
            taken.push(listener);
        }
        Ok(layout)
    }

    fn children(&self, layout: &Layout) -> Vec<Child> {
        let child = |name: String, line: String| Child {
            name,
            arguments: line.split(' ').map(str::to_owned).collect(),
            process: Err(Instant::now()),
        };
        let (servers, Compaction { snapshot_after, entries_kept }) = (layout.servers(), &self.compaction);
        let peers =
            servers.iter().zip(1..).map(|(address, id)| format!("{id}={address}")).collect::<Vec<_>>().join(",");
        let replicas = (1..=servers.len()).map(|id| {
            let line = format!(
                "server --id {id} --peers {peers} --snapshot-after {}B --entries-kept {entries_kept}",
                snapshot_after.0
            );
            child(format!("replica-{id}"), line)
        });
        let agents = layout.node_names().map(|node| {
            let line = format!(
                "agent --name {node} --address 127.0.0.1 --emulate-gpus {} --server {}",
                layout.gpus,
                servers.join(",")
            );
            child(format!("agent-{node}"), line)
        });
        replicas.chain(agents).collect()
    }
}

async fn keep_running(children: &mut [Child], dir: &Path) -> Result {
    loop {
        for child in children.iter_mut() {
            match &mut child.process {
                Err(due) if *due <= Instant::now() => child.start(dir)?,
                Err(_) => {}
                Ok(process) => {
                    let Some(status) = process.try_wait()? else { continue };
                    let log = dir.join(format!("{}.log", child.name));
                    // One that gives up before the cluster is ready would only do so again.
                    if status.code().is_some_and(|code| code != 0) && !dir.join("client.yaml").exists() {
                        let text = fs::read_to_string(&log).unwrap_or_default();
                        return Err(failed(format_args!(
                            "{} could not start. {} ends with:\n{}",
                            child.name,
                            log.display(),
                            text.lines().last().unwrap_or_default()
                        )));
                    }
                    note!("{} ended ({status}), and starts again in 3s", child.name);
                    child.process = Err(Instant::now() + RESTART_AFTER);
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn announce_when_ready(layout: &mut Layout, dir: &Path, json: bool) -> Result {
    let client = Client::new(&layout.servers(), &crate::connect::user_name())?.with_patience(Duration::from_secs(120));
    if !layout.configured {
        let config = v1::Config { policy: [("min_run".to_owned(), "0s".to_owned())].into(), ..Default::default() };
        call!(
            client,
            apply_config,
            v1::ApplyConfigRequest { request_id: new_request_id(), config: Some(config), dry_run: false }
        )
        .await?;
        layout.configured = true;
        layout.save(dir)?;
    }
    loop {
        let nodes = call!(client, list_nodes, v1::ListNodesRequest::default()).await?.nodes;
        let is_up = |name: String| {
            nodes
                .iter()
                .any(|node| node.name == name && matches!(node.state(), v1::NodeState::Ready | v1::NodeState::Isolated))
        };
        if layout.node_names().all(is_up) {
            // Nodes that an earlier run had and this one lacks would otherwise look like a network outage.
            let is_dropped = |node: &&v1::Node| {
                node.emulated
                    && node.name.strip_prefix("node-").and_then(|number| number.parse().ok()) >= Some(layout.nodes)
            };
            for node in nodes.iter().filter(is_dropped).filter(|node| node.state() == v1::NodeState::Silent) {
                call!(
                    client,
                    declare_node_dead,
                    v1::DeclareNodeDeadRequest { request_id: new_request_id(), name: node.name.clone() }
                )
                .await?;
            }
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let config = dir.join("client.yaml");
    replace_file(&config, format!("servers: {:?}\n", layout.servers()))?;
    output::show(json, &serde_json::json!({ "config": config.to_string_lossy(), "servers": layout.servers() }), |_| {
        let (replicas, nodes, gpus) = (
            counted(layout.ports.len(), "replica"),
            counted(layout.nodes, "node"),
            counted(layout.gpus, "emulated GPU"),
        );
        say!("Muster is running: {replicas}, and {nodes} with {gpus} each. Ctrl-C stops it. In another terminal:");
        say!("");
        say!("  export MUSTER_CONFIG={}", shell_word(&config.to_string_lossy()));
        say!("  muster submit --gpus 2 -- sh -c 'echo hello from GPUs $CUDA_VISIBLE_DEVICES'");
        say!("  muster logs 1 --follow");
    });
    Ok(())
}
