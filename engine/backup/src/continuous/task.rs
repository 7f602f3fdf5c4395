//! The task of a continuous backup.
//!
//! It works in runs. A run begins at a stored point that the feed can go on from, or else with a new
//! backup, and ends at a gap in the feed. Changes are sent while backups are, so the database need not
//! retain them for as long as a backup takes.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ebbdb::{Db, Health};
use parking_lot::Mutex;
use tokio::sync::{RwLockWriteGuard, mpsc};
use tokio_util::sync::CancellationToken;

use super::ContinuousOptions;
use super::batcher::{Batcher, ROUNDS_PER_INTERVAL, Segment, is_gap};
use super::shared::{Part, Shared};
use crate::error::{Error, Result};
use crate::layout::frame;
use crate::layout::names::{BackupName, Millis, Point};
use crate::pool::compute;
use crate::prune::prune;
use crate::store::Store;
use crate::timeline::{Target, Timeline};
use crate::upload::{KnownHashes, Source, upload};

pub(super) struct Task {
    pub store: Store,
    pub known: Arc<KnownHashes>,
    pub db: Db,
    pub options: ContinuousOptions,
    pub shared: Arc<Shared>,
}

enum Start<'a> {
    /// A point that can be restored, and the backup that leads to it.
    Stored(Point, BackupName),
    New(Source, RwLockWriteGuard<'a, ()>),
}

/// How far the changes of a run are stored. They count only once their backup is.
struct Sent {
    point: Point,
    has_backup: bool,
}

impl Task {
    /// Returns why it has ended.
    pub async fn run(self) -> Error {
        let runs = async {
            loop {
                if let Err(cause) = self.run_to_gap().await {
                    return cause;
                }
            }
        };
        tokio::select! {
            biased;
            cause = runs => cause,
            () = self.db.closed() => match self.db.health() {
                Health::Failed { cause, .. } => cause.into(),
                _ => ebbdb::Error::Closed.into(),
            },
            cause = self.keep_refreshing(), if self.options.refreshes => cause,
        }
    }

    async fn keep_refreshing(&self) -> Error {
        let refresh = || async {
            let _view = self.shared.view.read().await;
            Ok(self.db.refresh().await?)
        };
        loop {
            tokio::time::sleep(self.options.interval / ROUNDS_PER_INTERVAL).await;
            match self.shared.retry(Part::Refresh, refresh).await {
                // The other parts end the task in their own time.
                Err(Error::Stopped) => std::future::pending().await,
                Err(cause) => return cause,
                Ok(()) => {}
            }
        }
    }

    async fn run_to_gap(&self) -> Result<()> {
        let shared = &*self.shared;
        let start =
            shared.unless_stopped(shared.retry(Part::FirstBackup, || self.find_start())).await?;
        let (point, is_new) = match &start {
            Start::Stored(point, _) => (*point, false),
            Start::New(source, _) => (source.point(), true),
        };
        let sent = Mutex::new(Sent { point, has_backup: false });
        let (full, segments) = mpsc::channel(1);
        let batcher =
            Batcher::new((&self.db, shared), (point, is_new), self.options.interval, full);
        let ended = CancellationToken::new();
        let changes = async {
            let _ending = ended.drop_guard_ref();
            let both =
                futures_util::future::try_join(batcher.run(), self.send_changes(segments, &sent));
            shared.unless_stopped(both).await
        };
        // A backup is not dropped at a gap, or a database that outruns its feed would never get one.
        let (changes, backups) =
            futures_util::future::join(changes, self.make_backups(start, &sent, &ended)).await;
        changes.and(backups)
    }

    async fn find_start(&self) -> Result<Start<'_>> {
        let history = Point::of(&self.db.position()).history;
        let tips = Timeline::load(&self.store, Target::Latest).await?.tips();
        let mut gap = None;
        // Only the newest will do: a restore would prefer it to what follows an older one.
        if let Some((tip, route)) = tips.into_iter().find(|(tip, _)| tip.history == history) {
            match self.db.changes_since(&tip.position()).durable_only(false).try_recv().await {
                Ok(_) => return Ok(Start::Stored(tip, route.backup)),
                Err(error) if is_gap(&error) => gap = Some((tip, error)),
                Err(error) => return Err(error.into()),
            }
        }
        let view = self.shared.view.write().await;
        let source = Source::of(&self.db).await?;
        match gap {
            // Another backup of the same state would meet the same gap, and so on without a pause.
            Some((tip, error)) if tip == source.point() => Err(error.into()),
            _ => Ok(Start::New(source, view)),
        }
    }

    fn note(&self, sent: &Mutex<Sent>, change: impl FnOnce(&mut Sent)) {
        let sent = &mut *sent.lock();
        change(sent);
        if sent.has_backup {
            self.shared.note_restorable(sent.point);
        }
    }

    /// One at a time, so that a crash leaves no gap.
    async fn send_changes(
        &self,
        mut segments: mpsc::Receiver<Segment>,
        sent: &Mutex<Sent>,
    ) -> Result<()> {
        while let Some(Segment { name, records }) = segments.recv().await {
            let db = self.db.clone();
            let sealing = compute(records.len(), move || {
                let name = name.to_string();
                db.encrypt(records, name.as_bytes()).map(|body| Bytes::from(frame(&name, &body)))
            });
            let object = sealing.await??;
            self.shared.retry(Part::Changes, || self.store.put(name, object.clone())).await?;
            self.note(sent, |sent| sent.point = name.end);
        }
        Ok(())
    }

    async fn make_backups(
        &self,
        start: Start<'_>,
        sent: &Mutex<Sent>,
        ended: &CancellationToken,
    ) -> Result<()> {
        let (mut last, mut is_new) = match start {
            Start::Stored(_, backup) => (backup, false),
            Start::New(source, _view) => {
                (self.shared.retry(Part::FirstBackup, || self.back_up(&source)).await?, true)
            }
        };
        self.note(sent, |sent| sent.has_backup = true);
        loop {
            let pause = async {
                if is_new {
                    self.prune().await;
                }
                self.wait_until_due(last).await;
            };
            if ended.run_until_cancelled(pause).await.is_none() {
                return Ok(());
            }
            // Each attempt takes the files anew, so that an outage keeps none from being deleted. After a
            // gap the next run makes the backup, since flushes must hear of its failures.
            let attempt = || async {
                if ended.is_cancelled() {
                    return Ok(None);
                }
                let _view = self.shared.view.write().await;
                self.back_up(&Source::of(&self.db).await?).await.map(Some)
            };
            let Some(made) = self.shared.retry(Part::Upkeep, attempt).await? else { return Ok(()) };
            (last, is_new) = (made, true);
        }
    }

    /// It stops between two chunks, so that it can remove its mark.
    async fn back_up(&self, source: &Source) -> Result<BackupName> {
        let mut go_on = |_| match self.shared.stopping.is_cancelled() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        upload(&self.store, &self.known, source, &mut go_on).await
    }

    /// One that fails is tried again after the next backup.
    async fn prune(&self) {
        if let Some(retention) = &self.options.retention
            && let Err(error) = prune(&self.store, retention).await
        {
            self.shared.note_failure(Part::Upkeep, error);
        }
    }

    async fn wait_until_due(&self, last: BackupName) {
        let left = self.options.backup_interval.saturating_sub(Millis::now().since(last.time));
        tokio::time::sleep(left.max(Duration::from_millis(1))).await;
        let mut states = self.shared.state.subscribe();
        let has_changed = states
            .wait_for(|state| state.restorable.is_some_and(|point| point.seq > last.point.seq));
        drop(has_changed.await);
    }
}
