//! One version of one key.

use super::codec::{Decoded, Malformed};

/// An operation's place in the commit order. The first is 1, and all fit in 56 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SeqNo(pub u64);

impl SeqNo {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);
    pub const MAX: Self = Self((1 << 56) - 1);

    #[inline]
    pub fn plus(self, count: u64) -> Self {
        Self(self.0 + count)
    }

    #[inline]
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// Checks a number that was read from a file, leaving room to count on from it.
    pub fn checked(number: u64) -> Decoded<Self> {
        if number < 1 << 54 {
            Ok(Self(number))
        } else {
            Err(Malformed("a sequence number is out of range"))
        }
    }
}

/// What an entry says of its key. The other values of the byte are reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Delete = 0,
    Put = 1,
}

/// A sequence number and a kind in one word: `seq << 8 | kind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tag(pub u64);

impl Tag {
    #[inline]
    pub fn new(seq: SeqNo, kind: Kind) -> Self {
        Self(seq.0 << 8 | kind as u64)
    }

    #[inline]
    pub fn seq(self) -> SeqNo {
        SeqNo(self.0 >> 8)
    }

    #[inline]
    pub fn kind(self) -> Kind {
        if self.0 as u8 == 0 { Kind::Delete } else { Kind::Put }
    }

    /// Whether a stored kind byte is one that this version knows.
    #[inline]
    pub fn is_known_kind(byte: u8) -> bool {
        byte <= Kind::Put as u8
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub key: &'a [u8],
    pub tag: Tag,
    pub value: &'a [u8],
}

/// A place among entries: just before the newest version of `key` that is no newer than `seq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe<'a> {
    pub key: &'a [u8],
    pub seq: SeqNo,
}

impl<'a> Probe<'a> {
    #[inline]
    pub fn before(key: &'a [u8]) -> Self {
        Self { key, seq: SeqNo::MAX }
    }

    #[inline]
    pub fn after(key: &'a [u8]) -> Self {
        Self { key, seq: SeqNo::NONE }
    }
}
