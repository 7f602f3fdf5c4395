//! The steps of `compact_range`, which pushes a span of keys down to the last level.

use std::sync::Arc;

use super::plan::Planner;
use super::policy::{Job, of_level0};
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::span::{Cut, Span};
use crate::files::names::FileId;
use crate::table::Table;
use crate::version::super_version::SuperVersion;
use crate::version::{LAST_LEVEL, LEVEL_COUNT, overlap};

/// Steps are kept short, since automatic compactions run only between them.
const INPUTS_MAX: usize = 8;

#[derive(Debug)]
pub(super) struct ManualCompaction {
    span: Span,
    /// Later writes are left alone, so that the steps end while writers go on.
    last_seq: SeqNo,
    /// Tables from this number on were written after the call, and so with today's filters, operators and compression.
    first_new: FileId,
    level: usize,
    /// Where in `level` the next step begins.
    resume_at: Cut,
}

impl ManualCompaction {
    pub fn new(span: Span, tree: &SuperVersion) -> Self {
        Self {
            resume_at: span.start.clone(),
            span,
            last_seq: tree.version.last_seq,
            first_new: tree.env.next_file(),
            level: 1,
        }
    }

    /// `None` when it is done.
    pub fn next_step(&mut self, planner: &Planner<'_>, now: Time) -> Option<Job> {
        let (version, order) = (planner.version, &planner.config.order);
        let is_due = |table: &Arc<Table>| {
            table.properties.max_seq <= self.last_seq && table.span().overlaps(&self.span, order)
        };
        if version.tables(0).iter().any(is_due) {
            return Some(planner.fit(of_level0(planner)).map_or(Job::WaitForRoom, Job::Compact));
        }
        while self.level < LEVEL_COUNT {
            let (level, rest) =
                (self.level, Span { start: self.resume_at.clone(), end: self.span.end.clone() });
            let tables = &version.tables(level)[overlap(version.tables(level), &rest, order)];
            let has_garbage = |table: &&Arc<Table>| {
                table.properties.reclaimable_bytes > 0
                    || table.properties.expiry.expired_bytes(now) > 0
                    || planner.uses_sparse_blobs(table)
                    || table.id() < self.first_new
                        && (table.properties.has_operands || planner.lacks_last_level_form(table))
            };
            let inputs = match level {
                LAST_LEVEL => tables.iter().find(has_garbage).map_or(&[][..], std::slice::from_ref),
                _ => &tables[..tables.len().min(INPUTS_MAX)],
            };
            if !inputs.is_empty() {
                let whole = planner.plan((level, version.next_filled_level(level)), inputs);
                let Some(step) = planner.fit(whole) else { return Some(Job::WaitForRoom) };
                if let Some(last) = step.inputs.last().filter(|_| !step.splits) {
                    self.resume_at = last.span().end.clone();
                }
                return Some(Job::Compact(step));
            }
            (self.level, self.resume_at) = (level + 1, self.span.start.clone());
        }
        None
    }
}
