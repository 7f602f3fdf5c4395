//! Bytes whose memory goes back to the system once they are dropped.

use std::ops::{Deref, DerefMut};

use ebbdb_io::release_pages;

/// Up to this size, the page faults of the next user would cost more than the memory is worth.
const KEPT_BYTES_MAX: usize = 16 << 10;

/// For what may be large and is used on the blocking pool: a file's buffer, or a key. Jobs move from thread
/// to thread, and the allocator would keep for each thread the most that it has ever held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    #[inline]
    pub fn into_vec(mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

impl<T: Into<Vec<u8>>> From<T> for Buffer {
    #[inline]
    fn from(bytes: T) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() > KEPT_BYTES_MAX {
            self.0.clear();
            release_pages(self.0.spare_capacity_mut());
        }
    }
}
