//! What a client asks of the key-value state machine, and what it hears back.

use std::fmt;

use bytes::Bytes;
use ebbdb::{MAX_KEY_SIZE, Transaction};
use serde::{Deserialize, Serialize};

/// Stored requests pass this check again when they are read, so neither number may ever change.
const REQUEST_BYTES_MAX: usize = 64 << 20;
const STEP_OVERHEAD_BYTES: usize = 32;

/// Writes that the [`StateMachine`](crate::StateMachine) applies in order, all or none.
///
/// A key can have 1 MiB, and a request 64 MiB, in which each step counts 32 bytes more. One that
/// outgrows a limit forgets its steps, and is answered with [`Response::TooLarge`].
///
/// ```
/// // Takes a lock if it is free.
/// let request = ebbdb_raft::Request::new().require("lock", None).put("lock", "node 1");
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Request {
    steps: Vec<Step>,
    bytes: usize,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Step {
    Require(Bytes, Option<Bytes>),
    Put(Bytes, Bytes),
    Delete(Bytes),
    DeleteRange(Bytes, Option<Bytes>),
    TooLarge,
}

/// What became of a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Response {
    /// All of it was applied. Entries that hold no request are answered with this too.
    Applied,
    /// A [requirement](Request::require) did not hold, and nothing was applied.
    Unmet {
        /// The key of the first that did not.
        key: Bytes,
        /// The value that it has instead.
        found: Option<Bytes>,
    },
    /// It was over a limit, and nothing was applied.
    TooLarge,
}

fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

impl Request {
    /// A request that does nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the request only if `key` has `value` before it. `None` stands for an absent key.
    pub fn require(self, key: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        self.with(Step::Require(copy(key), value.map(copy)))
    }

    /// Sets `key` to `value`.
    pub fn put(self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.with(Step::Put(copy(key), copy(value)))
    }

    /// Removes `key`, if it is there.
    pub fn delete(self, key: impl AsRef<[u8]>) -> Self {
        self.with(Step::Delete(copy(key)))
    }

    /// Removes the keys from `start` on that lie before `end`. With no `end`, all from `start` on.
    pub fn delete_range(self, start: impl AsRef<[u8]>, end: Option<&[u8]>) -> Self {
        self.with(Step::DeleteRange(copy(start), end.map(copy)))
    }

    fn with(mut self, step: Step) -> Self {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let (key_bytes, bytes) = match &step {
            Step::Require(key, value) => (key.len(), key.len() + len(value)),
            Step::Put(key, value) => (key.len(), key.len() + value.len()),
            Step::Delete(key) => (key.len(), key.len()),
            Step::DeleteRange(start, end) => (start.len().max(len(end)), start.len() + len(end)),
            Step::TooLarge => (usize::MAX, 0),
        };
        self.bytes += bytes + STEP_OVERHEAD_BYTES;
        if key_bytes > MAX_KEY_SIZE || self.bytes > REQUEST_BYTES_MAX {
            // The log and the network never see what could stop them.
            return Self { steps: vec![Step::TooLarge], bytes: REQUEST_BYTES_MAX };
        }
        self.steps.push(step);
        self
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) async fn apply(self, data: &Transaction) -> ebbdb::Result<Response> {
        for step in &self.steps {
            if let Step::Require(key, wanted) = step {
                let found = data.get(key).await?;
                if found != *wanted {
                    return Ok(Response::Unmet { key: key.clone(), found });
                }
            }
        }
        for step in self.steps {
            match step {
                Step::Require(..) => {}
                Step::Put(key, value) => data.put(key, value).await?,
                Step::Delete(key) => data.delete(key).await?,
                Step::DeleteRange(start, Some(end)) => data.delete_range(start..end).await?,
                Step::DeleteRange(start, None) => data.delete_range(start..).await?,
                Step::TooLarge => return Ok(Response::TooLarge),
            }
        }
        Ok(Response::Applied)
    }
}

/// Checks the limits again, since the bytes may come from a client.
impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().fold(Self::new(), Self::with))
    }
}

impl Serialize for Request {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.steps.serialize(serializer)
    }
}

/// Shows no key and no value, since openraft logs its entries.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request (steps: {})", self.steps.len())
    }
}
