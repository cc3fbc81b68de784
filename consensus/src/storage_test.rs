use std::fs;
use std::sync::Arc;

use muster_ledger::{Batch, Bytes, Command, Entry, Principal, Submission, Time};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::config::Types;
use crate::log::Log;
use crate::machine::Machine;
use crate::store::Store;
use crate::{Archive, Options, Replica, Until};

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let store = Arc::new(Store::open(dir.path(), 1).unwrap());
        Ok((dir, Log::new(store.clone()).unwrap(), Machine::open(store).unwrap()))
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[test]
fn a_newer_format_or_a_strangers_directory_is_left_untouched() {
    for (file, text, complaint) in
        [("FORMAT", "muster data 2", "use the version"), ("notes.txt", "mine", "no FORMAT file")]
    {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join(file), text).unwrap();
        let error = Store::open(dir.path(), 1).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_moment_replays_across_compactions_and_damage_is_noticed() {
    let dir = TempDir::new().unwrap();
    let peers = [(1, "127.0.0.1:1".to_owned())].into();
    let options = Options { id: 1, dir: dir.path().to_owned(), peers, snapshot_after: Bytes(1), entries_kept: 0 };
    let replica = Replica::open(options).await.unwrap();
    replica.leadership().wait_for(|now| now.leader == Some(1)).await.unwrap();
    let mut moments = Vec::new();
    while replica.store.snapshots().unwrap().len() < 3 {
        let time = Time(1000 * (moments.len() as u64 + 1));
        let entry = Entry::new(time, Principal::Leader, Command::Submit(Batch::of([Submission::default()])));
        let index = replica.propose(entry).await.unwrap().index;
        moments.push((index, time, replica.view().state.digest()));
    }
    let archive = Archive::open(dir.path()).unwrap();
    for (index, time, digest) in moments.iter().step_by(moments.len().div_ceil(10)) {
        let from_the_start = archive.replay(Until::Index(*index), |_, _, _| {}).unwrap();
        assert_eq!((from_the_start.base, from_the_start.state.digest()), (None, *digest));
        assert_eq!(replica.state_at(Until::Time(Time(time.0 + 500))).unwrap().state.digest(), *digest);
    }
    replica.shut_down().await;

    let segment = fs::read_dir(dir.path().join("history"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .find(|path| path.extension().is_none())
        .unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();
    let error = archive.replay(Until::End, |_, _, _| {}).err().unwrap().to_string();
    assert!(error.contains(segment.to_str().unwrap()), "{error}");
}
