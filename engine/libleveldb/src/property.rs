//! `GetProperty`.

use std::fmt::Write;

use ebbdb::{LevelStats, Stats};
use ebbdb_leveldb::{ExportOptions, export_with_options};

use crate::database::{Database, Open};
use crate::driver::shielded;
use crate::front::{CppString, Slice, ebbdb_front_assign};

const MB: f64 = (1 << 20) as f64;

#[unsafe(no_mangle)]
extern "C" fn ebbdb_property(database: &Database, name: Slice<'_>, value: &mut CppString) -> bool {
    let found = shielded(|| database.with(|open| Ok(property(open, name.bytes()))));
    found.ok().flatten().is_some_and(|text| ebbdb_front_assign(value, Slice::new(text.as_bytes())))
}

fn property(open: &Open, name: &[u8]) -> Option<String> {
    if let Some(target) = name.strip_prefix(b"ebbdb.export-leveldb:") {
        return Some(export(open, Slice::new(target)));
    }
    let (name, stats) = (str::from_utf8(name).ok()?.strip_prefix("leveldb.")?, open.db.stats());
    match name {
        "approximate-memory-usage" => Some(stats.memory_bytes.to_string()),
        "stats" => Some(summary(&stats)),
        "sstables" => {
            let describe =
                |(level, LevelStats { tables, bytes, .. }): (usize, &LevelStats)| match tables {
                    0 => format!("--- level {level} ---\n"),
                    _ => format!("--- level {level} ---\n {tables} tables, {bytes} bytes\n"),
                };
            Some(stats.levels.iter().enumerate().map(describe).collect())
        }
        _ => {
            let level = name
                .strip_prefix("num-files-at-level")
                .filter(|digits| !digits.starts_with('+'))?;
            Some(stats.levels.get(level.parse::<usize>().ok()?)?.tables.to_string())
        }
    }
}

fn summary(stats: &Stats) -> String {
    let mut text = "Level  Files Size(MB)\n".to_owned();
    for (level, found) in stats.levels.iter().enumerate().filter(|(_, found)| found.tables > 0) {
        _ = writeln!(text, "{level:3} {:8} {:8.0}", found.tables, found.bytes as f64 / MB);
    }
    let [read, written] = [stats.compaction_bytes_read, stats.compaction_bytes_written]
        .map(|bytes| bytes as f64 / MB);
    _ = writeln!(
        text,
        "{} compactions have read {read:.0} MB, and written {written:.0} MB",
        stats.compactions
    );
    _ = writeln!(text, "Writes were held back for {:.1?}", stats.stall_time);
    text
}

/// The way back for a database whose comparator only its own program has.
fn export(Open { db, comparator, driver, .. }: &Open, target: Slice<'_>) -> String {
    let options =
        comparator.iter().cloned().fold(ExportOptions::default(), ExportOptions::comparator);
    let export =
        export_with_options(db, target.path(), options, |_| std::ops::ControlFlow::Continue(()));
    driver.block_on(export).map_or_else(|error| error.to_string(), |_| "OK".to_owned())
}
