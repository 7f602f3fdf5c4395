//! Keeps file operations off the runtime's workers.

use crate::error::Result;

/// Starts `job` on the blocking pool at once.
pub(crate) fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    let started = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn_blocking(job));
    async {
        match started
            .map_err(|_| ebbdb::Error::NoRuntime)?
            .await
            .map_err(|error| error.try_into_panic())
        {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(ebbdb::Error::RuntimeShutDown.into()),
        }
    }
}
