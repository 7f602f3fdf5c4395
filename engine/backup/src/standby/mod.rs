//! A standby that follows a repository: the handle on the task that applies the stored changes.

mod follower;

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ebbdb::{Db, Options, Position};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::follower::{Follower, Report};
use crate::error::{Error, Result};
use crate::layout::names::Point;
use crate::progress::go_on;
use crate::restore::{Target, restore};
use crate::store::{Promotions, Store};

/// How a standby follows its repository.
#[derive(Clone, Debug)]
#[must_use]
pub struct StandbyOptions {
    interval: Duration,
}

impl Default for StandbyOptions {
    fn default() -> Self {
        Self { interval: Duration::from_millis(500) }
    }
}

impl StandbyOptions {
    /// How long it waits before it asks the store for new changes again. Default: half a second.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval }
    }
}

/// How a standby is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StandbyStatus {
    /// How far it has got.
    pub position: Position,
    /// When the primary was seen at that position, by the primary's clock. `None` until the store has been read.
    pub time: Option<SystemTime>,
    /// It has all that the repository held so long ago. `None` until it has first caught up. Alert on this, and on
    /// the primary's [`Status::age`](crate::Status::age): together they bound what a failover loses.
    pub lag: Option<Duration>,
    /// How often it has got over a gap in the changes by restoring a later backup.
    pub gaps: u64,
    /// Why the task is failing at present. It tries again until it is stopped.
    pub error: Option<Error>,
    /// Whether the task has ended: for a promotion, or for `error`.
    pub has_ended: bool,
}

/// A standby that follows a repository, from [`Repository::follow`](crate::Repository::follow).
///
/// Dropping it ends the task at once. The database stays a standby, and open while it has other handles.
#[must_use = "dropping it ends the following"]
pub struct Standby {
    db: Db,
    store: Store,
    /// Counts the calls that wait for a round.
    wanted: watch::Sender<u64>,
    report: watch::Receiver<Report>,
    _task: AbortOnDropHandle<()>,
}

impl Standby {
    pub(crate) async fn start(
        store: Store,
        path: PathBuf,
        options: Options,
        following: StandbyOptions,
    ) -> Result<Self> {
        let runtime = Handle::try_current().map_err(|_| ebbdb::Error::NoRuntime)?;
        let options = options.create_if_missing(false);
        let db = match Db::open_with(&path, options.clone()).await {
            // The restore tells an unfinished one of its own from what must stay.
            Err(refusal @ (ebbdb::Error::NotFound { .. } | ebbdb::Error::Incompatible { .. })) => {
                match restore(
                    &store,
                    &path,
                    Target::Latest,
                    options.clone().standby(true),
                    &mut go_on,
                )
                .await
                {
                    Err(Error::Db(ebbdb::Error::AlreadyExists { .. }))
                        if matches!(refusal, ebbdb::Error::Incompatible { .. }) =>
                    {
                        return Err(refusal.into());
                    }
                    restored => restored?,
                };
                Db::open_with(&path, options.clone()).await?
            }
            opened => opened?,
        };
        if !db.is_standby() {
            db.close().await?;
            return Err(Error::invalid(format!(
                "{} is no standby: it takes writes of its own, or has been promoted; follow into a new directory",
                path.display()
            )));
        }
        let ((wanted, requests), (reporter, report)) =
            (watch::channel(0), watch::channel(Report::default()));
        let follower = Follower::new(store.clone(), db.detached(), (path, options), reporter);
        let task = runtime.spawn(follower.run(following.interval, requests));
        Ok(Self { db, store, wanted, report, _task: AbortOnDropHandle::new(task) })
    }

    /// The database. It serves reads, watches and the feed.
    pub fn db(&self) -> &Db {
        &self.db
    }

    /// How far it has got, and what holds it up.
    pub fn status(&self) -> StandbyStatus {
        let has_ended = self.report.has_changed().is_err();
        let Report { time, current_at, gaps, error, .. } = self.report.borrow().clone();
        StandbyStatus {
            position: self.db.position(),
            time: time.map(|time| time.system_time()),
            lag: current_at.as_ref().map(Instant::elapsed),
            gaps,
            error,
            has_ended,
        }
    }

    /// Waits until the standby has all that was stored before this call, and returns its position.
    ///
    /// # Errors
    /// The next failure, after which the task still tries again: [`Error::Diverged`], [`Error::OtherDatabase`], or
    /// one of [`Repository::restore_with`](crate::Repository::restore_with). Or what has ended the task:
    /// [`ebbdb::Error::Closed`], or [`Error::Stopped`] after a promotion.
    ///
    /// # Cancel safety
    /// Dropping the future does not stop the task.
    pub async fn catch_up(&self) -> Result<Position> {
        let (mut ticket, mut reports) = (0, self.report.clone());
        self.wanted.send_modify(|wanted| {
            *wanted += 1;
            ticket = *wanted;
        });
        let is_served = reports.wait_for(|report| report.served >= ticket).await.is_ok();
        match &reports.borrow().error {
            Some(error) => Err(error.clone()),
            None if is_served => Ok(self.db.position()),
            None => Err(Error::Stopped),
        }
    }

    /// Catches up, [promotes](Db::promote) the database, and notes that in the repository. From then on the
    /// former primary's backups fail with [`Error::Promoted`]. Start a continuous backup of the database next.
    ///
    /// If the store cannot be reached, call [`Db::promote`] itself. The first backup then leaves that note.
    ///
    /// # Errors
    /// Those of [`catch_up`](Self::catch_up) and [`Db::promote`], or [`Error::Promoted`] if another standby was first.
    ///
    /// # Cancel safety
    /// If it fails or the future is dropped, the database may be promoted. Call it again.
    pub async fn promote(&self) -> Result<()> {
        if self.db.is_standby() {
            self.catch_up().await?;
            self.db.promote().await?;
            self.wanted.send_modify(|wanted| *wanted += 1);
        }
        let store = self.store.with_privacy(self.db.is_private().await?);
        let mut promotions = Promotions::read(&store).await?;
        promotions.announce(&store, &self.db, Point::of(&self.db.position())).await
    }
}

impl fmt::Debug for Standby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Standby").field(&self.status()).finish()
    }
}
