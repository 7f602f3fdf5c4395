//! Operations in log form. A batch is their concatenation.
//!
//! ```text
//! put           0x01  key  value        key, value: varint length, bytes
//! delete        0x02  key
//! delete range  0x03  bound  bound      bound: 0x00 | 0x01 key (included) | 0x02 key (excluded)
//! ```
//!
//! The first byte's other values, and its high four bits, are reserved.

use std::ops::Bound;

use super::codec::{Decoded, Decoder, Malformed, put_bytes};
use crate::error::{Error, Result};

const KEY_BYTES_MAX: usize = 1 << 20;
const VALUE_BYTES_MAX: usize = 1 << 30;
const BATCH_BYTES_MAX: usize = 1 << 31;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;

/// One operation of a [`WriteBatch`](crate::WriteBatch).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// Sets a key.
    #[non_exhaustive]
    Put {
        /// The key.
        key: &'a [u8],
        /// Its new value.
        value: &'a [u8],
    },
    /// Removes a key.
    #[non_exhaustive]
    Delete {
        /// The key.
        key: &'a [u8],
    },
    /// Removes every key in a range.
    #[non_exhaustive]
    DeleteRange {
        /// Where the range begins.
        start: Bound<&'a [u8]>,
        /// Where it ends.
        end: Bound<&'a [u8]>,
    },
}

impl<'a> Operation<'a> {
    /// Checks the limits, and returns the exact size in log form.
    #[inline]
    pub(crate) fn checked_size(&self) -> Result<usize> {
        let field = |what, bytes: &[u8], limit| {
            let len = within(what, bytes.len(), limit)?;
            Ok::<_, Error>(len + (len | 1).ilog2() as usize / 7 + 1)
        };
        let key = |key| field("key", key, KEY_BYTES_MAX);
        let bound = |bound| match bound {
            Bound::Included(bytes) | Bound::Excluded(bytes) => key(bytes),
            Bound::Unbounded => Ok(0),
        };
        Ok(1 + match *self {
            Self::Put { key: bytes, value } => {
                key(bytes)? + field("value", value, VALUE_BYTES_MAX)?
            }
            Self::Delete { key: bytes } => key(bytes)?,
            Self::DeleteRange { start, end } => 2 + bound(start)? + bound(end)?,
        })
    }

    #[inline]
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Put { key, value } => {
                out.push(PUT);
                put_bytes(out, key);
                put_bytes(out, value);
            }
            Self::Delete { key } => {
                out.push(DELETE);
                put_bytes(out, key);
            }
            Self::DeleteRange { start, end } => {
                out.push(DELETE_RANGE);
                encode_bound(start, out);
                encode_bound(end, out);
            }
        }
    }

    #[inline]
    pub(crate) fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        match input.u8()? {
            PUT => Ok(Self::Put { key: input.bytes()?, value: input.bytes()? }),
            DELETE => Ok(Self::Delete { key: input.bytes()? }),
            DELETE_RANGE => {
                Ok(Self::DeleteRange { start: decode_bound(input)?, end: decode_bound(input)? })
            }
            _ => Err(Malformed("unknown operation")),
        }
    }
}

pub(crate) fn check_batch_size(size: usize) -> Result<usize> {
    within("batch", size, BATCH_BYTES_MAX)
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
