//! LevelDB itself, behind a safe interface.

#![allow(unsafe_code, reason = "foreign functions")]

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{ptr, slice};

use anyhow::Result;
use libloading::Library;

use crate::c_api::{self, ErrorSlot, LevelDbOnly, Object, Shared};

type Compare = extern "C" fn(Object, *const u8, usize, *const u8, usize) -> c_int;

functions!(ForTests {
    options_set_paranoid_checks(Object, u8);
    options_set_max_file_size(Object, usize);
    options_set_comparator(Object, Object);
    comparator_create(Object, extern "C" fn(Object), Compare, extern "C" fn(Object) -> *const c_char) -> Object;
    readoptions_set_verify_checksums(Object, u8);
    readoptions_set_snapshot(Object, Object);
    writebatch_delete(Object, *const u8, usize);
    create_snapshot(Object) -> Object;
    release_snapshot(Object, Object);
    compact_range(Object, *const u8, usize, *const u8, usize);
});

static API: LazyLock<(Shared, LevelDbOnly, ForTests)> = LazyLock::new(|| {
    let library = c_api::leveldb().unwrap();
    let load = || {
        anyhow::Ok((
            Shared::load(library, "leveldb")?,
            LevelDbOnly::load(library, "leveldb")?,
            ForTests::load(library, "leveldb")?,
        ))
    };
    load().unwrap()
});

extern "C" fn forget(_: Object) {}

extern "C" fn reverse_name(_: Object) -> *const c_char {
    c"reverse".as_ptr()
}

extern "C" fn reverse(_: Object, a: *const u8, a_len: usize, b: *const u8, b_len: usize) -> c_int {
    // SAFETY: LevelDB passes two keys.
    unsafe { slice::from_raw_parts(b, b_len).cmp(slice::from_raw_parts(a, a_len)) as c_int }
}

fn checked<T>(call: impl FnOnce(ErrorSlot) -> T) -> T {
    let mut error = ptr::null_mut();
    let output = call(&mut error);
    // SAFETY: LevelDB leaves a C string there, if anything.
    assert!(error.is_null(), "{:?}", unsafe { CStr::from_ptr(error) });
    output
}

/// Options, filters and comparators are small, and are leaked.
pub struct Peer {
    db: Object,
    write: Object,
}

impl Peer {
    /// Buffers are as small as LevelDB allows, and every checksum is checked.
    pub fn open(path: &Path, compresses: bool, is_reversed: bool) -> Self {
        let ((api, own, more), path) = (&*API, CString::new(path.as_os_str().as_bytes()).unwrap());
        // SAFETY: all objects are live for good.
        unsafe {
            let options = (api.options_create)();
            (api.options_set_create_if_missing)(options, 1);
            (api.options_set_write_buffer_size)(options, 64 << 10);
            (api.options_set_compression)(options, compresses.into());
            (own.options_set_filter_policy)(options, (own.filterpolicy_create_bloom)(10));
            (more.options_set_paranoid_checks)(options, 1);
            (more.options_set_max_file_size)(options, 1 << 20);
            if is_reversed {
                (more.options_set_comparator)(
                    options,
                    (more.comparator_create)(ptr::null_mut(), forget, reverse, reverse_name),
                );
            }
            Self {
                db: checked(|error| (api.open)(options, path.as_ptr(), error)),
                write: (api.writeoptions_create)(),
            }
        }
    }

    pub fn write(&self, operations: &[(Vec<u8>, Option<Vec<u8>>)]) {
        let (api, _, more) = &*API;
        // SAFETY: the database is open, and the batch copies the slices.
        unsafe {
            let batch = (api.writebatch_create)();
            for (key, value) in operations {
                match value {
                    Some(value) => (api.writebatch_put)(
                        batch,
                        key.as_ptr(),
                        key.len(),
                        value.as_ptr(),
                        value.len(),
                    ),
                    None => (more.writebatch_delete)(batch, key.as_ptr(), key.len()),
                }
            }
            checked(|error| (api.write)(self.db, self.write, batch, error));
            (api.writebatch_destroy)(batch);
        }
    }

    pub fn compact(&self, from: &[u8], to: &[u8]) {
        // SAFETY: the database is open.
        unsafe { (API.2.compact_range)(self.db, from.as_ptr(), from.len(), to.as_ptr(), to.len()) }
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        let (api, _, more) = &*API;
        // SAFETY: the database is open.
        unsafe {
            let (snapshot, read) = ((more.create_snapshot)(self.db), (api.readoptions_create)());
            (more.readoptions_set_snapshot)(read, snapshot);
            (more.readoptions_set_verify_checksums)(read, 1);
            Snapshot { peer: self, snapshot, read }
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // SAFETY: snapshots and cursors borrow the database, so they are gone.
        unsafe { (API.0.close)(self.db) }
    }
}

pub struct Snapshot<'a> {
    peer: &'a Peer,
    snapshot: Object,
    read: Object,
}

impl Snapshot<'_> {
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut len = 0;
        // SAFETY: a result that is not null is `len` bytes for us to free.
        unsafe {
            let value = checked(|error| {
                (API.1.get)(self.peer.db, self.read, key.as_ptr(), key.len(), &mut len, error)
            });
            let copy = (!value.is_null()).then(|| slice::from_raw_parts(value, len).to_vec());
            (API.0.free)(value.cast());
            copy
        }
    }

    pub fn cursor(&self) -> Cursor<'_> {
        // SAFETY: the database is open.
        let iterator = unsafe { (API.0.create_iterator)(self.peer.db, self.read) };
        Cursor { iterator, _snapshot: self }
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // SAFETY: both were made with this database, and cursors borrow them.
        unsafe {
            (API.2.release_snapshot)(self.peer.db, self.snapshot);
            (API.0.readoptions_destroy)(self.read);
        }
    }
}

#[derive(Clone, Debug)]
pub enum Move {
    First,
    Last,
    Seek(Vec<u8>),
    Next,
    Previous,
}

pub struct Cursor<'a> {
    iterator: Object,
    _snapshot: &'a Snapshot<'a>,
}

impl Cursor<'_> {
    /// Returns the pair that it ends at.
    pub fn go(&mut self, wanted: &Move) -> Option<(Vec<u8>, Vec<u8>)> {
        let (api, iterator) = (&API.0, self.iterator);
        // SAFETY: the iterator is live, and steps and lends only while it is valid.
        unsafe {
            let is_valid = || (api.iter_valid)(iterator) != 0;
            match wanted {
                Move::First => (api.iter_seek_to_first)(iterator),
                Move::Last => (api.iter_seek_to_last)(iterator),
                Move::Seek(key) => (api.iter_seek)(iterator, key.as_ptr(), key.len()),
                _ if !is_valid() => panic!("LevelDB cannot step from nowhere"),
                Move::Next => (api.iter_next)(iterator),
                Move::Previous => (api.iter_prev)(iterator),
            }
            checked(|error| (api.iter_get_error)(iterator, error));
            let copy = |lend: unsafe extern "C" fn(Object, *mut usize) -> *const u8| {
                let mut len = 0;
                let bytes = lend(iterator, &mut len);
                slice::from_raw_parts(bytes, len).to_vec()
            };
            is_valid().then(|| (copy(api.iter_key), copy(api.iter_value)))
        }
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        // SAFETY: it is live.
        unsafe { (API.0.iter_destroy)(self.iterator) }
    }
}
