//! The one task that writes. It takes what is queued, forms a group of the writes that may go, and hands
//! that to the [`Committer`]: see [`Leader::serve`].

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ebbdb_io::Work;
use tracing::Instrument;

use super::active::memtable_bytes;
use super::admission::Load;
use super::committer::{Committer, INLINE_OPERATIONS_MAX};
use super::group::WriteGroup;
use super::inline::CROWD_WRITES;
use super::queue::{Control, Edited, Inbox, KeyspaceWrite, Reply, Request, Write, WriteQueue};
use super::room::{DiskRoom, Need};
use super::solo::Permit;
use crate::clock::DbClock;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Interrupted, Result};
use crate::feed::{CaughtUp, Follower};
use crate::keyspace::{Batch, Catalog, KeyspaceState};
use crate::options::Durability;
use crate::stats::Stall;
use crate::status::Status;
use crate::sync::{Instant, oneshot, yield_now};
use crate::table::NewTable;
use crate::txn::{Arbiter, Priority, Verdict, Waiter};
use crate::version::archive::Archived;
use crate::version::link::Origin;
use crate::version::set::VersionSet;

const GROUP_BYTES_MAX: usize = 1 << 20;
const STRAGGLER_YIELDS_MAX: usize = 4;

pub(crate) struct Leader {
    inbox: Inbox,
    /// Received, and not yet in a group.
    requests: VecDeque<Request>,
    received_requests: u64,
    /// Whether the last group was one that its writer could have committed solo.
    expects_solo: bool,
    group: WriteGroup,
    /// How many writers the next group should give a chance to join it.
    returning_writers: usize,
    arbiter: Arbiter<Request>,
    committer: Committer,
    follower: Follower,
    catalog: Arc<Catalog>,
    room: DiskRoom,
    queue: Arc<WriteQueue>,
    clock: Arc<DbClock>,
    status: Arc<Status>,
    versions: Arc<VersionSet>,
}

// Futures off a put's path are boxed, which keeps the leader's own small.
impl Leader {
    pub fn new(
        (queue, inbox): (Arc<WriteQueue>, Inbox),
        committer: Committer,
        room: DiskRoom,
        follower: Follower,
    ) -> Self {
        let (catalog, clock) = (Arc::clone(&follower.catalog), Arc::clone(&follower.clock));
        let (status, versions) = (Arc::clone(&room.status), Arc::clone(&room.versions));
        let jobs = committer.writer().jobs.clone();
        let arbiter = Arbiter::new(versions.clone(), catalog.clone(), clock.clone(), jobs);
        let (requests, received_requests, expects_solo, group, returning_writers) =
            Default::default();
        Self {
            inbox,
            requests,
            received_requests,
            expects_solo,
            group,
            returning_writers,
            arbiter,
            committer,
            follower,
            catalog,
            room,
            queue,
            clock,
            status,
            versions,
        }
    }

    /// Serves requests until the database is closing and all that were accepted are answered. Returns
    /// an error only if the engine must end at once.
    pub async fn run(mut self) -> Result<Box<Committer>> {
        let (queue, (end, ended)) = (Arc::clone(&self.queue), oneshot::channel());
        let serve =
            async move { drop(end.send(self.serve().await.map(|()| Box::new(self.committer)))) };
        queue.slot.run(Box::pin(serve)).await;
        ended.await.expect("the future has sent its result")
    }

    async fn serve(&mut self) -> Result<()> {
        loop {
            if self.versions.env().reserve.is_short() && self.requests.is_empty() {
                Box::pin(self.room.probe(&mut self.committer)).await?;
            }
            if !self.committer.syncs.is_idle() {
                Box::pin(self.committer.syncs.tend()).await?;
            }
            if !self.receive().await {
                return Box::pin(self.committer.syncs.finish()).await;
            }
            if matches!(self.requests.front(), Some(Request::Write(_))) {
                if self.room.controller.stall(&self.versions).is_some() {
                    Box::pin(self.wait_out_stall()).await?;
                }
                self.gather().await?;
                let config = &self.versions.env().config;
                if self.group.bytes > config.batch_bytes_max() || self.group.is_dense(config) {
                    Box::pin(self.commit_oversized()).await?;
                } else if !self.group.is_empty() {
                    self.commit().await?;
                }
            } else if let Some(request) = self.requests.pop_front() {
                match Box::pin(self.pass_locks(request)).await {
                    Some(Request::Control(request, _)) => Box::pin(self.control(request)).await?,
                    Some(Request::Lock(request)) => self.arbiter.enqueue(*request),
                    _ => {}
                }
            }
            self.committer.rotate_if_due().await?;
            if self.committer.is_clock_due() {
                let stored = Box::pin(self.committer.store_clock()).await;
                stored.or_else(|error| self.status.record_background_error(error))?;
            }
        }
    }

    /// Waits for a request or for the end of a sync, and meanwhile ends and grants locks. `false` once the
    /// database is closing and every accepted request has been served.
    #[inline]
    async fn receive(&mut self) -> bool {
        self.yield_if_due().await;
        let mut permit = self.permit();
        let Self {
            inbox,
            requests,
            arbiter,
            committer: Committer { syncs, inline, .. },
            queue,
            ..
        } = self;
        if arbiter.has_locks() {
            _ = poll_fn(|cx| Poll::Ready(arbiter.poll_event(cx))).await;
        }
        let (mut received, mut is_drained) = (Vec::new(), false);
        while received.is_empty() {
            if arbiter.has_locks() {
                arbiter.advance(requests, self.status.is_open());
            }
            let has_locks = arbiter.has_locks();
            if !requests.is_empty() || is_drained && !has_locks {
                return !requests.is_empty();
            }
            received = std::mem::take(requests).into();
            let may_lend = inline.may_lend() && !has_locks;
            let permitted = permit.take().map(|permit| queue.permit.fill(permit, inline));
            let receive = inbox.receive(queue, &mut received, INLINE_OPERATIONS_MAX, may_lend);
            let (is_synced, has_received) = tokio::select! {
                biased;
                () = poll_fn(|cx| syncs.poll_finished(cx)) => (true, false),
                () = poll_fn(|cx| arbiter.poll_event(cx)), if has_locks => (false, false),
                () = receive, if !is_drained => (false, true),
            };
            drop(permitted);
            queue.slot.offer(false);
            if is_synced {
                return true;
            }
            is_drained |= has_received && received.is_empty();
        }
        if received.len() < self.returning_writers {
            Box::pin(self.await_stragglers(&mut received)).await;
        }
        self.received_requests += received.len() as u64;
        self.requests = received.into();
        true
    }

    /// For a lone writer, if the leader has nothing to do for its next writes but store them.
    #[inline]
    fn permit(&self) -> Option<Permit> {
        let is_needless = self.expects_solo
            && self.requests.is_empty()
            && self.committer.inline.is_undisturbed()
            && !(self.arbiter.has_locks()
                || self.arbiter.has_undecided()
                || self.status.is_standby())
            && self.room.controller.stall(&self.versions).is_none();
        is_needless.then(|| self.committer.permit(&self.catalog, self.received_requests))?
    }

    /// Moves writes from the front of `requests` into the group, for as long as they fit.
    #[inline]
    async fn gather(&mut self) -> Result<()> {
        let bytes_max = GROUP_BYTES_MAX.min(self.versions.env().config.write_buffer_bytes / 8);
        let unflushed_bytes = self.versions.current().memtable_bytes();
        while let Some(request) = self.requests.pop_front() {
            match request {
                Request::Write(write) if write.is_bare_sync() => self.committer.syncs.add(write),
                Request::Write(write) => {
                    let (group, batch) = (&self.group, &write.batch);
                    let added = memtable_bytes(
                        group.bytes + batch.operations.len(),
                        group.operations + batch.count,
                    );
                    let has_room =
                        added == 0 || self.versions.env().reserve.covers(unflushed_bytes + added);
                    if !(group.is_empty() || has_room && group.fits(&write, bytes_max)) {
                        self.requests.push_front(Request::Write(write));
                        break;
                    }
                    self.admit(write, has_room).await?;
                }
                Request::Lock(request) => self.arbiter.enqueue(*request),
                Request::Wake => {}
                Request::Control(..) => {
                    self.requests.push_front(request);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds a write to the group, or refuses it, or leaves it with the arbiter until it may go.
    #[inline]
    async fn admit(&mut self, mut write: Write, has_room: bool) -> Result<()> {
        if self.arbiter.has_locks() || write.priority.was_held {
            match Box::pin(self.pass_locks(Request::Write(write))).await {
                Some(Request::Write(passed)) => write = passed,
                _ => return Ok(()),
            }
        }
        let is_followed = self.follower.concerns(&write.batch);
        let mut checked =
            match has_room && self.committer.may_write(write.batch.contents) && !is_followed {
                true => self.check(&write.batch),
                false => match Box::pin(self.follow(&write.batch)).await {
                    Ok(true) => Box::pin(self.prepare(&write.batch, has_room)).await,
                    Ok(false) => {
                        self.group.count(&write);
                        self.group.accept_repeat(write);
                        return Ok(());
                    }
                    Err(error) => Err(error),
                },
            };
        if let (Ok(()), Some(reads)) = (&checked, &write.reads) {
            self.yield_if_due().await;
            let (unapplied, start) =
                ((&self.group.record.batches[..], self.group.operations), Instant::now());
            let mut steps = 0;
            let verdict = self.arbiter.validate(reads, unapplied, &mut steps);
            self.committer.inline.note_work(start.elapsed(), steps);
            if let Ok(Verdict::Wait(job)) = verdict {
                self.queue.admission.release(write.load());
                Box::pin(self.arbiter.hold_during(job, Request::Write(write))).await;
                return Ok(());
            }
            checked = verdict.map(drop);
        }
        self.group.count(&write);
        if is_followed && checked.is_ok() {
            checked = self.follower.complete(&mut write.batch, self.last_seq());
        }
        self.arbiter.note_decision(write.priority, checked.is_ok());
        if checked.is_ok() && self.arbiter.has_undecided() {
            Box::pin(self.arbiter.note_write(&write.batch)).await;
        }
        match checked {
            Ok(()) => self.accept(write),
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => self.group.refuse(write, error),
        }
        Ok(())
    }

    /// Refuses a batch for a keyspace that is dropped or another's, and one whose clock panics.
    #[inline]
    fn check(&self, batch: &Batch) -> Result<()> {
        batch.spaces.iter().try_for_each(|space| self.catalog.check_writer(space))?;
        self.committer.read_clock_for(batch, &self.group)
    }

    /// The last sequence number so far, with those of the group.
    fn last_seq(&self) -> SeqNo {
        self.committer.last_seq().plus(self.group.operations as u64)
    }

    /// Returns `false` for a commit that has been applied before.
    async fn follow(&mut self, batch: &Batch) -> Result<bool> {
        let last_seq = self.last_seq();
        if !self.follower.check(batch, last_seq)? {
            return Ok(false);
        }
        self.follower.prepare(batch, last_seq).await.map(|()| true)
    }

    /// As `check`, after making room on the disk and listing the features that the batch needs.
    async fn prepare(&mut self, batch: &Batch, has_room: bool) -> Result<()> {
        if !has_room {
            self.room.secure(Need::of(batch), &mut self.committer).await?;
        }
        self.committer.allow(batch.contents).await?;
        self.check(batch)
    }

    #[inline]
    fn accept(&mut self, write: Write) {
        if self.committer.observers().changes.is_some() {
            self.group.list_commit(&write.batch, &self.catalog);
        }
        self.group.accept(write);
    }

    #[inline]
    async fn commit(&mut self) -> Result<()> {
        let before = self.versions.visible();
        self.committer.commit(&mut self.group).await?;
        self.follower.end_group(|| self.versions.visible() > before);
        let writes = self.group.writes();
        self.returning_writers = if self.group.syncs() { writes + self.inbox.0.len() } else { 0 };
        if self.committer.inline.note_group(writes) {
            self.returning_writers = self.returning_writers.max(CROWD_WRITES);
        }
        self.expects_solo = self.group.operations <= writes
            && !self.group.syncs()
            && !self.group.is_applied
            && self.group.contents.is_plain();
        self.group.clear();
        self.report_gauges();
        Ok(())
    }

    /// Commits a batch that takes much of the memory budget. It keeps its room in the queue until it is
    /// flushed, so that no second one is copied meanwhile.
    async fn commit_oversized(&mut self) -> Result<()> {
        let room = Load::of_write(self.group.bytes);
        self.queue.admission.occupy(room);
        if self.group.is_dense(&self.versions.env().config) {
            // It goes straight to tables, which must lie above all earlier writes.
            self.wait_for_flush().await?;
        }
        self.commit().await?;
        self.wait_for_flush().await?;
        self.queue.admission.release(room);
        Ok(())
    }

    async fn wait_for_flush(&mut self) -> Result<()> {
        if self.status.is_writable() {
            self.room.controller.set_stall(Some(Stall::Memtable));
            self.committer.flush_or_suspend().await?;
            self.room.controller.set_stall(None);
        }
        Ok(())
    }

    #[inline]
    async fn yield_if_due(&mut self) {
        if self.committer.inline.end_turn_if_due() {
            if self.queue.slot.is_lent() && self.requests.is_empty() && self.inbox.0.is_empty() {
                self.queue.slot.end_callers_turn();
            } else {
                yield_now().await;
            }
        }
    }

    /// Lets the other writers that are ready to run queue their writes. After a sync, the first to come
    /// back would otherwise get a sync all to itself.
    async fn await_stragglers(&mut self, requests: &mut Vec<Request>) {
        for _ in 0..STRAGGLER_YIELDS_MAX {
            yield_now().await;
            let (before, queued) = (requests.len(), || self.inbox.0.try_recv().ok());
            requests.extend(std::iter::from_fn(queued).take(INLINE_OPERATIONS_MAX));
            if requests.len() == before || requests.len() >= self.returning_writers {
                break;
            }
        }
    }

    async fn wait_out_stall(&mut self) -> Result<()> {
        self.committer.syncs.finish().await?;
        let waiting = async {
            while let Some(stall) = self.room.controller.stall(&self.versions) {
                tracing::debug!(?stall, "writes are held back");
                self.room.controller.set_stall(Some(stall));
                self.report_gauges();
                self.room.controller.changed().await;
                self.committer.rotate_if_due().await?;
            }
            self.room.controller.set_stall(None);
            Ok(())
        };
        waiting.instrument(tracing::info_span!("stall")).await
    }

    /// Gives `request` back, unless a lock holds it back, or did until its caller gave up.
    async fn pass_locks(&mut self, request: Request) -> Option<Request> {
        let was_held = request.priority().was_held;
        // Later writes of its task may have gone past it.
        if was_held && request.is_abandoned() {
            return None;
        }
        let room =
            if let Request::Write(write) = &request { write.load() } else { Load::default() };
        let passed = self.arbiter.hold(request).await;
        match (was_held, &passed) {
            (false, None) => self.queue.admission.release(room),
            (true, Some(_)) => self.queue.admission.occupy(room),
            _ => {}
        }
        passed
    }

    #[inline]
    fn report_gauges(&self) {
        self.versions.report_gauges();
        self.queue.report_gauge();
    }

    /// Serves one of the rare requests, between two groups.
    async fn control(&mut self, request: Control) -> Result<()> {
        self.committer.syncs.finish().await?;
        match request {
            Control::Resume(reply) => {
                let result = self.resume().await;
                // Each write that a full disk has refused asks for this. One try serves all that wait.
                while let Some(Request::Control(Control::Resume(_), _) | Request::Wake) =
                    self.requests.front()
                {
                    if let Some(Request::Control(Control::Resume(reply), _)) =
                        self.requests.pop_front()
                    {
                        answer(reply, result.clone())?;
                    }
                }
                answer(reply, result)
            }
            Control::StoreClock(reply) => answer(reply, self.committer.store_clock().await),
            Control::Promote(reply) => answer(reply, self.promote().await),
            Control::CatchUp(later, reply) => answer(reply, self.catch_up(*later).await),
            Control::Claim(space, owner, origin, reply) => {
                answer(reply, self.claim(&space, owner, origin).await)
            }
            Control::MarkReplica(origin, reply) => answer(reply, self.mark_replica(&origin).await),
            Control::TrimChanges(up_to, reply) => answer(reply, self.trim_changes(up_to).await),
            Control::ReplaceLogs(copies, reply) => answer(reply, self.replace_logs(copies).await),
            Control::EditKeyspaces(write, reply) => {
                answer(reply, self.edit_keyspaces(*write).await)
            }
            Control::Ingest(tables, space, reply) => {
                answer(reply, self.ingest(tables, &space).await)
            }
        }
    }

    /// Commits the engine's own operations as a group.
    async fn write_own(&mut self, batch: Batch, durability: Durability) -> Result<SeqNo> {
        let (reply, answer) = oneshot::channel();
        self.arbiter.note_write(&batch).await;
        self.accept(Write { batch, reads: None, durability, priority: Priority::default(), reply });
        self.commit().await?;
        answer.await.expect("a group is answered")
    }

    async fn resume(&mut self) -> Result<()> {
        if self.status.background_error().is_some() {
            self.room.cleaner.tidy(Work::Cleanup, 0).await?;
            // This is also the test of whether the cause is gone.
            self.committer.flush().await.map_err(Interrupted::into_error)?;
            self.status.check_open()?;
            self.status.clear_background_error();
        }
        self.versions.env().reserve.set_floor(0);
        self.room.secure(Need::Probe, &mut self.committer).await
    }

    async fn promote(&mut self) -> Result<()> {
        self.status.check_writable()?;
        if self.status.is_standby() {
            // A writer could not get the commits again that a power loss takes.
            self.committer.flush_or_suspend().await?;
            self.status.check_writable()?;
            let last_seq = self.last_seq();
            self.follower.begin_own_epoch(last_seq, true).await?;
            let fence = self.follower.fence(last_seq);
            self.write_own(fence, Durability::Sync).await?;
        }
        Ok(())
    }

    async fn catch_up(&mut self, later: CaughtUp) -> Result<()> {
        self.committer.flush_or_suspend().await?;
        self.status.check_writable()?;
        let (last_seq, committer) = (self.committer.last_seq(), &mut self.committer);
        self.follower
            .catch_up(later, last_seq, |edit, seq, epochs| committer.replace(edit, seq, epochs))
            .await
    }

    async fn mark_replica(&mut self, origin: &Origin) -> Result<()> {
        if !self.catalog.is_replica() && !self.status.is_standby() {
            self.clock.set_replica_time(Time(1));
            let mut batch = self.catalog.plan_replica_mark();
            self.follower.remember(origin, self.last_seq(), &mut batch);
            self.write_own(batch, Durability::Sync).await?;
            self.catalog.note_replica();
        }
        Ok(())
    }

    async fn claim(
        &mut self,
        space: &Arc<KeyspaceState>,
        owner: String,
        origin: Option<Box<Origin>>,
    ) -> Result<()> {
        let mut batch = Batch { origin, ..Batch::default() };
        if !self.follow(&batch).await? {
            return Ok(());
        }
        self.catalog.plan_claim(space, &owner, &mut batch)?;
        self.prepare(&batch, false).await?;
        self.follower.complete(&mut batch, self.last_seq())?;
        self.write_own(batch, self.versions.env().config.durability).await?;
        space.owner.get_or_init(|| owner);
        Ok(())
    }

    async fn trim_changes(&mut self, up_to: SeqNo) -> Result<()> {
        // The history can begin only among the commits that the tables hold.
        let up_to = up_to.min(self.versions.current().version.last_seq);
        self.committer.writer().trim_changes(up_to).await?;
        self.room.cleaner.tidy(Work::Cleanup, 0).await.map(drop)
    }

    async fn replace_logs(&mut self, copies: Archived) -> Result<()> {
        self.status.check_writable()?;
        self.committer.writer().replace_logs(copies).await?;
        self.room.cleaner.tidy(Work::Cleanup, 0).await.map(drop)
    }

    async fn edit_keyspaces(&mut self, write: KeyspaceWrite) -> Result<Edited> {
        let KeyspaceWrite { mut batch, edit, source_id, durability } = write;
        if !self.follow(&batch).await? {
            return Ok((self.versions.visible(), None));
        }
        let source_id = source_id.filter(|_| self.status.is_standby());
        let plan = self.catalog.plan(edit, source_id, &mut batch)?;
        if batch.count == 0 && batch.origin.is_none() {
            return Ok((self.versions.visible(), self.catalog.subject(plan)));
        }
        self.prepare(&batch, false).await?;
        self.catalog.prepare(&plan, self.committer.writer()).await?;
        self.follower.complete(&mut batch, self.last_seq())?;
        self.catalog.begin(&plan, self.committer.last_seq().plus(batch.count as u64));
        if self.committer.observers().changes.is_some() {
            self.group.commits.edit = plan.for_feed();
            self.group
                .commits
                .names
                .extend(plan.created().map(|space| (space.id, space.name.clone())));
        }
        let written = self.write_own(batch, durability).await;
        if self.catalog.finish(&plan, written.as_ref().ok().copied()) {
            self.room.compaction.request_flush();
        }
        if let (Ok(_), Some(space)) = (&written, &plan.dropped) {
            self.committer.observers().watchers.end(&space.dropped(), &space.id.everything());
        }
        Ok((written?, self.catalog.subject(plan)))
    }

    async fn ingest(&mut self, tables: Vec<NewTable>, space: &KeyspaceState) -> Result<SeqNo> {
        self.wait_out_stall().await?;
        self.status.check_writable()?;
        self.catalog.check_writer(space)?;
        self.follow(&Batch::default()).await?;
        self.committer.flush_or_suspend().await?;
        self.status.check_writable()?;
        // The handle may have the name from before a rename.
        let space = self.catalog.get(space.id).ok_or_else(|| space.dropped())?;
        self.committer.ingest(tables, &space, |hull| self.arbiter.note_ingest(hull)).await
    }
}

/// Replies, unless the error must end the engine. That is returned instead.
fn answer<T>(reply: Reply<T>, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if error.is_fatal() => return Err(error),
        result => drop(reply.send(result)),
    }
    Ok(())
}
