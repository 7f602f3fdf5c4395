//! From ebbdb to LevelDB: tables in the last level, and a manifest that lists them.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use ebbdb::{Bytes, Iter, Keyspace};

use crate::Report;
use crate::error::{Error, IoContext, Result};
use crate::format::manifest::{LAST_LEVEL, Listing, Manifest};
use crate::format::{records, table};
use crate::pool::blocking;
use crate::target::Target;

const WORKSHOP_SUFFIX: &str = ".ebb-export";
const MANIFEST: &str = "MANIFEST-000001";
const FIRST_TABLE: u64 = 2;
const SEQUENCE: u64 = 1;
/// Before compression, so that a table is about as large as LevelDB's own.
const TABLE_BYTES: usize = 4 << 20;
/// What a pair takes in memory beside its bytes.
const PAIR_OVERHEAD_BYTES: usize = 64;

/// Makes a new LevelDB directory at `target` with the pairs of one keyspace, as they are now. `&db`
/// stands for the default keyspace. For errors and cancelling, see [`export_with`].
pub async fn export(source: &Keyspace, target: impl AsRef<Path> + Send) -> Result<Report> {
    export_with(source, target, |_| ControlFlow::Continue(())).await
}

/// As [`export`]. Now and then `progress` is told how many pairs have been written, and can stop it.
///
/// Values lose their deadlines. The directory is durable. It is built in `<target>.ebb-export`, so
/// that after any failure or crash `target` is whole or absent.
///
/// # Errors
/// [`Error::Incompatible`] unless the keys are in bytewise order, [`Error::BadTarget`],
/// [`Error::Locked`] during another export to `target`, [`Error::Io`], [`Error::Stopped`] or
/// [`Error::Db`].
///
/// # Cancel safety
/// Dropping the future is like a crash: the next export to `target` clears what it leaves.
pub async fn export_with(
    source: &Keyspace,
    target: impl AsRef<Path> + Send,
    progress: impl FnMut(u64) -> ControlFlow<()> + Send,
) -> Result<Report> {
    let (pairs, target) = (source.iter().fill_cache(false), target.as_ref().to_owned());
    let workshop =
        Arc::new(blocking(move || Workshop::open(Target::new(&target, WORKSHOP_SUFFIX)?)).await?);
    let exported = fill(&workshop, pairs, progress).await;
    if exported.is_err() {
        // If this fails too, the next export to this target clears it up.
        let _ = blocking(move || workshop.remove()).await;
    }
    exported
}

async fn fill(
    workshop: &Arc<Workshop>,
    mut scan: Iter,
    mut progress: impl FnMut(u64) -> ControlFlow<()> + Send,
) -> Result<Report> {
    let (mut manifest, mut count, mut last_key) = (Manifest::default(), 0, None);
    loop {
        let (mut pairs, mut bytes) = (Vec::new(), 0);
        while bytes < TABLE_BYTES
            && let Some((key, value)) = scan.try_next().await?
        {
            if last_key.replace(key.clone()).is_some_and(|last| last >= key) {
                let reason =
                    "the keys are not in bytewise order, which LevelDB would assume".to_owned();
                return Err(Error::Incompatible { path: workshop.target.path.clone(), reason });
            }
            bytes += key.len() + value.len() + PAIR_OVERHEAD_BYTES;
            pairs.push((key, value));
        }
        progress(count).continue_value().ok_or(Error::Stopped)?;
        let (number, workshop) = (FIRST_TABLE + manifest.tables.len() as u64, Arc::clone(workshop));
        if pairs.is_empty() {
            (manifest.next_file, manifest.last_sequence) = (Some(number), Some(SEQUENCE));
            blocking(move || workshop.finish(&manifest)).await?;
            return Ok(Report { pairs: count, warnings: Vec::new() });
        }
        count += pairs.len() as u64;
        let listing = blocking(move || workshop.write_table(number, &pairs)).await?;
        manifest.tables.insert((LAST_LEVEL, number), listing);
    }
}

struct Workshop {
    target: Target,
    lock: File,
}

impl Workshop {
    fn open(target: Target) -> Result<Self> {
        let (path, lock_path) = (&target.workshop, target.workshop.join("LOCK"));
        fs::create_dir_all(path).during("create", path)?;
        let lock = File::create(&lock_path).during("create", &lock_path)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Locked { path: path.clone() });
        }
        let workshop = Self { target, lock };
        workshop.clear().map(|()| workshop)
    }

    /// Removes what an export writes, but for the lock.
    fn clear(&self) -> Result<()> {
        let directory = &self.target.workshop;
        for entry in fs::read_dir(directory).during("list", directory)? {
            let path = entry.during("list", directory)?.path();
            if path.ends_with("CURRENT")
                || path.ends_with(MANIFEST)
                || path.extension().is_some_and(|end| end == "ldb")
            {
                fs::remove_file(&path).during("remove", &path)?;
            }
        }
        Ok(())
    }

    fn remove(&self) -> Result<()> {
        let directory = &self.target.workshop;
        self.clear()?;
        let _ = fs::remove_file(directory.join("LOCK")); // `finish` may have removed it.
        fs::remove_dir(directory).during("remove", directory)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.target.workshop.join(name);
        let mut file = File::create_new(&path).during("create", &path)?;
        file.write_all(bytes).and_then(|()| file.sync_data()).during("write", &path)
    }

    fn write_table(&self, number: u64, pairs: &[(Bytes, Bytes)]) -> Result<Listing> {
        let bytes =
            table::encode(pairs.iter().map(|(key, value)| (&key[..], &value[..])), SEQUENCE);
        self.write(&format!("{number:06}.ldb"), &bytes)?;
        let ends = [0, pairs.len() - 1].map(|at| (pairs[at].0.to_vec(), SEQUENCE));
        Ok(Listing { level: LAST_LEVEL, number, size: bytes.len() as u64, ends })
    }

    fn finish(&self, manifest: &Manifest) -> Result<()> {
        let Target { path, workshop } = &self.target;
        self.write(MANIFEST, &records::encode(&manifest.encode()))?;
        self.write("CURRENT", format!("{MANIFEST}\n").as_bytes())?;
        // The lock does not move along: Windows renames no directory that has an open file.
        fs::remove_file(workshop.join("LOCK"))
            .and_then(|()| self.lock.unlock())
            .during("unlock", workshop)?;
        sync_directory(workshop)?;
        match fs::remove_dir(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.during("replace", path)?,
        }
        fs::rename(workshop, path).during("create", path)?;
        path.ancestors().skip(1).try_for_each(sync_directory)
    }
}

fn sync_directory(path: &Path) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    match File::open(path).and_then(|directory| directory.sync_all()) {
        // It is not ours, or the system has no such call.
        Err(error)
            if matches!(
                error.kind(),
                PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
            ) =>
        {
            Ok(())
        }
        synced => synced.during("sync", path),
    }
}
