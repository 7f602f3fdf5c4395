//! How the leader makes acknowledged writes durable at a close, and again after a failure.

use ebbdb_io::Work;
use tokio_util::sync::CancellationToken;

use super::Leader;
use super::room::Need;
use super::state::WriteState;
use crate::error::{Cancellable, Error, Interrupted, Result};
use crate::jobs::check_cancelled;
use crate::wal::WalEnd;

impl Leader {
    /// Suspends writes after a failure that leaves the WAL in doubt. Returns an error only if it is fatal.
    pub(super) fn note_broken_wal(&mut self, error: &Error) -> Result<()> {
        self.wal_is_broken = true;
        self.status.record_background_error(error.clone())
    }

    /// Moves everything in the memtables to tables, which makes a broken WAL obsolete.
    async fn flush_memtables_until(&mut self, cancel: &CancellationToken) -> Cancellable<()> {
        self.settle_sync().await?;
        self.parts.flusher.flush_immutable(cancel).await?;
        if self.wal_is_broken || !self.state.lock().is_empty() {
            check_cancelled(cancel)?;
            self.state.lock().rotate();
            self.parts.flusher.flush_immutable(cancel).await?;
            self.wal_is_broken = false;
            // The tables end after the numbers that failed writes have taken, and so does a copy's position.
            let flushed = self.versions.current().version.last_seq;
            if flushed > self.versions.visible() {
                self.versions.publish(flushed);
                self.versions.changes.grown.notify_waiters();
            }
        }
        Ok(())
    }

    /// Stops early if a close's grace period is over.
    pub(super) async fn flush_memtables(&mut self) -> Cancellable<()> {
        self.flush_memtables_until(&self.parts.cleaner.cancel.clone()).await
    }

    /// As `flush_memtables`, with a failure suspending writes. Returns an error only if it is fatal.
    pub(super) async fn flush_or_suspend(&mut self) -> Result<()> {
        let flushed = self.flush_memtables().await;
        self.status.record_job_result(flushed)
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        if self.status.background_error().is_some() {
            self.parts.cleaner.tidy(Work::Cleanup, 0).await?;
            // This is also the test of whether the cause is gone.
            self.flush_memtables().await.map_err(Interrupted::into_error)?;
            self.status.check_open()?;
            self.status.clear_background_error();
        }
        self.versions.env.reserve.set_floor(0);
        self.secure_room(Need::Probe).await
    }

    /// Makes every acknowledged write durable: in tables if there is time, and else in the WAL.
    ///
    /// Returns where the WAL ends, or `None` if it is in doubt. The status then has the cause.
    pub async fn make_durable(mut self: Box<Self>) -> Result<Option<WalEnd>> {
        if self.status.background_error().is_none() {
            self.flush_or_suspend().await?;
        }
        if let Some(end) = self.finish_wal().await? {
            return Ok(Some(end));
        }
        // Memory may hold the only copy now, so no deadline cuts this flush short.
        let flushed = self.flush_memtables_until(&CancellationToken::new()).await;
        self.status.record_job_result(flushed)?;
        self.finish_wal().await
    }

    async fn finish_wal(&mut self) -> Result<Option<WalEnd>> {
        if self.wal_is_broken {
            return Ok(None);
        }
        let end = self.on_pool(WriteState::finish).await;
        end.map(Some).or_else(|error| self.note_broken_wal(&error).map(|()| None))
    }
}
