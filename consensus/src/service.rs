//! Answers other replicas' calls.

use std::io::{self, Write};
use std::ops::ControlFlow;

use minicbor::bytes::ByteVec;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::Replica;
use crate::machine::blocking;
use crate::network::{MAX_FRAME_BYTES, PIECE_BYTES, frame};
use crate::peer::Frame;
use crate::peer::peer_server::{Peer, PeerServer};
use crate::store::{Draft, Store};
use crate::wire::{Appended, Ballot, Record, Request, Vote, decode};

fn failed(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

impl Replica {
    /// Adds the service that other replicas call.
    pub fn add_peer_service(&self, routes: tonic::service::Routes) -> tonic::service::Routes {
        routes.add_service(PeerServer::new(Service(self.clone())).max_decoding_message_size(MAX_FRAME_BYTES))
    }
}

struct Service(Replica);

#[tonic::async_trait]
impl Peer for Service {
    type HistoryStream = ReceiverStream<Result<Frame, Status>>;

    async fn call(&self, request: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        let raft = &self.0.raft;
        let answer = match decode(&request.into_inner().bytes)? {
            Request::Append { vote, previous, records, committed } => {
                let entries = records.into_iter().map(Record::into_raft).collect::<io::Result<_>>()?;
                let (prev_log_id, leader_commit) = (previous.map(Into::into), committed.map(Into::into));
                let request = AppendEntriesRequest { vote: vote.into(), prev_log_id, entries, leader_commit };
                frame(&Appended::from(raft.append_entries(request).await.map_err(failed)?))
            }
            Request::Vote { vote, last, handed_over, trial } => {
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(Into::into),
                    leadership_transfer: handed_over,
                };
                let response = if trial { raft.pre_vote(request).await } else { raft.vote(request).await };
                frame(&Ballot::from(response.map_err(failed)?))
            }
            Request::HandOver { vote, to, last } => {
                let request = TransferLeaderRequest::new(vote.into(), to, last.map(Into::into));
                frame(&raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?)
            }
            Request::Status => frame(&self.0.own_status()?),
        };
        Ok(Response::new(answer))
    }

    async fn install_snapshot(&self, request: tonic::Request<Streaming<Frame>>) -> Result<Response<Frame>, Status> {
        let mut frames = request.into_inner();
        let vote: Vote = decode(&frames.message().await?.unwrap_or_default().bytes)?;
        let mut draft = Draft::new(&self.0.store.snapshot_dir())?;
        while let Some(piece) = frames.message().await? {
            draft.write_all(&piece.bytes)?;
        }
        draft.flush()?;
        // Raft stops for good if an install fails, so a damaged copy must be refused before it is handed over.
        let path = draft.path().to_owned();
        let (header, _) = blocking(move || Store::read_snapshot(&path)).await?;
        let (raft, snapshot) =
            (self.0.raft.clone(), openraft::Snapshot { meta: header.try_into()?, snapshot: draft.path().to_owned() });
        // For the same reason the file must outlive a caller that hangs up.
        let install = tokio::spawn(async move {
            let _kept = draft;
            raft.install_full_snapshot(vote.into(), snapshot).await
        });
        Ok(Response::new(frame(&Vote::from(install.await.map_err(failed)?.map_err(failed)?.vote))))
    }

    async fn history(&self, request: tonic::Request<Frame>) -> Result<Response<Self::HistoryStream>, Status> {
        let (first, last): (u64, u64) = decode(&request.into_inner().bytes)?;
        if last > self.0.view().applied {
            return Err(failed("this replica has not applied that much"));
        }
        let (store, (sender, receiver)) = (self.0.store.clone(), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let (mut records, mut bytes) = (Vec::<ByteVec>::new(), 0);
            let result = store.read_records(first..=last, |index, record| {
                records.push(record.to_vec().into());
                bytes += record.len();
                if bytes < PIECE_BYTES && index < last {
                    return Ok(ControlFlow::Continue(()));
                }
                bytes = 0;
                let sent = sender.blocking_send(Ok(frame(&std::mem::take(&mut records))));
                Ok(if sent.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            });
            if let Err(error) = result {
                _ = sender.blocking_send(Err(failed(error)));
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}
