//! Reports a continuous backup's age through the `metrics` crate.

use std::time::Duration;

use super::shared::Shared;
use crate::error::Error;

/// How often the gauge is set while commits are waiting. An idle task sets no timer.
const TICK: Duration = Duration::from_secs(1);

/// With nothing to restore, or once the task has failed for good, the age has no bound.
#[cfg(feature = "metrics")]
pub(super) fn report(shared: &Shared) {
    const NAME: &str = "ebbdb_backup_age_seconds";
    let (age, state) = (shared.age(), shared.state.borrow());
    let has_failed = match &state.ending {
        None => false,
        Some(Error::Stopped | Error::Db(ebbdb::Error::Closed)) => {
            !age.is_zero() && state.refreshed_at.is_none()
        }
        Some(_) => true,
    };
    let seconds =
        if state.restorable.is_none() || has_failed { f64::INFINITY } else { age.as_secs_f64() };
    metrics::describe_gauge!(
        NAME,
        metrics::Unit::Seconds,
        "For how long commits have been waiting to be backed up"
    );
    metrics::gauge!(NAME, "repository" => shared.store.name().to_owned()).set(seconds);
}

#[cfg(not(feature = "metrics"))]
pub(super) fn report(_: &Shared) {}

/// Never returns.
pub(super) async fn keep_reporting(shared: &Shared) -> Error {
    let mut states = shared.state.subscribe();
    loop {
        states.mark_unchanged();
        report(shared);
        let (last_seq, _) = shared.last_commit();
        let is_growing = {
            let state = shared.state.borrow();
            state.restorable.is_some_and(|point| point.seq < last_seq)
                || state.refreshed_at.is_some()
        };
        tokio::select! {
            biased;
            _ = states.changed() => {}
            () = tokio::time::sleep(TICK), if is_growing => {}
        }
    }
}
