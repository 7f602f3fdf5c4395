//! Cuts the output of a rewrite into tables.

use std::sync::Arc;

use crate::encoding::entry::Entry;
use crate::encoding::key::{Cut, Span};
use crate::encoding::range_deletes::RangeDeletes;
use crate::error::Result;
use crate::levels::{Run, weight_in};
use crate::store::{Access, Store};
use crate::table::{Table, TableBuilder};

/// How many full tables of the next level one table may overlap, which bounds its own compaction.
const OVERLAP_TABLES_MAX: u64 = 12;

pub(super) struct Output {
    store: Arc<Store>,
    /// Those that no finished table has taken.
    range_deletes: RangeDeletes,
    below: Vec<Run>,
    /// `None` for a single table.
    table_bytes: Option<u64>,
    builder: Option<TableBuilder>,
    reclaimable_bytes: u64,
    /// How many tables of the next level lie before the current key.
    passed_tables: usize,
    overlap_bytes: u64,
    tables: Vec<Arc<Table>>,
}

impl Output {
    pub fn new(
        store: &Arc<Store>,
        range_deletes: RangeDeletes,
        below: &[Run],
        table_bytes: Option<u64>,
    ) -> Self {
        Self {
            store: Arc::clone(store),
            range_deletes,
            below: below.to_vec(),
            table_bytes,
            builder: None,
            reclaimable_bytes: 0,
            passed_tables: 0,
            overlap_bytes: 0,
            tables: Vec::new(),
        }
    }

    /// A table ends only before the first version of a key, so that no key is in two.
    #[inline]
    pub fn add(
        &mut self,
        entry: Entry<'_>,
        is_first_version: bool,
        reclaimable_bytes: u64,
    ) -> Result<()> {
        if is_first_version && self.should_end_before(entry.key) {
            self.end_table(&Cut::before(entry.key))?;
        }
        let builder = match &mut self.builder {
            Some(builder) => builder,
            none => {
                self.overlap_bytes = 0;
                none.insert(TableBuilder::create(&self.store)?)
            }
        };
        self.reclaimable_bytes = self.reclaimable_bytes.saturating_add(reclaimable_bytes);
        builder.add(entry)
    }

    #[inline]
    fn should_end_before(&mut self, key: &[u8]) -> bool {
        let Some(table_bytes) = self.table_bytes else { return false };
        let passed_before = self.passed_tables;
        while let Some(table) =
            self.below.first().and_then(|run| run.tables.get(self.passed_tables))
            && !self.store.config.order.is_before(key, &table.span().end)
        {
            self.passed_tables += 1;
            self.overlap_bytes += table.weight();
        }
        // Ending where a table below ends saves rewriting that one for two of ours.
        let is_aligned = self.passed_tables > passed_before;
        self.builder.as_ref().is_some_and(|builder| {
            builder.weight() >= if is_aligned { table_bytes / 2 } else { table_bytes }
                || self.overlap_bytes > OVERLAP_TABLES_MAX * table_bytes
        })
    }

    fn end_table(&mut self, cut: &Cut) -> Result<()> {
        let range_deletes = self.range_deletes.take_before(cut);
        let mut reclaimable_bytes = std::mem::take(&mut self.reclaimable_bytes);
        let mut has_range_deletes = false;
        for (span, _) in range_deletes.fragments() {
            let own_bytes = (span.start.key.len() + span.end.key.len()) as u64;
            let hidden_bytes =
                weight_in(&self.below, &span, &self.store.config.order, Access::Disk)?;
            reclaimable_bytes = reclaimable_bytes.saturating_add(own_bytes + hidden_bytes);
            has_range_deletes = true;
        }
        let builder = match self.builder.take() {
            Some(builder) => builder,
            None if has_range_deletes => TableBuilder::create(&self.store)?,
            None => return Ok(()),
        };
        self.tables.push(builder.finish(range_deletes, reclaimable_bytes)?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Arc<Table>>> {
        self.end_table(&Span::everything().end)?;
        Ok(self.tables)
    }
}
