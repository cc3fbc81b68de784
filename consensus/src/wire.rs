//! Raft's types as they are stored and sent. They are spelled out here so that no upgrade of openraft can change them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use minicbor::{Decode, Encode};
use muster_ledger::{Entry, Shared, Time};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{BasicNode, EntryPayload, Membership, StoredMembership};

use crate::ReplicaId;
use crate::config::{Proposal, Types};

pub fn corrupt(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

pub fn decode<T: for<'b> Decode<'b, ()>>(bytes: &[u8]) -> io::Result<T> {
    muster_ledger::decode(bytes).map_err(corrupt)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LogId {
    #[n(0)]
    term: u64,
    #[n(1)]
    leader: ReplicaId,
    #[n(2)]
    pub index: u64,
}

impl From<LogIdOf<Types>> for LogId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogId> for LogIdOf<Types> {
    fn from(id: LogId) -> Self {
        Self::new(LeaderIdOf::<Types> { term: id.term, node_id: id.leader }, id.index)
    }
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Vote {
    #[n(0)]
    term: u64,
    #[n(1)]
    leader: ReplicaId,
    #[n(2)]
    committed: bool,
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        Self { leader_id: LeaderIdOf::<Types> { term: vote.term, node_id: vote.leader }, committed: vote.committed }
    }
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Members {
    /// Two sets while the membership changes.
    #[n(0)]
    voters: Vec<BTreeSet<ReplicaId>>,
    #[n(1)]
    addresses: BTreeMap<ReplicaId, String>,
}

impl From<&Membership<ReplicaId, BasicNode>> for Members {
    fn from(membership: &Membership<ReplicaId, BasicNode>) -> Self {
        let addresses = membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), addresses }
    }
}

impl TryFrom<Members> for Membership<ReplicaId, BasicNode> {
    type Error = io::Error;

    fn try_from(members: Members) -> io::Result<Self> {
        if members.voters.is_empty() {
            return Ok(Self::default());
        }
        let nodes: BTreeMap<_, _> = members.addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
        Self::new(members.voters, nodes).map_err(corrupt)
    }
}

/// One position in the log. With neither an entry nor members, it is the blank that a new leader appends.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct Record {
    #[n(0)]
    pub id: LogId,
    #[n(1)]
    pub entry: Option<Shared<Entry>>,
    #[n(2)]
    members: Option<Members>,
}

impl From<&EntryOf<Types>> for Record {
    fn from(raft: &EntryOf<Types>) -> Self {
        let (entry, members) = match &raft.payload {
            EntryPayload::Blank => (None, None),
            EntryPayload::Normal(proposal) => (Some(proposal.0.clone()), None),
            EntryPayload::Membership(membership) => (None, Some(membership.into())),
        };
        Self { id: raft.log_id.into(), entry, members }
    }
}

impl Record {
    pub fn into_raft(self) -> io::Result<EntryOf<Types>> {
        let payload = match (self.entry, self.members) {
            (Some(entry), _) => EntryPayload::Normal(Proposal(entry)),
            (_, Some(members)) => EntryPayload::Membership(members.try_into()?),
            _ => EntryPayload::Blank,
        };
        Ok(openraft::Entry { log_id: self.id.into(), payload })
    }
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct SnapshotHeader {
    #[n(0)]
    pub last: Option<LogId>,
    #[n(1)]
    members_since: Option<LogId>,
    #[n(2)]
    members: Members,
    /// The time of the last entry.
    #[n(3)]
    pub time: Time,
}

impl SnapshotHeader {
    pub fn new(meta: &SnapshotMetaOf<Types>, time: Time) -> Self {
        let stored = &meta.last_membership;
        Self {
            last: meta.last_log_id.map(Into::into),
            members_since: stored.log_id().map(Into::into),
            members: stored.membership().into(),
            time,
        }
    }
}

impl TryFrom<SnapshotHeader> for SnapshotMetaOf<Types> {
    type Error = io::Error;

    fn try_from(header: SnapshotHeader) -> io::Result<Self> {
        let last_membership = StoredMembership::new(header.members_since.map(Into::into), header.members.try_into()?);
        Ok(Self { last_log_id: header.last.map(Into::into), last_membership })
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub enum Request {
    #[n(0)]
    Append {
        #[n(0)]
        vote: Vote,
        #[n(1)]
        previous: Option<LogId>,
        #[n(2)]
        records: Vec<Record>,
        #[n(3)]
        committed: Option<LogId>,
    },
    #[n(1)]
    Vote {
        #[n(0)]
        vote: Vote,
        #[n(1)]
        last: Option<LogId>,
        #[n(2)]
        handed_over: bool,
        /// A pre-vote, which changes nothing.
        #[n(3)]
        trial: bool,
    },
    #[n(2)]
    HandOver {
        #[n(0)]
        vote: Vote,
        #[n(1)]
        to: ReplicaId,
        #[n(2)]
        last: Option<LogId>,
    },
    #[n(3)]
    Status,
}

impl From<AppendEntriesRequest<Types>> for Request {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            records: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl Request {
    pub fn vote(request: VoteRequest<Types>, trial: bool) -> Self {
        Self::Vote {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            handed_over: request.leadership_transfer,
            trial,
        }
    }
}

#[derive(Encode, Decode)]
pub enum Appended {
    #[n(0)]
    All,
    #[n(1)]
    UpTo(#[n(0)] Option<LogId>),
    #[n(2)]
    Conflict,
    #[n(3)]
    HigherVote(#[n(0)] Vote),
}

impl From<AppendEntriesResponse<Types>> for Appended {
    fn from(response: AppendEntriesResponse<Types>) -> Self {
        match response {
            AppendEntriesResponse::Success => Self::All,
            AppendEntriesResponse::PartialSuccess(last) => Self::UpTo(last.map(Into::into)),
            AppendEntriesResponse::Conflict => Self::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendEntriesResponse<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::All => Self::Success,
            Appended::UpTo(last) => Self::PartialSuccess(last.map(Into::into)),
            Appended::Conflict => Self::Conflict,
            Appended::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Ballot {
    #[n(0)]
    vote: Vote,
    #[n(1)]
    granted: bool,
    #[n(2)]
    last: Option<LogId>,
}

impl From<VoteResponse<Types>> for Ballot {
    fn from(response: VoteResponse<Types>) -> Self {
        Self { vote: response.vote.into(), granted: response.vote_granted, last: response.last_log_id.map(Into::into) }
    }
}

impl From<Ballot> for VoteResponse<Types> {
    fn from(ballot: Ballot) -> Self {
        Self::new(VoteOf::<Types>::from(ballot.vote), ballot.last.map(Into::into), ballot.granted)
    }
}

/// What a replica says of itself.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(map)]
pub struct PeerStatus {
    #[n(0)]
    pub applied: u64,
    #[n(1)]
    pub digest: u64,
    #[n(2)]
    pub wall_clock: Time,
    /// The log has been compacted up to and including this index.
    #[n(3)]
    pub compacted: Option<u64>,
    /// It joined by snapshot, and is still fetching what came before.
    #[n(4)]
    pub history_incomplete: bool,
    #[n(5)]
    pub alerts: Vec<String>,
}
