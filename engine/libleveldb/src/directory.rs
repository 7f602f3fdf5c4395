//! The calls that take a directory: open, destroy and repair.

use std::path::Path;
use std::time::Duration;

use ebbdb::{Db, Error};
use ebbdb_leveldb::{ImportOptions, Loss, in_place};

use crate::crowd::Crowd;
use crate::database::{Database, Open};
use crate::driver::reporting;
use crate::failure::{Failure, Result};
use crate::front::{Slice, Status};
use crate::settings::{Settings, Setup};

#[unsafe(no_mangle)]
extern "C" fn ebbdb_open(
    settings: &Settings<'_>,
    name: Slice<'_>,
    status: &mut Status,
) -> Option<&'static Database> {
    reporting(status, || {
        let (setup, path) = (settings.setup()?, name.path());
        let mut notes = Vec::new();
        let opened = setup.driver.block_on(open(settings, &setup, path, &mut notes));
        notes.iter().for_each(|note| settings.log(note));
        let db = opened.inspect_err(|failure| settings.log(failure.message()))?;
        settings.log(&format!("ebbdb {} has opened {}", env!("CARGO_PKG_VERSION"), path.display()));
        let Setup { driver, comparator, .. } = setup;
        Ok(Some(Database::new(Open { db, crowd: Crowd::default(), comparator, driver })))
    })
}

async fn open(
    settings: &Settings<'_>,
    setup: &Setup,
    path: &Path,
    notes: &mut Vec<String>,
) -> Result<Db> {
    let is_on_disk = settings.memory.is_none();
    if is_on_disk && in_place::needs_conversion(path).await? {
        if settings.error_if_exists {
            return Err(Failure::exists(path));
        }
        convert(setup, path, notes).await?;
    }
    let db = match Db::open_with(path, setup.options()).await {
        Err(Error::Incompatible { .. })
            if is_on_disk && in_place::remove_lone_guard(path).await? =>
        {
            Db::open_with(path, setup.options()).await?
        }
        opened => opened?,
    };
    let checked = match settings.error_if_exists && !settings.create_if_missing {
        true => Err(Failure::exists(path)),
        false if is_on_disk => in_place::guard(path).await.map_err(Failure::from),
        false => Ok(()),
    };
    if let Err(failure) = checked {
        _ = db.close_within(Duration::ZERO).await;
        return Err(failure);
    }
    let dropped_bytes = db.stats().dropped_tail_bytes;
    notes.extend(
        (dropped_bytes > 0).then(|| format!("dropped {dropped_bytes} bytes of a torn log")),
    );
    Ok(db)
}

async fn convert(setup: &Setup, path: &Path, notes: &mut Vec<String>) -> Result<()> {
    // LevelDB opens a directory without its log too, and shows the same pairs.
    let options = ImportOptions::from(setup.plain_options.clone()).accept_loss(Loss::MissingLog);
    let options = setup.comparator.iter().cloned().fold(options, ImportOptions::comparator);
    if let Some(report) = in_place::convert(path, options).await? {
        notes.extend(report.warnings.iter().map(ToString::to_string));
        notes.push(format!(
            "converted {}; LevelDB's files are in leveldb-originals",
            path.display()
        ));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn ebbdb_destroy(settings: &Settings<'_>, name: Slice<'_>, status: &mut Status) {
    reporting(status, || {
        let (setup, path) = (settings.setup()?, name.path());
        match settings.memory {
            Some(_) => Ok(setup.driver.block_on(Db::destroy_with(path, setup.options()))?),
            None => Ok(setup.driver.block_on(in_place::destroy(path))?),
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn ebbdb_repair(settings: &Settings<'_>, name: Slice<'_>, status: &mut Status) {
    reporting(status, || {
        let (setup, path, mut notes) = (settings.setup()?, name.path(), Vec::new());
        let repair = setup.driver.block_on(async {
            if settings.memory.is_none() {
                convert(&setup, path, &mut notes).await?;
            }
            Result::Ok(Db::repair_with(path, setup.options().error_if_exists(false)).await?)
        })?;
        notes
            .iter()
            .map(String::as_str)
            .chain(repair.to_string().lines())
            .for_each(|note| settings.log(note));
        Ok(())
    });
}
