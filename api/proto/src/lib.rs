//! The `muster.v1` gRPC contract, its translation to and from the ledger's types, and a client that follows the leader.

mod client;
pub mod convert;
mod words;

pub use client::{Client, Connection, LEADER_KEY, MAX_MESSAGE_BYTES, Stub, USER_KEY, is_transient, new_request_id};
pub use words::Word;

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("muster.v1");
}

/// The contract, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl v1::JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}
