//! `muster server` and `muster agent`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use muster_ledger::{Bytes, DEFAULT, MilliCpus};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::connect::Target;
use crate::failure::{Result, bad_input};

pub fn pair(text: &str) -> std::result::Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write it as NAME=VALUE".to_owned())
}

fn peer(text: &str) -> std::result::Result<(u64, String), String> {
    pair(text)
        .ok()
        .and_then(|(id, address)| Some((id.parse().ok()?, address)))
        .ok_or_else(|| "write it like 1=127.0.0.1:7411".to_owned())
}

/// The handlers are in place when this returns, before the future is first polled.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[derive(Args)]
struct Daemon {
    /// End when the parent process does, as the children of `muster dev` should.
    #[arg(long, hide = true)]
    die_with_parent: bool,
}

impl Daemon {
    fn begin(&self) -> Result {
        if self.die_with_parent {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
                .map_err(std::io::Error::from)?;
        }
        // openraft logs an error for every call to a replica that is down, which is routine.
        let filter =
            EnvFilter::try_from_env("MUSTER_LOG").unwrap_or_else(|_| EnvFilter::new("warn,muster=info,openraft=off"));
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .init();
        // A task that panics would otherwise leave the rest running without it. Started afresh, all is well again.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        Ok(())
    }
}

#[derive(Args)]
pub struct Compaction {
    /// Take a snapshot once the log has grown by this much, or by about the state's size if that is more
    #[arg(long, value_name = "SIZE", default_value = "32MiB")]
    pub snapshot_after: Bytes,
    /// Entries to keep in Raft's log behind a snapshot. Older ones are kept in the history
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub entries_kept: u64,
}

#[derive(Args)]
pub struct Server {
    /// Where it keeps its data
    #[arg(long)]
    dir: PathBuf,
    /// Which of the peers this is
    #[arg(long, default_value_t = 1)]
    id: u64,
    /// Every replica, this one included, and the same on each. Addresses must be loopback
    #[arg(long, value_name = "ID=HOST:PORT,...", value_delimiter = ',', value_parser = peer, default_value = "1=127.0.0.1:7411")]
    peers: Vec<(u64, String)>,
    #[command(flatten)]
    compaction: Compaction,
    #[command(flatten)]
    daemon: Daemon,
}

impl Server {
    pub fn run(self) -> Result {
        self.daemon.begin()?;
        let (Compaction { snapshot_after, entries_kept }, given) = (self.compaction, self.peers.len());
        let peers = BTreeMap::from_iter(self.peers);
        if peers.len() < given || !peers.contains_key(&self.id) {
            return Err(bad_input(format_args!("--peers: must name each replica once, and include --id {}", self.id)));
        }
        let options = muster_server::Options { id: self.id, dir: self.dir, peers, snapshot_after, entries_kept };
        // Applying a large entry holds a thread, and heartbeats must find another.
        let threads = std::thread::available_parallelism()?.get().clamp(3, 16);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let result = runtime.block_on(async { muster_server::serve(options, stop_signal()?).await });
        // All that matters is on disk. Waiting for the other threads, or running RocksDB's exit handlers under them,
        // gains nothing.
        let code = result.map_or_else(
            |error| {
                note!("muster: {error:#}");
                1
            },
            |()| 0,
        );
        signal_hook::low_level::exit(code)
    }
}

#[derive(Args)]
pub struct Agent {
    /// Where it keeps its records and the workers' output. Keep it across restarts and upgrades
    #[arg(long)]
    dir: PathBuf,
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Where other workers of a gang reach this machine [default: the host name]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// The pool that the node belongs to
    #[arg(long, default_value = DEFAULT)]
    pool: String,
    /// The cluster that the node belongs to. A gang stays within one
    #[arg(long, default_value = DEFAULT)]
    cluster: String,
    /// The domains that hold the node, outermost first, such as block1,rack3
    #[arg(long, value_delimiter = ',', value_name = "DOMAIN,...")]
    topology: Vec<String>,
    /// A label that jobs can require or prefer
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// CPU cores to offer [default: all]
    #[arg(long, value_name = "N")]
    cpus: Option<MilliCpus>,
    /// Memory to offer [default: all]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// Offer this many stand-ins in place of real GPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=64))]
    emulate_gpus: Option<u8>,
    /// The stand-ins' model
    #[arg(long, value_name = "MODEL", requires = "emulate_gpus")]
    emulate_model: Option<String>,
    #[command(flatten)]
    daemon: Daemon,
}

impl Agent {
    /// Stopping the agent leaves its workers running, for the next one to adopt.
    pub async fn run(self, target: &Target) -> Result {
        self.daemon.begin()?;
        let (servers, stop) = (target.servers()?, stop_signal()?);
        let mut node = muster_agent::detect_node(
            &self.name.unwrap_or_else(muster_agent::host_name),
            self.emulate_gpus.map(Into::into),
        )?;
        node.address = self.address.unwrap_or_else(muster_agent::host_name).into();
        (node.pool, node.cluster) = (self.pool.into(), self.cluster.into());
        (node.cpus, node.memory) = (self.cpus.or(node.cpus), self.memory.or(node.memory));
        node.topology = self.topology.into_iter().map(Into::into).collect();
        node.labels.extend(self.label.into_iter().map(|(key, value)| (key.into(), value.into())));
        if let Some(model) = self.emulate_model {
            node.gpus.iter_mut().for_each(|gpu| gpu.model = model.as_str().into());
        }
        node.check().map_err(|fault| bad_input(format_args!("--{fault}")))?;
        tokio::select! {
            Err(error) = muster_agent::run(&self.dir, node, &servers) => Err(error.into()),
            () = stop => Ok(()),
        }
    }
}
