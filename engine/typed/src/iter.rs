//! Streams of typed records and of their keys, and the token from which one goes on.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::str::FromStr;
use std::task::{Context, Poll, ready};

use ebbdb::Bytes;
use futures_core::Stream;

use crate::codec::{Codec, MessagePack};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::key::Key;
use crate::layout;
use crate::scan::{Row, Scan};

/// The records of a range, as they were when it was made: in the order of their keys, or of an index.
///
/// It is a [`Stream`], which ends after its last record or its first error. It keeps the database open.
#[must_use = "a scan does nothing until it is polled"]
pub struct Iter<K, V, C = MessagePack> {
    scan: Result<Scan>,
    handle: Handle<V>,
    stream_ended: bool,
    types: Types<K, C>,
}

/// The keys of an [`Iter`]'s records. It is a [`Stream`], which ends as that does.
#[must_use = "a scan does nothing until it is polled"]
pub struct Keys<K, V, C = MessagePack>(Iter<K, V, C>);

/// Where a scan has stopped, for [`Iter::after`]. As text it is hexadecimal, and shows the keys of its place
/// to whoever decodes it. It stays valid across writes and restarts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PageToken(Bytes);

/// A row, and its value if it took that to check an entry.
type Found<V> = (Row, Option<V>);

pub(crate) type Types<K, C> = PhantomData<fn() -> (K, C)>;

impl<K: Key, V, C: Codec<V>> Iter<K, V, C> {
    pub(crate) fn new(handle: &Handle<V>, scan: Result<Scan>) -> Self {
        Self { scan, handle: handle.clone(), stream_ended: false, types: PhantomData }
    }

    /// Gives the remaining records in the opposite order.
    pub fn rev(self) -> Self {
        Self { scan: self.scan.map(Scan::rev), ..self }
    }

    /// Goes on after the place of `token`, in its present direction, without reading what lies before. It
    /// never leaves its own range. A token of another index makes it fail with [`Error::Invalid`].
    pub fn after(self, PageToken(position): &PageToken) -> Self {
        let skip = |scan: Scan| {
            let stem =
                scan.course.index.map(|at| &scan.course.records.indexes()[at].definition.stem);
            match stem.map_or(layout::is_record(position), |stem| position.starts_with(stem)) {
                true => Ok(scan.after(position)),
                false => Err(Error::invalid("the page token is of a scan in another order")),
            }
        };
        Self { scan: self.scan.and_then(skip), ..self }
    }

    /// The place of the last record that it has given, if there is one.
    pub fn token(&self) -> Option<PageToken> {
        self.scan.as_ref().ok()?.last.clone().map(PageToken)
    }

    /// Gives the keys alone. No value is read, unless it goes by an index.
    pub fn keys(self) -> Keys<K, V, C> {
        Keys(Self { scan: self.scan.map(Scan::without_values), ..self })
    }

    /// The next key and value, or `None` after the last.
    ///
    /// # Errors
    /// [`Error::Decode`], after which a further call goes on with the next record;
    /// [`Error::UnknownIndex`]; [`Error::Invalid`]; or those of [`ebbdb::Iter::try_next`].
    ///
    /// # Cancel safety
    /// Dropping the future loses no record.
    pub async fn try_next(&mut self) -> Result<Option<(K, V)>> {
        let Some((row, value)) = poll_fn(|cx| self.poll_row(cx)).await? else { return Ok(None) };
        let value = value.map_or_else(|| self.handle.decode(&row.key, &row.value), Ok)?;
        Ok(Some((self.handle.records().decode_key(&row.key)?, value)))
    }

    fn poll_row(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Found<V>>>> {
        let scan = self.scan.as_mut().map_err(|error| Error::clone(error))?;
        while let Some(row) = ready!(scan.poll_row(cx))? {
            let (Some(entry), Some(at)) = (&row.entry, scan.course.index) else {
                return Poll::Ready(Ok(Some((row, None))));
            };
            let value = self.handle.decode(&row.key, &row.value)?;
            let index = &scan.course.records.indexes()[at].definition;
            let keys = self.handle.values.keys_in(at, &value);
            if keys.iter().any(|own| index.entry_key(own, &row.key) == *entry) {
                return Poll::Ready(Ok(Some((row, Some(value)))));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn poll_item<T>(&mut self, next: Poll<Result<Option<T>>>) -> Poll<Option<Result<T>>> {
        let item = ready!(next).transpose();
        self.stream_ended = !matches!(item, Some(Ok(_)));
        Poll::Ready(item)
    }
}

impl<K: Key, V, C: Codec<V>> Keys<K, V, C> {
    /// Gives the remaining keys in the opposite order.
    pub fn rev(self) -> Self {
        Self(self.0.rev())
    }

    /// See [`Iter::token`].
    pub fn token(&self) -> Option<PageToken> {
        self.0.token()
    }

    /// The next key, or `None` after the last. For errors and cancelling, see [`Iter::try_next`].
    pub async fn try_next(&mut self) -> Result<Option<K>> {
        let row = poll_fn(|cx| self.0.poll_row(cx).map_ok(|row| row.map(|(row, _)| row))).await?;
        row.map(|row| self.0.handle.records().decode_key(&row.key)).transpose()
    }

    /// How many are left. For errors, see [`Iter::try_next`]. Dropping the future has no effect.
    pub async fn total(mut self) -> Result<u64> {
        let mut count = 0;
        while poll_fn(|cx| self.0.poll_row(cx).map_ok(|row| row.is_some())).await? {
            count += 1;
        }
        Ok(count)
    }
}

impl<K: Key, V, C: Codec<V>> Stream for Iter<K, V, C> {
    type Item = Result<(K, V)>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.stream_ended {
            return Poll::Ready(None);
        }
        let next = pin!(self.try_next()).poll(cx);
        self.poll_item(next)
    }
}

impl<K: Key, V, C: Codec<V>> Stream for Keys<K, V, C> {
    type Item = Result<K>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.0.stream_ended {
            return Poll::Ready(None);
        }
        let next = pin!(self.try_next()).poll(cx);
        self.0.poll_item(next)
    }
}

impl fmt::Display for PageToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

/// Reads what [`Display`](fmt::Display) has written, or fails with [`Error::Invalid`].
impl FromStr for PageToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = hex::decode(text)
            .map_err(|error| Error::invalid(format!("that is no page token: {error}")))?;
        Ok(Self(bytes.into()))
    }
}

impl<K, V, C> fmt::Debug for Iter<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

impl<K, V, C> fmt::Debug for Keys<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
