//! `muster run`, `muster attach` and `muster exec`.

mod forward;
mod opening;
mod session;
mod terminal;

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use muster_proto::tunnel::{self, Target};
use muster_proto::v1::{self, AttemptState, JobState, TunnelOpen};
use muster_proto::{Client, call, is_transient};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tonic::Code;

pub use forward::PortForward;

use crate::failure::{Result, bad_input, failed};
use crate::jobs::{get, wait_until};
use crate::output::{duration, plain, time};
use crate::submit::Submit;
use session::{Ending, Input, converse};
use terminal::{Raw, Screen};

/// What a shell gives for a program that Ctrl-C, or a closed pipe, has ended.
const INTERRUPTED: i32 = 130;
const UNREAD: i32 = 141;
const TERMINAL_GRACE_SECONDS: f64 = 10.0;
const EXPLAIN_EVERY: Duration = Duration::from_secs(1);

/// Makes a job one to attach to. `is_given` says whether the user has chosen a key's value.
pub fn adapt(job: &mut v1::JobSpec, console: v1::Console, is_given: impl Fn(&'static str) -> bool) -> Result {
    if !job.array.is_empty() {
        return Err(bad_input("an array cannot be attached to; use `muster submit`"));
    }
    job.console = Some(console);
    if console.terminal.is_some() {
        job.interactive = true;
        job.env.entry("TERM".to_owned()).or_insert_with(term);
        // A shell ignores SIGTERM, and would hold its GPUs for the whole grace period.
        if !is_given("stop_signal") {
            job.stop_signal = "SIGHUP".to_owned();
        }
        if !is_given("grace") {
            job.grace = Some(TERMINAL_GRACE_SECONDS);
        }
    }
    Ok(())
}

fn term() -> String {
    std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned())
}

pub async fn run(submit: Submit, target: &crate::connect::Target, json: bool) -> Result {
    let console = v1::Console { terminal: (terminal::is_terminal() && !json).then(terminal::size) };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (response, _) = tokio::select! {
        queued = submit.queue(target, Some(console)) => queued?,
        _ = interrupt.recv() => return Err(failed("interrupted; `muster jobs` shows whether the job was queued")),
    };
    response.notes.iter().for_each(|text| note!("{text}"));
    let (client, id, mut screen) = (target.client()?, response.id, Screen::new(json));
    note!("Submitted job {id}.");
    let outcome = tokio::select! {
        outcome = follow(&client, id, console.terminal.is_some(), Some(0), &mut screen) => outcome?,
        _ = interrupt.recv() => Outcome::Abandoned(INTERRUPTED),
    };
    if let Outcome::Abandoned(_) = outcome {
        let request = v1::CancelJobRequest { id, request_id: muster_proto::new_request_id() };
        match call!(client, cancel_job, request).await {
            Ok(_) => note!("Cancelled job {id}."),
            Err(status) => note!("muster: job {id} was not cancelled: {}", status.message()),
        }
    }
    outcome.exit(id, screen)
}

#[derive(Args)]
pub struct Attach {
    /// The job's id
    id: u64,
}

impl Attach {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let (id, job, mut screen) = (self.id, get(client, self.id).await?, Screen::new(json));
        let Some(console) = job.spec.and_then(|spec| spec.console) else {
            // The leader's refusal says what to do instead.
            let target = Some(Target::Attach(tunnel::Attach { offset: None }));
            drop(tunnel::open(client, &TunnelOpen { job: id, target, ..Default::default() }).await?);
            return Err(failed(format_args!("job {id} has no console")));
        };
        let is_raw = console.terminal.is_some() && terminal::is_terminal() && !json;
        follow(client, id, is_raw, None, &mut screen).await?.exit(id, screen)
    }
}

enum Outcome {
    Ended(i32),
    Left,
    /// The job is of no more use to whoever ran it.
    Abandoned(i32),
}

impl Outcome {
    fn exit(self, id: u64, screen: Screen) -> ! {
        let status = match self {
            Self::Ended(status) | Self::Abandoned(status) => status,
            Self::Left => {
                note!("Left job {id} running. `muster attach {id}` returns to it, and `muster cancel {id}` ends it.");
                0
            }
        };
        screen.exit(id, status)
    }
}

/// Says why the job waits, whenever that changes.
async fn explain(client: &Client, id: u64) -> std::convert::Infallible {
    let mut told = String::new();
    loop {
        tokio::time::sleep(if told.is_empty() { EXPLAIN_EVERY / 4 } else { EXPLAIN_EVERY }).await;
        let Ok(why) = call!(client, explain_job, v1::ExplainJobRequest { id, at: None }).await else { continue };
        if why.kind != told && why.kind != "not_waiting" {
            note!("{}", why.reason);
            why.details.iter().for_each(|detail| note!("  {detail}"));
            if let Some(start) = why.estimated_start {
                note!("Estimated start: {} (in {}).", time(start), duration(start - why.time));
            }
        }
        told = why.kind;
    }
}

/// Stays with a job's console until the job ends or the user leaves. `from` is where in the output to begin.
async fn follow(client: &Client, id: u64, is_raw: bool, mut from: Option<u64>, screen: &mut Screen) -> Result<Outcome> {
    let (leave, mut input) = (Arc::new(Notify::new()), None::<Input>);
    let mut seen = match from {
        Some(_) => 0,
        None => get(client, id).await?.attempts.iter().filter(|attempt| attempt.ended.is_some()).count(),
    };
    let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let attempts = async {
        loop {
            let has_begun = move |job: &v1::Job| {
                let first = job.attempts.get(seen).and_then(|attempt| attempt.workers.first());
                first.is_some_and(|worker| worker.started || worker.ended)
                    || job.attempts.len() > seen + 1
                    || job.state().has_ended()
            };
            let job = tokio::select! {
                job = wait_until(client, id, has_begun) => job?,
                never = explain(client, id) => match never {},
            };
            let Some(attempt) = job.attempts.get(seen) else {
                return Err(failed(format_args!("job {id} has ended; see `muster job {id}`")));
            };
            let worker = attempt.workers.first().cloned().unwrap_or_default();
            if is_raw {
                let hint = if worker.pod.is_empty() { "" } else { " If there is no prompt, press Enter." };
                note!("Job {id} is on {}. To leave it running, type Enter ~ .{hint}", worker.node);
            }
            let raw = is_raw.then(Raw::enter).transpose()?;
            let input = input.get_or_insert_with(|| Input::new(terminal::keys(is_raw.then(|| leave.clone()))));
            let mut open = TunnelOpen {
                job: id,
                attempt: attempt.number,
                worker: 0,
                session: fastrand::u64(..),
                terminal: is_raw.then(terminal::size),
                target: Some(Target::Attach(tunnel::Attach { offset: from.replace(0) })),
            };
            if let Ending::Unread = stay(client, &mut open, input, screen).await? {
                return Ok(Outcome::Abandoned(UNREAD));
            }
            drop(raw);
            let is_over = move |job: &v1::Job| job.attempts.get(seen).is_none_or(|attempt| attempt.ended.is_some());
            let job = wait_until(client, id, is_over).await?;
            let attempt = job.attempts.get(seen).cloned().unwrap_or_default();
            if !matches!(attempt.state(), AttemptState::Succeeded | AttemptState::Failed) {
                note!("muster: job {id} was stopped: {}", attempt.message);
            }
            seen += 1;
            if job.state().has_ended() && job.attempts.len() <= seen {
                return Ok(Outcome::Ended(status_of(&job)));
            }
            if !is_raw && input.was_used() {
                note!("muster: job {id} would start again, but its input has been read and cannot be repeated");
                return Ok(Outcome::Abandoned(1));
            }
            if is_raw {
                input.forget();
            }
        }
    };
    tokio::select! {
        outcome = attempts => outcome,
        () = leave.notified() => Ok(Outcome::Left),
        _ = terminate.recv() => Ok(Outcome::Left),
        _ = hang_up.recv() => Ok(Outcome::Left),
    }
}

/// Connects again for as long as it takes, until the attempt's output has ended.
async fn stay(client: &Client, open: &mut TunnelOpen, input: &mut Input, screen: &mut Screen) -> Result<Ending> {
    loop {
        match converse(client, open, input, screen).await {
            Ok(Ending::Broken) => {}
            Ok(ending) => return Ok(ending),
            Err(status) if is_transient(&status) => {
                _ = screen
                    .errors(format!("\r\nmuster: {}; still trying\r\n", plain(status.message())).as_bytes())
                    .await;
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                let job = get(client, open.job).await?;
                let attempt = job.attempts.iter().find(|attempt| attempt.number == open.attempt);
                let has_ended = |attempt: &v1::Attempt| {
                    attempt.state() != AttemptState::Running || attempt.workers.first().is_none_or(|first| first.ended)
                };
                if !attempt.is_none_or(has_ended) {
                    return Err(status.into());
                }
                _ = screen.errors(format!("muster: {}\r\n", plain(status.message())).as_bytes()).await;
                return Ok(Ending::Closed);
            }
            Err(status) => return Err(status.into()),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The first worker's, as a shell gives it; but never 0 for a job that did not succeed.
fn status_of(job: &v1::Job) -> i32 {
    let first = job.attempts.last().and_then(|attempt| attempt.workers.first());
    let status = first.and_then(|worker| worker.exit_code.or(worker.signal.map(|signal| 128 + signal)));
    if job.state() == JobState::Succeeded { 0 } else { status.filter(|status| *status != 0).unwrap_or(1) }
}

#[derive(Args)]
pub struct Exec {
    /// The job's id
    id: u64,
    /// Which worker, counting from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    worker: u32,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Changes nothing, as input is always passed on. It is for those used to `docker exec -it`
    #[arg(short = 'i', hide = true)]
    _input: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let mut open = TunnelOpen {
            job: self.id,
            attempt: 0,
            worker: self.worker,
            session: fastrand::u64(..),
            terminal: self.tty.then(terminal::size),
            target: Some(Target::Exec(tunnel::Exec { command: self.command, term: term() })),
        };
        let (leave, mut terminate) = (Arc::new(Notify::new()), signal(SignalKind::terminate())?);
        let raw = (self.tty && terminal::is_terminal()).then(Raw::enter).transpose()?;
        let keys = terminal::keys(raw.as_ref().map(|_| leave.clone()));
        let keys = if self.tty && raw.is_none() { terminal::then_ctrl_d(keys) } else { keys };
        let (mut input, mut screen) = (Input::new(keys), Screen::new(json));
        let ending = tokio::select! {
            ending = converse(client, &mut open, &mut input, &mut screen) => ending?,
            () = leave.notified() => Ending::Exit(INTERRUPTED),
            _ = terminate.recv() => Ending::Exit(128 + signal_hook::consts::SIGTERM),
        };
        drop(raw);
        match ending {
            Ending::Exit(status) => screen.exit(self.id, status),
            Ending::Unread => screen.exit(self.id, UNREAD),
            Ending::Closed | Ending::Broken => {
                Err(failed("the connection broke, or the worker ended, before the command did. It is not run again"))
            }
        }
    }
}
