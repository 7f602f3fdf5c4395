//! The declaration of a secondary index.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::key::Key;
use crate::layout;

pub(crate) type KeysOf<V> = dyn Fn(&V) -> Vec<Vec<u8>> + Send + Sync;

/// Finds values of the type `V` by keys of the type `I`. Give it to
/// [`Schema::index`](crate::Schema::index), and then to [`View::get_by`](crate::View::get_by) and its
/// like. Clones are cheap.
pub struct Index<V, I> {
    pub(crate) definition: Definition,
    pub(crate) keys_of: Arc<KeysOf<V>>,
    key_type: PhantomData<fn() -> I>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Definition {
    pub name: Arc<str>,
    pub is_unique: bool,
    /// As it is stored.
    pub kind: Arc<str>,
    pub version: u32,
    pub stem: Arc<[u8]>,
}

impl<V, I: Key> Index<V, I> {
    /// An index in which `keys_of` gives each value's keys: an array of one, an `Option`, or many.
    ///
    /// It must depend on the value alone. If it is to give other keys, raise the [`version`](Self::version).
    pub fn new<Keys: IntoIterator<Item = I>>(
        name: &str,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Self {
        Self::declare(name, false, keys_of)
    }

    /// As [`new`](Self::new), but a write that would give two records the same key fails with
    /// [`Error::NotUnique`](crate::Error::NotUnique).
    pub fn unique<Keys: IntoIterator<Item = I>>(
        name: &str,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Self {
        Self::declare(name, true, keys_of)
    }

    /// The version of its function. Default: 0. An index that is stored with another is built anew.
    #[must_use]
    pub fn version(mut self, version: u32) -> Self {
        self.definition.version = version;
        self
    }

    fn declare<Keys: IntoIterator<Item = I>>(
        name: &str,
        is_unique: bool,
        keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static,
    ) -> Self {
        let kind = format!("{}by {}", if is_unique { "unique " } else { "" }, I::type_name());
        let definition = Definition {
            name: name.into(),
            is_unique,
            kind: kind.into(),
            version: 0,
            stem: layout::entries_stem(name).into(),
        };
        let keys_of = move |value: &V| {
            keys_of(value).into_iter().map(|key| layout::key_bytes::<I>(&key)).collect()
        };
        Self { definition, keys_of: Arc::new(keys_of), key_type: PhantomData }
    }
}

impl Definition {
    /// The key of the entry that leads from `index_key` to `record_key`.
    pub fn entry_key(&self, index_key: &[u8], record_key: &[u8]) -> Vec<u8> {
        [&*self.stem, index_key, if self.is_unique { &[] } else { record_key }].concat()
    }
}

impl<V, I> Clone for Index<V, I> {
    fn clone(&self) -> Self {
        Self {
            definition: self.definition.clone(),
            keys_of: Arc::clone(&self.keys_of),
            key_type: PhantomData,
        }
    }
}

impl<V, I> fmt::Debug for Index<V, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("name", &self.definition.name).finish_non_exhaustive()
    }
}
