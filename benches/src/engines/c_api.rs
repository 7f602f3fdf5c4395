//! The C interfaces of LevelDB and RocksDB, loaded at run time so that building needs neither.
//!
//! RocksDB's grew out of LevelDB's: the functions in [`Shared`] differ only in their prefix.

#![allow(unsafe_code, reason = "foreign functions")]

use std::{
    env,
    ffi::{c_char, c_int, c_void},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use libloading::Library;

/// A pointer to any of the libraries' opaque objects.
pub type Object = *mut c_void;
/// Where a call leaves the message of its error.
pub type ErrorSlot = *mut *mut c_char;

/// Declares a table of functions, each named as in the library's `c.h` less the prefix.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $output:ty)?;)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)*
        }

        impl $table {
            pub fn load(library: &'static Library, prefix: &str) -> Result<Self> {
                Ok(Self {$(
                    // SAFETY: the signature is the header's, and the library is never unloaded.
                    $name: *unsafe {
                        library.get(format!("{prefix}_{}", stringify!($name)).as_str())?
                    },
                )*})
            }
        }
    };
}

functions!(Shared {
    options_create() -> Object;
    options_destroy(Object);
    options_set_create_if_missing(Object, u8);
    options_set_write_buffer_size(Object, usize);
    options_set_compression(Object, c_int);
    readoptions_create() -> Object;
    readoptions_destroy(Object);
    writeoptions_create() -> Object;
    writeoptions_destroy(Object);
    writeoptions_set_sync(Object, u8);
    cache_destroy(Object);
    open(Object, *const c_char, ErrorSlot) -> Object;
    close(Object);
    compact_range(Object, *const u8, usize, *const u8, usize);
    put(Object, Object, *const u8, usize, *const u8, usize, ErrorSlot);
    delete(Object, Object, *const u8, usize, ErrorSlot);
    write(Object, Object, Object, ErrorSlot);
    writebatch_create() -> Object;
    writebatch_destroy(Object);
    writebatch_put(Object, *const u8, usize, *const u8, usize);
    create_iterator(Object, Object) -> Object;
    iter_destroy(Object);
    iter_valid(Object) -> u8;
    iter_seek_to_first(Object);
    iter_seek_to_last(Object);
    iter_seek(Object, *const u8, usize);
    iter_next(Object);
    iter_prev(Object);
    iter_key(Object, *mut usize) -> *const u8;
    iter_value(Object, *mut usize) -> *const u8;
    iter_get_error(Object, ErrorSlot);
    free(Object);
});

functions!(LevelDbOnly {
    major_version() -> c_int;
    minor_version() -> c_int;
    cache_create_lru(usize) -> Object;
    filterpolicy_create_bloom(c_int) -> Object;
    filterpolicy_destroy(Object);
    options_set_cache(Object, Object);
    options_set_filter_policy(Object, Object);
    get(Object, Object, *const u8, usize, *mut usize, ErrorSlot) -> *mut u8;
});

functions!(RocksDbOnly {
    cache_create_hyper_clock(usize, usize) -> Object;
    filterpolicy_create_bloom_full(f64) -> Object;
    block_based_options_create() -> Object;
    block_based_options_destroy(Object);
    block_based_options_set_block_cache(Object, Object);
    block_based_options_set_filter_policy(Object, Object);
    options_set_block_based_table_factory(Object, Object);
    options_set_compression_options(Object, c_int, c_int, c_int, c_int);
    options_set_compression_options_zstd_max_train_bytes(Object, c_int);
    get_pinned(Object, Object, *const u8, usize, ErrorSlot) -> Object;
    pinnableslice_value(Object, *mut usize) -> *const u8;
    pinnableslice_destroy(Object);
});

fn load(path: &Path, variable: &str) -> Result<&'static Library> {
    // SAFETY: these libraries' initialisers ask nothing of the caller.
    let library = unsafe { Library::new(path.as_os_str()) }
        .with_context(|| format!("run benches/install-peers, or set {variable} to the library"))?;
    // Their background threads outlive every database, so they must stay loaded.
    Ok(Box::leak(Box::new(library)))
}

pub fn leveldb() -> Result<&'static Library> {
    let path = env::var_os("LEVELDB_LIBRARY").unwrap_or_else(|| "libleveldb.so".into());
    load(path.as_ref(), "LEVELDB_LIBRARY")
}

pub fn leveldb_version() -> Result<String> {
    let api = LevelDbOnly::load(leveldb()?, "leveldb")?;
    // SAFETY: both return a constant.
    Ok(unsafe { format!("{}.{}", (api.major_version)(), (api.minor_version)()) })
}

fn rocksdb_path() -> PathBuf {
    let installed = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/peers/rocksdb/lib");
    env::var_os("ROCKSDB_LIBRARY")
        .map_or_else(|| Path::new(installed).join("librocksdb.so"), PathBuf::from)
}

pub fn rocksdb() -> Result<&'static Library> {
    load(&rocksdb_path(), "ROCKSDB_LIBRARY")
}

/// RocksDB's C interface does not tell its version, but the library's real file name does.
pub fn rocksdb_version() -> Result<String> {
    RocksDbOnly::load(rocksdb()?, "rocksdb")?;
    let path = rocksdb_path().canonicalize().unwrap_or_default();
    let path = path.to_string_lossy();
    Ok(path.rsplit_once(".so.").map_or("(unknown version)", |(_, version)| version).to_owned())
}
