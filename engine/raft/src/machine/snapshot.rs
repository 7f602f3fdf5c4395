//! The state at one moment, on its way from one node to another.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{RaftSnapshotBuilder, RaftTypeConfig};
use tokio::io::{AsyncRead, AsyncWrite};

use super::generations::{APPLIED, Generations, Staged};
use super::{meta_of, transfer};

/// The contents of a snapshot, which stay in the database.
///
/// A network [sends](Self::send) it, and the other node calls
/// [`StateMachine::receive_snapshot`](crate::StateMachine::receive_snapshot). Within one process it can
/// be installed as it is. While it lives, compaction keeps what it sees.
pub struct SnapshotData {
    /// The encoded position and membership.
    applied: Option<Bytes>,
    pairs: ebbdb::Snapshot,
    staged: Option<Staged>,
}

impl SnapshotData {
    /// Writes the snapshot, with its metadata and checksums, and flushes `output`. It holds about
    /// 256 KiB, or one larger pair, in memory.
    ///
    /// # Errors
    /// Those of `output` and of the database.
    ///
    /// # Cancel safety
    /// If the future is dropped, `output` has a part of the snapshot, which no receiver accepts.
    pub async fn send(&self, output: impl AsyncWrite + Send + Unpin) -> io::Result<()> {
        transfer::send(self.applied.as_deref(), self.scan(), output).await
    }

    fn scan(&self) -> ebbdb::Iter {
        self.pairs.iter().fill_cache(false)
    }

    pub(super) async fn receive(
        generations: &Arc<Generations>,
        input: impl AsyncRead + Send + Unpin,
    ) -> io::Result<Self> {
        let (applied, pairs) = transfer::receive(input).await?;
        let staged = generations.stage().await?;
        staged.keyspace.ingest(pairs).await?;
        Ok(Self { applied, pairs: staged.keyspace.snapshot(), staged: Some(staged) })
    }

    pub(super) fn meta<C: RaftTypeConfig>(&self) -> io::Result<SnapshotMetaOf<C>> {
        meta_of::<C>(self.applied.clone())
    }

    pub(super) fn with_meta<C: RaftTypeConfig>(self) -> io::Result<SnapshotOf<C, Self>> {
        Ok(openraft::Snapshot { meta: self.meta::<C>()?, snapshot: self })
    }

    pub(super) async fn install(mut self, generations: &Arc<Generations>) -> io::Result<()> {
        let staged = match self.staged.take_if(|staged| staged.belongs_to(generations)) {
            Some(staged) => staged,
            None => {
                let staged = generations.stage().await?;
                staged.keyspace.ingest(self.scan()).await?;
                staged
            }
        };
        staged.install(self.applied).await
    }
}

impl fmt::Debug for SnapshotData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnapshotData").finish_non_exhaustive()
    }
}

/// The moment at which openraft asked a [`StateMachine`](crate::StateMachine) for a snapshot.
pub struct SnapshotBuilder<C: RaftTypeConfig> {
    generations: Arc<Generations>,
    state: ebbdb::Snapshot,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> SnapshotBuilder<C> {
    pub(super) fn new(generations: &Arc<Generations>) -> Self {
        Self { generations: Arc::clone(generations), state: generations.now(), types: PhantomData }
    }
}

impl<C: RaftTypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = SnapshotData;

    /// What it sees is durable already, so the log that it covers can go.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C, SnapshotData>> {
        let (applied, pairs) =
            (self.state.get(APPLIED).await?, self.generations.data_at(&self.state).await?);
        SnapshotData { applied, pairs, staged: None }.with_meta::<C>()
    }
}

impl<C: RaftTypeConfig> fmt::Debug for SnapshotBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnapshotBuilder").finish_non_exhaustive()
    }
}
