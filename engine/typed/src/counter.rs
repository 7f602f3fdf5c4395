//! The types of value that can be incremented.

mod sealed {
    pub trait Sealed: Sized {
        fn add(self, amount: i128) -> Option<Self>;
    }
}

/// An integer of up to 64 bits. See [`TypedKeyspace::increment`](crate::TypedKeyspace::increment).
pub trait Counter: sealed::Sealed + Copy + Default + Send + Sync {}

pub(crate) fn add<V: Counter>(value: V, amount: i64) -> Option<V> {
    value.add(amount.into())
}

macro_rules! counters {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {
            fn add(self, amount: i128) -> Option<Self> {
                (self as i128 + amount).try_into().ok()
            }
        }

        impl Counter for $type {}
    )*};
}

counters!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
