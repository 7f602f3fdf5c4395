//! What the task and its handle tell each other, and how the task goes on after a failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::layout::names::Point;

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// The parts of the task that fail and recover apart from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Refresh,
    Feed,
    Changes,
    /// The backup that the changes follow.
    FirstBackup,
    /// Later backups and prunes, which no flush waits for.
    Upkeep,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub restorable: Option<Point>,
    pub errors: BTreeMap<Part, Error>,
    /// Counts those that hold up a flush.
    pub failures: u64,
    pub last_failure: Option<Error>,
    /// Why the task has ended.
    pub ending: Option<Error>,
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    pub state: watch::Sender<State>,
    /// The sequence number up to which a flush has asked for commits.
    pub wanted: watch::Sender<u64>,
    pub stopping: CancellationToken,
    /// A refresh holds it shared, and a backup alone.
    pub view: RwLock<()>,
}

impl Shared {
    pub fn note_restorable(&self, point: Point) {
        self.state.send_modify(|state| {
            state.restorable = state.restorable.filter(|old| old.seq > point.seq).or(Some(point));
        });
    }

    pub fn note_failure(&self, part: Part, error: Error) {
        tracing::warn!(%error, ?part, "the continuous backup has failed, and will try again");
        self.state.send_modify(|state| {
            if part != Part::Upkeep {
                (state.failures, state.last_failure) = (state.failures + 1, Some(error.clone()));
            }
            state.errors.insert(part, error);
        });
    }

    pub fn note_success(&self, part: Part) {
        self.state.send_if_modified(|state| state.errors.remove(&part).is_some());
    }

    /// Runs `attempt` until it succeeds, or fails in a way that ends the task.
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        part: Part,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self, part);
        loop {
            match attempt().await {
                Ok(done) => {
                    self.note_success(part);
                    return Ok(done);
                }
                Err(error) => backoff.pause(error).await?,
            }
        }
    }

    /// Drops `work` when the task is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stopping.run_until_cancelled(work).await.unwrap_or(Err(Error::Stopped))
    }

    pub fn end_on_drop(self: &Arc<Self>) -> Ending {
        Ending { shared: Arc::clone(self), cause: ebbdb::Error::RuntimeShutDown.into() }
    }
}

/// Wakes every flush when the task ends, however it does.
pub(super) struct Ending {
    shared: Arc<Shared>,
    cause: Error,
}

impl Ending {
    pub fn end_with(mut self, cause: Error) {
        self.cause = cause;
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let cause = if std::thread::panicking() { Error::Stopped } else { self.cause.clone() };
        self.shared.state.send_modify(|state| state.ending = Some(cause));
    }
}

pub(super) struct Backoff<'a> {
    shared: &'a Shared,
    part: Part,
    pause: Duration,
}

impl<'a> Backoff<'a> {
    pub fn new(shared: &'a Shared, part: Part) -> Self {
        Self { shared, part, pause: PAUSE_MIN }
    }

    /// Reports `error`, and waits before the next attempt. Returns it if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        use ebbdb::Error::{Closed, Panicked, RuntimeShutDown};
        if let Error::Stopped
        | Error::Db(Closed | RuntimeShutDown | Panicked { what: "engine", .. }) = error
        {
            return Err(error);
        }
        let mut flushes = self.shared.wanted.subscribe();
        self.shared.note_failure(self.part, error);
        tokio::select! {
            biased;
            () = self.shared.stopping.cancelled() => return Err(Error::Stopped),
            _ = flushes.changed(), if self.part != Part::Upkeep => {}
            () = tokio::time::sleep(self.pause) => {}
        }
        self.pause = PAUSE_MAX.min(self.pause * 2);
        Ok(())
    }
}
