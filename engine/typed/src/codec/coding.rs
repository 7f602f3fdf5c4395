//! A codec for one type, chosen by the name that is stored, with the checks around it.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::BuildHasher;
use std::mem;

use serde::Serialize;

use super::fingerprint::{Fingerprint, HASHER};
use super::{Codec, CodecError, Envelope, Format, difference};
use crate::shape::Shape;

type Print<V> = fn(&V, &mut Fingerprint) -> Result<u64, CodecError>;

#[doc(hidden)]
pub struct Coding<V> {
    name: &'static str,
    encode: fn(&V) -> Result<Vec<u8>, CodecError>,
    decode: fn(&[u8]) -> Result<V, CodecError>,
    shape: fn() -> Option<Shape>,
    /// `None` for a user's codec, whose values need not be serde's.
    serde: Option<(Format, Print<V>)>,
}

/// A coding without its type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description {
    pub codec: &'static str,
    pub shape: Option<Shape>,
    pub has_names: bool,
}

/// What a read must make sure of, beyond decoding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checks<'a> {
    /// The shapes could not tell whether the type reads the record rightly.
    pub is_unsure: bool,
    /// The record may be of a shape that is not stored.
    pub may_be_foreign: bool,
    pub removed: &'a BTreeSet<String>,
}

impl<V> Coding<V> {
    pub(super) fn custom(
        name: &'static str,
        encode: fn(&V) -> Result<Vec<u8>, CodecError>,
        decode: fn(&[u8]) -> Result<V, CodecError>,
        shape: fn() -> Option<Shape>,
    ) -> Self {
        Self { name, encode, decode, shape, serde: None }
    }

    pub(super) fn of<C: Codec<V>>(format: Format) -> Self
    where
        V: Serialize,
    {
        // Serde does not show which variant of an untagged enum it has.
        let print: Print<V> =
            |value, print| Ok(print.of(value)? ^ HASHER.hash_one(mem::discriminant(value)));
        Self {
            serde: Some((format, print)),
            ..Self::custom(C::NAME, C::encode, C::decode, C::shape)
        }
    }

    pub(crate) fn describe(&self) -> Description {
        let has_names = self.serde.is_some_and(|(format, _)| format.has_names());
        Description { codec: self.name, shape: (self.shape)(), has_names }
    }

    /// Encodes `value` if it reads back as it is. Also gives what was read back.
    pub(crate) fn write(
        &self,
        value: &V,
        version: u32,
        is_opaque: bool,
    ) -> Result<(Envelope<'static>, V), CodecError> {
        let payload = (self.encode)(value)?;
        let read = (self.decode)(&payload)
            .map_err(|error| format!("it would not read back from {}: {error}", self.name))?;
        let mut skipped = Vec::new();
        if let Some((format, print)) = self.serde {
            let mut printer = Fingerprint::new(format.has_names());
            let printed = print(value, &mut printer)?;
            if is_opaque && format == Format::MessagePack {
                skipped = printer.take_skipped();
            }
            if printed != print(&read, &mut printer)? {
                return Err(self.describe_loss(format, print, [value, &read]));
            }
        }
        Ok((Envelope { version, skipped, payload: payload.into() }, read))
    }

    #[cold]
    fn describe_loss(&self, format: Format, print: Print<V>, values: [&V; 2]) -> CodecError {
        let [given, read] = values.map(|value| {
            let mut printer = Fingerprint::with_log(format.has_names());
            _ = print(value, &mut printer);
            printer.into_log()
        });
        let read = BTreeSet::from_iter(read);
        let part = given.into_iter().find(|field| !read.contains(field));
        format!(
            "{} would read back from {} as another value; no codec holds every value, such as \
             Some(None), NaN in JSON, or untagged variants that look alike",
            part.map_or("it".to_owned(), |(name, _)| format!("its field `{name}`")),
            self.name
        )
        .into()
    }

    #[inline]
    pub(crate) fn read(&self, record: &Envelope<'_>, checks: Checks<'_>) -> Result<V, CodecError> {
        let value = (self.decode)(&record.payload)?;
        if checks.is_unsure || checks.may_be_foreign {
            self.check(&value, record, checks)?;
        }
        Ok(value)
    }

    /// Writes `value` again, to see what its type has made of the record.
    fn check(
        &self,
        value: &V,
        record: &Envelope<'_>,
        checks: Checks<'_>,
    ) -> Result<(), CodecError> {
        let Some((format, print)) = self.serde.filter(|(format, _)| format.has_names()) else {
            return Ok(());
        };
        let payload = (self.encode)(value)?;
        if payload == *record.payload {
            return Ok(());
        }
        let mut printer = Fingerprint::new(true);
        if checks.is_unsure {
            print(value, &mut printer)?;
        }
        let again =
            Envelope { version: 0, skipped: printer.take_skipped(), payload: payload.into() };
        difference::check(format, record, &again, checks.removed)
    }
}

impl<V> Clone for Coding<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Coding<V> {}

impl<V> fmt::Debug for Coding<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Coding").field(&self.name).finish()
    }
}
