//! Varints, and byte strings behind a varint length.

use super::Malformed;

const CUT_SHORT: Malformed = Malformed("a field is cut short");

pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8], Malformed> {
        usize::try_from(len).ok().and_then(|len| self.0.split_off(..len)).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let len = self.0.iter().take(10).position(|byte| *byte < 0x80).ok_or(CUT_SHORT)? + 1;
        Ok(self
            .take(len as u64)?
            .iter()
            .rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        self.varint().and_then(|len| self.take(len))
    }
}

pub(super) fn put_varints(out: &mut Vec<u8>, numbers: &[u64]) {
    for &number in numbers {
        let last = (number | 1).ilog2() / 7;
        out.extend(
            (0..=last).map(|at| (number >> (7 * at)) as u8 & 0x7F | u8::from(at < last) << 7),
        );
    }
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varints(out, &[bytes.len() as u64]);
    out.extend_from_slice(bytes);
}
