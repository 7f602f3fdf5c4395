//! The reads that a typed keyspace, a snapshot of it and a transaction on it share.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::SystemTime;

use ebbdb::Expiry;

use crate::codec::{Codec, MessagePack};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::index::Index;
use crate::iter::{Iter, Types};
use crate::key::{AsKey, Key, KeyPrefix, KeyWriter};
use crate::layout::{self, Bounds, key_bytes, prefix_bytes};
use crate::scan::{Course, Scan, Source, read};

/// Reads a typed keyspace: as it is now, in a snapshot, or in a transaction. Clones are cheap.
///
/// # Errors
/// A read fails with [`Error::Decode`], which names the key, or as [`ebbdb::Keyspace::get`] does. One by
/// an index also fails with [`Error::UnknownIndex`].
///
/// # Cancel safety
/// Dropping the future of a read has no effect.
pub struct View<K, V, C = MessagePack> {
    pub(crate) source: Source,
    pub(crate) handle: Handle<V>,
    types: Types<K, C>,
}

impl<K, V, C> View<K, V, C> {
    pub(crate) fn new(handle: &Handle<V>, source: Source) -> Self {
        Self { source, handle: handle.clone(), types: PhantomData }
    }
}

/// Reading by key. For errors and cancelling, see [`View`].
impl<K: Key, V, C: Codec<V>> View<K, V, C> {
    /// The value of `key`, or `None` if there is none.
    #[inline]
    pub async fn get(&self, key: impl AsKey<K> + Send) -> Result<Option<V>> {
        let KeyWriter(key) = KeyWriter::of(&key);
        let value = read!(&self.source, get(&key[..]).await)?;
        self.handle.records().settle().await?;
        value.map(|value| self.handle.decode(&key, &value)).transpose()
    }

    /// The value of `key`, and when it expires if it does.
    pub async fn get_with_deadline(
        &self,
        key: impl AsKey<K> + Send,
    ) -> Result<Option<(V, Option<SystemTime>)>> {
        let key = key_bytes(&key);
        let found = read!(&self.source, get_with_deadline(&key).await)?;
        self.handle.records().settle().await?;
        found.map(|(value, deadline)| Ok((self.handle.decode(&key, &value)?, deadline))).transpose()
    }

    /// The values of `keys`, in their order and all of one moment.
    pub async fn get_many(
        &self,
        keys: impl IntoIterator<Item: AsKey<K>> + Send,
    ) -> Result<Vec<Option<V>>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key_bytes(&key)));
        let values = read!(&self.source, get_many(keys.clone()).await)?;
        self.handle.records().settle().await?;
        let decode = |(key, value): (&Vec<u8>, Option<ebbdb::Bytes>)| {
            value.map(|value| self.handle.decode(key, &value)).transpose()
        };
        keys.iter().zip(values).map(decode).collect()
    }

    /// Whether `key` has a value. Nothing is decoded.
    pub async fn contains_key(&self, key: impl AsKey<K> + Send) -> Result<bool> {
        Ok(self.expiry(key).await?.is_some())
    }

    /// When the value of `key` expires, or `None` if there is none. Nothing is decoded.
    pub async fn expiry(&self, key: impl AsKey<K> + Send) -> Result<Option<Expiry>> {
        let key = key_bytes(&key);
        Ok(read!(&self.source, expiry(key).await)?)
    }

    /// The number of records.
    pub async fn count(&self) -> Result<u64> {
        Ok(read!(&self.source, count(layout::all_under(&[])).await)?)
    }

    /// The number of records whose keys lie in `range`.
    pub async fn count_range<T: AsKey<K>>(&self, range: impl RangeBounds<T> + Send) -> Result<u64> {
        let bounds = layout::record_bounds(&range);
        Ok(read!(&self.source, count(bounds).await)?)
    }

    /// The record with the lowest key.
    pub async fn first(&self) -> Result<Option<(K, V)>> {
        self.iter().try_next().await
    }

    /// The record with the highest key.
    pub async fn last(&self) -> Result<Option<(K, V)>> {
        self.iter().rev().try_next().await
    }

    /// All records, in key order.
    pub fn iter(&self) -> Iter<K, V, C> {
        self.scan(layout::all_under(&[]))
    }

    /// The records whose keys lie in `range`.
    pub fn range<T: AsKey<K>>(&self, range: impl RangeBounds<T>) -> Iter<K, V, C> {
        self.scan(layout::record_bounds(&range))
    }

    /// The records whose keys begin with these parts.
    pub fn prefix(&self, parts: impl KeyPrefix<K>) -> Iter<K, V, C> {
        self.scan(layout::all_under(&prefix_bytes(&parts)))
    }

    /// The records whose keys begin with parts in `range`, as in `("a",)..=("m",)`.
    pub fn prefix_range<T: KeyPrefix<K>>(&self, range: impl RangeBounds<T>) -> Iter<K, V, C> {
        self.scan(layout::bounds_of(&[], &range, prefix_bytes))
    }

    fn scan(&self, bounds: Bounds) -> Iter<K, V, C> {
        Iter::new(&self.handle, Ok(self.start(self.source.clone(), None, bounds)))
    }

    fn start(&self, source: Source, index: Option<usize>, bounds: Bounds) -> Scan {
        let records = Arc::clone(self.handle.records());
        Scan::new(Course { records, source, index, bounds, is_reversed: false })
    }
}

/// Reading by an index. Records come in the order of their index keys, and then of their own. For
/// errors and cancelling, see [`View`].
impl<K: Key, V, C: Codec<V>> View<K, V, C> {
    /// The first record that has `key` in `index`.
    pub fn get_by<I: Key, T: AsKey<I>>(
        &self,
        index: &Index<V, I>,
        key: T,
    ) -> impl Future<Output = Result<Option<(K, V)>>> + Send + use<I, T, K, V, C> {
        let mut found = self.find_by(index, key);
        async move { found.try_next().await }
    }

    /// The records that have `key` in `index`.
    pub fn find_by<I: Key>(&self, index: &Index<V, I>, key: impl AsKey<I>) -> Iter<K, V, C> {
        self.scan_index(
            index,
            layout::all_under(&[&*index.definition.stem, &*key_bytes(&key)].concat()),
        )
    }

    /// The number of records that have `key` in `index`. It reads each. For a range, use
    /// [`Keys::total`](crate::Keys::total).
    pub fn count_by<I: Key, T: AsKey<I>>(
        &self,
        index: &Index<V, I>,
        key: T,
    ) -> impl Future<Output = Result<u64>> + Send + use<I, T, K, V, C> {
        self.find_by(index, key).keys().total()
    }

    /// The records, once for each key that they have in `index`.
    pub fn iter_by<I: Key>(&self, index: &Index<V, I>) -> Iter<K, V, C> {
        self.scan_index(index, layout::all_under(&index.definition.stem))
    }

    /// The records that have a key within `range` in `index`.
    pub fn range_by<I: Key, T: AsKey<I>>(
        &self,
        index: &Index<V, I>,
        range: impl RangeBounds<T>,
    ) -> Iter<K, V, C> {
        self.scan_index(index, layout::bounds_of(&index.definition.stem, &range, key_bytes))
    }

    /// The records that have a key in `index` which begins with these parts.
    pub fn prefix_by<I: Key>(
        &self,
        index: &Index<V, I>,
        parts: impl KeyPrefix<I>,
    ) -> Iter<K, V, C> {
        self.scan_index(
            index,
            layout::all_under(&[&*index.definition.stem, &*prefix_bytes(&parts)].concat()),
        )
    }

    fn scan_index<I>(
        &self,
        Index { definition, .. }: &Index<V, I>,
        bounds: Bounds,
    ) -> Iter<K, V, C> {
        // The entries and the records must be of one moment.
        let source = match &self.source {
            Source::Latest(keyspace) => Source::Snapshot(keyspace.snapshot()),
            fixed => fixed.clone(),
        };
        let records = self.handle.records();
        let scan = match records.indexes().iter().position(|index| index.definition == *definition)
        {
            Some(at) => Ok(self.start(source, Some(at), bounds)),
            None => Err(Error::UnknownIndex {
                keyspace: records.keyspace.name().to_owned(),
                index: definition.name.to_string(),
            }),
        };
        Iter::new(&self.handle, scan)
    }
}

impl<K, V, C> Clone for View<K, V, C> {
    fn clone(&self) -> Self {
        Self::new(&self.handle, self.source.clone())
    }
}

impl<K, V, C> fmt::Debug for View<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View")
            .field("keyspace", &self.handle.opened.raw.name())
            .finish_non_exhaustive()
    }
}
