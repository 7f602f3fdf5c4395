//! Deletes a database.

use std::path::Path;

use super::errand::Errand;
use super::site::{self, Site};
use crate::error::Result;
use crate::options::Options;
use crate::store::directory::{LOCK, MANIFEST, NEW_MANIFEST};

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
        // Without its manifest, what an interruption leaves can never pass for a database.
        directory.remove(MANIFEST)?;
        directory.sync()?;
        for name in directory.numbered_files()? {
            directory.remove(&name.text())?;
        }
        directory.remove(NEW_MANIFEST)?;
        directory.remove(LOCK)?;
        directory.sync()?;
        // It stays if it holds someone else's files, or is a mount point.
        let _ = directory.volume.remove_dir(&directory.path);
        Ok(())
    });
    removal.await
}
