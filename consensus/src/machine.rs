//! Applies committed entries to the ledger, and takes and installs snapshots of it.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, TryStreamExt};
use muster_ledger::{Event, State};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use rocksdb::WriteBatch;
use tokio::sync::watch;

use crate::config::Types;
use crate::store::{Draft, Store};
use crate::wire::SnapshotHeader;

/// A long run of entries, as at a restart, is published in pieces of this many.
const ENTRIES_PER_VIEW: usize = 4096;

/// The state after one entry.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub applied: u64,
    pub state: State,
}

/// Is told of each new view and the events that led to it. Returns whether it wants more.
pub type Observer = Box<dyn FnMut(&Arc<View>, &[Event]) -> bool + Send>;

/// Where views go. Each is published before any of its entries is acknowledged.
#[derive(Default)]
pub struct Feed {
    pub views: watch::Sender<Arc<View>>,
    observers: Mutex<Vec<Observer>>,
}

impl Feed {
    /// Returns the view that the observer's first events will follow.
    pub fn observe(&self, observer: Observer) -> Arc<View> {
        let mut observers = self.observers.lock().expect("no observer panics");
        observers.push(observer);
        self.views.borrow().clone()
    }

    /// With no `events`, the view does not follow from the last, and observers cannot go on.
    fn publish(&self, view: View, events: Option<&[Event]>) {
        let (view, mut observers) = (Arc::new(view), self.observers.lock().expect("no observer panics"));
        // In this order, so that whoever an observer wakes finds a view at least as new as the observer's.
        self.views.send_replace(view.clone());
        observers.retain_mut(|observer| events.is_some_and(|events| observer(&view, events)));
    }
}

#[derive(Clone)]
pub struct Machine {
    store: Arc<Store>,
    pub feed: Arc<Feed>,
    state: State,
    meta: SnapshotMetaOf<Types>,
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Machine {
    /// Starts from the newest snapshot. Raft applies the rest of the log again.
    pub fn open(store: Arc<Store>) -> io::Result<Self> {
        let mut machine = Self { store, feed: Arc::default(), state: State::default(), meta: Default::default() };
        if let Some(index) = machine.store.snapshots()?.last() {
            let (header, state) = Store::read_snapshot(&machine.store.snapshot_path(*index))?;
            (machine.state, machine.meta) = (state, header.try_into()?);
            machine.publish(None);
        }
        Ok(machine)
    }

    fn publish(&self, events: Option<&[Event]>) {
        self.feed.publish(
            View { applied: self.meta.last_log_id.map_or(0, |id| id.index), state: self.state.clone() },
            events,
        );
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = PathBuf;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut pieces = entries.try_chunks(ENTRIES_PER_VIEW);
        while let Some(piece) = pieces.try_next().await.map_err(|error| error.1)? {
            let (mut rows, mut events, mut answers) = (WriteBatch::default(), Vec::new(), Vec::new());
            for (entry, responder) in piece {
                self.meta.last_log_id = Some(entry.log_id);
                let answer = match entry.payload {
                    EntryPayload::Blank => None,
                    EntryPayload::Membership(members) => {
                        self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                        None
                    }
                    EntryPayload::Normal(proposal) => {
                        let applied = self.state.apply(&proposal.0);
                        // Other replicas have applied it, so to skip it would be to diverge.
                        if let Err(newer @ muster_ledger::Rejection::UnsupportedRules(_)) = &applied.result {
                            return Err(io::Error::other(format!("{newer}; upgrade this replica")));
                        }
                        self.store.index(&mut rows, entry.log_id.index, self.state.time(), &proposal.0, &applied);
                        events.extend(applied.events);
                        Some(applied.result)
                    }
                };
                answers.extend(responder.map(|responder| (responder, answer)));
            }
            self.store.write(rows)?;
            self.publish(Some(&events));
            answers.into_iter().for_each(|(responder, answer)| responder.send(answer));
        }
        Ok(())
    }

    /// Snapshots are named by their last entry, so there must be one.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Self> {
        (force || self.meta.last_log_id.is_some()).then(|| self.clone())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, path: PathBuf) -> io::Result<()> {
        let store = self.store.clone();
        let install = move || {
            let (header, state) = Store::read_snapshot(&path)?;
            let mut draft = Draft::new(&store.snapshot_dir())?;
            io::copy(&mut File::open(&path)?, &mut draft)?;
            draft.flush()?;
            store.publish_snapshot(draft, &header)?;
            store.note_gaps()?;
            Ok(state)
        };
        (self.state, self.meta) = (blocking(install).await?, meta.clone());
        self.publish(None);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, PathBuf>>> {
        let Some(path) = self.store.snapshots()?.last().map(|index| self.store.snapshot_path(*index)) else {
            return Ok(None);
        };
        Ok(Some(openraft::Snapshot { meta: Store::read_snapshot_header(&path)?.try_into()?, snapshot: path }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = PathBuf;

    /// Raft may purge the log once this returns, and a restart applies nothing before the snapshot. So the history and
    /// the indexes are made durable first.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, PathBuf>> {
        let Self { store, state, meta, .. } = self.clone();
        blocking(move || {
            meta.last_log_id.map_or(Ok(()), |last| store.archive_through(last.index))?;
            store.sync()?;
            let snapshot = store.write_snapshot(&SnapshotHeader::new(&meta, state.time()), &state)?;
            store.note_gaps()?;
            Ok(openraft::Snapshot { snapshot, meta })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_can_be_read_by_the_time_observers_hear_of_it() {
        let (feed, (seen, heard)) = (Feed::default(), std::sync::mpsc::channel());
        let views = feed.views.subscribe();
        feed.observe(Box::new(move |_, _| seen.send(views.borrow().applied).is_ok()));
        feed.publish(View { applied: 7, ..View::default() }, Some(&[]));
        assert_eq!(heard.try_recv(), Ok(7));
    }
}
