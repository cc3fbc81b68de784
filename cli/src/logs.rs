//! `muster logs`.

use std::cell::RefCell;

use clap::Args;
use futures_util::future::join_all;
use muster_ledger::{Bytes, counted};
use muster_proto::{Client, call, is_transient, v1};
use tonic::{Code, Status};

use crate::failure::{Result, bad_input, failed};
use crate::jobs::{get, persistently, wait_until};
use crate::output;

/// A worker's line is held back until it is whole, so that lines do not mix, but no longer than this.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Args)]
pub struct Logs {
    /// The job's id
    id: u64,
    /// Go on until the job ends, through preemptions and retries
    #[arg(short, long)]
    follow: bool,
    /// Only this attempt, counting from 1 [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Only this worker, counting from 0 [default: all, with each line marked]
    #[arg(long, value_name = "N")]
    worker: Option<u32>,
}

#[derive(serde::Serialize)]
struct Log {
    attempt: u32,
    worker: u32,
    text: String,
}

impl Logs {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let mut job = get(client, self.id).await?;
        if let Some(array) = job.array {
            return Err(bad_input(format_args!(
                "job {} is an array; ask for one of its members, {} to {}",
                job.id,
                job.id + 1,
                job.id + u64::from(array.size)
            )));
        }
        if job.service.is_some() {
            return Err(bad_input(format_args!(
                "job {0} is a service; ask for one of its replicas, which `muster job {0}` lists",
                job.id
            )));
        }
        let gang: u32 = job.spec.iter().flat_map(|spec| &spec.roles).map(|role| role.workers).sum();
        if self.worker >= Some(gang) {
            return Err(bad_input(format_args!(
                "--worker: job {} has {}, counted from 0",
                job.id,
                counted(gang, "worker")
            )));
        }
        let (workers, logs) = (self.worker.map_or(0..gang, |worker| worker..worker + 1), RefCell::new(Vec::new()));
        let mut faults = Vec::new();
        for attempt in self.attempt.map_or(1..=u32::MAX, |attempt| attempt..=attempt) {
            if self.follow {
                job = wait_until(client, self.id, |job| {
                    job.attempts.len() >= attempt as usize || job.state().has_ended()
                })
                .await?;
            }
            match job.attempts.len() {
                had if had >= attempt as usize => {}
                had if self.attempt.is_some() => {
                    return Err(bad_input(format_args!(
                        "--attempt: job {} has had {}",
                        job.id,
                        counted(had, "attempt")
                    )));
                }
                0 => {
                    note!("Job {} has not run, so it has no output.", job.id);
                    break;
                }
                _ => break,
            }
            if self.attempt.is_none() && job.attempts.len() > 1 && !json {
                note!("--- attempt {attempt} ---");
            }
            let print = async |worker| {
                let (mark, mut pending) = ((workers.len() > 1).then(|| format!("[{worker}] ")), Vec::new());
                let request = v1::LogsRequest { job: self.id, attempt, worker, follow: self.follow, offset: 0 };
                let result = read(client, request, |bytes| {
                    pending.extend_from_slice(bytes);
                    if !json {
                        print_lines(mark.as_deref(), &mut pending, false);
                    }
                });
                let result = result.await;
                match json {
                    true => logs.borrow_mut().push(Log {
                        attempt,
                        worker,
                        text: String::from_utf8_lossy(&pending).into_owned(),
                    }),
                    false => print_lines(mark.as_deref(), &mut pending, true),
                }
                let status = result.err()?;
                let fault = format!("attempt {attempt}, worker {worker}: {}", status.message());
                // To lose an attempt's output is in the nature of preemption, unless that is the one asked for.
                if self.attempt.is_none() && status.code() == Code::OutOfRange {
                    note!("muster: {fault}");
                    return None;
                }
                Some(fault)
            };
            if self.follow {
                faults.extend(join_all(workers.clone().map(&print)).await.into_iter().flatten());
            } else {
                for worker in workers.clone() {
                    faults.extend(print(worker).await);
                }
            }
        }
        logs.borrow_mut().sort_by_key(|log| (log.attempt, log.worker));
        output::show(json, &logs.into_inner(), |_| ());
        if faults.is_empty() { Ok(()) } else { Err(failed(faults.join("\n"))) }
    }
}

fn print_lines(mark: Option<&str>, pending: &mut Vec<u8>, is_last: bool) {
    let Some(mark) = mark else { return output::write(&std::mem::take(pending)) };
    let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
    let ready = if is_last || pending.len() - whole > LONGEST_LINE { pending.len() } else { whole };
    let marked = |line: &[u8]| [mark.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
    output::write(&pending[..ready].split_inclusive(|byte| *byte == b'\n').flat_map(marked).collect::<Vec<u8>>());
    pending.drain(..ready);
}

/// A stream that breaks is taken up again at the byte where it stopped.
async fn read(
    client: &Client,
    mut request: v1::LogsRequest,
    mut take: impl FnMut(&[u8]),
) -> std::result::Result<(), Status> {
    persistently(async || {
        let mut chunks = match call!(client, logs, request).await {
            Err(status) if is_transient(&status) && !request.follow => {
                return Err(Status::failed_precondition(status.message()));
            }
            chunks => chunks?,
        };
        while let Some(chunk) = chunks.message().await? {
            if chunk.offset > request.offset {
                note!("muster: {} of output has been rotated away here", Bytes(chunk.offset - request.offset));
            }
            request.offset = chunk.offset + chunk.data.len() as u64;
            take(&chunk.data);
        }
        Ok(())
    })
    .await
}
