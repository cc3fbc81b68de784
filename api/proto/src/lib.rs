//! The `muster.v1` gRPC contract, its translation to and from the ledger's types, and a client that follows the leader.

mod client;
pub mod convert;
mod launch;
mod pace;
pub mod tunnel;
mod words;

pub use client::{
    Access, Bearer, Client, Connection, LEADER_KEY, MAX_MESSAGE_BYTES, RESUME_KEY, RETRY_AFTER_KEY, Stub, is_transient,
    new_request_id,
};
pub use words::Word;

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("muster.v1");
}

/// The contract, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The path of every call in the contract, such as `/muster.v1.Muster/Submit`.
pub fn call_paths() -> Vec<String> {
    let contract: prost_types::FileDescriptorSet = prost::Message::decode(DESCRIPTORS).expect("the build wrote these");
    let services =
        contract.file.iter().flat_map(|file| file.service.iter().map(move |service| (file.package(), service)));
    services
        .flat_map(|(package, service)| {
            service.method.iter().map(move |method| format!("/{package}.{}/{}", service.name(), method.name()))
        })
        .collect()
}

impl v1::JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}
