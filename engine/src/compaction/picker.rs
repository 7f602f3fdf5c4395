//! Decides what to compact.
//!
//! The last level holds most of the data, and each level above aims at a fraction of the one below.
//! Level 0 goes to the base level: the highest that this leaves worth having.

use std::sync::Arc;

use crate::encoding::entry::{Moment, SeqNo, Time};
use crate::encoding::span::{Cut, Span};
use crate::levels::{LAST_LEVEL, LEVEL_COUNT, Levels, Run, is_run, overlap, weight_of};
use crate::options::Config;
use crate::table::Table;

const LEVEL_RATIO: u64 = 8;
/// Each input of level 0 is read through buffers of its own.
const LEVEL0_INPUTS_MAX: usize = 32;
const SWEEP_INPUTS_MAX: usize = 8;
/// A compaction is run for its garbage alone if it frees a byte for every so many that it reads.
const RECLAIM_COST_MAX: u64 = 4;
/// A table under this part of the full size is merged with its neighbours instead of being kept.
const SMALL_TABLE_DIVISOR: u64 = 8;

#[derive(Debug)]
pub(crate) struct Compaction {
    pub level: usize,
    pub output_level: usize,
    /// From `level`. Those of level 0 are newest first.
    pub inputs: Vec<Arc<Table>>,
    /// From `output_level`.
    pub overlapped: Vec<Arc<Table>>,
    /// What lies under the output.
    pub below: Vec<Run>,
    /// Whether the inputs can change level as they are.
    pub moves: bool,
    pub table_bytes: u64,
}

impl Compaction {
    fn new(
        levels: &Levels,
        config: &Config,
        (level, output_level): (usize, usize),
        inputs: &[Arc<Table>],
    ) -> Self {
        let (order, target) = (&config.order, levels.tables(output_level));
        let table_bytes = config.table_bytes(levels.weight);
        let is_small = |table: &Arc<Table>| table.weight() < table_bytes / SMALL_TABLE_DIVISOR;
        let hull = Span::hull(inputs.iter().map(|table| table.span()), order)
            .filter(|_| level != output_level);
        let mut overlapped = hull.as_ref().map_or(0..0, |hull| overlap(target, hull, order));

        let mut sorted = inputs.to_vec();
        sorted.sort_by(|a, b| order.compare_cuts(&a.span().start, &b.span().start));
        let is_tidy = |table: &Arc<Table>| !is_small(table) && table.summary.reclaimable_bytes == 0;
        let moves = hull.is_some()
            && overlapped.is_empty()
            && inputs.iter().all(is_tidy)
            && is_run(&sorted);
        if hull.is_some() && !moves {
            overlapped.start -=
                usize::from(target[..overlapped.start].last().is_some_and(is_small));
            overlapped.end += usize::from(target.get(overlapped.end).is_some_and(is_small));
        }
        let (overlapped, below) =
            (target[overlapped].to_vec(), levels.runs_below(output_level).to_vec());
        Self { level, output_level, inputs: inputs.to_vec(), overlapped, below, moves, table_bytes }
    }

    /// Only the oldest tables may leave level 0, or older entries would end up above newer ones.
    pub(super) fn of_level0(levels: &Levels, config: &Config) -> Self {
        let tables = levels.tables(0);
        let base = targets(levels, config).iter().position(Option::is_some).unwrap_or(LAST_LEVEL);
        let output_level = base.min(next_filled_level(levels, 0));
        Self::new(
            levels,
            config,
            (0, output_level),
            &tables[tables.len().saturating_sub(LEVEL0_INPUTS_MAX)..],
        )
    }

    fn of_table(levels: &Levels, config: &Config, level: usize, table: &Arc<Table>) -> Self {
        Self::new(levels, config, (level, LAST_LEVEL.min(level + 1)), std::slice::from_ref(table))
    }
}

fn next_filled_level(levels: &Levels, level: usize) -> usize {
    (level + 1..LAST_LEVEL).find(|level| !levels.tables(*level).is_empty()).unwrap_or(LAST_LEVEL)
}

/// The size that each level aims at. `None` above the base level, and for the last.
fn targets(levels: &Levels, config: &Config) -> [Option<u64>; LEVEL_COUNT] {
    let floor = (config.write_buffer_bytes as u64).saturating_mul(config.level0.compaction as u64);
    let (mut targets, mut below) = ([None; LEVEL_COUNT], weight_of(levels.tables(LAST_LEVEL)));
    for target in targets[1..LAST_LEVEL].iter_mut().rev() {
        if below > floor {
            below /= LEVEL_RATIO;
            *target = Some(below.max(floor));
        }
    }
    targets
}

/// The weight of the next level's tables that compacting `table` would rewrite.
fn overlap_weight(levels: &Levels, config: &Config, level: usize, table: &Table) -> u64 {
    let next = if level < LAST_LEVEL { levels.tables(level + 1) } else { &[] };
    weight_of(&next[overlap(next, table.span(), &config.order)])
}

/// The most urgent compaction, if any is due.
pub(crate) fn pick(levels: &Levels, config: &Config, oldest: Moment) -> Option<Compaction> {
    pick_by_size(levels, config)
        .or_else(|| pick_by_garbage(levels, config, oldest))
        .or_else(|| pick_by_sparse_values(levels, config))
}

fn pick_by_size(levels: &Levels, config: &Config) -> Option<Compaction> {
    let targets = targets(levels, config);
    let pressure = |level: usize| match (levels.tables(level), targets[level]) {
        (tables, _) if level == 0 => tables.len() as f64 / config.level0.compaction as f64,
        (tables, Some(target)) => weight_of(tables) as f64 / target as f64,
        // The tree has shrunk, and this level is to be emptied.
        (tables, None) => f64::from(!tables.is_empty()),
    };
    let pressures = (0..LAST_LEVEL).rev().map(|level| (level, pressure(level)));
    let (level, _) =
        pressures.filter(|(_, pressure)| *pressure >= 1.0).max_by(|a, b| a.1.total_cmp(&b.1))?;
    if level == 0 {
        return Some(Compaction::of_level0(levels, config));
    }
    let cost = |table: &&Arc<Table>| {
        overlap_weight(levels, config, level, table).saturating_mul(1024) / table.weight()
    };
    Some(Compaction::of_table(levels, config, level, levels.tables(level).iter().min_by_key(cost)?))
}

fn pick_by_garbage(levels: &Levels, config: &Config, oldest: Moment) -> Option<Compaction> {
    let worth = |table: &Arc<Table>| {
        let Table { summary, .. } = &**table;
        let bytes = summary.reclaimable_bytes + summary.expiry.expired_bytes(oldest.now);
        if summary.max_seq <= oldest.seq { bytes * RECLAIM_COST_MAX } else { 0 }
    };
    let level0_worth = levels.tables(0).iter().map(worth).fold(0, u64::saturating_add);
    if level0_worth > 0 {
        let compaction = Compaction::of_level0(levels, config);
        if level0_worth >= weight_of(levels.tables(0)) + weight_of(&compaction.overlapped) {
            return Some(compaction);
        }
    }
    let (level, table) = levels.all().find(|&(level, table)| {
        level > 0
            && worth(table) > 0
            && worth(table) >= table.weight() + overlap_weight(levels, config, level, table)
    })?;
    Some(Compaction::of_table(levels, config, level, table))
}

/// Rewriting a table moves its values out of sparse files.
fn pick_by_sparse_values(levels: &Levels, config: &Config) -> Option<Compaction> {
    let (level, table) = levels.all().find(|(_, table)| uses_sparse_values(levels, table))?;
    Some(match level {
        0 => Compaction::of_level0(levels, config),
        _ => Compaction::new(levels, config, (level, level), std::slice::from_ref(table)),
    })
}

fn uses_sparse_values(levels: &Levels, table: &Table) -> bool {
    table.summary.values.keys().any(|id| levels.values.is_sparse(*id))
}

/// Pushes a span down to the last level, one compaction at a time.
#[derive(Debug)]
pub(super) struct Sweep {
    span: Span,
    /// Later writes are left alone, so that the sweep ends.
    last_seq: SeqNo,
    level: usize,
    resume_at: Cut,
}

impl Sweep {
    pub fn new(span: Span, levels: &Levels) -> Self {
        Self { resume_at: span.start.clone(), span, last_seq: levels.last_seq, level: 1 }
    }

    pub fn next(&mut self, levels: &Levels, config: &Config, now: Time) -> Option<Compaction> {
        let order = &config.order;
        let is_due = |table: &Arc<Table>| {
            table.summary.max_seq <= self.last_seq && table.span().overlaps(&self.span, order)
        };
        if levels.tables(0).iter().any(is_due) {
            return Some(Compaction::of_level0(levels, config));
        }
        while self.level < LEVEL_COUNT {
            let (level, rest) =
                (self.level, Span { start: self.resume_at.clone(), end: self.span.end.clone() });
            let tables = &levels.tables(level)[overlap(levels.tables(level), &rest, order)];
            let has_garbage = |table: &&Arc<Table>| {
                table.summary.reclaimable_bytes > 0
                    || table.summary.expiry.expired_bytes(now) > 0
                    || uses_sparse_values(levels, table)
            };
            let inputs = if level == LAST_LEVEL {
                tables.iter().find(has_garbage).map_or(&[][..], std::slice::from_ref)
            } else {
                &tables[..tables.len().min(SWEEP_INPUTS_MAX)]
            };
            if let Some(last) = inputs.last() {
                self.resume_at = last.span().end.clone();
                return Some(Compaction::new(
                    levels,
                    config,
                    (level, next_filled_level(levels, level)),
                    inputs,
                ));
            }
            (self.level, self.resume_at) = (level + 1, self.span.start.clone());
        }
        None
    }
}
