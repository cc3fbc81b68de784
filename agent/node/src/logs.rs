//! Sends a worker's output to the leader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use muster_proto::{Client, v1};
use tokio::sync::mpsc;
use tonic::Status;

use crate::home::{Home, WorkerDir};

const PART_BYTES: usize = 128 << 10;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub async fn send(client: Client, home: Home, request: v1::LogRequest) {
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Status::out_of_range("its node no longer has this log"),
        _ => Status::not_found(format!("its node cannot read this log: {error}")),
    };
    let reading = |parts| {
        let home = home.clone();
        async move { read(&home, request, &parts).await.map_err(explain) }
    };
    client.send_log(request.token, reading).await;
}

async fn read(home: &Home, request: v1::LogRequest, parts: &mpsc::Sender<v1::LogPart>) -> io::Result<()> {
    let (id, mut offset) = (request.worker.unwrap_or_default().into(), request.offset);
    let dir = home.worker_dir(id);
    // Without `follow`, stop at what has been written by now, however fast more comes.
    let end = if request.follow { u64::MAX } else { written(&dir)? };
    while offset < end && !parts.is_closed() {
        // Asked first, so that a read that finds nothing after the worker's end has missed nothing.
        let running = home.is_supervised(id);
        let part = read_part(&dir, offset)?;
        offset = part.offset + part.data.len() as u64;
        match (part.data.is_empty(), running) {
            (false, _) => drop(parts.send(part).await),
            (true, true) => tokio::time::sleep(FOLLOW_INTERVAL).await,
            (true, false) => break,
        }
    }
    Ok(())
}

pub fn written(dir: &WorkerDir) -> io::Result<u64> {
    dir.outputs()?.last().map_or(Ok(0), |start| Ok(start + dir.output(*start).metadata()?.len()))
}

/// From `offset`, or from the next byte that is kept.
pub fn read_part(dir: &WorkerDir, offset: u64) -> io::Result<v1::LogPart> {
    let starts = dir.outputs()?;
    for &start in &starts[starts.partition_point(|start| *start <= offset).saturating_sub(1)..] {
        let (offset, mut data) = (offset.max(start), vec![0; PART_BYTES]);
        match File::open(dir.output(start))
            .and_then(|file| file.read_at(&mut data, (offset - start).min(i64::MAX as u64 / 2)))
        {
            Ok(0) => {}
            Ok(length) => {
                data.truncate(length);
                return Ok(v1::LogPart { offset, data, ..Default::default() });
            }
            // It was rotated away just now.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(v1::LogPart { offset, ..Default::default() })
}
