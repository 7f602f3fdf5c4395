//! What a stored value says about itself.
//!
//! ```text
//! value   the codec's bytes, in version 0
//!         MAGIC | version and skipped fields, in postcard | the codec's bytes
//! ```
//!
//! So a record is read by its own version, even from a snapshot, the feed or a half-migrated keyspace.

use std::borrow::Cow;

use super::CodecError;

/// Neither MessagePack nor JSON can begin so. Other bytes that do are put into an envelope.
const MAGIC: &[u8] = b"\xC1ebb\x9D\xF7\x00\x01";

#[derive(Clone, Debug)]
pub(crate) struct Envelope<'a> {
    /// The number of the last migration before it was written.
    pub version: u32,
    /// The fields that the writer knew, but left out. Only a type with opaque parts lists them.
    pub skipped: Vec<&'a str>,
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, CodecError> {
        let Some(rest) = bytes.strip_prefix(MAGIC) else {
            return Ok(Self { version: 0, skipped: Vec::new(), payload: bytes.into() });
        };
        let ((version, skipped), payload) =
            postcard::take_from_bytes(rest).map_err(|_| "its header is damaged")?;
        Ok(Self { version, skipped, payload: payload.into() })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let Self { version, skipped, payload } = self;
        if version == 0 && skipped.is_empty() && !payload.starts_with(MAGIC) {
            return payload.into_owned();
        }
        let mut bytes = postcard::to_extend(&(version, skipped), MAGIC.to_vec())
            .expect("memory takes any write");
        bytes.extend_from_slice(&payload);
        bytes
    }
}
