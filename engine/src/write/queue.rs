//! The caller's side of a write: it is admitted, sent to the leader, and answered.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;

use crossbeam_utils::CachePadded;

use super::admission::{Admission, Load};
use super::inline::LeaderSlot;
use super::solo::{Failure, Permit, PermitSlot, PlainWrite};
use crate::counters::Gauge;
use crate::encoding::commits::KeyspaceEdit;
use crate::encoding::entry::SeqNo;
use crate::encoding::key::KeyspaceId;
use crate::encoding::order::Order;
use crate::error::{Error, Result};
use crate::feed::CaughtUp;
use crate::keyspace::{Batch, Catalog, KeyspaceState};
use crate::options::Durability;
use crate::status::Status;
use crate::sync::{AtomicU64, mpsc, oneshot, yield_now};
use crate::table::NewTable;
use crate::txn::{CommitQueue, KeyOrSpan, LockRequest, Priority, ReadSet, Waiter, WrittenKeys};
use crate::version::archive::Archived;
use crate::version::link::Origin;

#[derive(Debug)]
pub(crate) struct WriteQueue {
    status: Arc<Status>,
    pub admission: CachePadded<Admission>,
    pub(super) slot: CachePadded<LeaderSlot>,
    pub(super) permit: PermitSlot,
    sent_requests: AtomicU64,
    /// Unbounded, since admission sets the bound.
    sender: mpsc::UnboundedSender<Request>,
}

impl CommitQueue for WriteQueue {
    #[inline]
    async fn commit(
        &self,
        bytes: usize,
        reads: Option<Arc<ReadSet>>,
        durability: Durability,
        encode: impl FnOnce() -> Batch + Send,
    ) -> Result<SeqNo> {
        if !self.status.is_writable() {
            Box::pin(self.ensure_writable()).await?;
        }
        self.admission.admit(bytes, &self.status).await?;
        let batch = encode();
        debug_assert_eq!(batch.operations.len(), bytes);
        // Transactions on one key take turns only if each commit lets the others run.
        let is_lent = reads.is_none() && self.slot.borrow();
        let ((reply, answer), priority) = (oneshot::channel(), Priority::of_caller());
        let write = Request::Write(Write { batch, reads, durability, priority, reply });
        let (is_accepted, must_yield) = match is_lent {
            true => self.slot.send(|| self.send(write)),
            false => (self.send(write), false),
        };
        if !is_accepted {
            return Err(Box::pin(self.status.refusal()).await);
        }
        if must_yield {
            yield_now().await;
        }
        match answer.await {
            Ok(result) => result,
            Err(_) => Err(Box::pin(self.lost_reply()).await),
        }
    }

    fn request_lock(&self, request: LockRequest) {
        self.send(Request::Lock(Box::new(request)));
    }

    fn note_released_lock(&self) {
        self.send(Request::Wake);
    }

    fn status(&self) -> &Status {
        &self.status
    }
}

impl WriteQueue {
    pub fn new(status: &Arc<Status>, capacity_bytes: usize, may_spin: bool) -> (Arc<Self>, Inbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let admission = CachePadded::new(Admission::new(capacity_bytes));
        let slot = CachePadded::new(LeaderSlot::new(may_spin));
        let (status, permit, sent_requests) =
            (Arc::clone(status), PermitSlot::new(), AtomicU64::new(0));
        (Arc::new(Self { status, admission, slot, permit, sent_requests, sender }), Inbox(receiver))
    }

    /// Commits `write` here and now, if the leader permits that. The result is for [`Self::answer_solo`].
    pub fn commit_solo(
        &self,
        write: &PlainWrite<'_>,
        durability: Durability,
    ) -> Option<Result<SeqNo, Failure>> {
        if !self.permit.seems_filled()
            || durability == Durability::Sync
            || self.admission.waiting() > 0
            || !self.slot.borrow()
        {
            return None;
        }
        let is_valid =
            |permit: &&mut Permit| permit.received_requests == self.sent_requests.load(SeqCst);
        let commit =
            || self.permit.permit.lock().as_mut().filter(is_valid)?.commit(write, &self.status);
        self.slot.bypass(commit).unwrap_or(Some(Err(Failure::Panicked)))
    }

    #[inline]
    pub async fn answer_solo(&self, result: Result<SeqNo, Failure>) -> Result<SeqNo> {
        tokio::task::coop::consume_budget().await;
        match result {
            Ok(seq) => Ok(seq),
            Err(Failure::Failed(error)) => Err(*error),
            Err(Failure::Panicked) => Err(Box::pin(self.lost_reply()).await),
        }
    }

    /// Commits a batch that is encoded already.
    pub async fn write(&self, batch: Batch, durability: Durability) -> Result<SeqNo> {
        let bytes = batch.operations.len();
        let solo = batch.only_plain_op().and_then(|op| {
            self.commit_solo(&PlainWrite { op, bytes, space: batch.spaces.first() }, durability)
        });
        match solo {
            Some(result) => self.answer_solo(result).await,
            None => self.commit(bytes, None, durability, || batch).await,
        }
    }

    /// Fails unless writes are taken. If a full disk has suspended them, it first tries to resume.
    pub async fn ensure_writable(&self) -> Result<()> {
        if self.status.background_error().is_some_and(|cause| cause.is_disk_full()) {
            // If the resume fails, the check below returns the cause.
            let _ = self.control(Control::Resume).await;
        }
        self.status.check_writable()
    }

    /// Sends a control request, and awaits its reply.
    pub async fn control<T>(&self, request: impl FnOnce(Reply<T>) -> Control) -> Result<T> {
        self.status.check_open()?;
        let (reply, answer) = oneshot::channel();
        if !self.send(Request::Control(request(reply), Priority::of_caller())) {
            return Err(self.status.refusal().await);
        }
        match answer.await {
            Ok(result) => result,
            Err(_) => Err(self.lost_reply().await),
        }
    }

    /// The error for a request that was dropped unanswered, which only the engine's death can cause.
    async fn lost_reply(&self) -> Error {
        self.status.outcome().await.err().unwrap_or(Error::Closed).into_unknown_outcome()
    }

    #[inline]
    pub fn report_gauge(&self) {
        self.status.counters.report(Gauge::QueuedBytes, || self.admission.load().bytes() as u64);
    }

    /// Returns whether the request is accepted, and so will be answered.
    #[inline]
    fn send(&self, request: Request) -> bool {
        self.sent_requests.fetch_add(1, SeqCst);
        let refused = self.sender.send(request).err();
        if let Some(mpsc::error::SendError(Request::Write(write))) = &refused {
            self.admission.release(write.load());
        }
        refused.is_none()
    }
}

/// Makes an idle leader look at the database's state again, and fails the writers that wait for
/// admission if writes are now refused.
impl Wake for WriteQueue {
    fn wake(self: Arc<Self>) {
        self.send(Request::Wake);
        if !self.status.is_writable() {
            self.admission.dismiss_waiters();
        }
    }
}

/// The leader's end of the channel.
#[derive(Debug)]
pub(crate) struct Inbox(pub(super) mpsc::UnboundedReceiver<Request>);

impl Inbox {
    /// Waits for requests, and moves up to `limit` to `requests`. Moves none once the database is closing
    /// and every accepted request has been received. If it `may_lend`, the leader is on offer meanwhile.
    #[inline]
    pub(super) async fn receive(
        &mut self,
        queue: &WriteQueue,
        requests: &mut Vec<Request>,
        limit: usize,
        may_lend: bool,
    ) {
        while queue.admission.waiting() > 0 && self.0.is_empty() && queue.admission.awaits_claims()
        {
            yield_now().await;
        }
        if !queue.status.is_open() {
            self.0.close();
        }
        queue.slot.offer(may_lend);
        self.0.recv_many(requests, limit).await;
    }
}

impl Drop for Inbox {
    /// Drops every accepted request, which tells its caller that it is lost. Tokio's own drop can miss a
    /// send that races with it, and that caller would wait for as long as any sender lives.
    fn drop(&mut self) {
        self.0.close();
        while !matches!(self.0.try_recv(), Err(mpsc::error::TryRecvError::Disconnected)) {}
    }
}

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

#[derive(Debug)]
pub(super) enum Request {
    Write(Write),
    Control(Control, Priority),
    Lock(Box<LockRequest>),
    /// Makes an idle leader look at the database's state again.
    Wake,
}

#[derive(Debug)]
pub(super) struct Write {
    pub batch: Batch,
    /// What must be unchanged, for a transaction.
    pub reads: Option<Arc<ReadSet>>,
    pub durability: Durability,
    pub priority: Priority,
    pub reply: Reply<SeqNo>,
}

impl Write {
    #[inline]
    pub fn load(&self) -> Load {
        Load::of_write(self.batch.operations.len())
    }

    /// Whether it only asks that earlier writes be durable.
    #[inline]
    pub fn is_bare_sync(&self) -> bool {
        self.durability == Durability::Sync
            && self.batch.count == 0
            && self.reads.is_none()
            && self.batch.origin.is_none()
    }
}

/// A change to the list of keyspaces, and the operations that come before it in the same commit.
#[derive(Debug)]
pub(crate) struct KeyspaceWrite {
    pub batch: Batch,
    pub edit: KeyspaceEdit,
    /// The number that a new keyspace has in the database that the commit comes from.
    pub source_id: Option<KeyspaceId>,
    pub durability: Durability,
}

/// The commit, and the keyspace that was created, dropped or renamed, unless there was none to drop.
pub(crate) type Edited = (SeqNo, Option<Arc<KeyspaceState>>);

/// The rare requests, which the leader serves one at a time.
#[derive(Debug)]
pub(crate) enum Control {
    Resume(Reply<()>),
    StoreClock(Reply<()>),
    Promote(Reply<()>),
    CatchUp(Box<CaughtUp>, Reply<()>),
    MarkReplica(Box<Origin>, Reply<()>),
    /// Gives a keyspace the owner of this name.
    Claim(Arc<KeyspaceState>, String, Option<Box<Origin>>, Reply<()>),
    TrimChanges(SeqNo, Reply<()>),
    ReplaceLogs(Archived, Reply<()>),
    EditKeyspaces(Box<KeyspaceWrite>, Reply<Edited>),
    Ingest(Vec<NewTable>, Arc<KeyspaceState>, Reply<SeqNo>),
}

impl Waiter for Request {
    #[inline]
    fn priority(&self) -> Priority {
        match self {
            Self::Write(Write { priority, .. }) | Self::Control(_, priority) => *priority,
            Self::Lock(_) | Self::Wake => Priority::default(),
        }
    }

    fn priority_mut(&mut self) -> Option<&mut Priority> {
        match self {
            Self::Write(Write { priority, .. }) | Self::Control(_, priority) => Some(priority),
            Self::Lock(_) | Self::Wake => None,
        }
    }

    fn is_abandoned(&self) -> bool {
        match self {
            Self::Write(Write { reply, .. }) | Self::Control(Control::Ingest(.., reply), _) => {
                reply.is_closed()
            }
            Self::Control(Control::EditKeyspaces(_, reply), _) => reply.is_closed(),
            _ => false,
        }
    }

    fn reads(&self) -> Option<&ReadSet> {
        if let Self::Write(write) = self { write.reads.as_deref() } else { None }
    }

    fn written<'a>(&'a self, catalog: &Catalog, order: &'a Order) -> WrittenKeys<'a> {
        let keys_of = |span| KeyOrSpan::span(span, order);
        match self {
            Self::Write(write) => WrittenKeys::of_batch(&write.batch, order),
            Self::Control(Control::Ingest(tables, ..), _) => {
                WrittenKeys::new(tables.iter().map(|new| new.table.span().clone()).map(keys_of))
            }
            Self::Control(Control::EditKeyspaces(write, _), _) => {
                let dropped = write.edit.dropped().and_then(|name| catalog.find(name));
                let dropped = dropped.map(|space| keys_of(space.id.everything()));
                WrittenKeys::of_batch(&write.batch, order).and(dropped)
            }
            _ => WrittenKeys::new(std::iter::empty()),
        }
    }
}
