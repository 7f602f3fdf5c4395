//! Writes the blocking twin of each async method. A handle has the async one as `inner`, and a `runtime`.

/// Twins of `$owner`'s async methods. `=> method` converts an argument that need not be `Send`.
macro_rules! waiting {
    ($owner:literal: $(fn $name:ident($($arg:ident: $type:ty $(=> $convert:ident)?),*) -> $result:ty;)*) => {$(
        #[doc = concat!("See [`", $owner, "::", stringify!($name), "`](crate::", $owner, "::", stringify!($name), ").")]
        pub fn $name(&self, $($arg: $type),*) -> crate::Result<$result> {
            self.runtime.block_on(self.inner.$name($($arg$(.$convert())?),*))
        }
    )*};
}

/// Twins of the methods that never wait. `| wrap` makes the result a blocking handle.
macro_rules! immediate {
    ($owner:literal: $(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $(| $wrap:path)?;)*) => {$(
        #[doc = concat!("See [`", $owner, "::", stringify!($name), "`](crate::", $owner, "::", stringify!($name), ").")]
        pub fn $name(&self, $($arg: $type),*) -> $result {
            let result = self.inner.$name($($arg),*);
            $(let result = $wrap(result, &self.runtime);)?
            result
        }
    )*};
}

/// The reads of a keyspace, a snapshot and a transaction.
macro_rules! reads {
    ($owner:literal) => {
        waiting! { $owner:
            fn get(key: impl AsRef<[u8]> => as_ref) -> Option<Bytes>;
            fn get_with_deadline(key: impl AsRef<[u8]> => as_ref) -> Option<(Bytes, Option<SystemTime>)>;
            fn get_many(keys: impl IntoIterator<Item: AsRef<[u8]>> + Send) -> Vec<Option<Bytes>>;
            fn contains_key(key: impl AsRef<[u8]> => as_ref) -> bool;
            fn expiry(key: impl AsRef<[u8]> => as_ref) -> Option<Expiry>;
            fn count(range: impl KeyRange) -> u64;
            fn first() -> Option<(Bytes, Bytes)>;
            fn last() -> Option<(Bytes, Bytes)>;
        }
        immediate! { $owner:
            fn iter() -> Iter | Iter::new;
            fn range(range: impl KeyRange) -> Iter | Iter::new;
            fn prefix(prefix: impl AsRef<[u8]>) -> Iter | Iter::new;
            fn cursor() -> Cursor | Cursor::new;
        }
    };
}

/// The writes of a keyspace and a transaction.
macro_rules! writes {
    ($owner:literal) => {
        waiting! { $owner:
            fn put(key: impl AsRef<[u8]> => as_ref, value: impl AsRef<[u8]> => as_ref) -> ();
            fn put_with_ttl(key: impl AsRef<[u8]> => as_ref, value: impl AsRef<[u8]> => as_ref, ttl: Duration) -> ();
            fn put_with_expiry(
                key: impl AsRef<[u8]> => as_ref, value: impl AsRef<[u8]> => as_ref, expiry: impl Into<Expiry> => into
            ) -> ();
            fn put_keeping_deadline(key: impl AsRef<[u8]> => as_ref, value: impl AsRef<[u8]> => as_ref) -> ();
            fn set_ttl(key: impl AsRef<[u8]> => as_ref, ttl: Option<Duration>) -> bool;
            fn set_expiry(key: impl AsRef<[u8]> => as_ref, expiry: impl Into<Expiry> => into) -> bool;
            fn merge(key: impl AsRef<[u8]> => as_ref, operand: impl AsRef<[u8]> => as_ref) -> ();
            fn delete(key: impl AsRef<[u8]> => as_ref) -> ();
            fn delete_range(range: impl KeyRange) -> ();
        }
    };
}

/// All that a keyspace and a database have in common.
macro_rules! keyspace_methods {
    () => {
        reads!("Keyspace");
        writes!("Keyspace");
        waiting! { "Keyspace":
            fn write(batch: WriteBatch) -> Commit;
            fn write_with(batch: WriteBatch, options: impl Into<WriteOptions> => into) -> Commit;
            fn compare_and_swap(key: impl AsRef<[u8]> => as_ref, expected: Option<&[u8]>, new: Option<&[u8]>) -> bool;
            fn compare_and_swap_with_expiry(
                key: impl AsRef<[u8]> => as_ref, expected: Option<&[u8]>, new: Option<&[u8]>,
                expiry: impl Into<Expiry> => into
            ) -> bool;
            fn approximate_size(range: impl KeyRange) -> u64;
            fn estimate(range: impl KeyRange) -> Estimate;
            fn compact_range(range: impl KeyRange) -> ();
            fn is_private() -> bool;
        }
        immediate! { "Keyspace":
            fn name() -> &str;
            fn owner() -> Option<&str>;
            fn is_follower() -> bool;
            fn followed_commits() -> u64;
            fn default_expiry() -> Expiry;
            fn detached() -> Self | Self::new;
            fn snapshot() -> Snapshot | Snapshot::new;
            fn transaction() -> Transaction | Transaction::new;
            fn watch(prefix: impl AsRef<[u8]>) -> Watch | Watch::new;
        }

        /// See [`Keyspace::snapshot_and_watch`](crate::Keyspace::snapshot_and_watch).
        pub fn snapshot_and_watch(&self, prefix: impl AsRef<[u8]>) -> (Snapshot, Watch) {
            let (snapshot, watch) = self.inner.snapshot_and_watch(prefix);
            (Snapshot::new(snapshot, &self.runtime), Watch::new(watch, &self.runtime))
        }

        /// See [`Keyspace::claim`](crate::Keyspace::claim).
        pub fn claim(&self, owner: &str) -> Result<Keyspace> {
            Ok(Keyspace::new(self.runtime.block_on(self.inner.claim(owner))?, &self.runtime))
        }

        /// See [`Keyspace::transact`](crate::Keyspace::transact).
        pub fn transact<T, E: From<Error>>(&self, body: impl FnMut(Transaction) -> Result<T, E>) -> Result<T, E> {
            self.transact_with(TransactOptions::default(), body)
        }

        /// See [`Keyspace::transact_with`](crate::Keyspace::transact_with).
        pub fn transact_with<T, E: From<Error>>(
            &self,
            options: impl Into<TransactOptions>,
            body: impl FnMut(Transaction) -> Result<T, E>,
        ) -> Result<T, E> {
            Transaction::run(&self.inner, options.into(), body, &self.runtime)
        }

        /// See [`Keyspace::ingest`](crate::Keyspace::ingest).
        pub fn ingest<K: AsRef<[u8]> + Send, V: AsRef<[u8]> + Send, E: From<Error> + Send>(
            &self,
            pairs: impl IntoIterator<Item = Result<(K, V), E>, IntoIter: Send>,
        ) -> Result<Commit, E> {
            self.runtime.block_on(self.inner.ingest(futures_util::stream::iter(pairs)))
        }

        /// See [`Keyspace::ingest_with_expiry`](crate::Keyspace::ingest_with_expiry).
        pub fn ingest_with_expiry<K: AsRef<[u8]> + Send, V: AsRef<[u8]> + Send, E: From<Error> + Send>(
            &self,
            pairs: impl IntoIterator<Item = Result<(K, V, Expiry), E>, IntoIter: Send>,
        ) -> Result<Commit, E> {
            self.runtime.block_on(self.inner.ingest_with_expiry(futures_util::stream::iter(pairs)))
        }
    };
}

/// A handle over the async one of the same name.
macro_rules! handle {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        pub struct $name {
            inner: crate::$name,
            runtime: tokio::runtime::Handle,
        }

        impl $name {
            pub(super) fn new(inner: crate::$name, runtime: &tokio::runtime::Handle) -> Self {
                Self { inner, runtime: runtime.clone() }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.inner.fmt(f)
            }
        }
    };
}

pub(super) use {handle, immediate, keyspace_methods, reads, waiting, writes};
