//! The one task that writes: it takes what is queued, appends it once, applies, publishes, replies.
//!
//! Every request that the channel has accepted is answered, also while closing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ebbdb_io::Work;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::journal::Journal;
use crate::compaction::flush_sealed;
use crate::encoding::entry::SeqNo;
use crate::error::{Error, Result};
use crate::log::LogWriter;
use crate::options::Durability;
use crate::shared::context::Context;
use crate::shared::queue::{Inbox, Load, Reply, Request};
use crate::shared::spin::spin;
use crate::stats::Stall;

/// A larger group would hold up a runtime worker, and is worth a trip to the blocking pool.
const INLINE_BYTES_MAX: usize = 128 << 10;
const INLINE_OPERATIONS_MAX: usize = 1024;
const GROUP_BYTES_MAX: usize = 1 << 20;
/// After an append this slow, the next ones go to the pool.
const SLOW_APPEND: Duration = Duration::from_millis(5);
const POOLED_AFTER_SLOW: u32 = 32;
/// How long the leader works before it lets other tasks run.
const TURN_MAX: Duration = Duration::from_micros(500);

/// The writes that are committed together.
#[derive(Debug, Default)]
struct Group {
    /// Each with the number of operations up to and including its own.
    replies: Vec<(Reply<SeqNo>, usize)>,
    operations: usize,
    bytes: usize,
    load: Load,
    durability: Option<Durability>,
    /// Whether any writer sleeps instead of spinning.
    has_sleeper: bool,
}

pub(crate) struct Leader {
    inbox: Inbox,
    requests: VecDeque<Request>,
    group: Group,
    /// Shared only with the job that the leader is waiting for.
    journal: Arc<Mutex<Journal>>,
    /// After a failed append or sync, the logs cannot be trusted to hold the memtables.
    log_is_broken: bool,
    appends_inline: bool,
    pooled_appends_due: u32,
    busy: Duration,
    /// Last, so that the lease outlives the log.
    context: Arc<Context>,
}

impl Leader {
    pub fn new(context: Arc<Context>, inbox: Inbox, log: LogWriter) -> Self {
        Self {
            inbox,
            requests: VecDeque::new(),
            group: Group::default(),
            journal: Arc::new(Mutex::new(Journal::new(log, &context))),
            log_is_broken: false,
            appends_inline: context.config().inline_io && context.store.directory.volume.blocks(),
            pooled_appends_due: 0,
            busy: Duration::ZERO,
            context,
        }
    }

    /// Returns an error only if the engine must end at once.
    pub async fn run(mut self) -> Result<()> {
        while self.receive().await {
            match self.requests.front() {
                Some(Request::Write(_)) => {
                    if self.stall().is_some() {
                        Box::pin(self.wait_for_room()).await;
                    }
                    self.commit_group().await?;
                }
                _ => {
                    if let Some(Request::Resume(reply)) = self.requests.pop_front() {
                        let resumed = Box::pin(self.resume()).await;
                        let fatal = resumed.clone().err().filter(Error::is_fatal);
                        let _ = reply.send(resumed);
                        fatal.map_or(Ok(()), Err)?;
                    }
                }
            }
            self.rotate_if_due();
        }
        Box::pin(self.finish()).await
    }

    /// `false` once the database is closing and every accepted request is answered.
    #[inline]
    async fn receive(&mut self) -> bool {
        if self.busy > TURN_MAX {
            self.busy = Duration::ZERO;
            tokio::task::yield_now().await;
        }
        if self.requests.is_empty() {
            if self.context.lifecycle.is_ending() {
                self.inbox.0.close();
            }
            let mut requests = Vec::from(std::mem::take(&mut self.requests));
            self.inbox.0.recv_many(&mut requests, INLINE_OPERATIONS_MAX).await;
            self.requests = requests.into();
        }
        !self.requests.is_empty()
    }

    #[inline]
    fn rotate_if_due(&mut self) {
        let (context, mut journal) = (&*self.context, self.journal.lock());
        let view = context.view();
        if view.sealed.is_none()
            && journal.is_due(context, &view)
            && context.lifecycle.check_writable().is_ok()
        {
            journal.rotate(context);
        }
    }

    /// Closing and failure lift every limit, so that what is queued gets its answer.
    #[inline]
    fn stall(&self) -> Option<Stall> {
        let Self { context, .. } = self;
        context
            .pace
            .stall(&context.view(), context.config())
            .filter(|_| context.lifecycle.check_writable().is_ok())
    }

    async fn wait_for_room(&mut self) {
        let waiting = async {
            while let Some(stall) = self.stall() {
                tracing::debug!(?stall, "writes are held back");
                self.context.pace.note_stall(Some(stall));
                self.context.pace.changed.notified().await;
                self.rotate_if_due();
            }
            self.context.pace.note_stall(None);
        };
        waiting.instrument(tracing::info_span!("stall")).await;
    }

    #[inline]
    fn gather(&mut self) {
        let bytes_max = GROUP_BYTES_MAX.min(self.context.config().write_buffer_bytes / 8);
        let (group, mut journal) = (&mut self.group, self.journal.lock());
        while let Some(request) = self.requests.pop_front() {
            match request {
                Request::Write(write)
                    if group.replies.is_empty()
                        || group.bytes + write.operations.len() <= bytes_max =>
                {
                    group.operations += write.count;
                    group.bytes += write.operations.len();
                    group.load = group.load.with_write(write.operations.len());
                    group.durability = group.durability.max(Some(write.durability));
                    group.has_sleeper |= !write.spins;
                    group.replies.push((write.reply, group.operations));
                    journal
                        .batches
                        .extend(Some(write.operations).filter(|batch| !batch.is_empty()));
                }
                Request::Nudge => {}
                other => return self.requests.push_front(other),
            }
        }
    }

    #[inline]
    async fn commit_group(&mut self) -> Result<()> {
        self.gather();
        if let Some(cause) = self.context.lifecycle.failure() {
            self.answer(Err(cause.into_suspension()));
            self.end_group(0);
            return Ok(());
        }
        let is_small =
            self.group.bytes <= INLINE_BYTES_MAX && self.group.operations <= INLINE_OPERATIONS_MAX;
        let syncs = self.group.durability == Some(Durability::Sync);
        let answers_first = is_small && self.group.durability == Some(Durability::Buffered);
        if answers_first {
            self.journal.lock().apply(&self.context);
            self.answer(Ok(()));
        }
        let store = move |journal: &mut Journal, context: &Context| {
            journal.append(context)?;
            if syncs {
                journal.sync(context)?;
            }
            if !answers_first {
                journal.apply(context);
            }
            Ok(())
        };
        let inline = (is_small && !syncs).then(|| self.try_inline(store)).flatten();
        let stored = match inline {
            Some(stored) => stored,
            None => Box::pin(self.on_pool(Work::Log, store)).await,
        };
        if let Err(error) = &stored {
            self.log_is_broken = true;
            self.context.absorb(Err(error.clone()))?;
        }
        if !answers_first {
            self.answer(stored.map_err(Error::into_unknown_outcome));
        }
        // The numbers of a failed group are used up too: the log may hold it.
        self.end_group(self.group.operations);
        Ok(())
    }

    #[inline]
    fn try_inline(
        &mut self,
        store: impl FnOnce(&mut Journal, &Context) -> Result<()>,
    ) -> Option<Result<()>> {
        let mut journal = self.journal.lock();
        if !self.appends_inline
            || self.pooled_appends_due > 0
            || !journal.log.has_room_for(self.group.bytes)
        {
            self.pooled_appends_due = self.pooled_appends_due.saturating_sub(1);
            return None;
        }
        let start = Instant::now();
        let stored = store(&mut journal, &self.context);
        let took = start.elapsed();
        self.busy += took;
        if took > SLOW_APPEND {
            self.pooled_appends_due = POOLED_AFTER_SLOW;
        }
        Some(stored)
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        work: Work,
        job: impl FnOnce(&mut Journal, &Context) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let journal = Arc::clone(&self.journal);
        self.context.run(work, move |context| job(&mut journal.lock(), context)).await
    }

    #[inline]
    fn answer(&mut self, result: Result<()>) {
        let (context, last_seq) = (&*self.context, self.journal.lock().last_seq);
        if result.is_ok() {
            context.publish(last_seq.plus(self.group.operations as u64));
            context.store.counters.user_bytes_written.add(self.group.bytes as u64);
        }
        context.queue.0.release(self.group.load);
        for (reply, operations) in self.group.replies.drain(..) {
            // The writer may have gone; its write stands.
            let _ = reply.send(result.clone().map(|()| last_seq.plus(operations as u64)));
        }
    }

    #[inline]
    fn end_group(&mut self, numbers_used: usize) {
        let mut journal = self.journal.lock();
        journal.last_seq = journal.last_seq.plus(numbers_used as u64);
        journal.batches.clear();
        drop(journal);
        if !self.group.has_sleeper && self.requests.is_empty() {
            spin(|| (!self.inbox.0.is_empty()).then_some(()));
        }
        self.group = Group { replies: std::mem::take(&mut self.group.replies), ..Group::default() };
    }

    /// Moves everything in the memtables to tables, which makes a broken log obsolete.
    async fn flush_memtables(&mut self, abort: &CancellationToken) -> Result<()> {
        flush_sealed(&self.context, abort).await?;
        if !abort.is_cancelled() && (self.log_is_broken || !self.journal.lock().is_empty()) {
            self.journal.lock().rotate(&self.context);
            flush_sealed(&self.context, abort).await?;
            self.log_is_broken = false;
        }
        Ok(())
    }

    async fn resume(&mut self) -> Result<()> {
        if self.context.lifecycle.failure().is_some() {
            self.context.delete_garbage().await?;
            // Also the test of whether the cause is gone.
            self.flush_memtables(&self.context.lifecycle.abort.clone()).await?;
            self.context.lifecycle.check_open()?;
            self.context.lifecycle.resume();
            self.context.wake_all();
            tracing::info!("writes are resumed");
        }
        Ok(())
    }

    /// Makes every acknowledged write durable, in tables if there is time and else in the log.
    async fn finish(mut self) -> Result<()> {
        let context = Arc::clone(&self.context);
        if context.lifecycle.failure().is_none() {
            context.absorb(self.flush_memtables(&context.lifecycle.abort).await)?;
        }
        if !self.log_is_broken {
            context.absorb(self.finish_log().await)?;
        }
        if self.log_is_broken {
            // Memory may hold the only copy, so no deadline cuts this short.
            context.absorb(self.flush_memtables(&CancellationToken::new()).await)?;
            if !self.log_is_broken {
                context.absorb(self.finish_log().await)?;
            }
        }
        Ok(())
    }

    async fn finish_log(&mut self) -> Result<()> {
        let end = self
            .on_pool(Work::Log, Journal::finish)
            .await
            .inspect_err(|_| self.log_is_broken = true)?;
        *self.context.closed_at.lock() = Some(end);
        Ok(())
    }
}
