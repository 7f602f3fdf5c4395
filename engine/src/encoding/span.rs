//! Key ranges ([`Span`]) and their bounds ([`KeyBound`]).

use std::cmp::Ordering;
use std::ops::Bound;

use super::buffer::Buffer;
use super::codec::{Decoded, Decoder, Malformed, put_bytes};
use super::entry::{LookupKey, SeqNo};
use super::key::{KeyspaceId, UserBounds};
use super::order::Order;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Before,
    After,
}

/// A bound just before or just after a key. A key alone could not express both an inclusive and an
/// exclusive bound, because a custom order has no "next key".
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyBound {
    pub key: Buffer,
    pub side: Side,
}

/// A [`KeyBound`] that borrows its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyBoundRef<'a> {
    pub key: &'a [u8],
    pub side: Side,
}

impl<'a> KeyBoundRef<'a> {
    #[inline]
    pub fn before(key: &'a [u8]) -> Self {
        Self { key, side: Side::Before }
    }

    #[inline]
    pub fn compare(self, other: Self, order: &Order) -> Ordering {
        order.compare(self.key, other.key).then(self.side.cmp(&other.side))
    }

    pub fn to_owned(self) -> KeyBound {
        KeyBound { key: self.key.into(), side: self.side }
    }

    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        match input.u8()? {
            0 => Ok(Self::before(input.bytes()?)),
            1 => Ok(Self { key: input.bytes()?, side: Side::After }),
            _ => Err(Malformed("unknown kind of bound")),
        }
    }
}

impl KeyBound {
    #[inline]
    pub fn borrowed(&self) -> KeyBoundRef<'_> {
        KeyBoundRef { key: &self.key, side: self.side }
    }

    pub fn before(key: impl Into<Vec<u8>>) -> Self {
        Self { key: Buffer::from(key), side: Side::Before }
    }

    pub fn after(key: impl Into<Vec<u8>>) -> Self {
        Self { key: Buffer::from(key), side: Side::After }
    }

    #[inline]
    pub fn lookup_key(&self) -> LookupKey<'_> {
        match self.side {
            Side::Before => LookupKey::before(&self.key),
            Side::After => LookupKey::after(&self.key),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.side as u8);
        put_bytes(out, &self.key);
    }

    pub fn decode(input: &mut Decoder<'_>) -> Decoded<Self> {
        KeyBoundRef::decode(input).map(KeyBoundRef::to_owned)
    }
}

/// The keys between two bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: KeyBound,
    pub end: KeyBound,
}

impl Span {
    /// Every key of every keyspace.
    pub fn everything() -> Self {
        Self { start: KeyBound::before([]), end: KeyBound::before([0xFF]) }
    }

    /// One key alone.
    pub fn point(key: &[u8]) -> Self {
        Self { start: KeyBound::before(key), end: KeyBound::after(key) }
    }

    pub fn is_empty(&self, order: &Order) -> bool {
        order.compare_bounds(&self.start, &self.end).is_ge()
    }

    /// Whether it ends no later than the keys that begin with `prefix`, in bytewise order.
    pub fn ends_within(&self, prefix: &[u8]) -> bool {
        prefix_end(prefix)
            .is_none_or(|end| *self.end.key < end || self.end == KeyBound::before(end))
    }

    pub fn contains(&self, key: &[u8], order: &Order) -> bool {
        !order.is_before(key, &self.start) && order.is_before(key, &self.end)
    }

    pub fn overlaps(&self, other: &Self, order: &Order) -> bool {
        let (start, end) =
            (order.later(&self.start, &other.start), order.earlier(&self.end, &other.end));
        order.compare_bounds(start, end).is_lt()
    }

    pub fn widen(&mut self, other: Self, order: &Order) {
        if order.compare_bounds(&other.start, &self.start).is_lt() {
            self.start = other.start;
        }
        if order.compare_bounds(&other.end, &self.end).is_gt() {
            self.end = other.end;
        }
    }

    /// The smallest span that holds all of `spans`.
    pub fn hull<'a>(spans: impl IntoIterator<Item = &'a Self>, order: &Order) -> Option<Self> {
        let bounds = spans.into_iter().map(|span| (&span.start, &span.end));
        let (start, end) =
            bounds.reduce(|a, b| (order.earlier(a.0, b.0), order.later(a.1, b.1)))?;
        Some(Self { start: start.clone(), end: end.clone() })
    }
}

impl Order {
    /// Whether `key` lies before `bound`.
    #[inline]
    pub fn is_before(&self, key: &[u8], bound: &KeyBound) -> bool {
        self.precedes(key, SeqNo::FIRST, bound.lookup_key())
    }

    pub fn compare_bounds(&self, a: &KeyBound, b: &KeyBound) -> Ordering {
        a.borrowed().compare(b.borrowed(), self)
    }

    pub fn earlier<'a>(&self, a: &'a KeyBound, b: &'a KeyBound) -> &'a KeyBound {
        if self.compare_bounds(a, b).is_le() { a } else { b }
    }

    pub fn later<'a>(&self, a: &'a KeyBound, b: &'a KeyBound) -> &'a KeyBound {
        if self.compare_bounds(a, b).is_ge() { a } else { b }
    }
}

/// The lowest key after all that begin with `prefix`, in bytewise order, if there is one.
pub(crate) fn prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte < 0xFF)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

impl KeyspaceId {
    pub fn everything(self) -> Span {
        self.span((Bound::Unbounded, Bound::Unbounded))
    }

    /// The keys that begin with `prefix`, in bytewise order.
    pub fn prefixed(self, prefix: &[u8]) -> Span {
        let end = prefix_end(prefix);
        self.span((
            Bound::Included(prefix),
            end.as_deref().map_or(Bound::Unbounded, Bound::Excluded),
        ))
    }

    /// The part of this keyspace between two bounds.
    pub fn span(self, (start, end): UserBounds<'_>) -> Span {
        let start = match start {
            Bound::Included(key) => KeyBound::before(self.key(key)),
            Bound::Excluded(key) => KeyBound::after(self.key(key)),
            Bound::Unbounded => KeyBound::before(&*self.fences()[0]),
        };
        let end = match end {
            Bound::Included(key) => KeyBound::after(self.key(key)),
            Bound::Excluded(key) => KeyBound::before(self.key(key)),
            Bound::Unbounded => KeyBound::before(&*self.fences()[1]),
        };
        Span { start, end }
    }
}
