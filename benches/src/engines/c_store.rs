//! LevelDB (Snappy, its default) and RocksDB (lz4), through their C interfaces.

#![allow(unsafe_code, reason = "foreign functions")]

use std::{
    ffi::{CStr, CString, c_int},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr, slice,
    sync::Arc,
};

use anyhow::{Result, bail};

use super::{
    Check, Durability, PEER_BLOOM_BITS, PEER_CACHE_BYTES, PEER_MEMTABLE_BYTES, Start, Store,
    Visitor,
    c_api::{self, ErrorSlot, LevelDbOnly, Object, RocksDbOnly, Shared},
};
use crate::data::Pair;

const SNAPPY: c_int = 1;
const LZ4: c_int = 4;
const ZSTD: c_int = 7;
const DEFAULT_WINDOW_BITS: c_int = -14;

pub type LevelDb = CStore<LevelDbOnly>;
pub type RocksDb = CStore<RocksDbOnly>;

/// A foreign object, destroyed on drop.
pub struct Owned(Object, unsafe extern "C" fn(Object));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each `Owned` is made from a new object and the destructor of its type.
        unsafe { (self.1)(self.0) }
    }
}

/// What the two libraries do differently.
pub trait Dialect: Sized + Send + Sync + 'static {
    fn functions() -> Result<(Shared, Self)>;
    /// Sets the cache, the filter and the compression. Returns what must outlive the database.
    fn configure(&self, api: &Shared, options: &Owned) -> Vec<Owned>;
    fn get(database: &Database<Self>, key: &[u8], check: impl Check) -> Result<()>;
}

impl Dialect for LevelDbOnly {
    fn functions() -> Result<(Shared, Self)> {
        let library = c_api::leveldb()?;
        Ok((Shared::load(library, "leveldb")?, Self::load(library, "leveldb")?))
    }

    fn configure(&self, api: &Shared, options: &Owned) -> Vec<Owned> {
        // SAFETY: all objects are live; the options borrow the two that are returned.
        unsafe {
            let cache = Owned((self.cache_create_lru)(PEER_CACHE_BYTES), api.cache_destroy);
            let filter = (self.filterpolicy_create_bloom)(PEER_BLOOM_BITS.into());
            (self.options_set_cache)(options.0, cache.0);
            (self.options_set_filter_policy)(options.0, filter);
            (api.options_set_compression)(options.0, SNAPPY);
            vec![cache, Owned(filter, self.filterpolicy_destroy)]
        }
    }

    fn get(database: &Database<Self>, key: &[u8], check: impl Check) -> Result<()> {
        let Database { api, dialect, db, read, .. } = database;
        let mut length = 0;
        // SAFETY: the database is open; a result that is not null is `length` bytes for us to free.
        unsafe {
            let value = checked(api, |error| {
                (dialect.get)(db.0, read.0, key.as_ptr(), key.len(), &mut length, error)
            })?;
            if value.is_null() {
                return check(None);
            }
            let _allocation = Owned(value.cast(), api.free);
            check(Some(slice::from_raw_parts(value, length)))
        }
    }
}

impl Dialect for RocksDbOnly {
    fn functions() -> Result<(Shared, Self)> {
        let library = c_api::rocksdb()?;
        Ok((Shared::load(library, "rocksdb")?, Self::load(library, "rocksdb")?))
    }

    fn configure(&self, api: &Shared, options: &Owned) -> Vec<Owned> {
        // SAFETY: all objects are live; the table options take the filter and share the cache.
        unsafe {
            // The lock-free cache, sizing its own table.
            let cache = (self.cache_create_hyper_clock)(PEER_CACHE_BYTES, 0);
            let filter = (self.filterpolicy_create_bloom_full)(PEER_BLOOM_BITS.into());
            let table = (self.block_based_options_create)();
            (self.block_based_options_set_block_cache)(table, cache);
            (self.block_based_options_set_filter_policy)(table, filter);
            (self.options_set_block_based_table_factory)(options.0, table);
            (api.options_set_compression)(options.0, LZ4);
            vec![Owned(table, self.block_based_options_destroy), Owned(cache, api.cache_destroy)]
        }
    }

    fn get(database: &Database<Self>, key: &[u8], check: impl Check) -> Result<()> {
        let Database { api, dialect, db, read, .. } = database;
        // SAFETY: the database is open; the value's bytes live as long as their pin.
        unsafe {
            let pin = checked(api, |error| {
                (dialect.get_pinned)(db.0, read.0, key.as_ptr(), key.len(), error)
            })?;
            if pin.is_null() {
                return check(None);
            }
            let pin = Owned(pin, dialect.pinnableslice_destroy);
            check(Some(lent(&pin, dialect.pinnableslice_value)))
        }
    }
}

/// Makes a call that reports failure through an [`ErrorSlot`].
fn checked<T>(api: &Shared, call: impl FnOnce(ErrorSlot) -> T) -> Result<T> {
    let mut error = ptr::null_mut();
    let output = call(&mut error);
    if error.is_null() {
        return Ok(output);
    }
    let _allocation = Owned(error.cast(), api.free);
    // SAFETY: the library left a C string there.
    bail!("{}", unsafe { CStr::from_ptr(error) }.to_string_lossy())
}

/// The bytes that `owner` lends.
///
/// # Safety
/// `accessor` must suit `owner` in its present state, which must last while the bytes are used.
unsafe fn lent(
    owner: &Owned,
    accessor: unsafe extern "C" fn(Object, *mut usize) -> *const u8,
) -> &[u8] {
    let mut length = 0;
    // SAFETY: by the caller's promise, this gives `length` readable bytes.
    unsafe {
        let bytes = accessor(owner.0, &mut length);
        slice::from_raw_parts(bytes, length)
    }
}

/// Fields drop in order, so the database closes before its cache and filter go.
pub struct Database<D> {
    db: Owned,
    read: Owned,
    write: Owned,
    synced_write: Owned,
    _settings: Vec<Owned>,
    api: Shared,
    dialect: D,
}

// SAFETY: both libraries let any thread use or close a database.
unsafe impl<D: Dialect> Send for Database<D> {}
// SAFETY: a database locks for itself, and the options are only read once it is open.
unsafe impl<D: Dialect> Sync for Database<D> {}

impl<D> Database<D> {
    fn put(&self, options: &Owned, key: &[u8], value: &[u8]) -> Result<()> {
        let Self { api, db, .. } = self;
        // SAFETY: the database is open, and copies the slices.
        checked(api, |error| unsafe {
            (api.put)(db.0, options.0, key.as_ptr(), key.len(), value.as_ptr(), value.len(), error);
        })
    }
}

pub struct CStore<D>(Arc<Database<D>>);

impl<D> Clone for CStore<D> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<D: Dialect> CStore<D> {
    fn open_adjusted(
        directory: &Path,
        durability: Durability,
        adjust: impl FnOnce(&Shared, &D, &Owned),
    ) -> Result<Self> {
        let (api, dialect) = D::functions()?;
        let path = CString::new(directory.as_os_str().as_bytes())?;
        // SAFETY: every object is live when it is passed, and `open` copies the options.
        unsafe {
            let options = Owned((api.options_create)(), api.options_destroy);
            (api.options_set_create_if_missing)(options.0, 1);
            (api.options_set_write_buffer_size)(options.0, PEER_MEMTABLE_BYTES);
            let _settings = dialect.configure(&api, &options);
            adjust(&api, &dialect, &options);
            let read = Owned((api.readoptions_create)(), api.readoptions_destroy);
            let write = Owned((api.writeoptions_create)(), api.writeoptions_destroy);
            (api.writeoptions_set_sync)(write.0, u8::from(durability == Durability::Sync));
            let synced_write = Owned((api.writeoptions_create)(), api.writeoptions_destroy);
            (api.writeoptions_set_sync)(synced_write.0, 1);
            let db = checked(&api, |error| (api.open)(options.0, path.as_ptr(), error))?;
            let db = Owned(db, api.close);
            Ok(Self(Arc::new(Database { db, read, write, synced_write, _settings, api, dialect })))
        }
    }
}

#[cfg_attr(not(feature = "at-rest"), allow(dead_code))]
impl RocksDb {
    /// With zstd at level 3 on all levels, and if `dictionary_bytes` is not 0, dictionaries that are
    /// trained on 100 times as much, as RocksDB's documentation advises.
    pub fn open_with_zstd(directory: &Path, dictionary_bytes: c_int) -> Result<Self> {
        // SAFETY: the options are live.
        Self::open_adjusted(directory, Durability::Process, |api, dialect, options| unsafe {
            (api.options_set_compression)(options.0, ZSTD);
            (dialect.options_set_compression_options)(
                options.0,
                DEFAULT_WINDOW_BITS,
                3,
                0,
                dictionary_bytes,
            );
            (dialect.options_set_compression_options_zstd_max_train_bytes)(
                options.0,
                100 * dictionary_bytes,
            );
        })
    }

    pub fn compact_all(&self) {
        // SAFETY: the database is open, and null bounds stand for its ends.
        unsafe { (self.0.api.compact_range)(self.0.db.0, ptr::null(), 0, ptr::null(), 0) }
    }
}

impl<D: Dialect> Store for CStore<D> {
    const WRITES_BLOCK: bool = true;
    const READS_BLOCK: bool = true;

    async fn open(directory: &Path, durability: Durability) -> Result<Self> {
        Self::open_adjusted(directory, durability, |_, _, _| {})
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.put(&self.0.write, key, value)
    }

    async fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.put(&self.0.synced_write, key, value)
    }

    async fn put_batch(&self, pairs: &[Pair]) -> Result<()> {
        let Database { api, db, write, .. } = &*self.0;
        // SAFETY: the database is open, and the batch copies the slices.
        unsafe {
            let batch = Owned((api.writebatch_create)(), api.writebatch_destroy);
            for (key, value) in pairs {
                (api.writebatch_put)(batch.0, key.as_ptr(), key.len(), value.as_ptr(), value.len());
            }
            checked(api, |error| (api.write)(db.0, write.0, batch.0, error))
        }
    }

    async fn delete(&self, key: &[u8]) -> Result<()> {
        let Database { api, db, write, .. } = &*self.0;
        // SAFETY: the database is open, and copies the key.
        checked(api, |error| unsafe { (api.delete)(db.0, write.0, key.as_ptr(), key.len(), error) })
    }

    async fn get(&self, key: &[u8], check: impl Check) -> Result<()> {
        D::get(&self.0, key, check)
    }

    async fn scan(&self, start: Start<'_>, mut visit: impl Visitor) -> Result<()> {
        let Database { api, db, read, .. } = &*self.0;
        let step = if matches!(start, Start::Last) { api.iter_prev } else { api.iter_next };
        // SAFETY: the iterator dies before the database, and is read and moved only while valid.
        unsafe {
            let cursor = Owned((api.create_iterator)(db.0, read.0), api.iter_destroy);
            match start {
                Start::First => (api.iter_seek_to_first)(cursor.0),
                Start::At(key) => (api.iter_seek)(cursor.0, key.as_ptr(), key.len()),
                Start::Last => (api.iter_seek_to_last)(cursor.0),
            }
            while (api.iter_valid)(cursor.0) != 0
                && visit(lent(&cursor, api.iter_key), lent(&cursor, api.iter_value))?
            {
                step(cursor.0);
            }
            checked(api, |error| (api.iter_get_error)(cursor.0, error))
        }
    }

    async fn close(self) -> Result<()> {
        drop(self);
        Ok(())
    }
}
