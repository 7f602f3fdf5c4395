//! The calls that change a database.

use std::ops::Bound::{Included, Unbounded};

use ebbdb::{Durability, WriteBatch};

use crate::database::{Database, Open};
use crate::driver::{reporting, shielded};
use crate::failure::Result;
use crate::front::{Operation, Slice, Status, ebbdb_front_take_operation};

#[unsafe(no_mangle)]
extern "C" fn ebbdb_write(
    database: &Database,
    mut operations: Slice<'_>,
    syncs: bool,
    status: &mut Status,
) {
    reporting(status, || {
        let mut next = Operation { key: Slice::new(&[]), value: Slice::new(&[]), is_put: false };
        let mut rest = operations;
        if !syncs
            && ebbdb_front_take_operation(&mut rest, &mut next)
            && next.is_put
            && rest.bytes().is_empty()
        {
            return put(database, next.key, next.value);
        }
        let mut batch = WriteBatch::new();
        while ebbdb_front_take_operation(&mut operations, &mut next) {
            match next.is_put {
                true => batch.put(next.key.bytes(), next.value.bytes()),
                false => batch.delete(next.key.bytes()),
            };
        }
        let durability = if syncs { Durability::Sync } else { Durability::Process };
        database
            .with(|Open { db, driver, .. }| driver.run(db.write_with(batch, durability)).map(drop))
    });
}

/// A put that is not synced, which needs no batch.
#[unsafe(no_mangle)]
extern "C" fn ebbdb_put(
    database: &Database,
    key: Slice<'_>,
    value: Slice<'_>,
    status: &mut Status,
) {
    reporting(status, || put(database, key, value));
}

#[inline(always)]
fn put(database: &Database, key: Slice<'_>, value: Slice<'_>) -> Result<()> {
    database.with(|Open { db, driver, crowd, comparator }| {
        let (key, value, writer) = (key.bytes(), value.bytes(), crowd.enter());
        // A comparator must run on the thread of the call that it may fail.
        if writer.should_share(key.len() + value.len()) && comparator.is_none() {
            return writer.share((key, value), |batch| driver.run(db.write(batch)).map(drop));
        }
        driver.run(db.put(key, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ebbdb_flush(database: &Database, status: &mut Status) {
    reporting(status, || database.with(|Open { db, driver, .. }| driver.run(db.flush())));
}

/// A failure suspends writes, so the next one reports it.
#[unsafe(no_mangle)]
extern "C" fn ebbdb_compact(
    database: &Database,
    first: Option<&Slice<'_>>,
    last: Option<&Slice<'_>>,
) {
    let [first, last] = [first.map(|key| key.bytes()), last.map(|key| key.bytes())];
    let range = (first.map_or(Unbounded, Included), last.map_or(Unbounded, Included));
    _ = shielded(|| database.with(|Open { db, driver, .. }| driver.run(db.compact_range(range))));
}
