//! Deletes a database.

use std::path::Path;

use crate::error::Result;
use crate::options::Options;
use crate::shared::errand::Errand;
use crate::store::directory::READERS;
use crate::store::site::{self, Site};

pub(crate) async fn destroy(path: &Path, options: &Options) -> Result<()> {
    let errand = Errand::new(path, options)?;
    // Like a closing database, it makes an open wait instead of fail.
    errand.lease.lifecycle.request_close(None);
    errand
        .spawn(|errand, conclusion| async { conclusion.reach(remove_files(errand).await) })
        .wait()
        .await
}

async fn remove_files(mut errand: Errand) -> Result<()> {
    let found = errand.run(|_, directory| match site::survey(&directory)? {
        Site::NoDirectory => Ok(None),
        _ => site::resolve(directory).map(Some),
    });
    let Some(directory) = found.await? else { return Ok(()) };
    errand.directory = directory;
    errand.lease.claim(&errand.directory).await?;
    let removal = errand.run(|lease, directory| {
        lease.lock(&directory)?;
        let _readers = directory.lock(READERS)?;
        directory.remove_database()?;
        directory.remove_locks_and_self()
    });
    removal.await
}
