//! A typed keyspace for tools, which have neither its types nor its indexes' functions.

mod keys;
mod values;

use std::ops::Bound;

use ebbdb::{Expiry, Keyspace, Prefix, WriteBatch};

use self::keys::KeyType;
use crate::catalog::{Catalog, State, Types};
use crate::codec::{Envelope, Format};
use crate::error::{Error, Result};
use crate::layout::{self, Bounds, OWNER, SWEEPS};
use crate::upkeep::{self, IndexReport};

/// Shows and takes the keys of a typed keyspace as text, and its values as JSON. The `ebbdb` command uses it.
///
/// A key is written as its elements: `7`, or `("ada", 7)`. One that is a single string has no quotes.
///
/// # Errors
/// Text that stands for no key or value gives [`Error::Invalid`]. A call that reads or writes also fails
/// as those of [`Keyspace`] do.
///
/// # Cancel safety
/// If the future of a write is dropped, its records are changed whole or not at all.
#[derive(Debug)]
pub struct Inspector {
    keyspace: Keyspace,
    types: Types,
    keys: KeyType,
}

/// An index, as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexInfo {
    /// Its name.
    pub name: String,
    /// Such as `unique by String`.
    pub kind: String,
    /// See [`Index::version`](crate::Index::version).
    pub version: u32,
    /// `complete`, `building` or `stale`.
    pub state: &'static str,
}

/// For errors and cancelling, see [`Inspector`].
impl Inspector {
    /// `None` unless the keyspace is typed. [`Error::Mismatch`] if a later release has written its types.
    pub async fn open(keyspace: &Keyspace) -> Result<Option<Self>> {
        let types = match keyspace.owner() {
            _ if keyspace.name().is_empty() => None,
            Some(owner) if owner != OWNER => None,
            _ => Types::read(keyspace).await?,
        };
        Ok(types.map(|types| Self {
            keyspace: keyspace.clone(),
            keys: KeyType::of(&types.keys),
            types,
        }))
    }

    /// Marks the keyspace as this crate's, as is due after its pairs were copied one by one.
    pub async fn claim(&self) -> Result<()> {
        Ok(self.keyspace.claim(OWNER).await.map(drop)?)
    }

    /// The stored key that `text` stands for.
    pub fn key(&self, text: &str) -> Result<Vec<u8>> {
        self.keys.parse(text, true).map_err(|reason| self.bad_key(text, &reason))
    }

    /// The stored keys of the records that begin with the parts in `prefix`, from the parts in `from` on,
    /// and before those in `to`. If keys are single strings, a prefix is a part of one.
    pub fn bounds(
        &self,
        prefix: Option<&str>,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<std::ops::Range<Vec<u8>>> {
        let parse =
            |text: &str| self.keys.parse(text, false).map_err(|reason| self.bad_key(text, &reason));
        let [prefix, from, to] = [prefix, from, to].map(|text| text.map(parse).transpose());
        let mut stem = prefix?.unwrap_or_default();
        if self.keys.is_string() {
            stem.pop();
        }
        let end = [&stem, layout::RECORDS_END].concat();
        Ok(from?.unwrap_or_default().max(stem)..to?.into_iter().fold(end, Ord::min))
    }

    fn bad_key(&self, text: &str, reason: &str) -> Error {
        let (name, keys) = (self.keyspace.name(), &self.types.keys);
        Error::invalid(format!(
            "{text:?} is no key of the keyspace {name:?}, which has {keys} keys: {reason}"
        ))
    }

    /// A stored key as text.
    pub fn show_key(&self, key: &[u8]) -> String {
        self.keys.show(key).unwrap_or_else(|| format!("b\"{}\"", key.escape_ascii()))
    }

    /// A stored value as JSON. [`Error::Decode`] if it is damaged, or only its program can read it.
    pub fn show_value(&self, key: &[u8], value: &[u8]) -> Result<String> {
        let shown = Envelope::parse(value).and_then(|record| {
            let version =
                self.types.versions.get(&record.version).ok_or("its version is unknown")?;
            values::show(version, &record.payload)
        });
        shown.map_err(|reason| Error::Decode {
            keyspace: self.keyspace.name().to_owned(),
            key: self.show_key(key),
            reason: reason.to_string(),
        })
    }

    /// Stores a record. [`Error::Encode`] unless that is sure to be right: the keyspace has no index, the
    /// codec stores names, `json` has the type's shape, and the type has no checks of its own.
    pub async fn put(&self, key: &str, json: &str) -> Result<()> {
        let (key, (number, version)) = (self.key(key)?, self.types.latest());
        let refuse = |reason: String| Error::Encode {
            keyspace: self.keyspace.name().to_owned(),
            key: self.show_key(&key),
            reason,
        };
        let catalog = Catalog::read(&self.keyspace).await?;
        let format = Format::named(&version.codec).filter(|format| format.has_names());
        let shape = version.shapes.last().filter(|shape| shape.is_plain);
        let obstacle = match (catalog.indexes.keys().next(), format, shape) {
            (Some(index), ..) => Err(format!("the index {index:?}")),
            _ if !self.keys.is_known() => Err(format!("keys of the type {}", self.types.keys)),
            (_, None, _) => Err(format!("the codec {}", version.codec)),
            _ if version.shapes.is_empty() => Err("no stored shape".to_owned()),
            (_, _, None) => Err("a type with checks or attributes of its own".to_owned()),
            (None, Some(format), Some(shape)) => Ok((format, shape)),
        };
        let (format, shape) = obstacle.map_err(|what| {
            refuse(format!("with {what}, only its program can write it rightly"))
        })?;
        let payload =
            values::encode(format, shape, json).map_err(|reason| refuse(reason.to_string()))?;
        let record = Envelope { version: number, skipped: Vec::new(), payload: payload.into() };
        Ok(self.keyspace.claim(OWNER).await?.put(&key, record.into_bytes()).await?)
    }

    /// Removes the records whose stored keys are in `range`, and their entries, for which it reads all
    /// indexes. No typed handle may write meanwhile.
    pub async fn delete_range(&self, range: std::ops::Range<Vec<u8>>) -> Result<()> {
        let catalog = Catalog::read(&self.keyspace).await?;
        let keyspace = self.keyspace.claim(OWNER).await?;
        let end = range.end.min(layout::RECORDS_END.to_vec());
        let bounds: Bounds = (Bound::Included(range.start), Bound::Excluded(end));
        let Some(first) = keyspace.range(bounds.clone()).keys().try_next().await? else {
            return Ok(());
        };
        let txn = keyspace.transaction();
        txn.delete_range(bounds.clone()).await?;
        let note = upkeep::note_sweep(&txn, &keyspace.snapshot(), &first).await?;
        txn.commit().await?;
        for name in catalog.indexes.keys() {
            let mut entries = keyspace.range(layout::all_under(&layout::entries_stem(name)));
            while let pairs = upkeep::chunk(&mut entries).await?
                && !pairs.is_empty()
            {
                let mut batch = WriteBatch::new();
                for (entry, _) in pairs.iter().filter(|(_, key)| layout::contains(&bounds, key)) {
                    batch.delete(entry);
                }
                keyspace.write(batch).await?;
            }
        }
        Ok(keyspace.delete(note).await?)
    }

    /// The stored indexes, by name.
    pub async fn indexes(&self) -> Result<Vec<IndexInfo>> {
        let indexes = Catalog::read(&self.keyspace).await?.indexes.into_iter();
        Ok(Vec::from_iter(indexes.map(|(name, listing)| IndexInfo {
            name,
            state: match listing.state {
                State::Complete => "complete",
                State::Building(_) => "building",
                State::Stale => "stale",
            },
            kind: listing.kind,
            version: listing.version,
        })))
    }

    /// Checks that each entry leads to a record with its deadline. Which entries a record should have, only
    /// [`TypedKeyspace::verify`](crate::TypedKeyspace::verify) can tell.
    pub async fn check(&self, index: &IndexInfo) -> Result<IndexReport> {
        let (name, is_complete) = (index.name.clone(), index.state == "complete");
        let mut report = IndexReport { name, is_complete, entries: 0, missing: 0, orphaned: 0 };
        let snapshot = self.keyspace.snapshot();
        let is_sweeping = snapshot.count(Prefix::new(SWEEPS)).await? > 0;
        let mut entries = snapshot.range(layout::all_under(&layout::entries_stem(&index.name)));
        while is_complete && let Some((entry, key)) = entries.try_next().await? {
            let expiry: Option<Expiry> = snapshot.expiry(key).await?;
            report.entries += 1;
            report.orphaned += u64::from(expiry.is_none() && !is_sweeping);
            report.missing +=
                u64::from(expiry.is_some() && expiry != snapshot.expiry(entry).await?);
        }
        Ok(report)
    }
}
