//! The formats of the codecs that come with this crate.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::CodecError;

/// Most records fit, and the buffer is freed once it has been copied.
const BUFFER_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    MessagePack,
    Postcard,
    Json,
}

impl Format {
    pub const fn name(self) -> &'static str {
        match self {
            Self::MessagePack => "messagepack",
            Self::Postcard => "postcard",
            Self::Json => "json",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::MessagePack, Self::Postcard, Self::Json]
            .into_iter()
            .find(|known| known.name() == name)
    }

    /// Whether it stores the names of fields. Those formats also take the human-readable form of a type
    /// such as `Uuid`, since serde expects that form within a tagged or flattened value.
    pub const fn has_names(self) -> bool {
        !matches!(self, Self::Postcard)
    }

    #[inline(always)]
    pub fn encode<V: Serialize>(self, value: &V) -> Result<Vec<u8>, CodecError> {
        let mut out = Vec::with_capacity(BUFFER_BYTES);
        match self {
            Self::MessagePack => value.serialize(
                &mut rmp_serde::Serializer::new(&mut out).with_struct_map().with_human_readable(),
            )?,
            Self::Postcard => {
                out = postcard::to_extend(value, out).map_err(|error| error.to_string())?
            }
            Self::Json => serde_json::to_writer(&mut out, value)?,
        }
        Ok(out)
    }

    #[inline(always)]
    pub fn decode<V: DeserializeOwned>(self, bytes: &[u8]) -> Result<V, CodecError> {
        match self {
            Self::MessagePack => Ok(V::deserialize(
                &mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable(),
            )?),
            Self::Postcard => {
                match postcard::take_from_bytes(bytes).map_err(|error| error.to_string())? {
                    (value, []) => Ok(value),
                    (_, rest) => Err(format!("{} bytes are left over", rest.len()).into()),
                }
            }
            Self::Json => Ok(serde_json::from_slice(bytes)?),
        }
    }
}
