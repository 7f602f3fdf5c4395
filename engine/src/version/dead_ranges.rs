//! Remembers ranges of dead keys, so that scans need not walk them again.
//!
//! A queue leaves tombstones before its head, and every pop would pass them all. So a scan notes the
//! ranges that it walks, and later scans jump over them, in either direction.
//!
//! Invariants:
//! - A range holds no live key at its read point or at any later one. The writer cuts each key that it
//!   puts out of the ranges before readers can see that put.
//! - Neighbours join only if they are about equally long. So a queue has O(log n) ranges, and a reader
//!   that is a little behind the newest can still use the others.
//! - When the ranges outgrow their share of the cache, the shorter half is forgotten.
//!
//! A database has one set of ranges for its committed state. Each snapshot and transaction has another,
//! for what only it sees.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::Charge;
use crate::encoding::entry::{Entry, Kind, ReadPoint, SeqNo};
use crate::encoding::order::{Direction, Order};
use crate::encoding::span::{KeyBound, Span};
use crate::encoding::span_map::SpanMap;
use crate::files::Env;

/// The ranges may take this part of the cache.
const CACHE_DIVISOR: usize = 8;
/// One jump passes this many neighbours at most.
const CHAINED_RANGES_MAX: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeadRange {
    /// The earliest read point at which it is known to be dead.
    pub since: ReadPoint,
    /// The same of [`SuperVersion::filterings`](super::super_version::SuperVersion::filterings).
    pub filterings: u64,
    /// About how many steps a scan would take in it.
    pub steps: u64,
}

impl DeadRange {
    fn is_dead_at(&self, (point, filterings): (ReadPoint, u64)) -> bool {
        self.filterings <= filterings
            && self.since.seq <= point.seq
            && self.since.now <= point.now
            && self.since.own_seq <= point.own_seq
    }

    fn joined(self, Self { since, filterings, steps }: Self) -> Self {
        let ReadPoint { seq, now, own_seq } = self.since;
        let since = ReadPoint {
            seq: seq.max(since.seq),
            now: now.max(since.now),
            own_seq: own_seq.max(since.own_seq),
        };
        Self { since, filterings: self.filterings.max(filterings), steps: self.steps + steps }
    }
}

#[derive(Debug)]
struct State {
    ranges: SpanMap<DeadRange>,
    /// The last write that has been cut out of the ranges.
    last_write: SeqNo,
    charge: Option<Charge>,
}

impl State {
    /// Removes `span` from the ranges. Returns the steps of those that it held whole.
    fn cut_out(&mut self, span: &Span, order: &Order) -> u64 {
        let mut steps = 0;
        while let Some((old, range)) = self.ranges.take_overlapping(span) {
            let parts = [
                Span { start: old.start, end: span.start.clone() },
                Span { start: span.end.clone(), end: old.end },
            ];
            steps += if parts.iter().all(|part| part.is_empty(order)) { range.steps } else { 0 };
            parts.into_iter().for_each(|part| self.ranges.insert(part, range));
        }
        steps
    }

    fn revive(&mut self, key: &[u8], order: &Order) {
        if self.ranges.get(key).is_some() {
            self.cut_out(&Span::point(key), order);
        }
    }

    fn insert(&mut self, mut span: Span, mut range: DeadRange, order: &Order) {
        range.steps += self.cut_out(&span, order);
        loop {
            let before = self
                .ranges
                .before(span.start.borrowed())
                .next()
                .filter(|(other, _)| other.end == span.start);
            let after = self
                .ranges
                .after(span.end.borrowed())
                .next()
                .filter(|(other, _)| other.start == span.end);
            let joins =
                before.into_iter().chain(after).find(|(_, other)| other.steps <= 2 * range.steps);
            let end = joins.map(|(other, _)| other.end.clone());
            let Some((other_span, other)) = end.and_then(|end| self.ranges.remove(end.borrowed()))
            else {
                break;
            };
            span.widen(other_span, order);
            range = range.joined(other);
        }
        self.ranges.insert(span, range);
    }

    fn fit(&mut self, env: &Env) {
        while self.ranges.memory_bytes() > env.config.cache_bytes / CACHE_DIVISOR {
            let mut steps = Vec::from_iter(self.ranges.iter().map(|(_, range)| range.steps));
            let median = *steps.select_nth_unstable(self.ranges.len() / 2).1;
            // Halving the rest lets ranges go in time whose tombstones compaction has removed.
            self.ranges.retain(|range| {
                let is_long = range.steps > median;
                range.steps /= 2;
                is_long
            });
        }
        self.charge = Some(env.cache.charge(self.ranges.memory_bytes()));
    }
}

#[derive(Debug)]
pub(crate) struct DeadRanges(Mutex<State>);

impl DeadRanges {
    pub fn new(order: &Order, last_write: SeqNo) -> Arc<Self> {
        Self(Mutex::new(State { ranges: SpanMap::new(order), last_write, charge: None })).into()
    }

    /// Takes in the writes up to `last_write`. They must be in the memtable, and not yet visible.
    #[inline(always)]
    pub fn note_writes<'a>(
        &self,
        writes: impl Iterator<Item = Entry<'a>>,
        last_write: SeqNo,
        env: &Env,
    ) {
        let mut state = self.0.lock();
        state.last_write = last_write;
        let ranges = state.ranges.len();
        if !state.ranges.is_empty() {
            writes
                .filter(|entry| !entry.tag.is(Kind::Delete))
                .for_each(|entry| state.revive(entry.key, &env.config.order));
            if state.ranges.len() != ranges {
                state.fit(env);
            }
        }
    }

    /// Forgets every range, for a write at `seq` that bypasses the memtable.
    pub fn clear(&self, seq: SeqNo, order: &Order) {
        *self.0.lock() = State { ranges: SpanMap::new(order), last_write: seq, charge: None };
    }

    /// Adds a range. Given the last write that the ranges have taken in, `revived` must give the keys in it
    /// that were written after its read point, or `None` if it cannot tell.
    pub fn note<'a>(
        &self,
        span: &Span,
        range: DeadRange,
        env: &Env,
        revived: impl FnOnce(SeqNo) -> Option<Vec<&'a [u8]>>,
    ) {
        let (mut state, order) = (self.0.lock(), &env.config.order);
        let Some(revived) = revived(state.last_write) else { return };
        // If the comparator panics, no range is left that may hold a live key.
        let ranges = std::mem::replace(&mut state.ranges, SpanMap::new(order));
        let mut changed = State { ranges, last_write: state.last_write, charge: None };
        changed.insert(span.clone(), range, order);
        revived.into_iter().for_each(|key| changed.revive(key, order));
        changed.fit(env);
        *state = changed;
    }

    /// How far the keys from `key` on are known to be dead at `point`, if `key` is.
    pub fn reach(
        &self,
        key: &[u8],
        direction: Direction,
        point: (ReadPoint, u64),
    ) -> Option<KeyBound> {
        let ranges = &self.0.lock().ranges;
        let (mut last, _) = ranges.get(key).filter(|(_, range)| range.is_dead_at(point))?;
        let rest: &mut dyn Iterator<Item = _> = match direction {
            Direction::Forward => &mut ranges.after(last.end.borrowed()),
            Direction::Backward => &mut ranges.before(last.start.borrowed()),
        };
        for (span, range) in rest.take(CHAINED_RANGES_MAX) {
            if !(span.start == last.end || span.end == last.start) || !range.is_dead_at(point) {
                break;
            }
            last = span;
        }
        Some(if direction == Direction::Forward { &last.end } else { &last.start }.clone())
    }
}
