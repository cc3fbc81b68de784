//! The answers to the latest requests, kept in case they are sent again.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use imbl::OrdMap;
use minicbor::{Decode, Encode};

use crate::table::Sum;
use crate::{ContentId, JobId, Shared, Time};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Request {
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub at: Time,
    #[n(2)]
    pub fingerprint: u64,
    #[n(3)]
    pub jobs: Vec<JobId>,
}

#[derive(Clone, Debug)]
struct Row {
    key: ContentId,
    request: Shared<Request>,
    hash: u64,
}

/// Keys are random, so in a tree that copies of the state share, each write would copy a path that is cold. This tree is
/// in order of arrival, and changes only at its ends.
#[derive(Debug)]
pub(crate) struct Requests {
    by_sequence: OrdMap<u64, Row>,
    sum: Sum,
    /// Only `apply` needs this, so a copy goes without until it is applied to. It is never iterated over.
    sequences: Option<HashMap<ContentId, u64, RandomState>>,
}

impl Default for Requests {
    fn default() -> Self {
        Self { by_sequence: OrdMap::new(), sum: Sum::ZERO, sequences: None }
    }
}

impl Clone for Requests {
    fn clone(&self) -> Self {
        Self { by_sequence: self.by_sequence.clone(), sum: self.sum, sequences: None }
    }
}

impl Requests {
    pub fn find(&mut self, key: ContentId) -> Option<&Request> {
        let index = || self.by_sequence.iter().map(|(sequence, row)| (row.key, *sequence)).collect();
        let sequence = self.sequences.get_or_insert_with(index).get(&key)?;
        self.by_sequence.get(sequence).map(|row| &*row.request)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContentId, &Shared<Request>)> {
        self.by_sequence.values().map(|row| (row.key, &row.request))
    }

    /// The key must not be here already.
    pub fn insert(&mut self, key: ContentId, request: Shared<Request>) {
        let hash = self.sum.add(&(key, &request));
        self.sequences.iter_mut().for_each(|sequences| _ = sequences.insert(key, request.sequence));
        self.by_sequence.insert(request.sequence, Row { key, request, hash });
    }

    /// From the oldest, until at most `most` are left and the oldest of them is not stale.
    pub fn forget(&mut self, most: usize, is_stale: impl Fn(&Request) -> bool) {
        while let Some((sequence, row)) = self.by_sequence.get_min()
            && (self.by_sequence.len() > most || is_stale(&row.request))
        {
            let sequence = *sequence;
            self.sum.subtract(row.hash);
            self.sequences.iter_mut().for_each(|sequences| _ = sequences.remove(&row.key));
            self.by_sequence.remove(&sequence);
        }
    }

    pub fn stop_summing(&mut self) {
        self.sum = Sum::NOT_KEPT;
    }

    pub fn sum(&self, recount: bool) -> u64 {
        self.sum.get(recount, self.iter())
    }
}
