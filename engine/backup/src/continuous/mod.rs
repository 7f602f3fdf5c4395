//! Continuous backup: the handle on the task that ships the change feed.

mod batcher;
mod shared;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ebbdb::{Db, Position};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use self::shared::{Shared, State};
use self::task::Task;
use crate::error::{Error, Result};
use crate::layout::names::Point;
use crate::prune::Retention;
use crate::store::Store;
use crate::upload::KnownHashes;

/// How a continuous backup runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContinuousOptions {
    interval: Duration,
    backup_interval: Duration,
    retention: Option<Retention>,
    refreshes: bool,
}

impl Default for ContinuousOptions {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(500),
            backup_interval: Duration::from_secs(24 * 3600),
            retention: None,
            refreshes: false,
        }
    }
}

impl ContinuousOptions {
    /// How long a commit waits for others to be sent with it. Default: half a second. The database's log
    /// is synced, and commits get their times, ten times in each interval.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// How often a new backup is made, if anything has changed, so that a restore has less to replay.
    /// Default: every 24 hours.
    pub fn backup_interval(self, backup_interval: Duration) -> Self {
        Self { backup_interval, ..self }
    }

    /// Prunes after each backup. Default: never.
    pub fn prune(self, retention: Retention) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// For a read-only open beside another process's writer: the task [refreshes](Db::refresh) it ten
    /// times in each interval, and at each flush. Default: `false`.
    ///
    /// Nobody else may refresh it, since that would let the writer delete the files of a backup that is
    /// under way. For the same reason, the view stands still during a backup, even for a flush.
    pub fn refresh(self, refreshes: bool) -> Self {
        Self { refreshes, ..self }
    }
}

/// How a continuous backup is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The latest position that a restore can reach. `None` until the first backup is found or finished.
    pub position: Option<Position>,
    /// Why the task is failing at present. It tries again until it is stopped, or the database is closed.
    pub error: Option<Error>,
}

/// A running continuous backup, from
/// [`Repository::back_up_continuously`](crate::Repository::back_up_continuously).
///
/// It keeps the database open. Dropping it ends the task at once, without the last commits; the next
/// continuous backup sends them.
#[must_use = "dropping it ends the backup"]
pub struct Continuous {
    db: Db,
    refreshes: bool,
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

impl Continuous {
    pub(crate) async fn start(
        store: Store,
        known: Arc<KnownHashes>,
        db: &Db,
        options: ContinuousOptions,
    ) -> Result<Self> {
        let runtime = Handle::try_current().map_err(|_| ebbdb::Error::NoRuntime)?;
        // This fails for a database that has no feed.
        match db.changes_since(&db.position()).durable_only(false).try_recv().await {
            Ok(_) | Err(ebbdb::Error::PositionTooOld { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        let (shared, refreshes) = (Arc::new(Shared::default()), options.refreshes);
        let task = Task { store, known, db: db.clone(), options, shared: Arc::clone(&shared) };
        let ending = shared.end_on_drop();
        let task = runtime.spawn(async move { ending.end_with(task.run().await) });
        Ok(Self { db: db.clone(), refreshes, shared, task: AbortOnDropHandle::new(task) })
    }

    /// How far it has got, and what holds it up.
    pub fn status(&self) -> Status {
        let State { restorable, errors, ending, .. } = &*self.shared.state.borrow();
        let error = ending.as_ref().or(errors.values().next()).cloned();
        Status { position: restorable.map(Point::position), error }
    }

    /// Sends now, and waits until a restore can reach every commit that was made before this call.
    /// Returns how far it then can.
    ///
    /// # Errors
    /// The next failure of the store or the database, after which the task still tries again. Or
    /// [`ebbdb::Error::Closed`], or whatever else has ended the database, and with it the task.
    ///
    /// # Cancel safety
    /// Dropping the future does not stop the sending.
    pub async fn flush(&self) -> Result<Position> {
        if let (true, Ok(_view)) = (self.refreshes, self.shared.view.try_read()) {
            self.db.refresh().await?;
        }
        let wanted = Point::of(&self.db.position()).seq;
        let mut states = self.shared.state.subscribe();
        let failures_before = states.borrow().failures;
        self.shared.wanted.send_modify(|seq| *seq = wanted.max(*seq));
        loop {
            match &*states.borrow_and_update() {
                State { restorable: Some(point), .. } if point.seq >= wanted => {
                    return Ok(point.position());
                }
                State { ending: Some(error), .. } => return Err(error.clone()),
                State { failures, last_failure: Some(error), .. }
                    if *failures > failures_before =>
                {
                    return Err(error.clone());
                }
                _ => {}
            }
            states.changed().await.expect("this handle holds the sender");
        }
    }

    /// Flushes, and ends the task. Call it after the last write, and before [`Db::close`]. A backup that
    /// is under way is finished only if the changes need it.
    ///
    /// # Errors
    /// Those of [`flush`](Self::flush). The task has ended either way.
    ///
    /// # Cancel safety
    /// Dropping the future ends the task at once. So put a timeout around it, for a store that stalls.
    pub async fn stop(self) -> Result<Position> {
        let flushed = self.flush().await;
        self.shared.stopping.cancel();
        if let Err(Ok(panic)) = self.task.await.map_err(|error| error.try_into_panic()) {
            std::panic::resume_unwind(panic);
        }
        flushed
    }
}

impl fmt::Debug for Continuous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Continuous").field(&self.status()).finish()
    }
}
