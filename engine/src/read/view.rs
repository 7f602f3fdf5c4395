//! The memtables and tables of one moment, and the lookup of one key in them.

use std::sync::Arc;

use crate::encoding::entry::{Entry, Kind, Probe, SeqNo};
use crate::encoding::key::{Order, hash};
use crate::levels::Levels;
use crate::memtable::Memtable;
use crate::store::directory::FileId;
use crate::store::{Access, Step};

/// A memtable that takes no more writes and waits to be flushed.
#[derive(Clone, Debug)]
pub(crate) struct Sealed {
    pub memtable: Arc<Memtable>,
    pub log: FileId,
    pub last_seq: SeqNo,
}

/// Whoever holds a view can read it for as long as the database is open.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub order: Order,
    pub active: Arc<Memtable>,
    pub sealed: Option<Sealed>,
    pub levels: Arc<Levels>,
}

impl View {
    /// Newest first.
    #[inline]
    pub fn memtables(&self) -> impl Iterator<Item = &Arc<Memtable>> {
        std::iter::once(&self.active).chain(self.sealed.as_ref().map(|sealed| &sealed.memtable))
    }

    /// Passes the value that `key` had at `seq` through `read`.
    #[inline]
    pub fn get<T>(
        &self,
        key: &[u8],
        seq: SeqNo,
        access: Access,
        read: impl Fn(&[u8]) -> T,
    ) -> Step<Option<T>> {
        let (probe, key_hash) = (Probe { key, seq }, hash(key));
        let value = |entry: Entry<'_>, deleted: SeqNo| {
            (entry.tag.kind() == Kind::Put && entry.tag.seq() > deleted).then(|| read(entry.value))
        };
        for memtable in self.memtables() {
            let deleted =
                memtable.range_deletes().map_or(SeqNo::NONE, |deletes| deletes.newest(key, seq));
            let entry = memtable.get(probe, key_hash);
            if entry.is_some() || deleted != SeqNo::NONE {
                return Ok(entry.and_then(|entry| value(entry, deleted)));
            }
        }
        for table in self.levels.runs.iter().filter_map(|run| run.find(key, &self.order)) {
            let deleted = table.summary.range_deletes.newest(key, seq);
            let found = table.get(probe, key_hash, access, |entry| value(entry, deleted))?;
            if found.is_some() || deleted != SeqNo::NONE {
                return Ok(found.flatten());
            }
        }
        Ok(None)
    }
}
