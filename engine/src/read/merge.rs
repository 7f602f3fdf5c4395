//! Merges memtables and runs into one sequence of entries, every version included.
//!
//! There are few sources, so they are kept in a sorted list instead of a heap: while one source
//! leads, a step costs one comparison. A move that stops can be repeated.

use std::sync::Arc;

use crate::encoding::entry::{Entry, Moment, Probe, SeqNo, Tag};
use crate::encoding::order::{Direction, Order};
use crate::encoding::range_deletes::RangeDeletes;
use crate::encoding::span::Span;
use crate::levels::Run;
use crate::memtable::{Memtable, MemtableCursor};
use crate::store::{Access, Step};
use crate::table::{Caching, TableCursor};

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

    fn seek(&mut self, probe: Probe<'_>, direction: Direction, access: Access) -> Step<()> {
        match self {
            Self::Memtable(cursor) => cursor.seek(probe, direction),
            Self::Run(cursor) => cursor.seek(probe, direction, access)?,
        }
        Ok(())
    }

    #[inline]
    fn step(&mut self, direction: Direction, access: Access) -> Step<()> {
        match self {
            Self::Memtable(cursor) => cursor.step(direction),
            Self::Run(cursor) => cursor.step(direction, access)?,
        }
        Ok(())
    }
}

/// A source that has range deletes.
enum Deleter {
    Memtable(Arc<Memtable>),
    Run(Run),
}

impl Deleter {
    /// Shows `ask` the deletes around `key`, with the newest of them that `moment` sees.
    fn at<T>(
        &self,
        key: &[u8],
        moment: Moment,
        order: &Order,
        ask: impl FnOnce(&RangeDeletes, SeqNo) -> T,
    ) -> Option<T> {
        let ask = |deletes: &RangeDeletes, limit| ask(deletes, deletes.newest(key, limit));
        match self {
            Self::Memtable(memtable) => memtable
                .range_deletes()
                .map(|deletes| ask(&deletes, moment.limit_like(memtable.base_seq))),
            Self::Run(run) => {
                run.find(key, order).map(|table| ask(&table.summary.range_deletes, moment.seq))
            }
        }
    }
}

pub(crate) struct Merge {
    order: Order,
    /// Newest first.
    sources: Vec<Source>,
    deleters: Vec<(usize, Deleter)>,
    /// The sources that are at an entry, the leading one last.
    ranking: Vec<usize>,
    direction: Direction,
}

impl Merge {
    pub fn new<'a>(
        order: &Order,
        memtables: impl IntoIterator<Item = &'a Arc<Memtable>>,
        runs: impl IntoIterator<Item = &'a Run>,
        caching: Caching,
    ) -> Self {
        let (memtables, runs) = (memtables.into_iter(), runs.into_iter());
        let capacity = 2 + runs.size_hint().1.unwrap_or(0);
        let (mut sources, mut deleters) = (Vec::with_capacity(capacity), Vec::new());
        for memtable in memtables {
            if memtable.range_deletes().is_some() {
                deleters.push((sources.len(), Deleter::Memtable(Arc::clone(memtable))));
            }
            sources.push(Source::Memtable(MemtableCursor::new(Arc::clone(memtable))));
        }
        for run in runs {
            if run.has_range_deletes {
                deleters.push((sources.len(), Deleter::Run(run.clone())));
            }
            sources.push(Source::Run(TableCursor::new(Arc::clone(&run.tables), caching)));
        }
        Self {
            order: order.clone(),
            sources,
            deleters,
            ranking: Vec::with_capacity(capacity),
            direction: Direction::Forward,
        }
    }

    pub fn set_caching(&mut self, caching: Caching) {
        for source in &mut self.sources {
            if let Source::Run(cursor) = source {
                cursor.set_caching(caching);
            }
        }
    }

    #[inline]
    pub fn key(&self) -> Option<(&[u8], Tag)> {
        self.sources[*self.ranking.last()?].key()
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        match &self.sources[*self.ranking.last()?] {
            Source::Memtable(cursor) => cursor.entry(),
            Source::Run(cursor) => cursor.entry(),
        }
    }

    /// Goes to the first entry from `probe` on, or backward to the last one before it.
    pub fn seek(&mut self, probe: Probe<'_>, direction: Direction, access: Access) -> Step<()> {
        self.direction = direction;
        self.ranking.clear();
        for source in 0..self.sources.len() {
            self.sources[source].seek(probe, direction, access)?;
            self.ranking.push(source);
            self.rank_leader();
        }
        Ok(())
    }

    #[inline]
    pub fn step(&mut self, access: Access) -> Step<()> {
        if let Some(&leader) = self.ranking.last() {
            self.sources[leader].step(self.direction, access)?;
            self.rank_leader();
        }
        Ok(())
    }

    /// Steps forward if a table leads and goes on leading, with a put that no range delete can hide.
    /// See [`TableCursor::step_to_put`].
    #[inline]
    pub fn step_to_put(&mut self, seq: SeqNo, end: &[u8]) -> Option<(usize, &[u8])> {
        if !self.deleters.is_empty() || !self.order.is_bytewise() {
            return None;
        }
        let (leader, rival) = match self.ranking[..] {
            [] => return None,
            [leader] => (&mut self.sources[leader], end),
            [.., rival, leader] => {
                let [leader, rival] = self.sources.get_disjoint_mut([leader, rival]).ok()?;
                (leader, rival.key()?.0)
            }
        };
        let Source::Run(cursor) = leader else { return None };
        cursor.step_to_put(seq, [rival, end])
    }

    /// Moves the leading source alone on to `probe`, past entries that the caller does not want.
    pub fn skip_to(&mut self, probe: Probe<'_>, access: Access) -> Step<()> {
        if let Some(&leader) = self.ranking.last() {
            match &mut self.sources[leader] {
                Source::Memtable(cursor) => cursor.seek(probe, self.direction),
                Source::Run(cursor) => cursor.skip_to(probe, self.direction, access)?,
            }
            self.rank_leader();
        }
        Ok(())
    }

    /// Moves the last source of the ranking to where it belongs.
    #[inline]
    fn rank_leader(&mut self) {
        let mut place = self.ranking.len() - 1;
        let leader = self.ranking[place];
        let Some((key, tag)) = self.sources[leader].key() else {
            return self.ranking.truncate(place);
        };
        let probe = Probe { key, seq: tag.seq() };
        while place > 0
            && let Some((rival, tag)) = self.sources[self.ranking[place - 1]].key()
            && self.order.precedes(rival, tag.seq(), probe)
                == (self.direction == Direction::Forward)
        {
            self.ranking[place] = self.ranking[place - 1];
            place -= 1;
        }
        self.ranking[place] = leader;
    }

    /// The newest range delete of `key` that `moment` sees, or `SeqNo::NONE`.
    #[inline]
    pub fn range_deleted(&self, key: &[u8], moment: Moment) -> SeqNo {
        let newest = |(_, deleter): &(usize, Deleter)| {
            deleter.at(key, moment, &self.order, |_, newest| newest)
        };
        self.deleters.iter().filter_map(newest).max().unwrap_or_default()
    }

    /// A span around the current key in which a newer source has deleted all that the leading one has.
    pub fn deleted_extent(&self, moment: Moment) -> Option<Span> {
        let (leader, (key, _)) = (*self.ranking.last()?, self.key()?);
        self.deleters.iter().take_while(|(source, _)| *source < leader).find_map(|(_, deleter)| {
            let extent = |deletes: &RangeDeletes, newest| {
                (newest != SeqNo::NONE).then(|| deletes.extent(key))
            };
            deleter.at(key, moment, &self.order, extent).flatten().flatten()
        })
    }
}
