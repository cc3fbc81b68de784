//! Raft's log, with group commit: entries are written as they come, and one thread syncs for all that are waiting.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use rocksdb::WriteBatch;

use crate::config::Types;
use crate::store::{COMMITTED, Family, PURGED, Store, VOTE};
use crate::wire::{LogId, Record, Vote, decode};

/// One call to a follower carries about this much at most.
const BYTES_PER_CALL: usize = 2 << 20;

#[derive(Clone)]
pub struct Log {
    store: Arc<Store>,
    flushes: mpsc::Sender<IOFlushed<Types>>,
    /// After `flushes`, so that the thread has been told to end by the time that it is waited for.
    _syncer: Arc<Syncer>,
    /// How many bytes have been appended since the last snapshot was asked for.
    pub growth: Arc<AtomicU64>,
}

/// Waits for the thread that syncs. Left behind, it could close RocksDB while the process is exiting, which aborts.
struct Syncer(Option<JoinHandle<()>>);

impl Drop for Syncer {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Log {
    pub fn new(store: Arc<Store>) -> io::Result<Self> {
        let (flushes, requests) = mpsc::channel::<IOFlushed<Types>>();
        let synced = store.clone();
        let syncer = std::thread::Builder::new().name("log-sync".to_owned()).spawn(move || {
            while let Ok(first) = requests.recv() {
                // Only those that asked before the sync began are covered by it.
                let waiting: Vec<_> = [first].into_iter().chain(requests.try_iter()).collect();
                let result = synced.sync();
                for flush in waiting {
                    flush
                        .io_completed(result.as_ref().map(|_| ()).map_err(|error| io::Error::other(error.to_string())));
                }
            }
        })?;
        let since_snapshot = store.log(store.snapshots()?.last().map_or(0, |index| index + 1), u64::MAX);
        let growth = since_snapshot.map(|row| Ok(row?.1.len() as u64)).sum::<io::Result<u64>>()?;
        Ok(Self { store, flushes, _syncer: Arc::new(Syncer(Some(syncer))), growth: Arc::new(growth.into()) })
    }

    fn read(&self, first: u64, end: u64, most_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for row in self.store.log(first, end) {
            let (index, record) = row?;
            entries.push(decode::<Record>(&record)?.into_raft()?);
            bytes += record.len();
            if bytes >= most_bytes || index + 1 == end {
                break;
            }
        }
        Ok(entries)
    }

    fn delete(&self, mut batch: WriteBatch, first: u64, end: u64) -> io::Result<()> {
        batch.delete_range_cf(self.store.family(Family::Log), first.to_be_bytes(), end.to_be_bytes());
        self.store.write(batch)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let first = match range.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(first, end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, first: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(first, end, BYTES_PER_CALL)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.store.get::<Vote>(Family::Meta, VOTE)?.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.store.marker(PURGED)?;
        let last = self.store.last_record()?.map(|record| record.id).or(purged);
        Ok(LogState { last_purged_log_id: purged.map(Into::into), last_log_id: last.map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.store.put(Family::Meta, VOTE, &Vote::from(*vote))?;
        self.store.sync()
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.store.put(Family::Meta, COMMITTED, &committed.map(LogId::from))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.store.marker(COMMITTED)?.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let mut batch = WriteBatch::default();
        for entry in entries {
            batch.put_cf(
                self.store.family(Family::Log),
                entry.log_id.index.to_be_bytes(),
                muster_ledger::encode(&Record::from(&entry)),
            );
        }
        let size = batch.size_in_bytes() as u64;
        self.store.write(batch)?;
        self.growth.fetch_add(size, Ordering::Relaxed);
        self.flushes.send(flushed).map_err(|_| io::Error::other("the thread that syncs the log has stopped"))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.delete(WriteBatch::default(), last.map_or(0, |last| last.index + 1), u64::MAX)
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put_cf(self.store.family(Family::Meta), PURGED, muster_ledger::encode(&Some(LogId::from(last))));
        self.delete(batch, 0, last.index + 1)
    }
}
