//! How values become bytes, and the checks that they come back as they were.

mod coding;
mod difference;
mod envelope;
mod fingerprint;
mod format;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::coding::Coding;
pub(crate) use self::coding::{Checks, Description};
pub(crate) use self::envelope::Envelope;
pub(crate) use self::format::Format;
use crate::shape::Shape;

/// Why a [`Codec`] has failed.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// Turns values of the type `V` into bytes and back. It must never change under one name.
///
/// A write decodes what it has encoded, and is refused if that fails.
pub trait Codec<V>: Send + Sync + 'static {
    /// The name stored with the keyspace. Opening it under another is refused.
    const NAME: &str;

    /// The bytes to store.
    ///
    /// # Errors
    /// Why this value cannot be stored.
    fn encode(value: &V) -> Result<Vec<u8>, CodecError>;

    /// The value that `bytes` stand for.
    ///
    /// # Errors
    /// Why they stand for none.
    fn decode(bytes: &[u8]) -> Result<V, CodecError>;

    /// For a codec over serde, give [`Shape::of`]. Edits of the type are then judged as for [`Postcard`].
    /// Without it, only the [type's name](crate::Schema::value_name) is compared.
    fn shape() -> Option<Shape> {
        None
    }

    /// How to read and write `V` in the codec called `name`, if this one can.
    #[doc(hidden)]
    fn coding(name: &str) -> Option<Coding<V>> {
        (name == Self::NAME)
            .then(|| Coding::custom(Self::NAME, Self::encode, Self::decode, Self::shape))
    }
}

/// The default: serde with MessagePack. It stores the names of fields and variants, so types can change.
///
/// It also opens a keyspace that is in [`Postcard`], which stays so until it is
/// [migrated](crate::Schema::migration).
#[derive(Clone, Copy, Debug, Default)]
pub struct MessagePack;

/// Serde with postcard: the smallest and quickest. It stores no names, so any edit of a type but a new last
/// variant takes a [migration](crate::Schema::migration).
#[derive(Clone, Copy, Debug, Default)]
pub struct Postcard;

/// Serde with JSON, which other tools can read. Types can change as with [`MessagePack`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

macro_rules! codecs {
    ($($codec:ident),*) => {$(
        impl<V: Serialize + DeserializeOwned> Codec<V> for $codec {
            const NAME: &str = Format::$codec.name();

            fn encode(value: &V) -> Result<Vec<u8>, CodecError> {
                Format::$codec.encode(value)
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<V, CodecError> {
                Format::$codec.decode(bytes)
            }

            fn shape() -> Option<Shape> {
                Some(if Format::$codec.has_names() { Shape::of_readable::<V>() } else { Shape::of::<V>() })
            }

            fn coding(name: &str) -> Option<Coding<V>> {
                Format::named(name).map(|format| match format {
                    Format::MessagePack => Coding::of::<MessagePack>(format),
                    Format::Postcard => Coding::of::<Postcard>(format),
                    Format::Json => Coding::of::<Json>(format),
                })
            }
        }
    )*};
}

codecs!(MessagePack, Postcard, Json);
