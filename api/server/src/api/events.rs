use std::sync::Arc;
use std::time::Duration;

use muster_consensus::{EventBatch, View};
use muster_ledger::{Command, Entry, Event, JobEvent, JobId, State};
use muster_proto::{convert, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Api, Stream, off_thread, still_fetching, unreadable};
use crate::leading::unavailable;

const ENTRIES_PER_READ: usize = 256;
const EVENTS_LISTED: usize = 100;
const MAX_EVENTS_LISTED: usize = 10_000;
/// A replica that has had no leader for this long is probably cut off, and its watchers should go elsewhere.
const LEADERLESS_WAIT: Duration = Duration::from_secs(3);

fn events_of(batch: &EventBatch, job: Option<u64>, state: &State) -> Vec<v1::Event> {
    let wanted = |event: &&Event| job.is_none_or(|job| matches!(event, Event::Job(id, _) if id.0 == job));
    batch
        .events
        .iter()
        .filter(wanted)
        .map(|event| convert::event(event, batch.index, batch.time, &batch.principal, state))
        .collect()
}

/// A watcher reads from the disk at its own pace, so a slow one costs no memory and holds up nobody.
pub fn watch(api: &Api, request: v1::WatchRequest) -> Stream<v1::WatchResponse> {
    let (sender, stream) = mpsc::channel(64);
    let api = api.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            Err(status) = stream_events(&api, request, &sender) => drop(sender.send(Err(status)).await),
        }
    });
    ReceiverStream::new(stream)
}

async fn stream_events(
    api: &Api,
    request: v1::WatchRequest,
    sender: &mpsc::Sender<Result<v1::WatchResponse, Status>>,
) -> Result<(), Status> {
    let (mut views, leadership) = (api.replica.views(), api.replica.leadership());
    let mut next = request.from_index.unwrap_or_else(|| views.borrow().applied + 1);
    let mut responses = vec![v1::WatchResponse { index: next.saturating_sub(1), events: Vec::new() }];
    loop {
        for response in responses {
            sender.send(Ok(response)).await.map_err(unavailable)?;
        }
        let view = loop {
            let newer = async { views.wait_for(|view| view.applied >= next).await.map(|view| view.clone()) };
            match tokio::time::timeout(LEADERLESS_WAIT, newer).await {
                Ok(view) => break view.map_err(unavailable)?,
                Err(_) if leadership.borrow().leader.is_none() => {
                    return Err(unavailable("this replica has no leader"));
                }
                Err(_) => {}
            }
        };
        let api = api.clone();
        (responses, next) = off_thread(move || read_events(&api, &view, next, request.job)).await?;
    }
}

/// Also returns the index to go on from.
fn read_events(
    api: &Api,
    view: &Arc<View>,
    from: u64,
    job: Option<u64>,
) -> Result<(Vec<v1::WatchResponse>, u64), Status> {
    let (lookup, mut responses) = (api.replica.lookup(), Vec::new());
    if lookup.missing_through() >= Some(from) {
        return Err(still_fetching());
    }
    for (read, batch) in lookup.events_from(from).enumerate() {
        let batch = batch.map_err(unreadable)?;
        if batch.index > view.applied || read == ENTRIES_PER_READ {
            return Ok((responses, batch.index.min(view.applied + 1)));
        }
        let events = events_of(&batch, job, &view.state);
        responses.extend((!events.is_empty()).then_some(v1::WatchResponse { index: batch.index, events }));
    }
    Ok((responses, view.applied + 1))
}

pub async fn list(api: &Api, request: v1::ListEventsRequest) -> Result<v1::ListEventsResponse, Status> {
    let (view, api) = (api.read(None).await?.view, api.clone());
    let limit = if request.limit == 0 { EVENTS_LISTED } else { MAX_EVENTS_LISTED.min(request.limit as usize) };
    off_thread(move || {
        request.job.map(|job| api.find_job(&view.state, JobId(job))).transpose()?;
        let (lookup, mut events) = (api.replica.lookup(), Vec::new());
        let first_of_job = request.job.map(|job| Event::Job(JobId(job), JobEvent::Submitted));
        let mut oldest = 0;
        for batch in lookup.events_back_from(view.applied) {
            let batch = batch.map_err(unreadable)?;
            events.extend(events_of(&batch, request.job, &view.state).into_iter().rev());
            if events.len() >= limit || first_of_job.as_ref().is_some_and(|first| batch.events.contains(first)) {
                oldest = batch.index;
                break;
            }
        }
        if lookup.missing_through() >= Some(oldest) {
            return Err(still_fetching());
        }
        Ok(v1::ListEventsResponse { events: events.into_iter().take(limit).rev().collect(), index: view.applied })
    })
    .await
}

pub async fn export(api: &Api) -> Result<Stream<v1::HistoryPart>, Status> {
    api.read(None).await?;
    if api.replica.lookup().missing_through().is_some() {
        return Err(still_fetching());
    }
    let (replica, (sender, stream)) = (api.replica.clone(), mpsc::channel(2));
    tokio::task::spawn_blocking(move || {
        let mut part = v1::HistoryPart::default();
        let replayed = replica.replay(|entry, applied, _| {
            // What was rejected for want of an environment would be accepted without one, so it must stay out.
            if applied.events.is_empty() || sender.is_closed() {
                return;
            }
            let mut entry = Entry { request_id: None, ..entry.clone() };
            if let Command::Submit(batch) = &mut entry.command {
                batch.environment = None;
                batch.jobs.iter_mut().for_each(|job| (job.spec.inherited, job.spec.launch) = Default::default());
            }
            part.entries.push(muster_ledger::encode(&entry));
            if part.entries.len() >= ENTRIES_PER_READ {
                _ = sender.blocking_send(Ok(std::mem::take(&mut part)));
            }
        });
        _ = sender.blocking_send(replayed.map(|_| part).map_err(unreadable));
    });
    Ok(ReceiverStream::new(stream))
}
