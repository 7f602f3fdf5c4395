//! Operations as the WAL stores them. A batch is their concatenation.
//!
//! ```text
//! put                0x01  key  value        key, value: varint length, bytes
//! delete             0x02  key
//! delete range       0x03  bound  bound      bound: 0x00 | 0x01 key (included) | 0x02 key (excluded)
//! merge              0x04  key  operand
//! put that expires   0x05  key  value  milliseconds to live, varint
//! time               0x06  Unix milliseconds, varint
//! commits            0x07  varint length, bytes: see `commits`
//! set expiry         0x08  key  ttl          ttl: 0x00 | 0x01 milliseconds to live | 0x02 deadline
//! put until          0x09  key  value  deadline in Unix milliseconds, varint
//! merge that expires 0x0A  key  operand  ttl
//! ```
//!
//! If the first byte has bit 0x10 set, a keyspace's number follows it as a varint. The write leader
//! puts `time` and `commits` before a group of batches; they take no sequence number. It also turns
//! each deadline into a time to live, so no WAL holds one.

use std::ops::Bound;
use std::time::{Duration, SystemTime};

use super::codec::{Decoded, Decoder, Malformed, put_bytes, put_varint, varint_len};
use super::entry::Time;
use super::key::{KeyspaceId, UserBounds};
use crate::error::{Error, Result};

/// The most bytes that a key can have: 1 MiB.
pub const MAX_KEY_SIZE: usize = 1 << 20;
/// The most bytes that a value or a merge operand can have: 1 GiB.
pub const MAX_VALUE_SIZE: usize = 1 << 30;
/// The largest [`byte_size`](crate::WriteBatch::byte_size) of a batch or a transaction: 2 GiB.
pub const MAX_BATCH_SIZE: usize = 1 << 31;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;
const MERGE: u8 = 4;
const EXPIRING_PUT: u8 = 5;
const TIME: u8 = 6;
const COMMITS: u8 = 7;
const SET_EXPIRY: u8 = 8;
const PUT_UNTIL: u8 = 9;
const EXPIRING_MERGE: u8 = 10;
const HAS_KEYSPACE: u8 = 0x10;

/// How long a value lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ttl {
    None,
    /// Counted from the commit.
    Millis(u64),
    Until(Time),
}

fn millis_rounded_up(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl Ttl {
    fn code(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Millis(_) => 1,
            Self::Until(_) => 2,
        }
    }

    pub fn after(ttl: Duration) -> Self {
        Self::Millis(millis_rounded_up(ttl))
    }

    pub fn until(deadline: SystemTime) -> Self {
        let since_epoch = deadline.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self::Until(Time(millis_rounded_up(since_epoch)))
    }

    /// The deadline of a value that is committed at `now`.
    #[inline]
    pub fn deadline(self, now: Time) -> Time {
        match self {
            Self::None => Time::NEVER,
            Self::Millis(millis) => Time(now.0.saturating_add(millis)),
            Self::Until(deadline) => deadline,
        }
    }

    #[inline]
    fn number(self) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Millis(number) | Self::Until(Time(number)) => Some(number),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
        ttl: Ttl,
    },
    Delete {
        key: &'a [u8],
    },
    DeleteRange(UserBounds<'a>),
    Merge {
        key: &'a [u8],
        operand: &'a [u8],
        /// Of the value, if the operand finds none.
        ttl: Ttl,
    },
    /// Gives the key's value another deadline. Its transaction has found that value alive.
    SetExpiry {
        key: &'a [u8],
        ttl: Ttl,
    },
}

impl<'a> Action<'a> {
    #[inline]
    pub fn put(key: &'a [u8], value: &'a [u8], ttl: impl Into<Ttl>) -> Self {
        Self::Put { key, value, ttl: ttl.into() }
    }

    #[inline]
    pub fn merge(key: &'a [u8], operand: &'a [u8], ttl: impl Into<Ttl>) -> Self {
        Self::Merge { key, operand, ttl: ttl.into() }
    }

    #[inline]
    pub fn ttl(&self) -> Ttl {
        match *self {
            Self::Put { ttl, .. } | Self::Merge { ttl, .. } | Self::SetExpiry { ttl, .. } => ttl,
            _ => Ttl::None,
        }
    }

    /// The same with another time to live, if it is of a kind that has one.
    pub fn with_ttl(self, ttl: Ttl) -> Self {
        match self {
            Self::Put { key, value, .. } => Self::Put { key, value, ttl },
            Self::SetExpiry { key, .. } => Self::SetExpiry { key, ttl },
            Self::Merge { key, operand, .. } => Self::Merge { key, operand, ttl },
            other => other,
        }
    }

    /// The key that is written, or `None` for a range delete.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Put { key, .. }
            | Self::Delete { key }
            | Self::Merge { key, .. }
            | Self::SetExpiry { key, .. } => Some(key),
            Self::DeleteRange(_) => None,
        }
    }

    /// The key, or those in the bounds of a range.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let key_of = |bound| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(key),
            Bound::Unbounded => None,
        };
        match *self {
            Self::DeleteRange((start, end)) => [key_of(start), key_of(end)],
            _ => [self.key(), None],
        }
        .into_iter()
        .flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Op<'a> {
    /// `None` means the default keyspace. In a batch that is still being built, it means the
    /// keyspace of the handle that will write the batch.
    pub keyspace: Option<KeyspaceId>,
    pub action: Action<'a>,
}

impl<'a> Op<'a> {
    #[inline]
    pub fn keyspace(&self) -> KeyspaceId {
        self.keyspace.unwrap_or(KeyspaceId::DEFAULT)
    }

    /// Checks the limits, and returns the exact encoded size.
    #[inline(always)]
    pub fn checked_size(&self) -> Result<usize> {
        let field = |what, bytes: &[u8], limit| {
            within(what, bytes.len(), limit).map(|len| len + varint_len(len as u64))
        };
        let key_size = |key| field("key", key, MAX_KEY_SIZE);
        let value_size = |value| field("value", value, MAX_VALUE_SIZE);
        let bound_size = |bound| match bound {
            Bound::Included(key) | Bound::Excluded(key) => key_size(key),
            Bound::Unbounded => Ok(0),
        };
        let fields = match self.action {
            Action::Put { key, value, ttl } => {
                key_size(key)? + value_size(value)? + ttl.number().map_or(0, varint_len)
            }
            Action::SetExpiry { key, ttl } => {
                key_size(key)? + 1 + ttl.number().map_or(0, varint_len)
            }
            Action::Delete { key } => key_size(key)?,
            Action::DeleteRange((start, end)) => 2 + bound_size(start)? + bound_size(end)?,
            Action::Merge { key, operand, ttl } => {
                key_size(key)?
                    + value_size(operand)?
                    + ttl.number().map_or(0, |number| 1 + varint_len(number))
            }
        };
        Ok(1 + self.keyspace.map_or(0, |keyspace| varint_len(keyspace.0)) + fields)
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let code = match self.action {
            Action::Put { ttl: Ttl::None, .. } => PUT,
            Action::Put { ttl: Ttl::Millis(_), .. } => EXPIRING_PUT,
            Action::Put { ttl: Ttl::Until(_), .. } => PUT_UNTIL,
            Action::SetExpiry { .. } => SET_EXPIRY,
            Action::Delete { .. } => DELETE,
            Action::DeleteRange(_) => DELETE_RANGE,
            Action::Merge { ttl: Ttl::None, .. } => MERGE,
            Action::Merge { .. } => EXPIRING_MERGE,
        };
        out.push(if self.keyspace.is_some() { code | HAS_KEYSPACE } else { code });
        self.keyspace.inspect(|keyspace| put_varint(out, keyspace.0));
        self.action.key().inspect(|key| put_bytes(out, key));
        match self.action {
            Action::Put { value, .. } => put_bytes(out, value),
            Action::SetExpiry { ttl, .. } => out.push(ttl.code()),
            Action::Delete { .. } => {}
            Action::DeleteRange((start, end)) => {
                [start, end].into_iter().for_each(|bound| encode_bound(bound, out))
            }
            Action::Merge { operand, ttl, .. } => {
                put_bytes(out, operand);
                out.extend((ttl != Ttl::None).then(|| ttl.code()));
            }
        }
        self.action.ttl().number().inspect(|number| put_varint(out, *number));
    }

    #[inline(always)]
    pub fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        let code = input.u8()?;
        let keyspace =
            if code & HAS_KEYSPACE == 0 { None } else { Some(KeyspaceId(input.quantity()?)) };
        let action = match code & !HAS_KEYSPACE {
            PUT => Action::put(input.bytes()?, input.bytes()?, Ttl::None),
            DELETE => Action::Delete { key: input.bytes()? },
            DELETE_RANGE => Action::DeleteRange((decode_bound(input)?, decode_bound(input)?)),
            MERGE => Action::Merge { key: input.bytes()?, operand: input.bytes()?, ttl: Ttl::None },
            EXPIRING_MERGE => Action::Merge {
                key: input.bytes()?,
                operand: input.bytes()?,
                ttl: decode_ttl(input)?,
            },
            EXPIRING_PUT => {
                Action::put(input.bytes()?, input.bytes()?, Ttl::Millis(input.varint()?))
            }
            PUT_UNTIL => {
                Action::put(input.bytes()?, input.bytes()?, Ttl::Until(Time(input.varint()?)))
            }
            SET_EXPIRY => Action::SetExpiry { key: input.bytes()?, ttl: decode_ttl(input)? },
            _ => return Err(Malformed("unknown operation")),
        };
        Ok(Self { keyspace, action })
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.checked_size().unwrap_or(0));
        self.encode(&mut out);
        out
    }

    /// The operations of a batch that the engine encoded.
    pub fn all(batch: &'a [u8]) -> impl Iterator<Item = Self> + Send {
        let mut input = Decoder(batch);
        std::iter::from_fn(move || Self::decode(&mut input).ok())
    }
}

/// What comes before the operations of a group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Preamble<'a> {
    pub time: Option<Time>,
    /// An encoded [`CommitList`](super::commits::CommitList).
    pub commits: Option<&'a [u8]>,
}

impl<'a> Preamble<'a> {
    #[inline]
    pub fn to_vec(self) -> Vec<u8> {
        let mut out = Vec::new();
        if let Some(time) = self.time {
            out.push(TIME);
            put_varint(&mut out, time.0);
        }
        if let Some(commits) = self.commits {
            out.push(COMMITS);
            put_bytes(&mut out, commits);
        }
        out
    }

    /// Takes it off the front of `input`.
    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        let time = input.skip_if(TIME).then(|| input.varint().map(Time)).transpose()?;
        let commits = input.skip_if(COMMITS).then(|| input.bytes()).transpose()?;
        Ok(Self { time, commits })
    }
}

fn decode_ttl(input: &mut Decoder<'_>) -> Decoded<Ttl> {
    match input.u8()? {
        0 => Ok(Ttl::None),
        1 => input.varint().map(Ttl::Millis),
        2 => input.varint().map(|millis| Ttl::Until(Time(millis))),
        _ => Err(Malformed("unknown kind of expiry")),
    }
}

pub(crate) fn check_batch_size(size: usize) -> Result<usize> {
    within("batch", size, MAX_BATCH_SIZE)
}

#[inline]
fn within(what: &'static str, size: usize, limit: usize) -> Result<usize> {
    if size <= limit { Ok(size) } else { Err(Error::TooLarge { what, size, limit }) }
}

fn encode_bound(bound: Bound<&[u8]>, out: &mut Vec<u8>) {
    let (code, key) = match bound {
        Bound::Unbounded => return out.push(0),
        Bound::Included(key) => (1, key),
        Bound::Excluded(key) => (2, key),
    };
    out.push(code);
    put_bytes(out, key);
}

fn decode_bound<'a>(input: &mut Decoder<'a>) -> Decoded<Bound<&'a [u8]>> {
    match input.u8()? {
        0 => Ok(Bound::Unbounded),
        1 => input.bytes().map(Bound::Included),
        2 => input.bytes().map(Bound::Excluded),
        _ => Err(Malformed("unknown kind of bound")),
    }
}
