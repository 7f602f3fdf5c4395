//! A database's life: [`open`] and [`recovery`] start it, and one [`supervisor`] task owns it from then
//! on. `Supervisor::close` is the shutdown protocol, from top to bottom.
//!
//! Invariants:
//! - An [`Engine`] can live for ever, so it holds no file, no task and not the directory's lock. Only
//!   the supervisor, its tasks and running jobs do.
//! - However the supervisor ends, a panic or the runtime's shutdown included, it records an outcome and
//!   wakes every waiter. Only then can the lock be released and the tree be freed.

mod closer;
mod dir_lock;
mod follower;
#[cfg(ebbdb_loom)]
mod loom_models;
mod open;
pub(crate) mod recovery;
mod session;
mod supervisor;

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::closer::Closer;
pub(crate) use self::dir_lock::DirLock;
pub(crate) use self::follower::Follower;
pub(crate) use self::open::open;
pub(crate) use self::session::Session;
use crate::compaction::Scheduler;
use crate::error::Result;
use crate::files::Env;
use crate::read::state::ReadState;
use crate::status::Status;
use crate::write::watchers::Watchers;
use crate::write::{WriteController, WriteQueue};

/// What a handle may use of each stage. Every handle, iterator and snapshot holds the same one, and
/// dropping it closes the database.
#[derive(Debug)]
pub(crate) struct Engine {
    pub closer: Closer,
    /// As it was given, but absolute.
    pub path: PathBuf,
    pub env: Arc<Env>,
    pub status: Arc<Status>,
    pub reads: Arc<ReadState>,
    pub queue: Arc<WriteQueue>,
    pub controller: Arc<WriteController>,
    pub watchers: Arc<Watchers>,
    pub scheduler: Arc<Scheduler>,
    /// Only a read-only open has one, and only a job may upgrade it.
    pub follower: Weak<Mutex<Follower>>,
}

impl Engine {
    /// Moves every acknowledged write into tables, also if a disk that was full has room again.
    pub async fn flush(&self) -> Result<()> {
        self.queue.ensure_writable().await?;
        self.scheduler.flush().await
    }

    /// Looks for what no timer looks for, and reports the metrics.
    pub fn notice_changes(&self) {
        self.reads.notice_changes();
        if !self.env.config.read_only && self.reads.versions.has_outdated_changes() {
            self.reads.triggers.wake();
        }
        self.report_metrics();
    }

    /// Reports every metric. No timer does, and an exporter with an idle timeout would forget them.
    pub fn report_metrics(&self) {
        self.reads.versions.report_gauges();
        self.queue.report_gauge();
        self.status.report_health();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.closer.abandon();
    }
}
