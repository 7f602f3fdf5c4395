//! What callers ask of the write leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::contender::LockRequest;
use crate::encoding::batch::{Action, Op, Ttl, check_batch_size};
use crate::encoding::commits::KeyspaceEdit;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::Result;
use crate::options::Durability;
use crate::read::catalog::KeyspaceState;
use crate::read::conflict::ReadSet;
use crate::read::key_set::Extent;
use crate::read::state::ReadState;
use crate::sync::oneshot;
use crate::table::NewTable;

/// How many lookups of an extent count as one unit of the leader's cooperative budget.
const EXTENTS_PER_BUDGET: usize = 8;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// The kinds of operation in a batch or a group that the leader must know of without decoding it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contents {
    pub expires: bool,
    /// Whether an operation has a deadline instead of a time to live.
    pub has_deadlines: bool,
    pub merges: bool,
    pub touches: bool,
    pub deletes_ranges: bool,
}

impl Contents {
    #[inline]
    fn of(action: &Action<'_>) -> Self {
        Self {
            expires: action.ttl() != Ttl::None,
            has_deadlines: matches!(action.ttl(), Ttl::Until(_)),
            merges: matches!(action, Action::Merge { .. }),
            touches: matches!(action, Action::Touch { .. }),
            deletes_ranges: matches!(action, Action::DeleteRange(_)),
        }
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.expires |= other.expires;
        self.has_deadlines |= other.has_deadlines;
        self.merges |= other.merges;
        self.touches |= other.touches;
        self.deletes_ranges |= other.deletes_ranges;
    }
}

/// Operations encoded as in the WAL.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub operations: Vec<u8>,
    pub count: usize,
    pub contents: Contents,
    /// When another database committed it, by the clock's own time. `UNREAD` for a write of our own.
    pub source_time: Time,
    /// The keyspaces that the operations name, sorted by id.
    pub spaces: Vec<Arc<KeyspaceState>>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, op: Op<'_>) {
        op.encode(&mut self.operations);
        self.count += 1;
        self.contents.add(Contents::of(&op.action));
    }

    /// Adds the operations of `other` after these.
    pub fn append(&mut self, other: &Self) -> Result<()> {
        self.reserve(other.operations.len())?;
        self.operations.extend_from_slice(&other.operations);
        self.count += other.count;
        self.contents.add(other.contents);
        other.spaces.iter().for_each(|space| self.name_space(space));
        Ok(())
    }

    /// An operation over a limit is refused, and leaves the batch as it was.
    #[inline]
    pub fn try_push(
        &mut self,
        space: Option<&Arc<KeyspaceState>>,
        action: Action<'_>,
    ) -> Result<()> {
        let op = Op { keyspace: space.map(|space| space.id), action };
        self.reserve(op.checked_size()?)?;
        self.push(op);
        space.inspect(|space| self.name_space(space));
        Ok(())
    }

    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        check_batch_size(self.operations.len() + bytes)?;
        self.operations.reserve(bytes);
        Ok(())
    }

    /// Gives back spare capacity, which admission does not count.
    pub fn shrink(&mut self) {
        if self.operations.capacity() > 2 * self.operations.len() {
            self.operations.shrink_to_fit();
        }
    }

    pub fn space_of(&self, op: &Op<'_>) -> Option<&Arc<KeyspaceState>> {
        self.spaces.get(self.spaces.binary_search_by_key(&op.keyspace?, |space| space.id).ok()?)
    }

    pub fn name_space(&mut self, space: &Arc<KeyspaceState>) {
        // By address too, so that another database's keyspace cannot hide behind one of ours.
        let key = |space: &Arc<KeyspaceState>| (space.id, Arc::as_ptr(space));
        if let Err(place) = self.spaces.binary_search_by_key(&key(space), key) {
            self.spaces.insert(place, Arc::clone(space));
        }
    }
}

/// A place in the order in which transactions and writes began to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

impl Ticket {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Plain,
    /// Made by the body of a transaction that has a lock, but outside that transaction.
    Body,
    /// The commit of a transaction that has a lock.
    Commit,
}

/// How a request stands to the [locks](super::locks).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rank {
    /// `None` is later than any. A plain write gets one when it is first held back.
    pub ticket: Option<Ticket>,
    pub role: Role,
    /// A write that has been held back has given up its room in the queue.
    pub was_held: bool,
}

tokio::task_local! {
    static CALLER: Rank;
}

impl Rank {
    #[inline]
    pub fn of_caller() -> Self {
        CALLER.try_with(|rank| *rank).unwrap_or_default()
    }

    /// Gives this rank to the requests that `future` makes.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CALLER.scope(self, future)
    }
}

/// The keys and spans that a request writes. Going through many yields to the runtime.
pub(crate) struct Extents<'a> {
    rest: Box<dyn Iterator<Item = Extent> + Send + 'a>,
    taken: usize,
}

impl<'a> Extents<'a> {
    fn new(extents: impl Iterator<Item = Extent> + Send + 'a) -> Self {
        Self { rest: Box::new(extents), taken: 0 }
    }

    pub fn of_batch(batch: &'a Batch, state: &'a ReadState) -> Self {
        let order = &state.versions.env.config.order;
        Self::new(Op::all(&batch.operations).map(|op| Extent::of_op(op, order)))
    }

    pub async fn next(&mut self) -> Option<Extent> {
        if self.taken.is_multiple_of(EXTENTS_PER_BUDGET) {
            tokio::task::coop::consume_budget().await;
        }
        self.taken += 1;
        self.rest.next()
    }
}

#[derive(Debug)]
pub(crate) struct Write {
    pub batch: Batch,
    /// What must be unchanged, for a transaction.
    pub reads: Option<Arc<ReadSet>>,
    pub durability: Durability,
    pub rank: Rank,
    pub reply: Reply<SeqNo>,
}

#[derive(Debug)]
pub(crate) enum Request {
    Write(Write),
    Control(ControlRequest, Rank),
    Lock(Box<LockRequest>),
    /// Makes an idle leader look at the database's state again.
    Wake,
}

impl Request {
    #[inline]
    pub fn rank(&self) -> Rank {
        match self {
            Self::Write(Write { rank, .. }) | Self::Control(_, rank) => *rank,
            Self::Lock(_) | Self::Wake => Rank::default(),
        }
    }

    /// Marks it as held back, and returns its ticket.
    pub fn note_held(&mut self) -> Ticket {
        let (Self::Write(Write { rank, .. }) | Self::Control(_, rank)) = self else {
            return Ticket::next();
        };
        rank.was_held = true;
        *rank.ticket.get_or_insert_with(Ticket::next)
    }

    /// Whether it changes keys and its caller has dropped its future.
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Write(Write { reply, .. })
            | Self::Control(ControlRequest::Ingest(.., reply), _) => reply.is_closed(),
            Self::Control(ControlRequest::EditKeyspaces(_, reply), _) => reply.is_closed(),
            _ => false,
        }
    }

    pub fn extents<'a>(&'a self, state: &'a ReadState) -> Extents<'a> {
        let extent = |span| Extent::span(span, &state.versions.env.config.order);
        match self {
            Self::Write(write) => Extents::of_batch(&write.batch, state),
            Self::Control(ControlRequest::Ingest(tables, ..), _) => {
                Extents::new(tables.iter().map(|new| new.table.span().clone()).map(extent))
            }
            Self::Control(ControlRequest::EditKeyspaces(write, _), _) => {
                let dropped = write.edit.dropped().and_then(|name| state.find_keyspace(name));
                let written = Extents::of_batch(&write.batch, state).rest;
                Extents::new(written.chain(dropped.map(|space| extent(space.id.everything()))))
            }
            _ => Extents::new(std::iter::empty()),
        }
    }
}

/// A change to the list of keyspaces, and the operations that come before it in the same commit.
#[derive(Debug)]
pub(crate) struct KeyspaceWrite {
    pub batch: Batch,
    pub edit: KeyspaceEdit,
    pub durability: Durability,
}

/// The commit, and the keyspace that was created, dropped or renamed, unless there was none to drop.
pub(crate) type Edited = (SeqNo, Option<Arc<KeyspaceState>>);

/// The rare requests, which the leader serves one at a time.
#[derive(Debug)]
pub(crate) enum ControlRequest {
    Resume(Reply<()>),
    RealignClock(Reply<()>),
    MarkReplica(Reply<()>),
    /// Gives a keyspace the owner of this name.
    Claim(Arc<KeyspaceState>, String, Reply<()>),
    TrimChanges(SeqNo, Reply<()>),
    EditKeyspaces(Box<KeyspaceWrite>, Reply<Edited>),
    Ingest(Vec<NewTable>, Arc<KeyspaceState>, Reply<SeqNo>),
}
