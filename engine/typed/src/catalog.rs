//! What a typed keyspace stores about itself: its types, and the state of its indexes. Both are JSON.
//!
//! Layout 1, which version 0.1 wrote, has a line of text for each. The first open that writes replaces them.

use std::collections::BTreeMap;

use ebbdb::{Keyspace, Prefix};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::layout::{self, INDEX_ENTRIES, INDEX_LIST, MIGRATION_KEY, SWEEPS, TYPES_KEY};
use crate::shape::Shape;

const LAYOUT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Types {
    layout: u32,
    pub keys: String,
    /// By their numbers. The last is written.
    pub versions: BTreeMap<u32, Version>,
    /// No record has an earlier one, but in snapshots and in the feed.
    pub oldest: u32,
}

/// The values between two migrations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Version {
    pub codec: String,
    /// Of each type that may have written one. That of the last writer is last.
    pub shapes: Vec<Shape>,
    /// The type's name, if there is no shape.
    pub name: Option<String>,
}

impl Types {
    pub fn new(keys: String, number: u32, version: Version) -> Self {
        Self { layout: LAYOUT, keys, versions: [(number, version)].into(), oldest: number }
    }

    /// `Ok(None)` if the bytes are no catalog at all.
    pub fn parse(keyspace: &Keyspace, bytes: &[u8]) -> Result<Option<Self>> {
        if !bytes.starts_with(b"{\"layout\":") {
            return Ok(str::from_utf8(bytes).ok().and_then(Self::of_layout_1));
        }
        let types = serde_json::from_slice::<Self>(bytes).ok();
        let types = types.filter(|types| types.layout == LAYOUT && !types.versions.is_empty());
        types.map(Some).ok_or_else(|| unknown(keyspace, TYPES_KEY))
    }

    fn of_layout_1(text: &str) -> Option<Self> {
        let (keys, rest) = text.split_once(" keys and ")?;
        let (name, codec) = rest.split_once(" values in ")?;
        let (codec, name) = (codec.to_owned(), Some(name.to_owned()));
        Some(Self::new(keys.to_owned(), 0, Version { codec, shapes: Vec::new(), name }))
    }

    pub async fn read(keyspace: &Keyspace) -> Result<Option<Self>> {
        let stored = keyspace.get(TYPES_KEY).await?;
        stored.map_or(Ok(None), |bytes| Self::parse(keyspace, &bytes))
    }

    pub fn latest(&self) -> (u32, &Version) {
        let (number, version) = self.versions.last_key_value().expect("there is always one");
        (*number, version)
    }
}

/// What is stored about one index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    pub kind: String,
    pub version: u32,
    /// The version of the values that it indexes.
    pub values: u32,
    /// Whether it was built under `drop_index`, which need not drop it again.
    pub was_dropped: bool,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Complete,
    /// The records up to this key have their entries, and so has each that was written since it began.
    Building(Option<Vec<u8>>),
    /// A writer has not maintained it.
    Stale,
}

impl Listing {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if !bytes.starts_with(b"by ") && !bytes.starts_with(b"unique by ") {
            return serde_json::from_slice(bytes).ok();
        }
        let kind = String::from_utf8(bytes.to_vec()).ok()?;
        Some(Self { kind, version: 0, values: 0, was_dropped: false, state: State::Complete })
    }

    pub fn in_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }

    pub fn is_of_same_index(&self, other: &Self) -> bool {
        (&self.kind, self.version, self.values) == (&other.kind, other.version, other.values)
    }
}

pub(crate) fn to_bytes(entry: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(entry).expect("it has only strings and numbers")
}

/// All of it, at one moment.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub types: Option<Types>,
    /// Whether `types` is stored as this release would store it.
    pub is_current_layout: bool,
    pub indexes: BTreeMap<String, Listing>,
    /// Whether a delete was cut short, and has left entries without records.
    pub has_sweeps: bool,
}

impl Catalog {
    /// Fails for untyped data, and for any key or entry of a later layout.
    pub async fn read(keyspace: &Keyspace) -> Result<Self> {
        let (snapshot, mut catalog) = (keyspace.snapshot(), Self::default());
        if let Some(bytes) = snapshot.get(TYPES_KEY).await? {
            catalog.types = Types::parse(keyspace, &bytes)?;
            catalog.is_current_layout =
                catalog.types.as_ref().map(to_bytes).is_some_and(|now| now == bytes);
        }
        if catalog.types.is_none() {
            // Under a custom comparator, a prefix is refused.
            return match snapshot.range(Prefix::new([])).keys().try_next().await? {
                Some(_) => Err(Error::mismatch(keyspace, "untyped data", "types")),
                None => Ok(catalog),
            };
        }
        for mut scan in
            [snapshot.range(layout::RECORDS_END..INDEX_ENTRIES), snapshot.range(SWEEPS..)]
        {
            while let Some((key, value)) = scan.try_next().await? {
                if let Some(name) = key.strip_prefix(INDEX_LIST) {
                    let listing = Listing::parse(&value).ok_or_else(|| unknown(keyspace, &key))?;
                    catalog.indexes.insert(String::from_utf8_lossy(name).into_owned(), listing);
                } else if key.starts_with(SWEEPS) {
                    catalog.has_sweeps = true;
                } else if key != TYPES_KEY && key != MIGRATION_KEY {
                    return Err(unknown(keyspace, &key));
                }
            }
        }
        Ok(catalog)
    }
}

fn unknown(keyspace: &Keyspace, key: &[u8]) -> Error {
    let found =
        format!("a catalog entry that a later ebbdb-typed has written ({})", key.escape_ascii());
    Error::mismatch(keyspace, found, "a release that does not know it; upgrade")
}
