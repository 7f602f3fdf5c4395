//! The active log and memtable, and the synchronous steps that put a group of writes into them.

use std::sync::Arc;

use crate::encoding::entry::SeqNo;
use crate::encoding::key::Span;
use crate::error::Result;
use crate::log::{LogEnd, LogWriter};
use crate::memtable::Memtable;
use crate::read::view::{Sealed, View};
use crate::shared::context::Context;

/// Deletes take little room but can free much, so they seal a memtable early. Below this part of a
/// write buffer, that is not worth a flush.
const RECLAIM_BUFFER_DIVISOR: u64 = 16;

#[derive(Debug)]
pub(super) struct Journal {
    pub log: LogWriter,
    memtable: Arc<Memtable>,
    /// The last sequence number before the memtable.
    base_seq: SeqNo,
    /// The last sequence number before the group.
    pub last_seq: SeqNo,
    /// The group, in log form.
    pub batches: Vec<Vec<u8>>,
    /// About how much data the memtable's range deletes cover.
    range_deleted_bytes: u64,
}

impl Journal {
    pub fn new(mut log: LogWriter, context: &Context) -> Self {
        log.follow(None, context.config().order.name());
        let (memtable, last_seq) = (Arc::clone(&context.view().active), context.visible());
        Self {
            log,
            memtable,
            base_seq: last_seq,
            last_seq,
            batches: Vec::new(),
            range_deleted_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.last_seq == self.base_seq
    }

    #[inline]
    pub fn append(&mut self, context: &Context) -> Result<()> {
        if !self.batches.is_empty() {
            let bytes = self.log.append(self.last_seq, self.batches.iter().map(Vec::as_slice))?;
            context.store.counters.log_bytes_written.add(bytes);
        }
        Ok(())
    }

    /// Makes every write so far durable.
    pub fn sync(&mut self, context: &Context) -> Result<()> {
        sync_previous_log(context)?;
        self.log.sync()
    }

    pub fn finish(&mut self, context: &Context) -> Result<LogEnd> {
        sync_previous_log(context)?;
        self.log.finish(self.last_seq)
    }

    #[inline]
    pub fn apply(&mut self, context: &Context) {
        let mut writer = self.memtable.writer(self.last_seq);
        for batch in &self.batches {
            writer.apply(batch).expect("the engine encoded this batch");
        }
        let spans = std::mem::take(&mut writer.deleted_spans);
        drop(writer);
        for span in spans {
            self.range_deleted_bytes += self.bytes_in(&span, &context.view());
        }
    }

    fn bytes_in(&self, span: &Span, view: &View) -> u64 {
        let tables = view.levels.runs.iter().flat_map(|run| run.overlapping(span, &view.order));
        let memtables = view.memtables().filter(|memtable| memtable.lies_within(span));
        tables
            .map(|table| table.rough_weight_in(span))
            .chain(memtables.map(|memtable| memtable.bytes() as u64))
            .sum()
    }

    #[inline]
    pub fn is_due(&self, context: &Context, view: &View) -> bool {
        let buffer_bytes = context.config().write_buffer_bytes;
        self.memtable.bytes() >= buffer_bytes
            || context.wants_flush_after(self.base_seq)
            || self.frees_much(view, buffer_bytes as u64)
            // Overlapping range deletes get slower to add as they pile up.
            || self.memtable.range_deletes().is_some_and(|deletes| deletes.memory_bytes() > (buffer_bytes / 16).max(64 << 10))
    }

    #[inline]
    fn frees_much(&self, view: &View, buffer_bytes: u64) -> bool {
        let (deletes, bytes) =
            (self.memtable.deletes() as u64, view.levels.weight + self.memtable.bytes() as u64);
        let others = view.levels.entries + self.memtable.entries() as u64 - deletes;
        let deletes_half = deletes > 0 && 2 * deletes >= others;
        bytes >= (buffer_bytes / RECLAIM_BUFFER_DIVISOR).max(64 << 10)
            && (deletes_half || self.range_deleted_bytes >= (bytes / 4).min(4 * buffer_bytes))
    }

    /// Seals the memtable and moves on to the spare log. No memtable may be sealed already.
    pub fn rotate(&mut self, context: &Context) {
        let mut logs = context.logs.lock();
        let mut log = logs.spare.take().expect("a flush leaves a spare log");
        log.follow(Some(&self.log), context.config().order.name());
        let log = logs.unsynced.insert(std::mem::replace(&mut self.log, log)).id;
        drop(logs);

        let active = Memtable::new(context.config(), &context.chunks);
        let memtable = std::mem::replace(&mut self.memtable, Arc::clone(&active));
        context.pace.note_sealed(memtable.bytes(), context.config());
        let sealed = Sealed { memtable, log, last_seq: self.last_seq };
        context.change_view(|view| (view.active, view.sealed) = (active, Some(sealed)));
        (self.base_seq, self.range_deleted_bytes) = (self.last_seq, 0);
        context.flush_due.notify_one();
    }
}

fn sync_previous_log(context: &Context) -> Result<()> {
    let previous = context.logs.lock().unsynced.take();
    previous.map_or(Ok(()), |mut log| log.sync())
}
