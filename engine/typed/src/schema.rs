//! Declares a typed keyspace, and opens it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use ebbdb::{Db, Keyspace};
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::codec::{Codec, CodecError, MessagePack};
use crate::declaration::Declaration;
use crate::error::{Error, Result};
use crate::handle::{Handle, Opened};
use crate::index::{Definition, Index, KeysOf};
use crate::iter::Types;
use crate::key::{self, Key};
use crate::keyspace::TypedKeyspace;
use crate::layout::OWNER;
use crate::migration::{Migration, own_coding};
use crate::records::{Lease, Maintained, NEVER, Records, Shared};
use crate::upkeep;
use crate::values::{AnyValues, Values};

/// The typed keyspaces that are open in this process. A handle that knew fewer indexes than another
/// would write past them.
static OPEN: Mutex<Vec<Weak<Lease>>> = Mutex::new(Vec::new());

/// Declares a keyspace with keys of the type `K`, values of the type `V` that `C` encodes, and indexes.
#[must_use]
pub struct Schema<K, V, C = MessagePack> {
    name: String,
    value_name: String,
    indexes: BTreeMap<Arc<str>, (Definition, Arc<KeysOf<V>>)>,
    dropped: Vec<String>,
    migrations: BTreeMap<u32, Migration>,
    version: u32,
    removed: BTreeSet<String>,
    /// The first mistake in the declaration: what is needed, and what was given.
    mistake: Option<(&'static str, String)>,
    types: Types<K, C>,
}

impl<K: Key, V: 'static, C: Codec<V>> Schema<K, V, C> {
    /// For the keyspace called `name`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            value_name: without_paths(std::any::type_name::<V>()),
            indexes: BTreeMap::new(),
            dropped: Vec::new(),
            migrations: BTreeMap::new(),
            version: 0,
            removed: BTreeSet::new(),
            mistake: None,
            types: PhantomData,
        }
    }

    /// The name of the values' type. Default: the type's own, without its module.
    ///
    /// It counts only where no shape is stored: with a codec that gives none, and at the first open of a
    /// keyspace that version 0.1 has written. After renaming such a type, give its old name here.
    pub fn value_name(self, name: &str) -> Self {
        Self { value_name: name.to_owned(), ..self }
    }

    /// Adds an index. An open that does not declare it marks it as stale, and the next that does builds it anew.
    pub fn index<I>(mut self, Index { definition, keys_of, .. }: &Index<V, I>) -> Self {
        let name = &definition.name;
        if self
            .indexes
            .insert(Arc::clone(name), (definition.clone(), Arc::clone(keys_of)))
            .is_some()
        {
            self.mistake.get_or_insert(("one index of each name", format!("two called {name:?}")));
        }
        self
    }

    /// Removes the stored index of this name, if there is one. If it is declared too, it is built anew, once.
    pub fn drop_index(mut self, name: &str) -> Self {
        self.dropped.push(name.to_owned());
        self
    }

    /// Says that a field or a variant of this name is gone, and that no new one has taken its place.
    ///
    /// It is needed once the type has also gained one, which would look like a rename. Keep it until the
    /// next migration.
    pub fn removed(mut self, name: &str) -> Self {
        self.removed.insert(name.to_owned());
        self
    }

    /// Adds the step from version `number - 1` of the values to version `number`. A keyspace without any is
    /// at version 0. The last step must give a type that `V` can read.
    ///
    /// [`open`](Self::open) runs the steps that the records lack. They keep their deadlines, and get the
    /// declared codec. `convert` is called more than once for a record, and must depend on that alone. The
    /// indexes are rebuilt too.
    pub fn migration<Old, New: 'static>(
        self,
        number: u32,
        convert: impl Fn(Old) -> New + Send + Sync + 'static,
    ) -> Self
    where
        C: Codec<Old> + Codec<New>,
    {
        self.try_migration(number, move |old| Ok(convert(old)))
    }

    /// As [`migration`](Self::migration). If `convert` refuses a record, the open fails and changes nothing.
    pub fn try_migration<Old, New: 'static>(
        mut self,
        number: u32,
        convert: impl Fn(Old) -> Result<New, CodecError> + Send + Sync + 'static,
    ) -> Self
    where
        C: Codec<Old> + Codec<New>,
    {
        let migration = Migration::new::<Old, New, C>(number, convert);
        if self.migrations.insert(number, migration).is_some() || number == 0 {
            let need = "one migration for each number from 1 on";
            self.mistake.get_or_insert((need, format!("another of the number {number}")));
        }
        Self { version: self.version.max(number), ..self }
    }

    /// Says that `V` is version `number` of the values. It takes the place of the migrations up to that
    /// one, once every database has run them.
    pub fn version(self, number: u32) -> Self {
        Self { version: self.version.max(number), ..self }
    }

    /// Opens the keyspace, or creates it. It first runs the migrations that are due, and builds each index
    /// that is new, stale, or at odds with a sample of the records.
    ///
    /// On a read-only database or a [replica](ebbdb::Options::replica) it leaves that to the primary.
    /// Records are then migrated as they are read, and searched where an index is lacking.
    ///
    /// # Errors
    /// - [`Error::Mismatch`] if the type could misread the records, or the keyspace holds other keys,
    ///   another codec, a later version or untyped data, or is open with other indexes.
    /// - [`Error::NotUnique`] or [`Error::Decode`] for a record that an index or a migration cannot take.
    /// - Those of [`Db::keyspace`] and [`Keyspace::claim`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the next open goes on with an unfinished migration or index.
    pub async fn open(self, db: &Db) -> Result<TypedKeyspace<K, V, C>> {
        let raw = db.keyspace(&self.name).await?;
        if let Some((needed, given)) = self.mistake {
            return Err(Error::mismatch(&raw, needed, given));
        }
        let declaration = Declaration {
            keys: K::type_name(),
            value_name: self.value_name,
            version: self.version,
            values: own_coding::<V, C>().describe(),
            values_in: |codec| C::coding(codec).map(|coding| coding.describe()),
            migrations: self.migrations,
            removed: self.removed,
        };
        let (indexes, extractors) = self.indexes.into_values().unzip();
        let values = Arc::new(Values::new(declaration, C::coding, extractors));
        let opened = open(db, raw, values.clone(), indexes, self.dropped, key::describe::<K>);
        Ok(TypedKeyspace::new(Handle { opened: Box::pin(opened).await?.into(), values }))
    }
}

async fn open(
    db: &Db,
    raw: Keyspace,
    values: Arc<dyn AnyValues>,
    indexes: Vec<Definition>,
    dropped: Vec<String>,
    describe_key: fn(&[u8]) -> String,
) -> Result<Opened> {
    // Before the claim, so that an open that is refused leaves no trace.
    let (stored, declaration) = (Catalog::read(&raw).await?.types, values.declaration());
    declaration.agree(stored.as_ref()).map_err(|clash| Error::clash(&raw, clash))?;
    let keyspace = match raw.claim(OWNER).await {
        Err(ebbdb::Error::ReadOnly) => raw.clone(),
        claimed => claimed?,
    };
    let lease = join_others(&raw, declaration, indexes, &dropped)?;
    let records = Arc::new(Records {
        db: db.clone(),
        keyspace,
        shared: Arc::clone(&lease.0),
        lease: Arc::downgrade(&lease),
        values,
        is_settled: false.into(),
        types_read: Default::default(),
        dropped,
        prepared_at: NEVER.into(),
        describe_key,
    });
    upkeep::open(&records).await?;
    Ok(Opened { records, raw, _lease: lease })
}

/// Joins the other handles of `keyspace`, if they have the same indexes and version.
fn join_others(
    keyspace: &Keyspace,
    Declaration { version, values, .. }: &Declaration,
    indexes: Vec<Definition>,
    dropped: &[String],
) -> Result<Arc<Lease>> {
    let mut open = OPEN.lock();
    open.retain(|lease| lease.strong_count() > 0);
    let Some(lease) =
        open.iter().filter_map(Weak::upgrade).find(|other| other.0.keyspace == *keyspace)
    else {
        let maintain = |index: Definition| {
            let was_dropped = dropped.iter().any(|name| **name == *index.name);
            Maintained::new(index, *version, was_dropped)
        };
        let lease = Arc::new(Lease(Arc::new(Shared {
            keyspace: keyspace.detached(),
            indexes: indexes.into_iter().map(maintain).collect(),
            version: *version,
            values: values.clone(),
            has_other_types: false.into(),
            opening: Default::default(),
            is_in_use: false.into(),
            is_rebuilding: false.into(),
        })));
        open.push(Arc::downgrade(&lease));
        return Ok(lease);
    };
    let other = &lease.0;
    let others = Vec::from_iter(other.indexes.iter().map(|index| index.definition.clone()));
    if (other.version, &others) != (*version, &indexes) {
        let describe = |version, indexes: &[Definition]| {
            let list = indexes
                .iter()
                .map(|index| format!("{} {} v{}", index.name, index.kind, index.version));
            format!("version {version} and the indexes {:?}", Vec::from_iter(list))
        };
        let found = format!("an open handle with {}", describe(other.version, &others));
        return Err(Error::mismatch(keyspace, found, describe(*version, &indexes)));
    }
    other.has_other_types.fetch_or(other.values != *values, SeqCst);
    Ok(lease)
}

/// `Vec<User>` for `alloc::vec::Vec<app::User>`, so that moving a type does not change its name.
fn without_paths(name: &str) -> String {
    let (paths, last) = name.rsplit_once("::").unwrap_or(("", name));
    let is_in_name = |character: char| character.is_alphanumeric() || "_{}".contains(character);
    paths.split("::").map(|part| part.trim_end_matches(is_in_name)).chain([last]).collect()
}

impl<K, V, C> fmt::Debug for Schema<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").field("name", &self.name).finish_non_exhaustive()
    }
}
