//! The `muster` command: arguments, wiring and output.

#[macro_use]
mod output;

mod connect;
mod daemons;
mod dev;
mod events;
mod failure;
mod fleet;
mod jobs;
mod logs;
mod moment;
mod replay;
mod sim;
mod submit;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use connect::Target;
use failure::Result;

/// The control plane of a GPU fleet.
///
/// To try it, run `muster dev --dir demo`, and follow what it prints. Exit status: 0 done, 1 the thing failed, 2 bad
/// input.
#[derive(Parser)]
#[command(name = "muster", version, max_term_width = 120)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on standard output
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Queue a job
    Submit(Box<submit::Submit>),
    /// List jobs
    Jobs(jobs::List),
    /// Show a job and its attempts
    Job(jobs::One),
    /// Print a job's output
    Logs(logs::Logs),
    /// Wait for jobs to end; exits 0 only if they succeeded
    Wait(jobs::Wait),
    /// Say why a job is waiting, and when it may start
    Why(jobs::Why),
    /// Stop jobs, or take them out of the queue
    Cancel(jobs::Several),
    /// Keep queued jobs from starting
    Hold(jobs::Several),
    /// Let held jobs start
    Release(jobs::Several),
    /// Change a queued job's priority
    Priority(jobs::Priority),
    /// Submit an ended job again; for an array, only the members that did not succeed
    Rerun(submit::Rerun),
    /// List nodes
    Nodes(moment::At),
    /// Act on nodes
    #[command(subcommand)]
    Node(fleet::NodeCommand),
    /// Show each team's quota, use, lending and borrowing
    Teams(moment::At),
    /// Set teams, pools and policy from a file
    Apply(fleet::Apply),
    /// Show the replicas and their digests
    Status,
    /// Show what has happened, and who did it
    Events(events::Events),
    /// Rebuild the state from a replica's data, and print its digest
    Replay(replay::Replay),
    /// Run the scheduler on a trace or a scenario
    #[command(subcommand)]
    Sim(sim::Sim),
    /// Plan a cluster's history afresh under other rules, and show who gains and who loses
    Whatif(Box<sim::whatif::WhatIf>),
    /// Run a local cluster with emulated GPUs
    Dev(dev::Dev),
    /// Run a replica of the control plane
    Server(daemons::Server),
    /// Run the agent of this machine
    Agent(daemons::Agent),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Be one worker's parent. Only the agent runs this.
    #[command(hide = true)]
    Supervise { dir: PathBuf },
}

fn main() -> ExitCode {
    let Arguments { command, json, target } = Arguments::parse();
    match run(command, &target, json) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(command: Command, target: &Target, json: bool) -> Result {
    match command {
        Command::Submit(submit) => block_on(submit.run(target, json)),
        Command::Jobs(list) => block_on(async { list.run(&target.client()?, json).await }),
        Command::Job(one) => block_on(async { one.run(&target.client()?, json).await }),
        Command::Logs(logs) => block_on(async { logs.run(&target.client()?, json).await }),
        Command::Wait(wait) => block_on(async { wait.run(&target.client()?, json).await }),
        Command::Why(why) => block_on(async { why.run(&target.client()?, json).await }),
        Command::Cancel(jobs) => block_on(async { jobs.cancel(&target.client()?, json).await }),
        Command::Hold(jobs) => block_on(async { jobs.set_held(true, &target.client()?, json).await }),
        Command::Release(jobs) => block_on(async { jobs.set_held(false, &target.client()?, json).await }),
        Command::Priority(priority) => block_on(async { priority.run(&target.client()?, json).await }),
        Command::Rerun(rerun) => block_on(async { rerun.run(&target.client()?, json).await }),
        Command::Nodes(at) => block_on(async { fleet::nodes(at, &target.client()?, json).await }),
        Command::Node(command) => block_on(async { command.run(&target.client()?, json).await }),
        Command::Teams(at) => block_on(async { fleet::teams(at, &target.client()?, json).await }),
        Command::Apply(apply) => block_on(apply.run(target, json)),
        Command::Status => block_on(async { fleet::status(&target.client()?, json).await }),
        Command::Events(events) => block_on(async { events.run(&target.client()?, json).await }),
        Command::Replay(replay) => replay.run(json),
        Command::Sim(sim) => sim.run(json),
        Command::Whatif(whatif) => block_on(whatif.run(target, json)),
        Command::Dev(dev) => block_on(dev.run(json)),
        Command::Server(server) => server.run(),
        Command::Agent(agent) => block_on(agent.run(target)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "muster", &mut script);
            output::write(&script);
            Ok(())
        }
        Command::Supervise { dir } => Ok(muster_agent::supervise(&dir)?),
    }
}

/// One thread is enough for all but a replica.
fn block_on(work: impl Future<Output = Result>) -> Result {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
