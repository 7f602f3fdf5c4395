//! Stored values are MessagePack with named fields, so that an application's types can grow.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode(value: &impl Serialize) -> io::Result<Bytes> {
    rmp_serde::to_vec_named(value)
        .map(Bytes::from)
        .map_err(|error| invalid(format!("cannot encode for the raft store: {error}")))
}

pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        damaged(format!("{what} does not decode; was it written with other raft types? {error}"))
    })
}

pub(crate) fn decode_if_any<T: DeserializeOwned>(
    what: &str,
    bytes: Option<Bytes>,
) -> io::Result<Option<T>> {
    bytes.map(|bytes| decode(what, &bytes)).transpose()
}

pub(crate) fn damaged(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.into())
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message.into())
}
