//! Opens a typed keyspace: checks what is stored against what is declared, and builds missing indexes.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Bound::Excluded;
use std::sync::{Arc, Weak};

use ebbdb::{Db, Expiry, Keyspace, Prefix, Transaction, WriteBatch};
use parking_lot::Mutex;

use crate::codec::{Codec, Postcard};
use crate::error::{Error, Result};
use crate::index::{Definition, Index, KeysOf};
use crate::iter::Types;
use crate::key::{self, Key};
use crate::keyspace::TypedKeyspace;
use crate::layout::{self, Bounds, INDEX_LIST, TYPES_KEY};
use crate::records::{Declaration, Records};

/// An index is built in commits of so many records.
const RECORDS_PER_COMMIT: usize = 256;

/// The typed keyspaces that are open in this process. A handle that knew fewer indexes than another
/// would write past them.
static OPEN: Mutex<Vec<Weak<Declaration>>> = Mutex::new(Vec::new());

/// Declares a keyspace with keys of the type `K`, values of the type `V` that `C` encodes, and indexes.
#[must_use]
pub struct Schema<K, V, C = Postcard> {
    name: String,
    value_name: String,
    indexes: BTreeMap<Arc<str>, (Definition, Arc<KeysOf<V>>)>,
    dropped: Vec<String>,
    /// A name that two indexes have.
    repeated: Option<Arc<str>>,
    types: Types<K, V, C>,
}

impl<K: Key, V: 'static, C: Codec<V>> Schema<K, V, C> {
    /// For the keyspace called `name`.
    pub fn new(name: &str) -> Self {
        let value_name = without_paths(std::any::type_name::<V>());
        Self {
            name: name.to_owned(),
            value_name,
            indexes: BTreeMap::new(),
            dropped: Vec::new(),
            repeated: None,
            types: PhantomData,
        }
    }

    /// The name under which the type of the values is stored. Default: the type's own, without its
    /// module. After renaming the type, give its old name here.
    pub fn value_name(self, name: &str) -> Self {
        Self { value_name: name.to_owned(), ..self }
    }

    /// Adds an index. Every open of the keyspace must declare it, until it is dropped.
    pub fn index<I>(mut self, Index { definition, keys_of, .. }: &Index<V, I>) -> Self {
        let old = self
            .indexes
            .insert(Arc::clone(&definition.name), (definition.clone(), Arc::clone(keys_of)));
        Self { repeated: old.map(|(old, _)| old.name).or(self.repeated), ..self }
    }

    /// Removes the stored index of this name, if there is one. If it is declared too, it is built anew.
    pub fn drop_index(mut self, name: &str) -> Self {
        self.dropped.push(name.to_owned());
        self
    }

    /// Opens the keyspace, or creates it. A new index is first built for the records that are there.
    ///
    /// # Errors
    /// - [`Error::Mismatch`] if the keyspace holds other types or untyped data, has an index that is not
    ///   declared as it is stored, or is open with other indexes.
    /// - [`Error::NotUnique`] or [`Error::Decode`] for a record that a new index cannot take.
    /// - Those of [`Db::keyspace`], and `InvalidArgument` under a custom comparator.
    ///
    /// # Cancel safety
    /// If the future is dropped, the next open builds an unfinished index again.
    pub async fn open(self, db: &Db) -> Result<TypedKeyspace<K, V, C>> {
        let keyspace = db.keyspace(&self.name).await?;
        if let Some(name) = &self.repeated {
            return Err(
                self.mismatch("one index of each name".to_owned(), format!("two called {name:?}"))
            );
        }
        let declaration = self.declare(&keyspace)?;
        let _opening = declaration.opening.lock().await;
        let stored = stored_indexes(&keyspace).await?;
        self.check_types(&keyspace).await?;
        let kept = self.drop_and_check_indexes(&declaration, stored).await?;

        let extractors = Vec::from_iter(self.indexes.into_values().map(|(_, keys_of)| keys_of));
        let index_keys = move |bytes: &[u8]| {
            C::decode(bytes).map(|value| extractors.iter().map(|keys_of| keys_of(&value)).collect())
        };
        let records = Arc::new(Records {
            db: db.clone(),
            declaration: Arc::clone(&declaration),
            index_keys: Box::new(index_keys),
            describe_key: key::describe::<K>,
        });
        for index in declaration.indexes.iter().filter(|index| !kept.contains_key(&*index.name)) {
            let built = build(&records, index).await;
            if built.is_err() {
                // If this fails too, the next build clears them.
                let _ = keyspace.delete_range(layout::all_under(&index.stem)).await;
            }
            built?;
        }
        Ok(TypedKeyspace::new(&records))
    }

    fn mismatch(&self, found: String, declared: String) -> Error {
        Error::Mismatch { keyspace: self.name.clone(), found, declared }
    }

    /// Joins the other handles of `keyspace`, if they have the same indexes.
    fn declare(&self, keyspace: &Keyspace) -> Result<Arc<Declaration>> {
        let indexes = Vec::from_iter(self.indexes.values().map(|(index, _)| index.clone()));
        let mut open = OPEN.lock();
        open.retain(|declaration| declaration.strong_count() > 0);
        match open.iter().filter_map(Weak::upgrade).find(|other| other.keyspace == *keyspace) {
            Some(other) if other.indexes == indexes => Ok(other),
            Some(other) => {
                let list = |indexes: &[Definition]| {
                    format!(
                        "the indexes {:?}",
                        Vec::from_iter(
                            indexes.iter().map(|index| format!("{} {}", index.name, index.kind))
                        )
                    )
                };
                Err(self.mismatch(
                    format!("an open handle with {}", list(&other.indexes)),
                    list(&indexes),
                ))
            }
            None => {
                let declaration = Arc::new(Declaration {
                    keyspace: keyspace.clone(),
                    indexes,
                    opening: Default::default(),
                });
                open.push(Arc::downgrade(&declaration));
                Ok(declaration)
            }
        }
    }

    async fn check_types(&self, keyspace: &Keyspace) -> Result<()> {
        let declared =
            format!("{} keys and {} values in {}", K::type_name(), self.value_name, C::NAME);
        match keyspace.get(TYPES_KEY).await? {
            Some(stored) if stored == declared => Ok(()),
            Some(stored) => {
                Err(self.mismatch(String::from_utf8_lossy(&stored).into_owned(), declared))
            }
            None if keyspace.first().await?.is_some() => {
                Err(self.mismatch("untyped data".to_owned(), declared))
            }
            None => Ok(keyspace.put_with_expiry(TYPES_KEY, declared, Expiry::Never).await?),
        }
    }

    /// Returns those of the `stored` indexes that stay.
    async fn drop_and_check_indexes(
        &self,
        declaration: &Arc<Declaration>,
        mut stored: BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>> {
        let mut batch = WriteBatch::new();
        // An index that another handle reads stays as it is.
        for name in self.dropped.iter().filter(|_| Arc::strong_count(declaration) == 1) {
            if stored.remove(name).is_some() {
                batch
                    .delete(layout::listing_key(name))
                    .delete_range(layout::all_under(&layout::entries_stem(name)));
            }
        }
        for (name, kind) in &stored {
            let declared = match self.indexes.get(&**name) {
                Some((index, _)) if *index.kind == *kind => continue,
                Some((index, _)) => format!("that index {}; drop it to change it", index.kind),
                None => "no such index; declare it or drop it".to_owned(),
            };
            return Err(self.mismatch(format!("the index {name:?} {kind}"), declared));
        }
        if !batch.is_empty() {
            declaration.keyspace.write(batch).await?;
        }
        Ok(stored)
    }
}

/// The kind of each complete index, by name.
async fn stored_indexes(keyspace: &Keyspace) -> Result<BTreeMap<String, String>> {
    let (mut listings, mut stored) = (keyspace.range(Prefix::new(INDEX_LIST)), BTreeMap::new());
    while let Some((key, kind)) = listings.try_next().await? {
        let [name, kind] = [&key[INDEX_LIST.len()..], &kind].map(String::from_utf8_lossy);
        stored.insert(name.into_owned(), kind.into_owned());
    }
    Ok(stored)
}

/// No handle can write meanwhile: each that knows of `index` has waited for it, and no other is open.
async fn build(records: &Records, index: &Definition) -> Result<()> {
    let (keyspace, mut rest) = (records.keyspace(), Some(layout::all_under(&[])));
    keyspace.delete_range(layout::all_under(&index.stem)).await?;
    while let Some(bounds) = rest {
        rest = keyspace.transact(|txn| build_some(records, index, txn, bounds.clone())).await?;
    }
    Ok(keyspace
        .put_with_expiry(layout::listing_key(&index.name), &*index.kind, Expiry::Never)
        .await?)
}

/// Indexes the first records within `bounds`, and returns the bounds of the others.
async fn build_some(
    records: &Records,
    index: &Definition,
    txn: Transaction,
    mut bounds: Bounds,
) -> Result<Option<Bounds>> {
    let mut scan = txn.range(bounds.clone());
    for _ in 0..RECORDS_PER_COMMIT {
        let Some((key, value)) = scan.try_next().await? else { return Ok(None) };
        let mut entries = records.entries(&key, &value)?;
        entries.retain(|_, of| *of == index);
        records
            .add_entries(&txn, &key, &entries, txn.expiry(&key).await?.unwrap_or_default())
            .await?;
        bounds.0 = Excluded(key.into());
    }
    Ok(Some(bounds))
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
