//! A type for each kind of identity.

use std::fmt;

use minicbor::{Decode, Encode};

/// Jobs are numbered from 1, and a number is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct JobId(#[n(0)] pub u64);

/// Nodes are numbered from 0 in the order in which their names first registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct NodeId(#[n(0)] pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct AttemptId {
    #[n(0)]
    pub job: JobId,
    /// From 1.
    #[n(1)]
    pub number: u32,
}

impl AttemptId {
    pub fn worker(self, rank: usize) -> WorkerId {
        WorkerId { attempt: self, rank: rank as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct WorkerId {
    #[n(0)]
    pub attempt: AttemptId,
    /// From 0, counting through the job's roles in order.
    #[n(1)]
    pub rank: u32,
}

/// Chosen at random when a control plane first starts, so that two of them never mistake each other's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct ClusterId(#[n(0)] pub u64);

/// Names a cluster's key, and says nothing of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct KeyId(#[n(0)] pub u64);

/// Tells apart executors that use one node name. It lasts as long as the executor's own records do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Incarnation(#[n(0)] pub u64);

/// The first 128 bits of a SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct ContentId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

impl ContentId {
    pub fn of(value: &impl Encode<()>) -> Self {
        crate::codec::with_encoded(value, Self::of_bytes)
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        use sha2::Digest;
        let hash = sha2::Sha256::digest(bytes);
        Self(std::array::from_fn(|byte| hash[byte]))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of job {}", self.number, self.job)
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
