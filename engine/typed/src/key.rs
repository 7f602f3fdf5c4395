//! Keys as FoundationDB's tuple encoding writes them, so that their bytes sort as their values do.
//!
//! A key is one flat tuple. Each element ends by itself and begins with a byte below 0xFF. So the keys
//! with given first parts lie between those parts' bytes and the same with 0xFF added.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use foundationdb_tuple::{PackError, PackResult, TupleDepth, TuplePack, TupleUnpack};
use smallvec::SmallVec;
use uuid::Uuid;

/// A type whose values can be keys, and then sort as they do in Rust. Floats sort as by `total_cmp`.
///
/// To make a key of your own type, write and read its fields in the order in which they count:
///
/// ```
/// use ebbdb_typed::{AsKey, Key, KeyReader, KeyWriter};
///
/// #[derive(Debug)]
/// struct UserId(u64);
///
/// impl AsKey<UserId> for UserId {
///     fn write(&self, out: &mut KeyWriter) {
///         self.0.write(out);
///     }
/// }
///
/// impl Key for UserId {
///     fn type_name() -> String {
///         "UserId".to_owned()
///     }
///
///     fn read(input: &mut KeyReader<'_>) -> Option<Self> {
///         u64::read(input).map(Self)
///     }
/// }
/// ```
pub trait Key: AsKey<Self> + Debug + Sized + Send + Sync + 'static {
    /// The name stored with the keyspace. Opening it under another is refused.
    fn type_name() -> String;

    /// Reads what [`AsKey::write`] has written, or gives `None` for other bytes.
    fn read(input: &mut KeyReader<'_>) -> Option<Self>;
}

/// What can stand for a key of the type `K`: that type, a reference to it, or a borrowed form such as
/// `&str` for `String`.
pub trait AsKey<K> {
    /// Writes the key.
    fn write(&self, out: &mut KeyWriter);
}

/// The first parts of the tuple `K`, as a shorter tuple: `("ada",)` for `(String, u64)`.
pub trait KeyPrefix<K> {
    /// Writes those parts.
    fn write_prefix(&self, out: &mut KeyWriter);
}

/// Takes the parts of a key.
#[derive(Debug, Default)]
pub struct KeyWriter(pub(crate) SmallVec<[u8; 64]>);

impl KeyWriter {
    #[inline]
    fn element(&mut self, element: impl TuplePack) {
        element.pack_root(&mut self.0).expect("memory takes any write");
    }

    #[inline]
    pub(crate) fn of<K>(key: &(impl AsKey<K> + ?Sized)) -> Self {
        let mut out = Self::default();
        key.write(&mut out);
        out
    }
}

/// Gives the parts of a key.
pub struct KeyReader<'a> {
    rest: &'a [u8],
    depth: TupleDepth,
}

impl<'a> KeyReader<'a> {
    /// It tells the type of the next element.
    pub(crate) fn next_byte(&self) -> Option<u8> {
        self.rest.first().copied()
    }

    fn element<T: TupleUnpack<'a>>(&mut self) -> Option<T> {
        let element;
        (self.rest, element) = T::unpack(self.rest, self.depth).ok()?;
        Some(element)
    }
}

impl Debug for KeyReader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyReader").finish_non_exhaustive()
    }
}

pub(crate) fn decode<K: Key>(bytes: &[u8]) -> Option<K> {
    /// Only a `TupleUnpack` is handed the depth that reading an element takes.
    struct Whole<K>(K);

    impl<'a, K: Key> TupleUnpack<'a> for Whole<K> {
        fn unpack(rest: &'a [u8], depth: TupleDepth) -> PackResult<(&'a [u8], Self)> {
            let mut input = KeyReader { rest, depth };
            K::read(&mut input).map(|key| (input.rest, Self(key))).ok_or(PackError::MissingBytes)
        }
    }

    Whole::unpack_root(bytes).ok().map(|Whole(key)| key)
}

/// A key for a message.
pub(crate) fn describe<K: Key>(bytes: &[u8]) -> String {
    decode::<K>(bytes)
        .map_or_else(|| format!("b\"{}\"", bytes.escape_ascii()), |key| format!("{key:?}"))
}

impl<K, T: AsKey<K> + ?Sized> AsKey<K> for &T {
    #[inline]
    fn write(&self, out: &mut KeyWriter) {
        T::write(self, out);
    }
}

/// Implements the traits for types that are one element, stored as the type after `as`.
macro_rules! elements {
    ($($key:ident $(as $stored:ty)?),*) => {$(
        impl AsKey<$key> for $key {
            #[inline]
            fn write(&self, out: &mut KeyWriter) {
                out.element(*self $(as $stored)?);
            }
        }

        impl Key for $key {
            fn type_name() -> String {
                stringify!($key).to_owned()
            }

            fn read(input: &mut KeyReader<'_>) -> Option<Self> {
                input.element$(::<$stored>)?()$(.and_then(|stored: $stored| stored.try_into().ok()))?
            }
        }
    )*};
}

elements!(u8 as u16, u16, u32, u64, u128, usize, i8 as i16, i16, i32, i64, i128, isize);
elements!(f32, f64, bool, char as u32, Uuid);

/// Implements `AsKey` for types that are written as the string or the bytes that they hold.
macro_rules! slices {
    ($key:ty, $slice:ty: $($holder:ty),*) => {$(
        impl AsKey<$key> for $holder {
            #[inline]
            fn write(&self, out: &mut KeyWriter) {
                out.element(AsRef::<$slice>::as_ref(self));
            }
        }
    )*};
}

slices!(String, str: String, str);
slices!(Vec<u8>, [u8]: Vec<u8>, [u8], ebbdb::Bytes);

impl Key for String {
    fn type_name() -> String {
        "String".to_owned()
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        input.element()
    }
}

impl Key for Vec<u8> {
    fn type_name() -> String {
        "Vec<u8>".to_owned()
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        input.element()
    }
}

impl<const N: usize> AsKey<[u8; N]> for [u8; N] {
    fn write(&self, out: &mut KeyWriter) {
        out.element(&self[..]);
    }
}

impl<const N: usize> Key for [u8; N] {
    fn type_name() -> String {
        format!("[u8; {N}]")
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        input.element::<Vec<u8>>()?.try_into().ok()
    }
}

const NANOS_PER_SECOND: u32 = 1_000_000_000;

fn read_nanos(input: &mut KeyReader<'_>) -> Option<u32> {
    input.element().filter(|nanos| *nanos < NANOS_PER_SECOND)
}

/// Seconds, then nanoseconds.
impl AsKey<Duration> for Duration {
    fn write(&self, out: &mut KeyWriter) {
        (self.as_secs(), self.subsec_nanos()).write(out);
    }
}

impl Key for Duration {
    fn type_name() -> String {
        "Duration".to_owned()
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        Some(Self::new(input.element()?, read_nanos(input)?))
    }
}

/// Seconds since the Unix epoch, rounded down, then nanoseconds.
impl AsKey<SystemTime> for SystemTime {
    fn write(&self, out: &mut KeyWriter) {
        let nanos = match self.duration_since(Self::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let second = i128::from(NANOS_PER_SECOND);
        (nanos.div_euclid(second) as i64, nanos.rem_euclid(second) as u32).write(out);
    }
}

impl Key for SystemTime {
    fn type_name() -> String {
        "SystemTime".to_owned()
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        let seconds: i64 = input.element()?;
        let (epoch, distance) = (Self::UNIX_EPOCH, Duration::from_secs(seconds.unsigned_abs()));
        let whole =
            if seconds < 0 { epoch.checked_sub(distance) } else { epoch.checked_add(distance) };
        whole?.checked_add(Duration::from_nanos(read_nanos(input)?.into()))
    }
}

/// `false`, or `true` and the value. The encoding's own null could not tell `Some(None)` from `None`.
impl<K: Key> AsKey<Option<K>> for Option<K> {
    fn write(&self, out: &mut KeyWriter) {
        out.element(self.is_some());
        self.as_ref().inspect(|key| K::write(key, out));
    }
}

impl<K: Key> Key for Option<K> {
    fn type_name() -> String {
        format!("Option<{}>", K::type_name())
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        if input.element()? { K::read(input).map(Some) } else { Some(None) }
    }
}

/// Implements the traits for one length of tuple, and for each of its prefixes.
macro_rules! tuple {
    ($($key:ident $part:ident $index:tt),*) => {
        impl<$($key, $part: AsKey<$key>),*> AsKey<($($key,)*)> for ($($part,)*) {
            #[inline]
            fn write(&self, out: &mut KeyWriter) {
                $(self.$index.write(out);)*
            }
        }

        impl<$($key: Key),*> Key for ($($key,)*) {
            fn type_name() -> String {
                format!("({})", [$($key::type_name()),*].join(", "))
            }

            fn read(input: &mut KeyReader<'_>) -> Option<Self> {
                Some(($($key::read(input)?,)*))
            }
        }

        tuple!(@prefixes [] $($key $part $index),*);
    };
    (@prefixes [$($done:tt)*] $last:ident $part:ident $index:tt) => {};
    (@prefixes [$($key:ident $part:ident $index:tt)*] $next:ident $next_part:ident $next_index:tt,
        $($later:ident $later_part:ident $later_index:tt),*) => {
        impl<$($key, $part: AsKey<$key>,)* $next, $next_part: AsKey<$next>, $($later),*>
            KeyPrefix<($($key,)* $next, $($later,)*)> for ($($part,)* $next_part,)
        {
            fn write_prefix(&self, out: &mut KeyWriter) {
                $(self.$index.write(out);)*
                self.$next_index.write(out);
            }
        }

        tuple!(@prefixes [$($key $part $index)* $next $next_part $next_index]
            $($later $later_part $later_index),*);
    };
}

tuple!(K0 P0 0, K1 P1 1);
tuple!(K0 P0 0, K1 P1 1, K2 P2 2);
tuple!(K0 P0 0, K1 P1 1, K2 P2 2, K3 P3 3);
tuple!(K0 P0 0, K1 P1 1, K2 P2 2, K3 P3 3, K4 P4 4);
tuple!(K0 P0 0, K1 P1 1, K2 P2 2, K3 P3 3, K4 P4 4, K5 P5 5);
