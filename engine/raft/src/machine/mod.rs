//! The key-value state machine.
//!
//! The keyspace `raft.state/<group>` holds the applied position, and the name of the generation that
//! holds the pairs. Nothing of that is kept in memory: every call reads it, and every change is one
//! synced transaction. So neither a dropped future nor a crash can set the two apart.

mod generations;
mod snapshot;
mod transfer;

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, io};

use ebbdb::{Db, Durability};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{
    CommittedLeaderIdOf, EntryPayloadOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{Entry, EntryPayload, RaftSnapshotBuilder, RaftTypeConfig};
use tokio::io::AsyncRead;

use self::generations::{APPLIED, Generations};
pub use self::snapshot::{SnapshotBuilder, SnapshotData};
use crate::codec::{decode_if_any, encode, invalid};
use crate::request::{Request, Response};

/// After about this much, `apply` commits and goes on in a new transaction.
const TRANSACTION_BYTES_MAX: usize = 4 << 20;

/// An openraft state machine that applies [`Request`]s to ordered pairs. Clones are cheap and share it.
///
/// It serves any [`RaftTypeConfig`] with `D = Request`, `R = Response` and the default entry type.
/// An entry's writes and its position are stored together, and survive power loss before it is
/// answered. A snapshot is a moment of the database, so building one copies nothing.
///
/// # Cancel safety
/// If `apply` is dropped, a prefix of its entries is applied. A snapshot is installed whole or not at all.
#[derive(Clone)]
pub struct StateMachine<C: RaftTypeConfig> {
    generations: Arc<Generations>,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> StateMachine<C> {
    /// Opens the state of `group`, which is created if there is none. Any number of groups can share
    /// `db`. An earlier state machine of this group can write no more.
    ///
    /// For errors and cancelling, see [`LogStore::open`](crate::LogStore::open).
    pub async fn open(db: &Db, group: &str) -> io::Result<Self> {
        Ok(Self { generations: Arc::new(Generations::open(db, group).await?), types: PhantomData })
    }

    /// The pairs that this node has applied, at one moment. For a linearizable read, first await
    /// [`Raft::ensure_linearizable`](openraft::Raft::ensure_linearizable).
    ///
    /// # Errors
    /// Those of the database.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn view(&self) -> io::Result<ebbdb::Snapshot> {
        self.generations.data_at(&self.generations.now()).await
    }

    /// Stores what [`SnapshotData::send`] has written, ready for
    /// [`Raft::install_full_snapshot`](openraft::Raft::install_full_snapshot). It reads no byte beyond
    /// the snapshot's last, and holds only a few megabytes of it in memory.
    ///
    /// The state is not changed. If the snapshot is dropped instead of installed, its pairs are deleted.
    ///
    /// # Errors
    /// `InvalidData` or `UnexpectedEof` if the bytes are damaged or cut short; those of `input` and of
    /// the database.
    ///
    /// # Cancel safety
    /// Dropping the future discards what was read.
    pub async fn receive_snapshot(
        &self,
        input: impl AsyncRead + Send + Unpin,
    ) -> io::Result<SnapshotOf<C, SnapshotData>> {
        SnapshotData::receive(&self.generations, input).await?.with_meta::<C>()
    }
}

impl<C> RaftStateMachine<C> for StateMachine<C>
where
    C: RaftTypeConfig<D = Request, R = Response>,
    C::Entry: Into<Entry<CommittedLeaderIdOf<C>, EntryPayloadOf<C>>>,
{
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<C>>, StoredMembershipOf<C>)> {
        let meta = meta_of::<C>(self.generations.now().get(APPLIED).await?)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + Send,
    {
        let mut next = entries.try_next().await?;
        while next.is_some() {
            let (state, data) = self.generations.begin().await?;
            let mut meta = meta_of::<C>(state.get(APPLIED).await?)?;
            let (mut replies, mut bytes) = (Vec::new(), 0);
            while let Some((entry, responder)) = next.take_if(|_| bytes < TRANSACTION_BYTES_MAX) {
                let Entry { log_id, payload } = entry.into();
                let mut response = Response::Applied;
                match payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(request) => {
                        bytes += request.bytes();
                        response = request.apply(&data).await?;
                    }
                    EntryPayload::Membership(members) => {
                        meta.last_membership =
                            StoredMembershipOf::<C>::new(Some(log_id.clone()), members)
                    }
                }
                meta.last_log_id = Some(log_id);
                replies.extend(responder.map(|responder| (responder, response)));
                next = entries.try_next().await?;
            }
            state.put(APPLIED, encode(&meta)?).await?;
            self.generations.claim.commit(state, Durability::Sync).await?;
            replies.into_iter().for_each(|(responder, response)| responder.send(response));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        SnapshotBuilder::new(&self.generations)
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<C>,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        let own = snapshot.meta::<C>()?;
        if own != *meta {
            return Err(invalid(format!(
                "the snapshot holds {own}, but is to be installed as {meta}"
            )));
        }
        snapshot.install(&self.generations).await
    }

    /// The present state, since a moment that was kept would hold back compaction.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C, SnapshotData>>> {
        let snapshot = self.get_snapshot_builder().await.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

fn meta_of<C: RaftTypeConfig>(applied: Option<bytes::Bytes>) -> io::Result<SnapshotMetaOf<C>> {
    decode_if_any("the applied position", applied).map(Option::unwrap_or_default)
}

impl<C: RaftTypeConfig> fmt::Debug for StateMachine<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateMachine").field(&self.generations.claim.keyspace.name()).finish()
    }
}
