//! The methods that several handles share, written once.

/// Needs `fn reader(&self) -> Reader<'_>`.
macro_rules! read_methods {
    () => {
        /// The value of `key`, or `None` if there is none.
        ///
        /// # Errors
        /// [`Closed`](crate::Error::Closed), [`Corruption`](crate::Error::Corruption) or
        /// [`Io`](crate::Error::Io).
        ///
        /// # Cancel safety
        /// Dropping the future has no effect.
        pub async fn get(
            &self,
            key: impl AsRef<[u8]> + Send,
        ) -> crate::Result<Option<bytes::Bytes>> {
            let key = key.as_ref();
            self.reader().get(key).await
        }

        /// All pairs, in key order.
        pub fn iter(&self) -> crate::Iter {
            self.range(..)
        }

        /// The pairs whose keys lie in `range`, in key order.
        pub fn range(&self, range: impl crate::KeyRange) -> crate::Iter {
            crate::Iter::new(self.reader().range(range.byte_bounds()))
        }

        /// The pairs whose keys begin with `prefix`, in key order. Under a custom comparator the
        /// scan fails with [`InvalidArgument`](crate::Error::InvalidArgument).
        pub fn prefix(&self, prefix: impl AsRef<[u8]> + Send) -> crate::Iter {
            crate::Iter::new(self.reader().prefix(prefix.as_ref()))
        }

        /// A cursor over all pairs, which is not yet at any.
        pub fn cursor(&self) -> crate::Cursor {
            let everything = (std::ops::Bound::Unbounded, std::ops::Bound::Unbounded);
            crate::Cursor::new(self.reader().range(everything))
        }
    };
}

pub(super) use read_methods;
