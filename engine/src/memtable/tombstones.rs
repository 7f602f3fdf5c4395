//! The range tombstones of a memtable.
//!
//! A range delete records only what it changes. Where no earlier one lies, it becomes a fragment. Where
//! one does, the only keys alive are those written since, and each of them gets a point delete. So
//! fragments never overlap, and n range deletes take O(n log n) however they nest.

use crate::encoding::buffer::Buffer;
use crate::encoding::entry::SeqNo;
use crate::encoding::order::Order;
use crate::encoding::range_tombstones::RangeTombstones;
use crate::encoding::span::Span;
use crate::encoding::span_map::SpanMap;

#[derive(Debug)]
pub(crate) struct MemtableTombstones {
    order: Order,
    fragments: SpanMap<SeqNo>,
    /// The union of the fragments, so that a delete need not walk those that it covers.
    covered: SpanMap<()>,
    /// The keys under a fragment that have been written since they were last deleted.
    revived: SpanMap<()>,
}

impl MemtableTombstones {
    pub(super) fn new(order: &Order) -> Self {
        let (fragments, covered, revived) =
            (SpanMap::new(order), SpanMap::new(order), SpanMap::new(order));
        Self { order: order.clone(), fragments, covered, revived }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.fragments.memory_bytes() + self.covered.memory_bytes() + self.revived.memory_bytes()
    }

    /// Notes a put or a merge.
    pub(super) fn note_write(&mut self, key: &[u8]) {
        if self.covered.get(key).is_some() && self.revived.get(key).is_none() {
            self.revived.insert(Span::point(key), ());
        }
    }

    /// Adds fragments for the parts of `span` that have none, and appends those parts to `added`.
    pub(super) fn cover(&mut self, span: &Span, seq: SeqNo, added: &mut Vec<Span>) {
        if span.is_empty(&self.order) {
            return;
        }
        let (mut union, mut from) = (span.clone(), span.start.clone());
        let mut fill = |gap: Span| {
            if !gap.is_empty(&self.order) {
                added.push(gap.clone());
                self.fragments.insert(gap, seq);
            }
        };
        while let Some((old, ())) = self.covered.take_touching(span) {
            fill(Span {
                start: std::mem::replace(&mut from, old.end.clone()),
                end: old.start.clone(),
            });
            union.widen(old, &self.order);
        }
        fill(Span { start: from, end: span.end.clone() });
        self.covered.insert(union, ());
    }

    /// A key in `span` that a range delete must give a point delete, if one is left.
    pub(super) fn take_revived(&mut self, span: &Span) -> Option<Buffer> {
        self.revived.take_overlapping(span).map(|(point, ())| point.start.key)
    }

    /// How many steps deleting `span` would take, counting no further than `limit`.
    pub fn steps_to_delete(&self, span: &Span, limit: usize) -> usize {
        self.covered.overlapping(span).chain(self.revived.overlapping(span)).take(limit).count()
    }

    /// The most steps that any range deletes can take together.
    #[inline]
    pub fn steps_max(&self) -> usize {
        self.covered.len() + self.revived.len()
    }

    /// The tombstone over `key` if it is no newer than `limit`, or else `SeqNo::NONE`.
    #[inline]
    pub fn newest(&self, key: &[u8], limit: SeqNo) -> SeqNo {
        self.fragments.get(key).map(|(_, seq)| *seq).filter(|seq| *seq <= limit).unwrap_or_default()
    }

    /// The newest tombstone over any key in `span`, or `SeqNo::NONE`.
    pub fn newest_in(&self, span: &Span) -> SeqNo {
        self.fragments.overlapping(span).map(|(_, seq)| *seq).max().unwrap_or_default()
    }

    pub fn overlaps(&self, span: &Span) -> bool {
        self.covered.overlapping(span).next().is_some()
    }

    /// The fragment over `key`, if it is no newer than `limit`.
    pub fn extent(&self, key: &[u8], limit: SeqNo) -> Option<Span> {
        self.fragments.get(key).filter(|(_, seq)| **seq <= limit).map(|(span, _)| span.clone())
    }

    /// The first fragment after `span`, or of all.
    pub fn fragment_after(&self, span: Option<&Span>) -> Option<(Span, SeqNo)> {
        let next = span.map_or_else(
            || self.fragments.iter().next(),
            |span| self.fragments.after(span.end.borrowed()).next(),
        );
        next.map(|(span, seq)| (span.clone(), *seq))
    }

    pub fn to_table_form(&self) -> RangeTombstones {
        let mut stored = RangeTombstones::new(self.order.clone());
        self.fragments.iter().for_each(|(span, seq)| stored.push(span, *seq));
        stored
    }
}
