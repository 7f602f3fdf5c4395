//! An open database, and the husk that is left when it has been deleted.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use ebbdb::Db;

use crate::comparator::UserComparator;
use crate::crowd::Crowd;
use crate::driver::{Driver, shielded};
use crate::failure::{Failure, Result};
use crate::front::Code;

pub struct Open {
    pub db: Db,
    pub comparator: Option<UserComparator>,
    pub crowd: Crowd,
    /// Last, since it may own the runtime.
    pub driver: Driver,
}

/// Never freed, so that a call which comes after `delete db` finds it.
pub struct Database(ArcSwapOption<Open>);

impl Database {
    pub fn new(open: Open) -> &'static Self {
        Box::leak(Box::new(Self(ArcSwapOption::from_pointee(open))))
    }

    #[inline]
    pub fn with<T>(&self, call: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        match &*self.0.load() {
            Some(open) if open.driver.is_inherited() => Err(Failure::new(
                Code::IoError,
                "the database was opened before a fork, and stays the parent's",
            )),
            Some(open) => call(open),
            None => Err(Failure::deleted()),
        }
    }

    /// Frees what belongs to this database. A forked child must leave it alone: freeing takes locks.
    pub fn release<T>(&self, part: T) {
        if self.0.load().as_ref().is_some_and(|open| open.driver.is_inherited()) {
            std::mem::forget(part);
        }
    }
}

/// Writes that were accepted finish, and the log is synced. As in LevelDB, no flush or compaction is waited for.
#[unsafe(no_mangle)]
extern "C" fn ebbdb_close(database: &Database) {
    _ = shielded(|| {
        database.with(|Open { db, comparator, driver, .. }| {
            // A destructor has nobody to tell of a failure. The next open finds what was acknowledged.
            _ = shielded(|| Ok(driver.block_on(db.close_within(Duration::ZERO))));
            comparator.iter().for_each(UserComparator::revoke);
            Ok(())
        })?;
        drop::<Option<Arc<Open>>>(database.0.swap(None));
        Ok(())
    });
}
