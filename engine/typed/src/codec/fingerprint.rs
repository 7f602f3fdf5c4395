//! Hashes all that a value shows to serde, so that two can be compared without `PartialEq`.
//!
//! The order within a list or a map does not count, since that of a `HashMap` or a `HashSet` differs
//! between equal ones.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use serde::de::value::Error;
use serde::ser::{self, Serialize, Serializer};

use super::CodecError;

pub(super) const HASHER: FixedState = FixedState::with_seed(0);

/// A field's name, and the hash of its value.
type Field = (&'static str, u64);

pub(super) struct Fingerprint {
    is_readable: bool,
    skipped: Vec<&'static str>,
    /// Inner fields come first.
    log: Option<Vec<Field>>,
}

impl Fingerprint {
    pub fn new(is_readable: bool) -> Self {
        Self { is_readable, skipped: Vec::new(), log: None }
    }

    pub fn with_log(is_readable: bool) -> Self {
        Self { log: Some(Vec::new()), ..Self::new(is_readable) }
    }

    pub fn of(&mut self, value: &impl Serialize) -> Result<u64, CodecError> {
        Ok(value.serialize(self)?)
    }

    /// The names of the fields that were left out so far.
    pub fn take_skipped(&mut self) -> Vec<&'static str> {
        self.skipped.sort_unstable();
        self.skipped.dedup();
        std::mem::take(&mut self.skipped)
    }

    pub fn into_log(self) -> Vec<Field> {
        self.log.unwrap_or_default()
    }

    fn parts(&mut self, sum: u64) -> Result<Parts<'_>, Error> {
        Ok(Parts { printer: self, sum, context: 0 })
    }
}

/// `kind` keeps apart what has the same content, such as `1u8` and `1u32`.
#[inline]
fn hash(kind: u8, content: impl Hash) -> u64 {
    HASHER.hash_one((kind, content))
}

macro_rules! leaves {
    ($($method:ident $type:ty: $kind:literal $($bits:ident)?,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<u64, Error> {
            Ok(hash($kind, value$(.$bits())?))
        }
    )*};
}

impl<'a> Serializer for &'a mut Fingerprint {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    leaves! {
        serialize_bool bool: 0,
        serialize_u8 u8: 1,
        serialize_u16 u16: 2,
        serialize_u32 u32: 3,
        serialize_u64 u64: 4,
        serialize_u128 u128: 5,
        serialize_i8 i8: 6,
        serialize_i16 i16: 7,
        serialize_i32 i32: 8,
        serialize_i64 i64: 9,
        serialize_i128 i128: 10,
        serialize_f32 f32: 11 to_bits,
        serialize_f64 f64: 12 to_bits,
        serialize_char char: 13,
        serialize_str &str: 14,
        serialize_bytes &[u8]: 15,
        serialize_unit_struct &'static str: 16,
    }

    fn is_human_readable(&self) -> bool {
        self.is_readable
    }

    fn serialize_unit(self) -> Result<u64, Error> {
        Ok(hash(17, ()))
    }

    #[inline]
    fn serialize_none(self) -> Result<u64, Error> {
        Ok(hash(18, ()))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<u64, Error> {
        Ok(hash(19, value.serialize(self)?))
    }

    fn serialize_unit_variant(self, of: &str, _: u32, name: &str) -> Result<u64, Error> {
        Ok(hash(20, (of, name)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &str,
        value: &T,
    ) -> Result<u64, Error> {
        Ok(hash(21, (name, value.serialize(self)?)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        of: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Result<u64, Error> {
        Ok(hash(22, (of, name, value.serialize(self)?)))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, Error> {
        self.parts(23)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>, Error> {
        self.parts(24)
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Parts<'a>, Error> {
        self.parts(hash(25, name))
    }

    fn serialize_tuple_variant(
        self,
        of: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Parts<'a>, Error> {
        self.parts(hash(26, (of, name)))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>, Error> {
        self.parts(27)
    }

    #[inline]
    fn serialize_struct(self, name: &str, _: usize) -> Result<Parts<'a>, Error> {
        self.parts(hash(28, name))
    }

    fn serialize_struct_variant(
        self,
        of: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Parts<'a>, Error> {
        self.parts(hash(29, (of, name)))
    }
}

pub(super) struct Parts<'a> {
    printer: &'a mut Fingerprint,
    sum: u64,
    /// The last key's hash in a map, and the place in a tuple.
    context: u64,
}

impl Parts<'_> {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, context: impl Hash, value: &T) -> Result<u64, Error> {
        let value = value.serialize(&mut *self.printer)?;
        self.sum = self.sum.wrapping_add(hash(30, (context, value)));
        Ok(value)
    }
}

macro_rules! compounds {
    ($($name:ident { $($methods:tt)* })*) => {$(
        impl ser::$name for Parts<'_> {
            type Ok = u64;
            type Error = Error;

            $($methods)*

            #[inline]
            fn end(self) -> Result<u64, Error> {
                Ok(hash(31, self.sum))
            }
        }
    )*};
}

macro_rules! by_place {
    ($method:ident $step:literal) => {
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.context += $step;
            self.add(self.context, value).map(drop)
        }
    };
}

macro_rules! by_name {
    () => {
        fn serialize_field<T: Serialize + ?Sized>(
            &mut self,
            name: &'static str,
            value: &T,
        ) -> Result<(), Error> {
            let value = self.add(name, value)?;
            self.printer.log.iter_mut().for_each(|log| log.push((name, value)));
            Ok(())
        }

        fn skip_field(&mut self, name: &'static str) -> Result<(), Error> {
            self.printer.skipped.push(name);
            Ok(())
        }
    };
}

compounds! {
    SerializeSeq { by_place!(serialize_element 0); }
    SerializeTuple { by_place!(serialize_element 1); }
    SerializeTupleStruct { by_place!(serialize_field 1); }
    SerializeTupleVariant { by_place!(serialize_field 1); }
    SerializeStruct { by_name!(); }
    SerializeStructVariant { by_name!(); }
    SerializeMap {
        by_place!(serialize_value 0);

        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
            key.serialize(&mut *self.printer).map(|key| self.context = key)
        }
    }
}
