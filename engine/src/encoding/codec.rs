//! Integers and byte strings: fixed-width little-endian, and LEB128 varints.

use integer_encoding::VarInt;

/// Why some bytes do not decode. The caller adds the file and the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Decoded<T> = Result<T, Malformed>;

const CUT_SHORT: Malformed = Malformed("a field is cut short");
const TOO_LONG: Malformed = Malformed("a number is too long");
const VARINT_BYTES_MAX: usize = 10;

#[inline(always)]
pub(crate) fn put_varint(out: &mut Vec<u8>, value: u64) {
    // Most lengths are this short, and every put encodes two.
    if value < 0x80 { out.push(value as u8) } else { put_long_varint(out, value) }
}

fn put_long_varint(out: &mut Vec<u8>, value: u64) {
    let mut bytes = [0; VARINT_BYTES_MAX];
    let len = value.encode_var(&mut bytes);
    bytes[..len].iter().for_each(|&byte| out.push(byte));
}

#[inline]
pub(crate) fn varint_len(value: u64) -> usize {
    value.required_space()
}

/// Writes a length, then the bytes.
#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn replace(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.clear();
    buffer.extend_from_slice(bytes);
}

/// Reads fields off the front of a slice.
#[derive(Clone, Debug)]
pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    /// Skips the next byte if it is `code`, and returns whether it was.
    #[inline]
    pub fn skip_if(&mut self, code: u8) -> bool {
        self.0.first() == Some(&code) && self.0.split_off_first().is_some()
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Decoded<u64> {
        let error = || if self.0.len() < VARINT_BYTES_MAX { CUT_SHORT } else { TOO_LONG };
        let (value, len) = u64::decode_var(self.0).ok_or_else(error)?;
        self.take(len).map(|_| value)
    }

    /// A size, count or file number: small enough that sums of them cannot overflow.
    pub fn quantity(&mut self) -> Decoded<u64> {
        Some(self.varint()?).filter(|n| *n < 1 << 48).ok_or(Malformed("a number is out of range"))
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        if let [len @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest; // As in `put_varint`.
            return self.take(usize::from(*len));
        }
        let len = usize::try_from(self.varint()?).map_err(|_| CUT_SHORT)?;
        self.take(len)
    }

    pub fn string(&mut self) -> Decoded<String> {
        str::from_utf8(self.bytes()?)
            .map(str::to_owned)
            .map_err(|_| Malformed("a name is not UTF-8"))
    }

    /// Reads a count, then that many items. The count is not trusted to reserve memory.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.varint()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_and_refuse_too_few_or_too_many_bytes() {
        for value in [0, 1, 127, 128, 300, u64::from(u32::MAX), u64::MAX] {
            let mut bytes = Vec::new();
            put_varint(&mut bytes, value);
            assert_eq!(Decoder(&bytes).varint(), Ok(value));
            assert_eq!(Decoder(&bytes[..bytes.len() - 1]).varint(), Err(CUT_SHORT));
            assert_eq!(varint_len(value), bytes.len());
        }
        assert_eq!(Decoder(&[0xAC, 0x02]).varint(), Ok(300));
        assert_eq!(Decoder(&[0x80; 11]).varint(), Err(TOO_LONG));
    }
}
