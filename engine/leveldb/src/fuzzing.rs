//! Lets the targets in `tests/fuzz` read one of LevelDB's files with no import.

use std::path::Path;

use crate::error::Result;
use crate::format::batch;
use crate::format::manifest::Manifest;
use crate::format::records::RecordReader;
use crate::format::table::TableReader;

/// Gives the number of writes.
pub fn read_log(path: &Path) -> Result<usize> {
    let (mut reader, mut count) = (RecordReader::open(path)?, 0);
    while let Some(record) = reader.next()? {
        batch::decode(record, |_, _| count += 1).map_err(|malformed| reader.damaged(malformed))?;
    }
    Ok(count)
}

/// Gives the number of tables.
pub fn read_manifest(path: &Path) -> Result<usize> {
    Manifest::read(&mut RecordReader::open(path)?).map(|manifest| manifest.tables.len())
}

/// Gives the number of entries.
pub fn read_table(path: &Path, size: u64) -> Result<usize> {
    let (mut table, mut count) = (TableReader::open(path, size)?, 0);
    while table.advance()? {
        table.entry().expect("it has advanced to an entry");
        count += 1;
    }
    Ok(count)
}
