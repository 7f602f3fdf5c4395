//! The dead keys that one move of a scan passes. They are looked up in the [`DeadRanges`], and added to
//! them if they were many.

use std::sync::Arc;

use crate::encoding::codec::replace;
use crate::encoding::entry::{Kind, ReadPoint, SeqNo};
use crate::encoding::order::Direction;
use crate::encoding::span::{KeyBound, Side, Span};
use crate::memtable::{Memtable, MemtableCursor};
use crate::version::dead_ranges::{DeadRange, DeadRanges};
use crate::version::super_version::SuperVersion;

/// A trail begins, and the runs are first asked, after this many steps. Most moves take fewer.
const STEPS_BEFORE_ASKING: u64 = 3;
const STEPS_BETWEEN_ASKING: u64 = 8;
/// A jump costs about as much as this many steps.
const STEPS_PER_JUMP: u64 = 4;
/// A trail is worth a note from the first of these lengths. At the second it is noted even if it goes
/// on, while the writes since the scan began are still few enough to check.
const NOTED_STEPS: std::ops::Range<u64> = 12..4096;
/// A trail that goes on from a run is noted sooner, since scans evidently come back to it.
const EXTENDING_STEPS_MIN: u64 = 4;
/// How many of those writes are checked for a step of the trail. All of them take about 0.2 ms.
const WRITES_PER_STEP: u64 = 4;
const WRITES_MIN: u64 = 256;

/// What the scan reads.
#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub tree: &'a SuperVersion,
    pub point: ReadPoint,
    pub direction: Direction,
}

impl Walk<'_> {
    /// A read point may lie in a memtable that is newer than the super version, which then ends sooner.
    fn held_point(self) -> ReadPoint {
        ReadPoint { seq: self.point.seq.min(self.tree.active.last_seq()), ..self.point }
    }

    /// The side of a key that the scan reaches first, or else the other.
    fn side(self, is_far: bool) -> Side {
        if (self.direction == Direction::Forward) == is_far { Side::After } else { Side::Before }
    }

    /// The near side of the first key from `cut` on that the scan's transaction has written.
    fn next_own_key(self, memtable: &Arc<Memtable>, cut: &KeyBound) -> Option<KeyBound> {
        let mut cursor = MemtableCursor::new(Arc::clone(memtable));
        cursor.seek(cut.lookup_key(), self.direction);
        Some(KeyBound { key: cursor.entry()?.key.into(), side: self.side(false) })
    }

    fn precedes(self, a: &KeyBound, b: &KeyBound) -> bool {
        let ordering = self.tree.order().compare_bounds(a, b);
        if self.direction == Direction::Forward { ordering.is_lt() } else { ordering.is_gt() }
    }
}

#[derive(Debug)]
pub(super) struct Trail {
    /// The runs of the scan's snapshot or transaction.
    own_runs: Option<Arc<DeadRanges>>,
    /// The steps since the move began or last jumped.
    walked: u64,
    has_jumped: bool,
    /// Every key between these two is dead.
    start: Option<KeyBound>,
    edge: KeyBound,
    /// The steps since `start`.
    steps: u64,
}

impl Trail {
    pub fn new(own_runs: Option<Arc<DeadRanges>>) -> Self {
        Self {
            own_runs,
            walked: 0,
            has_jumped: false,
            start: None,
            edge: KeyBound::before([]),
            steps: 0,
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.walked, self.has_jumped, self.start, self.steps) = (0, false, None, 0);
    }

    /// Notes a step at `key`, all keys before which were dead. `is_dead` says that it is known to be
    /// dead too. Returns where the scan can jump to, if a run holds the key.
    #[inline]
    pub fn step(&mut self, key: &[u8], is_dead: bool, walk: Walk<'_>) -> Option<KeyBound> {
        self.walked += 1;
        if self.walked < STEPS_BEFORE_ASKING && !self.has_jumped {
            None
        } else {
            self.extend(key, is_dead, walk)
        }
    }

    fn extend(&mut self, key: &[u8], is_dead: bool, walk: Walk<'_>) -> Option<KeyBound> {
        self.start.get_or_insert_with(|| KeyBound { key: key.into(), side: walk.side(false) });
        replace(&mut self.edge.key, key);
        (self.edge.side, self.steps) = (walk.side(is_dead), self.steps + 1);
        let target = (self.walked % STEPS_BETWEEN_ASKING == STEPS_BEFORE_ASKING)
            .then(|| self.reach(walk))
            .flatten();
        let Some(target) = target else {
            if self.steps >= NOTED_STEPS.end {
                self.note(walk);
                (self.start, self.steps) = (Some(self.edge.clone()), 0);
            }
            return None;
        };
        // A run is not noted again, unless it is one of several with holes between them.
        if self.steps >= NOTED_STEPS.start || !self.has_jumped {
            self.note(walk);
            (self.start, self.steps) = (Some(target.clone()), 0);
        } else {
            self.steps += STEPS_PER_JUMP;
        }
        (self.edge, self.walked, self.has_jumped) = (target.clone(), 0, true);
        Some(target)
    }

    fn reach(&self, walk: Walk<'_>) -> Option<KeyBound> {
        let reach = |runs: &DeadRanges| {
            runs.reach(&self.edge.key, walk.direction, (walk.held_point(), walk.tree.filterings))
        };
        self.own_runs.as_deref().and_then(reach).or_else(|| {
            let target = reach(&walk.tree.dead_ranges)?;
            let own_key =
                walk.tree.uncommitted.as_ref().and_then(|own| walk.next_own_key(own, &self.edge));
            let target = own_key.filter(|key| walk.precedes(key, &target)).unwrap_or(target);
            walk.precedes(&self.edge, &target).then_some(target)
        })
    }

    /// Ends the move.
    #[inline]
    pub fn finish(&mut self, walk: Walk<'_>) {
        if self.walked > 0 || self.has_jumped {
            self.note(walk);
            self.clear();
        }
    }

    fn note(&self, walk: Walk<'_>) {
        let least = if self.has_jumped { EXTENDING_STEPS_MIN } else { NOTED_STEPS.start };
        let Some(start) = self.start.as_ref().filter(|_| self.steps >= least) else { return };
        let (tree, point, order) = (walk.tree, walk.held_point(), walk.tree.order());
        let span = Span {
            start: order.earlier(start, &self.edge).clone(),
            end: order.later(start, &self.edge).clone(),
        };
        let run = DeadRange { since: point, filterings: tree.filterings, steps: self.steps };
        if let Some(own) = &self.own_runs {
            own.note(&span, run, &tree.env, |last_write| {
                (last_write == point.own_seq).then(Vec::new)
            });
        }
        let has_own_writes = tree.uncommitted.as_ref().is_some_and(|own| {
            walk.next_own_key(own, start).is_some_and(|key| walk.precedes(&key, &self.edge))
                || own.range_tombstones().is_some_and(|tombstones| tombstones.overlaps(&span))
        });
        if has_own_writes {
            return;
        }
        let run = DeadRange { since: ReadPoint::new(point.seq, point.now), ..run };
        tree.dead_ranges.note(&span, run, &tree.env, |last_write| {
            let memtables =
                || tree.memtables().filter(|memtable| memtable.base_seq < SeqNo::UNCOMMITTED);
            let are_in_memtables =
                memtables().last()?.base_seq <= point.seq && last_write <= tree.active.last_seq();
            let are_few = last_write.0.saturating_sub(point.seq.0)
                <= WRITES_MIN + WRITES_PER_STEP * self.steps;
            let writes = memtables().flat_map(|memtable| memtable.newer_than(point.seq));
            let revived = writes
                .filter(|entry| !entry.tag.is(Kind::Delete) && span.contains(entry.key, order));
            (are_in_memtables && are_few).then(|| revived.map(|entry| entry.key).collect())
        });
    }
}
