//! How keys compare.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::entry::{LookupKey, SeqNo};
use super::key::{hash, split_key};
use crate::callback;
use crate::error::{Error, Result};

/// A custom order of keys. See [`Options::comparator`](crate::Options::comparator).
///
/// It must be a total order, and must never change under one name. It sees only keys and bounds that were
/// passed to the database.
///
/// Keys that it calls equal are one key, as `Ada` and `ADA` are if it ignores case. A scan gives that key as it
/// was last written.
///
/// A panic fails the call with [`Error::Panicked`](crate::Error::Panicked). Each key is tried before
/// it is written, so a key that the comparator cannot read is never stored.
pub trait Comparator: Send + Sync + 'static {
    /// The name stored with the database. Opening it under another name is refused.
    fn name(&self) -> &str;

    /// Orders two keys.
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering;

    /// Whether only identical bytes are equal. Say so if they are: Bloom filters then spare a get most of its
    /// searches. Default: `false`.
    fn equal_keys_are_identical(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

impl Direction {
    pub fn reversed(self) -> Self {
        if self == Self::Forward { Self::Backward } else { Self::Forward }
    }

    /// The index after `index` in this direction, among `len`.
    #[inline]
    pub fn step(self, index: usize, len: usize) -> Option<usize> {
        match self {
            Self::Forward => Some(index + 1).filter(|next| *next < len),
            Self::Backward => index.checked_sub(1),
        }
    }

    /// The first index in this direction, among `len`.
    pub fn first(self, len: usize) -> Option<usize> {
        len.checked_sub(1).map(|last| if self == Self::Forward { 0 } else { last })
    }
}

/// A key's head: the eight bytes after `skip` as a big-endian integer, padded with zeros. If two
/// keys' heads differ, the keys compare as their heads do.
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

/// Ends the stored name of an order in which different bytes may be one key. Under the plain name they are
/// two, and sort bytewise: version 0.1 stored them so.
const JOINS_SUFFIX: &str = " (equal keys are one)";

struct Custom {
    comparator: Arc<dyn Comparator>,
    joining_name: String,
    is_exact: bool,
    /// Whether the database has `joining_name`. It changes only before the first comparison.
    joins: AtomicBool,
}

impl Custom {
    #[inline]
    fn try_compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        let ordering = callback::call("comparator", || self.comparator.compare(a, b))?;
        Ok(if ordering.is_eq() && !self.joins.load(Relaxed) { a.cmp(b) } else { ordering })
    }

    #[inline(never)]
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let ((prefix, user_a), (prefix_b, user_b)) = (split_key(a), split_key(b));
        let holds_user_keys = prefix != [1] && prefix.last().is_some_and(|last| last % 2 == 1);
        // The comparator must see only user keys, so fences and catalog keys compare bytewise.
        if prefix == prefix_b && holds_user_keys && user_a != user_b {
            self.try_compare(user_a, user_b).unwrap_or_else(|error| callback::unwind_with(error))
        } else {
            a.cmp(b)
        }
    }
}

/// The order of one database's tree keys: by keyspace, then by the user's comparator.
#[derive(Clone, Default)]
pub(crate) struct Order(Option<Arc<Custom>>);

impl Order {
    pub const BYTEWISE_NAME: &str = "ebbdb.bytewise";

    pub fn new(comparator: Arc<dyn Comparator>) -> Self {
        let is_exact = comparator.equal_keys_are_identical();
        let joining_name = [comparator.name(), JOINS_SUFFIX].concat();
        Self(Some(Arc::new(Custom {
            comparator,
            joining_name,
            is_exact,
            joins: (!is_exact).into(),
        })))
    }

    pub fn comparator(&self) -> Option<&Arc<dyn Comparator>> {
        self.0.as_ref().map(|custom| &custom.comparator)
    }

    /// The name that is stored.
    pub fn name(&self) -> &str {
        match self.0.as_deref() {
            None => Self::BYTEWISE_NAME,
            Some(custom) if custom.joins.load(Relaxed) => &custom.joining_name,
            Some(custom) => custom.comparator.name(),
        }
    }

    /// The comparator's own name, in one that is stored.
    pub fn comparator_name(stored: &str) -> &str {
        stored.strip_suffix(JOINS_SUFFIX).unwrap_or(stored)
    }

    /// Treats equal keys as the database does that has this stored name. `false` if that is another comparator's.
    pub fn adopt(&self, stored: &str) -> bool {
        if let Some(custom) = &self.0
            && [custom.comparator.name(), &custom.joining_name].contains(&stored)
        {
            custom.joins.store(stored == custom.joining_name, Relaxed);
        }
        stored == self.name()
    }

    #[inline]
    pub fn is_bytewise(&self) -> bool {
        self.0.is_none()
    }

    /// Whether different bytes may be one key. No hash can then tell two keys apart.
    #[inline]
    pub fn has_spellings(&self) -> bool {
        self.0.as_ref().is_some_and(|custom| !custom.is_exact && custom.joins.load(Relaxed))
    }

    #[inline]
    pub fn is_same(&self, a: &[u8], b: &[u8]) -> bool {
        compare_bytes(a, b).is_eq() || self.has_spellings() && self.compare(a, b).is_eq()
    }

    /// A hash that all spellings of a key share.
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> u64 {
        if self.has_spellings() { 0 } else { hash(key) }
    }

    pub fn check_has_prefixes(&self) -> Result<()> {
        let reason = "prefixes need the bytewise order, and this database has a custom comparator; use a range";
        if self.is_bytewise() { Ok(()) } else { Err(Error::invalid(reason)) }
    }

    #[inline]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        match &self.0 {
            None => compare_bytes(a, b),
            Some(custom) => custom.compare(a, b),
        }
    }

    /// Compares two user keys, which have no prefix. Fails if the comparator panics.
    pub fn try_compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        self.0.as_deref().map_or_else(|| Ok(a.cmp(b)), |custom| custom.try_compare(a, b))
    }

    /// Whether an entry comes before `lookup_key`: keys ascend, and the versions of a key descend.
    #[inline]
    pub fn precedes(&self, key: &[u8], seq: SeqNo, lookup_key: LookupKey<'_>) -> bool {
        self.compare(key, lookup_key.key).then(lookup_key.seq.cmp(&seq)).is_lt()
    }
}

impl fmt::Debug for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::comparator_name(self.name()))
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
}
