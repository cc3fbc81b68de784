//! A replica's data directory.
//!
//! ```text
//! FORMAT                  the version of all that follows
//! raft/                   RocksDB: the log, the vote, and the indexes of ended jobs and of events
//! snapshots/INDEX         the state after that entry; old ones stay, as bases for replay
//! history/FIRST-LAST      the log's entries, kept after Raft has purged them
//! ```

mod files;
mod index;
mod segments;
mod snapshots;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use minicbor::{Decode, Encode};
use rocksdb::{ColumnFamily, DB, Direction, IteratorMode, WriteBatch};

pub use files::Draft;
pub use index::{EventBatch, Lookup};

use crate::wire::{LogId, Record, corrupt, decode};

const FORMAT: &str = "muster data 1";

#[derive(Clone, Copy)]
pub enum Family {
    Log,
    Meta,
    Jobs,
    Events,
}

const FAMILIES: [&str; 4] = ["log", "meta", "jobs", "events"];

pub const VOTE: &[u8] = b"vote";
pub const COMMITTED: &[u8] = b"committed";
pub const PURGED: &[u8] = b"purged";
const REPLICA: &[u8] = b"replica";

pub struct Store {
    dir: PathBuf,
    /// One database, so that votes and entries share a write-ahead log and reach the disk in order.
    db: DB,
    /// The last index that the history lacks, if it lacks any.
    missing_through: std::sync::Mutex<Option<u64>>,
}

fn db_error(error: rocksdb::Error) -> io::Error {
    io::Error::other(error.into_string())
}

fn check_format(dir: &Path) -> io::Result<()> {
    let problem = match fs::read_to_string(dir.join("FORMAT")) {
        Ok(found) if found.trim() == FORMAT => return Ok(()),
        Ok(found) => format!(
            "it holds {:?} and this binary reads only {FORMAT:?}; use the version of Muster that wrote it",
            found.trim()
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            "it has no FORMAT file, so it is not a replica's data directory".to_owned()
        }
        Err(error) => return Err(error),
    };
    Err(corrupt(problem))
}

impl Store {
    pub fn open(dir: &Path, replica: u64) -> io::Result<Self> {
        files::create_private_dir(dir)?;
        // A new file system has lost+found, and a first start that was cut short may have left a draft.
        let is_foreign = |entry: &io::Result<fs::DirEntry>| {
            entry.as_ref().is_ok_and(|entry| entry.file_name() != "lost+found" && !files::is_draft(&entry.path()))
        };
        if !fs::read_dir(dir)?.any(|entry| is_foreign(&entry)) {
            let mut draft = Draft::new(dir)?;
            io::Write::write_all(&mut draft, format!("{FORMAT}\n").as_bytes())?;
            draft.publish("FORMAT")?;
        }
        check_format(dir)?;
        let mut options = rocksdb::Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_max_total_wal_size(128 << 20);
        options.set_keep_log_file_num(4);
        let mut family_options = rocksdb::Options::default();
        family_options.set_write_buffer_size(16 << 20);
        family_options.set_compression_type(rocksdb::DBCompressionType::Lz4);
        let families = FAMILIES.map(|name| (name, family_options.clone()));
        let db =
            DB::open_cf_with_opts(&options, dir.join("raft"), families).map_err(|error| match error.to_string() {
                text if text.contains("LOCK") => io::Error::other("another replica is using it"),
                text => io::Error::other(text),
            })?;
        let store = Self { dir: dir.to_owned(), db, missing_through: None.into() };
        match store.get::<u64>(Family::Meta, REPLICA)? {
            Some(owner) if owner != replica => {
                return Err(corrupt(format_args!("it belongs to replica {owner}; start it with --id {owner}")));
            }
            Some(_) => {}
            None => store.put(Family::Meta, REPLICA, &replica)?,
        }
        for dir in [store.snapshot_dir(), store.history_dir()] {
            files::create_private_dir(&dir)?;
            files::remove_drafts(&dir)?;
        }
        files::sync_dir(dir)?;
        store.note_gaps()?;
        Ok(store)
    }

    /// Changes nothing, and works beside a running replica, as of the moment of opening.
    pub fn open_read_only(dir: &Path) -> io::Result<Self> {
        fs::metadata(dir)?;
        check_format(dir)?;
        let db = DB::open_cf_for_read_only(&rocksdb::Options::default(), dir.join("raft"), FAMILIES, false)
            .map_err(db_error)?;
        Ok(Self { dir: dir.to_owned(), db, missing_through: None.into() })
    }

    pub fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(FAMILIES[family as usize]).expect("every family is opened with the database")
    }

    pub fn get<T: for<'b> Decode<'b, ()>>(&self, family: Family, key: &[u8]) -> io::Result<Option<T>> {
        self.db.get_pinned_cf(self.family(family), key).map_err(db_error)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Readable at once, and safe from the process's death. Safe from a power cut only after [`Self::sync`].
    pub fn put(&self, family: Family, key: &[u8], value: &impl Encode<()>) -> io::Result<()> {
        self.db.put_cf(self.family(family), key, muster_ledger::encode(value)).map_err(db_error)
    }

    /// As [`Self::put`].
    pub fn write(&self, batch: WriteBatch) -> io::Result<()> {
        if batch.is_empty() { Ok(()) } else { self.db.write(batch).map_err(db_error) }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.db.flush_wal(true).map_err(db_error)
    }

    /// The values of a family with numbers for keys, from `first` in either direction.
    fn scan(
        &self,
        family: Family,
        first: u64,
        direction: Direction,
    ) -> impl Iterator<Item = io::Result<(u64, Box<[u8]>)>> {
        self.db.iterator_cf(self.family(family), IteratorMode::From(&first.to_be_bytes(), direction)).map(|row| {
            let (key, value) = row.map_err(db_error)?;
            Ok((u64::from_be_bytes((*key).try_into().map_err(corrupt)?), value))
        })
    }

    /// Encoded records from `first` up to but not including `end`.
    pub fn log(&self, first: u64, end: u64) -> impl Iterator<Item = io::Result<(u64, Box<[u8]>)>> {
        self.scan(Family::Log, first, Direction::Forward)
            .take_while(move |row| row.as_ref().map_or(true, |(index, _)| *index < end))
    }

    pub fn last_record(&self) -> io::Result<Option<Record>> {
        self.scan(Family::Log, u64::MAX, Direction::Reverse).next().map(|row| decode(&row?.1)).transpose()
    }

    pub fn marker(&self, key: &[u8]) -> io::Result<Option<LogId>> {
        Ok(self.get::<Option<LogId>>(Family::Meta, key)?.flatten())
    }
}
