//! A log's record.
//!
//! ```text
//! sequence number u64 | count u32 | for each: 1, key, value (put) or 0, key (delete)
//! ```

use super::Malformed;
use super::codec::Fields;

/// Gives `apply` each key in order, with its value unless it is deleted.
pub(crate) fn decode(
    record: &[u8],
    mut apply: impl FnMut(&[u8], Option<&[u8]>),
) -> Result<(), Malformed> {
    let (&[.., a, b, c, d], operations) =
        record.split_first_chunk::<12>().ok_or(Malformed("a batch is cut short"))?;
    let mut fields = Fields(operations);
    for _ in 0..u32::from_le_bytes([a, b, c, d]) {
        match fields.take(1)? {
            [0] => apply(fields.bytes()?, None),
            [1] => apply(fields.bytes()?, Some(fields.bytes()?)),
            _ => return Err(Malformed("a batch has an unknown operation")),
        }
    }
    if fields.0.is_empty() {
        Ok(())
    } else {
        Err(Malformed("a batch is longer than its count says"))
    }
}
