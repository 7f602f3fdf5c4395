//! Keeps hashing, encrypting and parsing off the runtime's workers.

use tokio::runtime::Handle;

use crate::error::Result;

/// Work on this many bytes takes well under a millisecond.
const INLINE_BYTES_MAX: usize = 128 << 10;

/// Runs `job`, which goes through about `bytes`: in line if that is little, else on the blocking pool.
pub(crate) async fn compute<T: Send + 'static>(
    bytes: usize,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if bytes <= INLINE_BYTES_MAX {
        // A store in memory never makes its caller wait.
        tokio::task::yield_now().await;
        return Ok(job());
    }
    blocking(job).await
}

pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let runtime = Handle::try_current().map_err(|_| ebbdb::Error::NoRuntime)?;
    runtime.spawn_blocking(job).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => ebbdb::Error::RuntimeShutDown.into(),
    })
}
