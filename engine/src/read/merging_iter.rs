//! Merges memtables and runs into one sequence of entries, every version included.
//!
//! There are few sources, so they are kept in a sorted list instead of a heap: while one source
//! leads, a step costs one comparison, and most comparisons are of integers. A move that stops for the disk has changed nothing, and can be
//! repeated.

use std::sync::Arc;

use crate::encoding::entry::{Entry, LookupKey, ReadPoint, SeqNo, Tag};
use crate::encoding::order::{Direction, Order, head};

use crate::encoding::span::Span;
use crate::files::{ReadResult, ReadTier};
use crate::memtable::{Memtable, MemtableCursor};
use crate::table::{Caching, TableCursor};
use crate::version::SortedRun;

enum Source {
    Memtable(MemtableCursor),
    Run(TableCursor),
}

impl Source {
    #[inline]
    fn key(&self) -> Option<(&[u8], Tag)> {
        match self {
            Self::Memtable(cursor) => cursor.entry().map(|entry| (entry.key, entry.tag)),
            Self::Run(cursor) => cursor.key(),
        }
    }

    fn seek(
        &mut self,
        lookup_key: LookupKey<'_>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<()> {
        match self {
            Self::Memtable(cursor) => cursor.seek(lookup_key, direction),
            Self::Run(cursor) => cursor.seek(lookup_key, direction, tier)?,
        }
        Ok(())
    }

    #[inline]
    fn step(&mut self, direction: Direction, tier: ReadTier) -> ReadResult<()> {
        match self {
            Self::Memtable(cursor) => cursor.step(direction),
            Self::Run(cursor) => cursor.step(direction, tier)?,
        }
        Ok(())
    }
}

/// A source that has range tombstones.
enum TombstoneSource {
    Memtable(Arc<Memtable>),
    Run(SortedRun),
}

impl TombstoneSource {
    #[inline]
    fn newest(&self, key: &[u8], point: ReadPoint, order: &Order) -> Option<SeqNo> {
        Some(match self {
            Self::Memtable(memtable) => {
                memtable.range_tombstones()?.newest(key, point.limit_like(memtable.base_seq))
            }
            Self::Run(run) => {
                run.find(key, order)?.properties.range_tombstones.newest(key, point.seq)
            }
        })
    }

    /// Whether it is known at a glance to have nothing newer than `seq`.
    #[inline]
    fn is_older_than(&self, seq: SeqNo) -> bool {
        matches!(self, Self::Run(run) if matches!(&*run.tables, [table] if table.properties.max_seq <= seq))
    }

    fn extent(&self, key: &[u8], point: ReadPoint, order: &Order) -> Option<Span> {
        match self {
            Self::Memtable(memtable) => {
                memtable.range_tombstones()?.extent(key, point.limit_like(memtable.base_seq))
            }
            Self::Run(run) => {
                run.find(key, order)?.properties.range_tombstones.extent(key, point.seq)
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Ranked {
    /// The first bytes of its key, inverted when going backward: of two that differ, the lower leads. It is
    /// stale for the leader, and 0 under a custom order.
    head: u128,
    source: usize,
}

pub(crate) struct MergingIter {
    order: Order,
    /// Newest first.
    sources: Vec<Source>,
    tombstone_sources: Vec<(usize, TombstoneSource)>,
    /// The sources that are at an entry, the leading one last.
    ranking: Vec<Ranked>,
    direction: Direction,
}

impl MergingIter {
    pub fn new<'a>(
        order: &Order,
        memtables: impl IntoIterator<Item = &'a Arc<Memtable>>,
        runs: impl IntoIterator<Item = &'a SortedRun>,
        caching: Caching,
    ) -> Self {
        let (memtables, runs) = (memtables.into_iter(), runs.into_iter());
        let capacity = 2 + runs.size_hint().1.unwrap_or(0);
        let (mut sources, mut tombstone_sources) = (Vec::with_capacity(capacity), Vec::new());
        for memtable in memtables {
            if memtable.range_tombstones().is_some() {
                tombstone_sources
                    .push((sources.len(), TombstoneSource::Memtable(Arc::clone(memtable))));
            }
            sources.push(Source::Memtable(MemtableCursor::new(Arc::clone(memtable))));
        }
        for run in runs {
            if run.has_range_tombstones {
                tombstone_sources.push((sources.len(), TombstoneSource::Run(run.clone())));
            }
            sources.push(Source::Run(TableCursor::new(Arc::clone(&run.tables), caching)));
        }
        Self {
            order: order.clone(),
            sources,
            tombstone_sources,
            ranking: Vec::with_capacity(capacity),
            direction: Direction::Forward,
        }
    }

    pub fn sources(&self) -> usize {
        self.sources.len()
    }

    pub fn set_caching(&mut self, caching: Caching) {
        for source in &mut self.sources {
            if let Source::Run(cursor) = source {
                cursor.set_caching(caching);
            }
        }
    }

    #[inline]
    fn leader(&self) -> Option<usize> {
        self.ranking.last().map(|ranked| ranked.source)
    }

    #[inline]
    pub fn key(&self) -> Option<(&[u8], Tag)> {
        self.sources[self.leader()?].key()
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        match &self.sources[self.leader()?] {
            Source::Memtable(cursor) => cursor.entry(),
            Source::Run(cursor) => cursor.entry(),
        }
    }

    /// Goes to the first entry from `lookup_key` on, or backward to the last one before it.
    pub fn seek(
        &mut self,
        lookup_key: LookupKey<'_>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<()> {
        self.direction = direction;
        self.ranking.clear();
        for source in 0..self.sources.len() {
            self.sources[source].seek(lookup_key, direction, tier)?;
            self.ranking.push(Ranked { head: 0, source });
            self.rank_leader();
        }
        Ok(())
    }

    #[inline]
    pub fn step(&mut self, tier: ReadTier) -> ReadResult<()> {
        if let Some(leader) = self.leader() {
            self.sources[leader].step(self.direction, tier)?;
            self.rank_leader();
        }
        Ok(())
    }

    /// Steps forward if a table leads and goes on leading, with a put that no range tombstone can hide.
    /// See [`TableCursor::step_to_put`].
    #[inline]
    pub fn step_to_put(&mut self, seq: SeqNo, end: &[u8]) -> Option<(usize, &[u8])> {
        if self.has_range_tombstones() || !self.order.is_bytewise() {
            return None;
        }
        let (leader, rival) = match self.ranking[..] {
            [] => return None,
            [leader] => (&mut self.sources[leader.source], end),
            [.., rival, leader] => {
                let [leader, rival] =
                    self.sources.get_disjoint_mut([leader.source, rival.source]).ok()?;
                (leader, rival.key()?.0)
            }
        };
        let Source::Run(cursor) = leader else { return None };
        cursor.step_to_put(seq, [rival, end])
    }

    /// Moves the leading source alone on to `lookup_key`, past entries that the caller does not want.
    pub fn skip_to(&mut self, lookup_key: LookupKey<'_>, tier: ReadTier) -> ReadResult<()> {
        if let Some(leader) = self.leader() {
            match &mut self.sources[leader] {
                Source::Memtable(cursor) => cursor.seek(lookup_key, self.direction),
                Source::Run(cursor) => cursor.skip_to(lookup_key, self.direction, tier)?,
            }
            self.rank_leader();
        }
        Ok(())
    }

    /// Moves the last source of the ranking to where it belongs.
    #[inline]
    fn rank_leader(&mut self) {
        let mut place = self.ranking.len() - 1;
        let source = self.ranking[place].source;
        let Some((key, tag)) = self.sources[source].key() else {
            return self.ranking.truncate(place);
        };
        let (ranking, is_forward) = (&mut self.ranking[..], self.direction == Direction::Forward);
        let head = match self.order.is_bytewise() {
            true => u128::from(head(key, 0)) << 64 | u128::from(head(key, 8)),
            false => 0,
        };
        let head = if is_forward { head } else { !head };
        while place > 0 && ranking[place - 1].head < head {
            ranking[place] = ranking[place - 1];
            place -= 1;
        }
        let lookup_key = LookupKey { key, seq: tag.seq() };
        while place > 0
            && ranking[place - 1].head == head
            && let Some((rival, tag)) = self.sources[ranking[place - 1].source].key()
            && self.order.precedes(rival, tag.seq(), lookup_key) == is_forward
        {
            ranking[place] = ranking[place - 1];
            place -= 1;
        }
        ranking[place] = Ranked { head, source };
    }

    /// The newest range tombstone over `key` that `point` sees, or `SeqNo::NONE`.
    #[inline(always)]
    pub fn range_deleted(&self, key: &[u8], point: ReadPoint) -> SeqNo {
        if self.has_range_tombstones() { self.newest_tombstone(key, point) } else { SeqNo::NONE }
    }

    #[inline]
    pub fn has_range_tombstones(&self) -> bool {
        !self.tombstone_sources.is_empty()
    }

    fn newest_tombstone(&self, key: &[u8], point: ReadPoint) -> SeqNo {
        self.tombstone_sources.iter().fold(SeqNo::NONE, |newest, (_, source)| {
            let found =
                (!source.is_older_than(newest)).then(|| source.newest(key, point, &self.order));
            found.flatten().map_or(newest, |seq| seq.max(newest))
        })
    }

    /// A span around the current key in which a newer source has deleted all that the leading one has.
    pub fn deleted_extent(&self, point: ReadPoint) -> Option<Span> {
        let (leader, (key, _)) = (self.leader()?, self.key()?);
        let mut newer = self.tombstone_sources.iter().take_while(|(source, _)| *source < leader);
        newer.find_map(|(_, source)| source.extent(key, point, &self.order))
    }
}
