//! What the handles of a typed keyspace work with. All here is bytes, so one commit can span types.
//!
//! Invariants:
//! - In an index that is complete, each live record has its entries, with its own deadline.
//! - An entry may outlive its record, as after a filter has dropped that. So whoever follows an entry checks
//!   it against the record.
//! - An index that is not complete answers nothing. The records are searched instead.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use ebbdb::{Bytes, Db, Expiry, Keyspace, WriteBatch};
use parking_lot::RwLock;

use crate::catalog::{self, Listing, State, Types};
use crate::codec::Description;
use crate::error::{Error, Result};
use crate::index::Definition;
use crate::key::{self, Key};
use crate::layout::{self, TYPES_KEY};
use crate::values::{AnyValues, IndexKeys};

/// The keys of a record's entries, each with the place of its index.
pub(crate) type Entries = BTreeMap<Vec<u8>, usize>;

/// Stands for "not yet" in a count of followed commits.
pub(crate) const NEVER: u64 = u64::MAX;

/// A declared index, and what this process knows of it.
#[derive(Debug)]
pub(crate) struct Maintained {
    pub definition: Definition,
    pub listing_key: Vec<u8>,
    /// As it is stored once it is complete.
    pub listing: Listing,
    listing_bytes: Vec<u8>,
    /// Whether an entry was found to be missing or wrong, whatever the listing says.
    pub is_doubted: AtomicBool,
    /// How many commits the keyspace had followed when it was built here. Later ones know nothing of it.
    pub built_at: AtomicU64,
    /// How many it had followed when a read last checked it.
    pub checked_at: AtomicU64,
}

impl Maintained {
    pub fn new(definition: Definition, values: u32, was_dropped: bool) -> Self {
        let (kind, version) = (definition.kind.to_string(), definition.version);
        let listing = Listing { kind, version, values, was_dropped, state: State::Complete };
        Self {
            listing_key: layout::listing_key(&definition.name),
            listing_bytes: catalog::to_bytes(&listing),
            is_doubted: false.into(),
            built_at: NEVER.into(),
            checked_at: 0.into(),
            definition,
            listing,
        }
    }

    /// By what is `stored` under its listing's key, and by what is known beside that.
    pub fn state(&self, keyspace: &Keyspace, stored: Option<&[u8]>) -> State {
        let built_at = self.built_at.load(SeqCst);
        if self.is_doubted.load(SeqCst)
            || built_at != NEVER && built_at != keyspace.followed_commits()
        {
            return State::Stale;
        } else if stored == Some(&self.listing_bytes) {
            return State::Complete;
        }
        let stored = stored.and_then(Listing::parse);
        stored
            .filter(|stored| stored.is_of_same_index(&self.listing))
            .map_or(State::Stale, |stored| stored.state)
    }

    pub fn put_state(&self, batch: &mut WriteBatch, state: State) {
        let listing = catalog::to_bytes(&self.listing.in_state(state));
        batch.put_with_expiry(&self.listing_key, listing, Expiry::Never);
    }
}

/// What all open handles of one keyspace have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    /// Detached, since a rebuild in the background holds it too.
    pub keyspace: Keyspace,
    /// Sorted by name.
    pub indexes: Vec<Maintained>,
    pub version: u32,
    /// The type of the first handle, and whether another has another.
    pub values: Description,
    pub has_other_types: AtomicBool,
    /// Held while the catalog is checked and brought up to date.
    pub opening: tokio::sync::Mutex<()>,
    /// Whether an open has succeeded, so that a handle may be in use.
    pub is_in_use: AtomicBool,
    pub is_rebuilding: AtomicBool,
}

/// Lives as long as a user has a handle. A rebuild in the background does not count.
#[derive(Debug)]
pub(crate) struct Lease(pub Arc<Shared>);

pub(crate) struct Records {
    pub db: Db,
    /// The owner's handle, which may write.
    pub keyspace: Keyspace,
    pub shared: Arc<Shared>,
    pub lease: Weak<Lease>,
    pub values: Arc<dyn AnyValues>,
    pub is_settled: AtomicBool,
    /// The stored types, as they were last seen.
    pub types_read: RwLock<Bytes>,
    pub dropped: Vec<String>,
    /// How many commits the keyspace had followed when the catalog was last made ready for writes.
    pub prepared_at: AtomicU64,
    pub describe_key: fn(&[u8]) -> String,
}

impl Records {
    /// A copy for a background task, which does not keep the database open.
    pub fn detached(&self) -> Self {
        Self {
            db: self.db.detached(),
            keyspace: self.keyspace.detached(),
            shared: Arc::clone(&self.shared),
            lease: self.lease.clone(),
            values: Arc::clone(&self.values),
            is_settled: self.is_settled.load(SeqCst).into(),
            types_read: RwLock::new(self.types_read.read().clone()),
            dropped: self.dropped.clone(),
            prepared_at: self.prepared_at.load(SeqCst).into(),
            describe_key: self.describe_key,
        }
    }

    pub fn indexes(&self) -> &[Maintained] {
        &self.shared.indexes
    }

    #[inline]
    pub fn has_indexes(&self) -> bool {
        !self.shared.indexes.is_empty()
    }

    /// Must come between the read of a record and its decoding. The types may have changed since the open if
    /// another writer has the keyspace too.
    #[inline]
    pub async fn settle(&self) -> Result<()> {
        let is_shared =
            self.shared.has_other_types.load(SeqCst) || self.keyspace.followed_commits() > 0;
        match is_shared || !self.is_settled.load(SeqCst) {
            true => Box::pin(self.settle_anew()).await,
            false => Ok(()),
        }
    }

    async fn settle_anew(&self) -> Result<()> {
        let Some(bytes) = self.keyspace.get(TYPES_KEY).await? else { return Ok(()) };
        if *self.types_read.read() != bytes {
            let stored = Types::parse(&self.keyspace, &bytes)?;
            let mut types_read = self.types_read.write();
            self.settle_with(stored.as_ref())?;
            *types_read = bytes;
        }
        Ok(())
    }

    pub fn settle_with(&self, stored: Option<&Types>) -> Result<Types> {
        let types =
            self.values.settle(stored).map_err(|clash| Error::clash(&self.keyspace, clash))?;
        self.is_settled.store(true, SeqCst);
        Ok(types)
    }

    #[cold]
    pub fn undecodable(&self, key: &[u8], reason: impl ToString) -> Error {
        Error::Decode {
            keyspace: self.keyspace.name().to_owned(),
            key: (self.describe_key)(key),
            reason: reason.to_string(),
        }
    }

    pub fn decode_key<K: Key>(&self, key: &[u8]) -> Result<K> {
        key::decode(key)
            .ok_or_else(|| self.undecodable(key, format!("its key is no {}", K::type_name())))
    }

    pub fn entries_of(&self, key: &[u8], index_keys: &IndexKeys) -> Entries {
        let mut entries = Entries::new();
        for (at, (index, keys)) in self.indexes().iter().zip(index_keys).enumerate() {
            entries.extend(keys.iter().map(|own| (index.definition.entry_key(own, key), at)));
        }
        entries
    }

    pub fn entries(&self, key: &[u8], value: &[u8]) -> Result<Entries> {
        let keys = self.values.index_keys(value);
        Ok(self.entries_of(key, &keys.map_err(|reason| self.undecodable(key, reason))?))
    }

    /// Whether a record that has `value`, or is absent, calls for `entry`. `None` if it does not decode.
    pub fn has_entry(&self, key: &[u8], value: Option<&[u8]>, entry: &[u8]) -> Option<bool> {
        value.map_or(Some(false), |value| Some(self.entries(key, value).ok()?.contains_key(entry)))
    }
}
