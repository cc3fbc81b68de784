//! Calls to other replicas.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use minicbor::{Decode, Encode};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use tokio::io::AsyncReadExt;
use tonic::transport::{Channel, Endpoint};

use crate::ReplicaId;
use crate::config::Types;
use crate::peer::Frame;
use crate::peer::peer_client::PeerClient;
use crate::wire::{Appended, Ballot, Request, Vote, decode};

/// Above the largest entry, which the API's own limit bounds, plus one call's worth of others.
pub const MAX_FRAME_BYTES: usize = 256 << 20;
pub const PIECE_BYTES: usize = 1 << 20;
/// openraft suggests one heartbeat, which a follower's sync can outlast. Giving up then would only repeat the work.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub fn frame(value: &impl Encode<()>) -> Frame {
    Frame { bytes: muster_ledger::encode(value) }
}

#[derive(Clone)]
pub struct Peer {
    pub client: PeerClient<Channel>,
}

impl Peer {
    fn new(address: &str) -> io::Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| io::Error::other(format!("{address:?} is not HOST:PORT")))?;
        let endpoint =
            endpoint.connect_timeout(Duration::from_secs(1)).http2_keep_alive_interval(Duration::from_secs(1));
        let channel = endpoint.keep_alive_timeout(CALL_TIMEOUT).connect_lazy();
        Ok(Self { client: PeerClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES) })
    }

    pub async fn call<T: for<'b> Decode<'b, ()>>(&mut self, request: Request) -> io::Result<T> {
        let response = tokio::time::timeout(CALL_TIMEOUT, self.client.call(frame(&request))).await?;
        decode(&response.map_err(|status| io::Error::other(status.message()))?.into_inner().bytes)
    }

    async fn send_snapshot(&mut self, vote: Vote, path: PathBuf) -> io::Result<Vote> {
        // A failed read ends the stream early, and the receiver finds the file cut short.
        let pieces = stream::unfold(tokio::fs::File::open(path).await?, |mut file| async {
            let mut bytes = Vec::with_capacity(PIECE_BYTES);
            (file.read_buf(&mut bytes).await.ok()? > 0).then_some((Frame { bytes }, file))
        });
        let response = self.client.install_snapshot(stream::iter([frame(&vote)]).chain(pieces)).await;
        decode(&response.map_err(|status| io::Error::other(status.message()))?.into_inner().bytes)
    }
}

/// The addresses that this replica was started with. They override the log's, so that replicas can move.
#[derive(Clone)]
pub struct Peers(pub Arc<BTreeMap<ReplicaId, Peer>>);

impl Peers {
    pub fn new(addresses: &BTreeMap<ReplicaId, String>) -> io::Result<Self> {
        Ok(Self(Arc::new(
            addresses.iter().map(|(id, address)| Ok((*id, Peer::new(address)?))).collect::<io::Result<_>>()?,
        )))
    }
}

/// A connection that Raft asked for. It is empty if the replica's address makes no sense.
pub struct Link(Option<Peer>);

impl Link {
    fn peer(&mut self) -> Result<&mut Peer, Unreachable<Types>> {
        self.0.as_mut().ok_or_else(|| unreachable(io::Error::other("the replica has no usable address")))
    }

    async fn call<T: for<'b> Decode<'b, ()>>(&mut self, request: Request) -> Result<T, RPCError<Types>> {
        Ok(self.peer()?.call(request).await.map_err(unreachable)?)
    }
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, target: ReplicaId, node: &openraft::BasicNode) -> Link {
        Link(self.0.get(&target).cloned().or_else(|| Peer::new(&node.addr).ok()))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = PathBuf;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        self.call::<Appended>(request.into()).await.map(Into::into)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call::<Ballot>(Request::vote(request, false)).await.map(Into::into)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call::<Ballot>(Request::vote(request, true)).await.map(Into::into)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, to, last) =
            ((*request.from_leader()).into(), *request.to_node_id(), request.last_log_id().map(|id| (*id).into()));
        self.call::<()>(Request::HandOver { vote, to, last }).await.map(Ok)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, PathBuf>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let peer = self.peer()?;
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = peer.send_snapshot(vote.into(), snapshot.snapshot) => Ok(SnapshotResponse::new(vote.map_err(unreachable)?.into())),
        }
    }
}
