//! Ranges of keys as users write them.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use crate::encoding::key::UserBounds;

/// A range of keys: `..`, `a..b`, `a..=b`, `a..`, `..b`, `..=b`, or a pair of [`Bound`]s, over
/// anything that is bytes. An inverted range is empty. The trait is sealed.
pub trait KeyRange: Bounds + Send {}

pub trait Bounds {
    #[doc(hidden)]
    fn byte_bounds(&self) -> UserBounds<'_>;
}

impl KeyRange for RangeFull {}

impl Bounds for RangeFull {
    fn byte_bounds(&self) -> UserBounds<'_> {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

macro_rules! key_ranges {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]> + Send> KeyRange for $range {}

        impl<K: AsRef<[u8]>> Bounds for $range {
            fn byte_bounds(&self) -> UserBounds<'_> {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_ranges!(
    Range<K>,
    RangeInclusive<K>,
    RangeFrom<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);
