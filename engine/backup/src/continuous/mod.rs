//! Continuous backup: the handle on the task that ships the change feed.

mod base;
mod batcher;
mod gauge;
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
    ///
    /// The task ends with [`Error::Moved`] once the path leads elsewhere, and with
    /// [`ebbdb::Error::EncryptionKey`] once the writer has changed the key.
    pub fn refresh(self, refreshes: bool) -> Self {
        Self { refreshes, ..self }
    }
}

/// How a continuous backup is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The latest position that a restore can reach. `None` until the first backup is found or finished,
    /// and while one that the store has lost is being replaced.
    pub position: Option<Position>,
    /// How old the newest state is that a restore can reach, counted from when the database left it. So it
    /// is zero while every commit is stored. Alert on this, and on `None`, which means that there is no state.
    pub age: Option<Duration>,
    /// Why the task is failing at present. It tries again until it is stopped, or the database is closed.
    pub error: Option<Error>,
    /// Whether the task has ended. `error` then says why.
    pub has_ended: bool,
    /// How often the store has lost what the changes built on, so that the task began again with a backup.
    pub losses: u64,
    /// What was lost the last time.
    pub last_loss: Option<Error>,
}

/// A running continuous backup, from
/// [`Repository::back_up_continuously`](crate::Repository::back_up_continuously).
///
/// It keeps the database open. Dropping it ends the task at once, without the last commits; the next
/// continuous backup sends them. It holds up to five segments of changes, each the size of a chunk or of one
/// larger commit. An idle database sends nothing.
#[must_use = "dropping it ends the backup"]
pub struct Continuous {
    refreshes: bool,
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
    /// Keeps the database open. The task's handle does not, since it outlives an abort.
    _db: Db,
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
        let (store, refreshes) = (store.with_privacy(db.is_private().await?), options.refreshes);
        let shared = Arc::new(Shared::new(store, db.detached(), refreshes));
        let task = Task { known, options, shared: Arc::clone(&shared) };
        let ending = shared.end_on_drop();
        let task = runtime.spawn(async move { ending.end_with(task.run().await) });
        Ok(Self { refreshes, shared, task: AbortOnDropHandle::new(task), _db: db.clone() })
    }

    /// How far it has got, and what holds it up.
    pub fn status(&self) -> Status {
        gauge::report(&self.shared);
        let age = self.shared.age();
        let State { restorable, errors, ending, losses, last_loss, .. } =
            &*self.shared.state.borrow();
        Status {
            position: restorable.map(Point::position),
            age: restorable.map(|_| age),
            error: ending.as_ref().or(errors.values().next()).cloned(),
            has_ended: ending.is_some(),
            losses: *losses,
            last_loss: last_loss.clone(),
        }
    }

    /// Sends now, and waits until a restore can reach every commit that was made before this call.
    /// Returns how far it then can. It looks that the store still has what those commits build on, and
    /// if not, waits for a new backup.
    ///
    /// # Errors
    /// The next failure of the store or the database, after which the task still tries again. Or
    /// what has ended the task: [`Error::Promoted`], [`ebbdb::Error::Closed`], or another end of the database.
    ///
    /// # Cancel safety
    /// Dropping the future does not stop the sending.
    pub async fn flush(&self) -> Result<Position> {
        let shared = &*self.shared;
        if self.refreshes {
            shared.refresh().await?;
        }
        let (wanted, mut states) = (shared.last_commit().0, shared.state.subscribe());
        let (failures_before, losses_before) = (states.borrow().failures, states.borrow().losses);
        loop {
            shared.wanted.send_modify(|seq| *seq = wanted.max(*seq));
            let outcome = |state: &State| match state {
                // The store has lost the new backup too.
                State { losses, last_loss: Some(loss), .. } if *losses > losses_before + 1 => {
                    Some(Err(loss.clone()))
                }
                State { restorable: Some(point), run, .. } if point.seq >= wanted => {
                    Some(Ok((*run, *point)))
                }
                State { ending: Some(error), .. } => Some(Err(error.clone())),
                State { failures, last_failure: Some(error), .. }
                    if *failures > failures_before =>
                {
                    Some(Err(error.clone()))
                }
                _ => None,
            };
            let reached = states
                .wait_for(|state| outcome(state).is_some())
                .await
                .ok()
                .and_then(|state| outcome(&state));
            let (run, point) = reached.expect("this handle holds the sender")?;
            if shared.check(run, point).await? {
                return Ok(point.position());
            }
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
