//! Keys of the tree, and their order.
//!
//! A tree key is a keyspace's prefix followed by the user's key. The prefix encodes a number:
//! one byte below 0xF0, otherwise `0xF0 + n` and `n` big-endian bytes. Keyspace `k` has the number
//! `2k + 1`. The even numbers hold no keys: they are fences, which bound a keyspace under any
//! comparator.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Bound, Deref};
use std::sync::Arc;

use super::codec::{Decoded, Decoder, Malformed, put_bytes};
use super::entry::{Probe, SeqNo};

/// A custom order of keys. See [`Options::comparator`](crate::Options::comparator).
///
/// It must be a total order that calls only identical keys equal, and must never change under
/// one name.
pub trait Comparator: Send + Sync + 'static {
    /// The name stored with the database. Opening it under another name is refused.
    fn name(&self) -> &str;

    /// Orders two keys.
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyspaceId(pub u64);

impl KeyspaceId {
    /// The engine's own list of keyspaces, which is always in bytewise order.
    pub const CATALOG: Self = Self(0);
    pub const DEFAULT: Self = Self(1);

    #[inline]
    pub fn prefix(self) -> Prefix {
        Prefix::new(2 * self.0 + 1)
    }

    pub fn key(self, user_key: &[u8]) -> Vec<u8> {
        [&self.prefix(), user_key].concat()
    }

    /// `None` for bytes that are no tree key.
    pub fn of(key: &[u8]) -> Option<Self> {
        let (prefix, _) = split_key(key);
        let digits = if prefix.len() == 1 { prefix } else { prefix.get(1..)? };
        let number = digits.iter().fold(0, |number, &digit| number << 8 | u64::from(digit));
        Some(Self(number / 2)).filter(|id| id.0 < 1 << 48 && *id.prefix() == *prefix)
    }

    pub fn everything(self) -> Span {
        self.span((Bound::Unbounded, Bound::Unbounded))
    }

    /// The keys that begin with `prefix`, in bytewise order.
    pub fn prefixed(self, prefix: &[u8]) -> Span {
        let last = prefix.iter().rposition(|byte| *byte < 0xFF);
        let end = last.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        self.span((
            Bound::Included(prefix),
            end.as_deref().map_or(Bound::Unbounded, Bound::Excluded),
        ))
    }

    /// The part of this keyspace between two bounds.
    pub fn span(self, (start, end): UserBounds<'_>) -> Span {
        let start = match start {
            Bound::Included(key) => Cut::before(self.key(key)),
            Bound::Excluded(key) => Cut::after(self.key(key)),
            Bound::Unbounded => Cut::before(&*Prefix::new(2 * self.0)),
        };
        let end = match end {
            Bound::Included(key) => Cut::after(self.key(key)),
            Bound::Excluded(key) => Cut::before(self.key(key)),
            Bound::Unbounded => Cut::before(&*Prefix::new(2 * self.0 + 2)),
        };
        Span { start, end }
    }
}

pub(crate) type UserBounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

#[derive(Clone, Copy)]
pub(crate) struct Prefix([u8; 9]);

impl Prefix {
    const LONG: u8 = 0xF0;

    #[inline]
    fn new(number: u64) -> Self {
        let mut bytes = [number as u8; 9];
        if number >= u64::from(Self::LONG) {
            let len = 8 - number.leading_zeros() as usize / 8;
            bytes[0] = Self::LONG + len as u8;
            bytes[1..=len].copy_from_slice(&number.to_be_bytes()[8 - len..]);
        }
        Self(bytes)
    }
}

impl Deref for Prefix {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        split_key(&self.0).0
    }
}

/// Splits a tree key into its prefix and the user's key.
#[inline]
pub(crate) fn split_key(key: &[u8]) -> (&[u8], &[u8]) {
    let len = key.first().map_or(0, |first| 1 + usize::from(first.saturating_sub(Prefix::LONG)));
    key.split_at(len.min(key.len()))
}

/// Calls `use_key` with a tree key that is built on the stack if it is short.
#[inline]
pub(crate) fn with_key<T>(
    keyspace: KeyspaceId,
    user_key: &[u8],
    use_key: impl FnOnce(&[u8]) -> T,
) -> T {
    let prefix = keyspace.prefix();
    let mut stack = [0; 96];
    let heap;
    use_key(match stack.get_mut(..prefix.len() + user_key.len()) {
        Some(key) => {
            key[..prefix.len()].copy_from_slice(&prefix);
            key[prefix.len()..].copy_from_slice(user_key);
            key
        }
        None => {
            heap = keyspace.key(user_key);
            &heap
        }
    })
}

/// The hash that every filter uses.
#[inline]
pub(crate) fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// The eight bytes after `skip`, padded with zeros. Keys whose heads differ are in their order.
#[inline]
pub(crate) fn head(key: &[u8], skip: usize) -> u64 {
    let rest = key.get(skip..).unwrap_or_default();
    match (rest.first_chunk(), key.last_chunk()) {
        (Some(bytes), _) => u64::from_be_bytes(*bytes),
        _ if rest.is_empty() => 0,
        (None, Some(last)) => u64::from_be_bytes(*last) << (64 - 8 * rest.len()),
        (None, None) => {
            rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)) << (64 - 8 * rest.len())
        }
    }
}

#[inline]
pub(crate) fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Bytewise order, a word at a time: for short keys that beats a call to `memcmp`.
#[inline(always)]
pub(crate) fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    let shared = a.len().min(b.len());
    if shared > 40 {
        return a.cmp(b);
    }
    let (Some(last_a), Some(last_b)) = (a[..shared].last_chunk(), b[..shared].last_chunk()) else {
        return head(a, 0).cmp(&head(b, 0)).then(a.len().cmp(&b.len()));
    };
    for (x, y) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        if x != y {
            return u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        }
    }
    // The last word overlaps those before it, which were equal.
    u64::from_be_bytes(*last_a).cmp(&u64::from_be_bytes(*last_b)).then(a.len().cmp(&b.len()))
}

/// The order of tree keys: by keyspace, then by the user's comparator.
#[derive(Clone, Default)]
pub(crate) struct Order(pub Option<Arc<dyn Comparator>>);

impl Order {
    pub const BYTEWISE_NAME: &str = "ebbdb.bytewise";

    pub fn name(&self) -> &str {
        self.0.as_deref().map_or(Self::BYTEWISE_NAME, Comparator::name)
    }

    #[inline]
    pub fn is_bytewise(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        match &self.0 {
            None => compare_bytes(a, b),
            Some(comparator) => compare_custom(&**comparator, a, b),
        }
    }

    /// Whether an entry comes before `probe`: keys ascend, and the versions of a key descend.
    #[inline]
    pub fn precedes(&self, key: &[u8], seq: SeqNo, probe: Probe<'_>) -> bool {
        self.compare(key, probe.key).then(probe.seq.cmp(&seq)).is_lt()
    }

    /// Whether `key` lies before `cut`.
    #[inline]
    pub fn is_before(&self, key: &[u8], cut: &Cut) -> bool {
        self.precedes(key, SeqNo::FIRST, cut.probe())
    }

    pub fn compare_cuts(&self, a: &Cut, b: &Cut) -> Ordering {
        self.compare(&a.key, &b.key).then(a.side.cmp(&b.side))
    }

    pub fn earlier<'a>(&self, a: &'a Cut, b: &'a Cut) -> &'a Cut {
        if self.compare_cuts(a, b).is_le() { a } else { b }
    }

    pub fn later<'a>(&self, a: &'a Cut, b: &'a Cut) -> &'a Cut {
        if self.compare_cuts(a, b).is_ge() { a } else { b }
    }
}

#[inline(never)]
fn compare_custom(comparator: &dyn Comparator, a: &[u8], b: &[u8]) -> Ordering {
    let ((prefix, user_a), (prefix_b, user_b)) = (split_key(a), split_key(b));
    let holds_user_keys = prefix != [1] && prefix.last().is_some_and(|last| last % 2 == 1);
    if prefix == prefix_b && holds_user_keys {
        // The tie-break keeps the order total even if the comparator calls unlike keys equal.
        comparator.compare(user_a, user_b).then_with(|| user_a.cmp(user_b))
    } else {
        a.cmp(b)
    }
}

impl fmt::Debug for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Before,
    After,
}

/// A place between keys. A custom order has no "next key", so bounds are cuts instead of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub key: Vec<u8>,
    pub side: Side,
}

impl Cut {
    pub fn before(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), side: Side::Before }
    }

    pub fn after(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), side: Side::After }
    }

    #[inline]
    pub fn probe(&self) -> Probe<'_> {
        match self.side {
            Side::Before => Probe::before(&self.key),
            Side::After => Probe::after(&self.key),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.side as u8);
        put_bytes(out, &self.key);
    }

    pub fn decode(input: &mut Decoder<'_>) -> Decoded<Self> {
        match input.u8()? {
            0 => Ok(Self::before(input.bytes()?)),
            1 => Ok(Self::after(input.bytes()?)),
            _ => Err(Malformed("unknown kind of bound")),
        }
    }
}

/// The keys between two cuts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Cut,
    pub end: Cut,
}

impl Span {
    /// Every key of every keyspace.
    pub fn everything() -> Self {
        Self { start: Cut::before([]), end: Cut::before([0xFF]) }
    }

    pub fn is_empty(&self, order: &Order) -> bool {
        order.compare_cuts(&self.start, &self.end).is_ge()
    }

    pub fn contains(&self, key: &[u8], order: &Order) -> bool {
        !order.is_before(key, &self.start) && order.is_before(key, &self.end)
    }

    pub fn overlaps(&self, other: &Self, order: &Order) -> bool {
        let (start, end) =
            (order.later(&self.start, &other.start), order.earlier(&self.end, &other.end));
        order.compare_cuts(start, end).is_lt()
    }

    pub fn widen(&mut self, other: Self, order: &Order) {
        if order.compare_cuts(&other.start, &self.start).is_lt() {
            self.start = other.start;
        }
        if order.compare_cuts(&other.end, &self.end).is_gt() {
            self.end = other.end;
        }
    }

    /// The smallest span that holds all of `spans`.
    pub fn hull<'a>(spans: impl IntoIterator<Item = &'a Self>, order: &Order) -> Option<Self> {
        let cuts = spans.into_iter().map(|span| (&span.start, &span.end));
        let (start, end) = cuts.reduce(|a, b| (order.earlier(a.0, b.0), order.later(a.1, b.1)))?;
        Some(Self { start: start.clone(), end: end.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn word_comparison_agrees_with_slices() {
        let mut keys = vec![vec![]];
        for len in [1, 7, 8, 9, 16, 17, 41, 50] {
            for (fill, last) in [(0, 0), (0, 1), (7, 0), (7, 7), (7, 255), (255, 255)] {
                keys.push([vec![fill; len - 1], vec![last]].concat());
            }
        }
        for a in &keys {
            for b in &keys {
                assert_eq!(compare_bytes(a, b), a.cmp(b), "{a:?} {b:?}");
            }
        }
    }

    #[test]
    fn prefixes_sort_as_their_numbers_and_split_off_again() {
        let numbers = [0, 1, 0xEF, 0xF0, 0xFF, 0x100, 0xFFFF, 0x1_0000, u64::MAX];
        let keys = numbers.map(|number| [&Prefix::new(number), &b"\xffkey"[..]].concat());
        assert!(keys.is_sorted());
        assert!(keys.iter().all(|key| split_key(key).1 == b"\xffkey"));
    }
}
