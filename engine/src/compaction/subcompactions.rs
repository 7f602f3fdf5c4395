//! Splits a compaction into key ranges whose jobs run at once. Their tables enter the tree in one edit.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::plan::Compaction;
use crate::encoding::order::Order;
use crate::encoding::span::Span;
use crate::error::{Cancellable, Interrupted};
use crate::options::Config;
use crate::table::{NewTable, Table};
use crate::version::data_bytes_of;

/// About how many copies of a key one job holds, in its blocks, indexes and cursors.
const KEY_COPIES: usize = 64;
/// The buffers of several jobs may take this part of the cache.
const CACHE_DIVISOR: usize = 4;

/// What a job keeps for each sorted run that it reads or writes: a partition, a block and its frame.
const RUN_BYTES: usize = 24 << 10;

/// The buffers of one job that merges `runs` sorted runs.
fn buffer_bytes(runs: usize, config: &Config) -> usize {
    3 * config.file_buffer_bytes + (runs + 1) * (RUN_BYTES + config.file_buffer_bytes / 4)
}

fn jobs_within_budget<'a>(
    tables: impl Iterator<Item = &'a Arc<Table>>,
    runs: usize,
    config: &Config,
) -> usize {
    let longest_key = tables.map(|table| table.bound_bytes() / 3).max().unwrap_or(0);
    let job_bytes = buffer_bytes(runs, config) + KEY_COPIES * longest_key;
    (config.cache_bytes / CACHE_DIVISOR / job_bytes).max(1)
}

impl Compaction {
    fn runs(&self) -> usize {
        self.between.len() + if self.level == 0 { self.inputs.len() + 1 } else { 2 }
    }

    /// What the buffers of so many jobs take beyond the budget's share for them.
    pub(super) fn excess_bytes(&self, jobs: usize, config: &Config) -> usize {
        (jobs * buffer_bytes(self.runs(), config)).saturating_sub(4 * config.file_buffer_bytes)
    }

    /// Tables whose sizes show how the keys are spread: those of the output level, or of a run below it.
    fn guide(&self, order: &Order) -> &[Arc<Table>] {
        let hull = Span::hull(self.tables().map(|table| table.span()), order);
        let below =
            hull.iter().flat_map(|hull| self.below.iter().map(|run| run.overlapping(hull, order)));
        let mut runs = std::iter::once(&self.overlapped[..]).chain(below);
        runs.find(|tables| tables.len() > 1).unwrap_or_default()
    }

    /// At most `jobs` ranges that together hold every key. Each ends where a table of the guide begins, and has two full
    /// tables' worth of the inputs, so that splitting leaves few small tables. `None` is all keys.
    pub(super) fn ranges(&self, jobs: usize, config: &Config) -> Vec<Option<Span>> {
        let input_bytes: u64 = self.tables().map(|table| table.data_bytes()).sum();
        let guide = self.guide(&config.order);
        let jobs_max = jobs_within_budget(self.tables(), self.runs(), config)
            .min(jobs)
            .min(guide.len().max(1));
        let count = (input_bytes / 2 / self.table_bytes.max(1)).clamp(1, jobs_max as u64);
        let bytes = data_bytes_of(guide);
        if count == 1 {
            return vec![None];
        }
        let (mut ranges, mut rest, mut bytes_before) = (Vec::new(), Span::everything(), 0);
        for table in guide {
            let is_due =
                bytes_before + table.data_bytes() / 2 > bytes / count * (ranges.len() as u64 + 1);
            if is_due && bytes_before > 0 && (ranges.len() as u64) + 1 < count {
                let start = std::mem::replace(&mut rest.start, table.span().start.clone());
                ranges.push(Some(Span { start, end: rest.start.clone() }));
            }
            bytes_before += table.data_bytes();
        }
        ranges.push(Some(rest));
        ranges
    }
}

/// Awaits every job, so that none outlives the compaction. The first failure cancels the others.
pub(super) async fn join_all<F: Future<Output = Cancellable<Vec<NewTable>>>>(
    jobs: impl Iterator<Item = F>,
    cancel: &CancellationToken,
) -> Cancellable<Vec<NewTable>> {
    let (mut jobs, mut outcome) = (FuturesUnordered::from_iter(jobs), Ok(Vec::new()));
    while let Some(result) = jobs.next().await {
        match (&mut outcome, result) {
            (Ok(tables), Ok(more)) => tables.extend(more),
            (Err(Interrupted::Failed(first)), Err(Interrupted::Failed(later)))
                if !first.is_fatal() && later.is_fatal() =>
            {
                *first = later
            }
            (Err(Interrupted::Failed(_)), _) | (Err(_), Ok(_)) => {}
            (_, Err(interruption)) => {
                cancel.cancel();
                outcome = Err(interruption);
            }
        }
    }
    outcome
}
