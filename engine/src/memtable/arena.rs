//! Memory that is handed out by bumping a pointer and freed all at once.
//!
//! This is `unsafe` because readers use what was handed out while the writer goes on allocating.
//! Chunks never move, and live as long as the arena.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use ebbdb_io::release_pages;
use parking_lot::Mutex;

use crate::prefetch::prefetch;

/// Chunks begin on a cache line, so a lane of sizes that are multiples of this stays aligned.
pub(super) const ALIGNMENT: usize = 64;
const FIRST_CHUNK_BYTES: usize = 2 << 10;
const FULL_CHUNK_BYTES: usize = 256 << 10;
const PREFETCHED_BYTES_MAX: usize = 256;

#[derive(Debug)]
struct Chunk {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a chunk owns its memory, like a `Box<[MaybeUninit<u8>]>`.
unsafe impl Send for Chunk {}

impl Chunk {
    fn new(bytes: usize) -> Self {
        assert!(bytes > 0);
        let layout =
            Layout::from_size_align(bytes, ALIGNMENT).expect("entries are limited in size");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        Self { start: start.unwrap_or_else(|| alloc::handle_alloc_error(layout)), layout }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.layout.size() >= FULL_CHUNK_BYTES {
            // SAFETY: it owns so many bytes, and nothing else refers to them any more.
            release_pages(unsafe {
                slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.layout.size())
            });
        }
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Passes chunks from flushed memtables to new ones. That saves the page faults, and keeps the
/// allocator from holding a memtable's worth of memory for every thread that the leader has run on.
#[derive(Debug)]
pub(crate) struct ChunkPool {
    chunks: Mutex<Vec<Chunk>>,
    chunks_max: usize,
}

impl ChunkPool {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { chunks: Mutex::default(), chunks_max: bytes_max / FULL_CHUNK_BYTES })
    }

    /// Frees chunks until those that are left take no more than `bytes`.
    pub fn trim(&self, bytes: usize) {
        self.chunks.lock().truncate(bytes / FULL_CHUNK_BYTES);
    }
}

/// Nodes are kept apart from entries, so that a search touches few pages.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Nodes,
    Entries,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bump {
    chunk: usize,
    used: usize,
    size: usize,
}

#[derive(Debug)]
pub(super) struct Arena {
    chunks: Vec<Chunk>,
    /// Batches whose large values the entries point into.
    pub adopted: Vec<Bytes>,
    lanes: [Bump; 2],
    pool: Arc<ChunkPool>,
    used_bytes: usize,
}

impl Arena {
    pub fn new(pool: Arc<ChunkPool>) -> Self {
        Self {
            chunks: Vec::new(),
            adopted: Vec::new(),
            lanes: Default::default(),
            pool,
            used_bytes: 0,
        }
    }

    /// Keeps `batch` for as long as the arena.
    pub fn adopt(&mut self, batch: Bytes) {
        self.used_bytes += batch.len();
        self.adopted.push(batch);
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Uninitialised memory that no other call returns, valid until the arena is dropped.
    #[inline]
    pub fn allocate(&mut self, lane: Lane, bytes: usize) -> NonNull<u8> {
        self.used_bytes += bytes;
        let bump = self.lanes[lane as usize];
        if bump.size - bump.used < bytes {
            return self.allocate_in_new_chunk(lane, bytes);
        }
        self.lanes[lane as usize].used += bytes;
        // SAFETY: `used + bytes` is within the chunk.
        let start = unsafe { self.chunks[bump.chunk].start.add(bump.used) };
        // The next call would wait for memory that nobody has touched in a long time.
        prefetch(start.addr().get() + bytes, bytes.min(PREFETCHED_BYTES_MAX) + ALIGNMENT);
        start
    }

    #[cold]
    fn allocate_in_new_chunk(&mut self, lane: Lane, bytes: usize) -> NonNull<u8> {
        let chunk = if bytes > FULL_CHUNK_BYTES / 8 {
            Chunk::new(bytes)
        } else {
            let bump = &mut self.lanes[lane as usize];
            let size = (2 * bump.size)
                .max(bytes.next_power_of_two())
                .clamp(FIRST_CHUNK_BYTES, FULL_CHUNK_BYTES);
            self.used_bytes += bump.size - bump.used;
            *bump = Bump { chunk: self.chunks.len(), used: bytes, size };
            let pooled = (size == FULL_CHUNK_BYTES).then(|| self.pool.chunks.lock().pop());
            pooled.flatten().unwrap_or_else(|| Chunk::new(size))
        };
        let start = chunk.start;
        self.chunks.push(chunk);
        start
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let mut pooled = self.pool.chunks.lock();
        let room = self.pool.chunks_max.saturating_sub(pooled.len());
        pooled.extend(
            self.chunks.extract_if(.., |chunk| chunk.layout.size() == FULL_CHUNK_BYTES).take(room),
        );
    }
}
