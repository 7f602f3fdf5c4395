//! Watches and the change feed, with keys and values decoded.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use ebbdb::{Change, Changes, Changeset, Commit, Operation, Position, Watch};
use futures_core::Stream;

use crate::codec::{Codec, MessagePack};
use crate::error::Result;
use crate::handle::Handle;
use crate::iter::Types;
use crate::key::Key;
use crate::layout::is_record;

/// One committed change to the records of a typed keyspace. Expiry is not a change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event<K, V> {
    /// A record was set.
    #[non_exhaustive]
    Put {
        /// Its key.
        key: K,
        /// Its new value.
        value: V,
        /// How long after the commit it expires.
        ttl: Option<Duration>,
        /// When it expires. Only the feed gives this.
        deadline: Option<SystemTime>,
    },
    /// A large record got another expiry. For a small one that is a [`Put`](Self::Put).
    #[non_exhaustive]
    SetExpiry {
        /// Its key.
        key: K,
        /// How long after the commit it expires.
        ttl: Option<Duration>,
        /// When it expires. Only the feed gives this.
        deadline: Option<SystemTime>,
    },
    /// The record of this key was removed.
    Delete(K),
    /// The records between these keys were removed. So are all when the keyspace is dropped, or loses
    /// its name.
    DeleteRange(Bound<K>, Bound<K>),
}

impl<K: Key, V> Event<K, V> {
    /// `None` for an operation that changes no record. The feed goes by the name, which another keyspace
    /// with other types may have had.
    fn decode(handle: &Handle<V>, operation: Operation<'_>, is_feed: bool) -> Result<Option<Self>> {
        let records = handle.records();
        let bound = |bound: Bound<&[u8]>| match bound {
            Included(key) if is_record(key) => records.decode_key(key).map(Included),
            Excluded(key) if is_record(key) => records.decode_key(key).map(Excluded),
            _ => Ok(Unbounded),
        };
        Ok(Some(match operation {
            Operation::Put { key, value, ttl, deadline, .. } if is_record(key) => Self::Put {
                key: records.decode_key(key)?,
                value: handle
                    .values
                    .decode(value, is_feed)
                    .map_err(|reason| records.undecodable(key, reason))?,
                ttl,
                deadline,
            },
            Operation::SetExpiry { key, ttl, deadline, .. } if is_record(key) => {
                Self::SetExpiry { key: records.decode_key(key)?, ttl, deadline }
            }
            Operation::Delete { key, .. } if is_record(key) => {
                Self::Delete(records.decode_key(key)?)
            }
            Operation::DeleteRange { start: Included(key) | Excluded(key), .. }
                if !is_record(key) =>
            {
                return Ok(None);
            }
            Operation::DeleteRange { start, end, .. } => {
                Self::DeleteRange(bound(start)?, bound(end)?)
            }
            Operation::DropKeyspace { .. } | Operation::RenameKeyspace { .. } => {
                Self::DeleteRange(Unbounded, Unbounded)
            }
            Operation::Merge { key, .. } => {
                return Err(records.undecodable(key, "a merge has changed its bytes"));
            }
            _ => return Ok(None),
        }))
    }
}

/// An [`ebbdb::Watch`] of a typed keyspace. It is a [`Stream`], which ends after its first error.
#[must_use = "a watch that is not polled only falls behind"]
pub struct TypedWatch<K, V, C = MessagePack> {
    watch: Watch,
    /// The bytes of the watched parts.
    stem: Vec<u8>,
    /// One that has come, and waits for the keyspace's types to be read.
    held: Option<Change>,
    handle: Handle<V>,
    stream_ended: bool,
    types: Types<K, C>,
}

impl<K: Key, V, C: Codec<V>> TypedWatch<K, V, C> {
    pub(crate) fn new(handle: &Handle<V>, watch: Watch, stem: Vec<u8>) -> Self {
        Self {
            watch,
            stem,
            held: None,
            handle: handle.clone(),
            stream_ended: false,
            types: PhantomData,
        }
    }

    /// Waits for the next change, and gives it with its commit.
    ///
    /// # Errors
    /// [`Error::Decode`](crate::Error::Decode), after which a further call goes on with the next change;
    /// or those of [`Watch::recv`].
    ///
    /// # Cancel safety
    /// Dropping the future loses no change.
    pub async fn recv(&mut self) -> Result<(Commit, Event<K, V>)> {
        loop {
            if self.held.is_none() {
                self.held = Some(self.watch.recv().await?);
            }
            self.handle.records().settle().await?;
            let Some(change) = self.held.take() else { continue };
            let is_watched = match change.operation() {
                // After the same bytes, 0xFF continues a string that has a NUL in it.
                Operation::Put { key, .. }
                | Operation::Delete { key, .. }
                | Operation::SetExpiry { key, .. } => is_record(&key[self.stem.len()..]),
                _ => true,
            };
            if is_watched
                && let Some(event) = Event::decode(&self.handle, change.operation(), false)?
            {
                return Ok((change.commit(), event));
            }
        }
    }
}

/// The [`ebbdb::Changes`] of a typed keyspace. It is a [`Stream`], which ends after its first error.
#[must_use = "a feed does nothing until it is polled"]
pub struct TypedChanges<K, V, C = MessagePack> {
    feed: Changes,
    /// One that has come, and waits for the keyspace's types to be read.
    held: Option<Changeset>,
    /// The feed's position before that.
    before_held: Position,
    handle: Handle<V>,
    stream_ended: bool,
    types: Types<K, C>,
}

impl<K: Key, V, C: Codec<V>> TypedChanges<K, V, C> {
    pub(crate) fn new(handle: &Handle<V>, feed: Changes) -> Self {
        Self {
            before_held: feed.position(),
            feed,
            held: None,
            handle: handle.clone(),
            stream_ended: false,
            types: PhantomData,
        }
    }

    /// See [`Changes::durable_only`].
    pub fn durable_only(self, needs_durable: bool) -> Self {
        Self { feed: self.feed.durable_only(needs_durable), ..self }
    }

    /// See [`Changes::position`].
    pub fn position(&self) -> Position {
        if self.held.is_some() { self.before_held.clone() } else { self.feed.position() }
    }

    /// Waits for the next commit that changes a record. Gives the position after it, and its changes.
    ///
    /// # Errors
    /// [`Error::Decode`](crate::Error::Decode), after which a further call goes on with the next commit;
    /// or those of [`Changes::recv`].
    ///
    /// # Cancel safety
    /// Dropping the future loses no commit.
    pub async fn recv(&mut self) -> Result<(Position, Vec<Event<K, V>>)> {
        loop {
            if self.held.is_none() {
                self.before_held = self.feed.position();
                self.held = Some(self.feed.recv().await?);
            }
            self.handle.records().settle().await?;
            let Some(commit) = self.held.take() else { continue };
            let decode = |operation| Event::decode(&self.handle, operation, true).transpose();
            let events: Vec<_> = commit.operations().filter_map(decode).collect::<Result<_>>()?;
            if !events.is_empty() {
                return Ok((commit.position(), events));
            }
        }
    }
}

/// Makes a stream of a type's `recv`, which keeps no state in its future.
macro_rules! stream_of_recv {
    ($stream:ident, $item:ty) => {
        impl<K: Key, V, C: Codec<V>> Stream for $stream<K, V, C> {
            type Item = Result<$item>;

            fn poll_next(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<Option<Self::Item>> {
                if self.stream_ended {
                    return Poll::Ready(None);
                }
                let item = ready!(pin!(self.recv()).poll(cx));
                self.stream_ended = item.is_err();
                Poll::Ready(Some(item))
            }
        }

        impl<K, V, C> fmt::Debug for $stream<K, V, C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($stream)).finish_non_exhaustive()
            }
        }
    };
}

stream_of_recv!(TypedWatch, (Commit, Event<K, V>));
stream_of_recv!(TypedChanges, (Position, Vec<Event<K, V>>));
