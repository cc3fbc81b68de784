//! A replica that joins by snapshot lacks the entries before it. It fetches them from the others, and replays them to
//! fill in its indexes of ended jobs and events.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use minicbor::bytes::ByteVec;
use rocksdb::WriteBatch;

use crate::machine::blocking;
use crate::network::{Peer, Peers, frame};
use crate::replay::{Until, replay};
use crate::store::Store;
use crate::wire::{Record, corrupt, decode};

pub async fn keep_history_whole(store: Arc<Store>, peers: Peers, own_id: crate::ReplicaId) {
    let mut others = peers.0.iter().filter(|(id, _)| **id != own_id).cycle();
    loop {
        let gap = store.missing_through().and_then(|_| store.gaps().ok()?.into_iter().next());
        if let Some((gap, (id, peer))) = gap.and_then(|gap| Some((gap, others.next()?))) {
            let (store, peer, runtime) = (store.clone(), peer.clone(), tokio::runtime::Handle::current());
            match blocking(move || fill(&store, gap, peer, &runtime)).await {
                Ok(()) => continue,
                Err(error) => tracing::warn!("cannot fetch history from replica {id}: {error}"),
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn fill(store: &Store, gap: RangeInclusive<u64>, mut peer: Peer, runtime: &tokio::runtime::Handle) -> io::Result<()> {
    let (first, last) = gap.into_inner();
    let failed = |status: tonic::Status| io::Error::other(status.message());
    let mut frames = runtime.block_on(peer.client.history(frame(&(first, last)))).map_err(failed)?.into_inner();
    let before =
        first.checked_sub(1).map(|index| replay(store, Until::Index(index), true, |_, _, _| {})).transpose()?;
    let (mut state, mut segment) = (before.map(|before| before.state).unwrap_or_default(), store.new_segment(first)?);
    while let Some(piece) = runtime.block_on(frames.message()).map_err(failed)? {
        let mut rows = WriteBatch::default();
        for bytes in decode::<Vec<ByteVec>>(&piece.bytes)? {
            let record: Record = decode(&bytes)?;
            if record.id.index != segment.next {
                return Err(corrupt(format_args!("it sent entry {} in place of {}", record.id.index, segment.next)));
            }
            if let Some(entry) = &record.entry {
                let applied = state.apply(entry);
                store.index(&mut rows, record.id.index, state.time(), entry, &applied);
            }
            segment.push(&bytes)?;
        }
        store.write(rows)?;
    }
    store.sync()?;
    segment.publish()?;
    tracing::info!("fetched the history of entries {first} to {last}");
    store.note_gaps()
}
