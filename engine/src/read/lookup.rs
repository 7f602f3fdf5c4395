//! Finds the value of one key.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::encoding::entry::{Content, Entry, Moment, Pointer, Probe, SeqNo, Time};
use crate::encoding::key::hash;
use crate::encoding::operator::{Operand, Value};
use crate::levels::Run;
use crate::memtable::Memtable;
use crate::store::{Access, Step, Stop, Store};
use crate::table::ValueFiles;

/// A longer chain would hold up a runtime worker.
const INLINE_OPERANDS_MAX: usize = 256;

/// Where a key's versions end.
pub(crate) enum Base {
    Absent,
    Value(Value),
    Pointer(Pointer, Time),
}

impl Base {
    /// `None` for an operand.
    #[inline]
    pub fn of(content: Content<'_>) -> Option<Self> {
        match content {
            Content::Delete => Some(Self::Absent),
            Content::Value { bytes, deadline } => {
                Some(Self::Value(Value { bytes: bytes.to_vec(), deadline }))
            }
            Content::Pointer { pointer, deadline } => Some(Self::Pointer(pointer, deadline)),
            Content::Operand { .. } => None,
        }
    }

    /// The value, even if it has expired by `now`; its bytes may then be left out.
    #[inline]
    pub fn load(
        self,
        now: Time,
        values: &ValueFiles,
        store: &Store,
        access: Access,
    ) -> Step<Option<Value>> {
        Ok(match self {
            Self::Absent => None,
            Self::Value(value) => Some(value),
            Self::Pointer(_, deadline) if deadline <= now => {
                Some(Value { bytes: Vec::new(), deadline })
            }
            Self::Pointer(pointer, deadline) => {
                Some(Value { bytes: values.read(pointer, store, access)?, deadline })
            }
        })
    }
}

/// Goes through one key's versions from the newest down, until one is not an operand.
pub(crate) struct Lookup<'a> {
    key: &'a [u8],
    key_hash: u64,
    access: Access,
    /// Newest first.
    pub operands: Vec<Operand>,
}

impl<'a> Lookup<'a> {
    #[inline]
    pub fn new(key: &'a [u8], access: Access) -> Self {
        Self { key, key_hash: hash(key), access, operands: Vec::new() }
    }

    #[inline]
    pub fn base<'v>(
        &mut self,
        memtables: impl Iterator<Item = &'v Arc<Memtable>>,
        runs: &[Run],
        moment: Moment,
        store: &Store,
    ) -> Step<Base> {
        let Self { key, key_hash, access, .. } = *self;
        for memtable in memtables {
            let mut seq = moment.limit_like(memtable.base_seq);
            let deleted =
                memtable.range_deletes().map_or(SeqNo::NONE, |deletes| deletes.newest(key, seq));
            while let Some(entry) = memtable.get(Probe { key, seq }, key_hash) {
                match self.visit(entry, deleted)? {
                    Break(base) => return Ok(base),
                    Continue(older) => seq = older,
                }
            }
            if deleted != SeqNo::NONE {
                return Ok(Base::Absent);
            }
        }
        for table in runs.iter().filter_map(|run| run.find(key, &store.config.order)) {
            let mut seq = moment.seq;
            let deleted = table.summary.range_deletes.newest(key, seq);
            while let Some(visited) = table
                .get(Probe { key, seq }, key_hash, access, |entry| self.visit(entry, deleted))?
            {
                match visited? {
                    Break(base) => return Ok(base),
                    Continue(older) if older < seq => seq = older,
                    Continue(_) => {
                        return Err(table
                            .file
                            .damaged(0, "a key's versions are out of order")
                            .into());
                    }
                }
            }
            if deleted != SeqNo::NONE {
                return Ok(Base::Absent);
            }
        }
        Ok(Base::Absent)
    }

    #[inline]
    fn visit(&mut self, entry: Entry<'_>, deleted: SeqNo) -> Step<ControlFlow<Base, SeqNo>> {
        let content = if entry.tag.seq() > deleted { entry.content() } else { Content::Delete };
        let Content::Operand { bytes, written } = content else {
            return Ok(Break(Base::of(content).unwrap_or(Base::Absent)));
        };
        if self.operands.len() == INLINE_OPERANDS_MAX && self.access != Access::Disk {
            return Err(Stop::WouldBlock);
        }
        self.operands.push(Operand { bytes: bytes.to_vec(), written });
        Ok(Continue(entry.tag.seq().previous()))
    }
}
