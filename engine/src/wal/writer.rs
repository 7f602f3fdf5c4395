//! Appends to one WAL file.

use std::io::ErrorKind;
use std::sync::Arc;

use parking_lot::Mutex;

use super::WalEnd;
use super::record::{RECORD_HEADER_BYTES, RecordHeader, RecordKind, bound_bytes};
use crate::encoding::codec::{put_bytes, put_varint};
use crate::encoding::entry::SeqNo;
use crate::encryption::{SEAL_BYTES, Sealer};
use crate::error::{IoContext, Result};
use crate::files::Env;
use crate::files::directory::{NamedFile, Pinned};
use crate::files::names::{FileId, FileKind, FileName};

/// Preallocation doubles a WAL's size, in steps within these bounds.
const GROWTH_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=4 << 20;
/// Larger payloads are written from where they are, instead of being copied behind their header.
const COPY_BYTES_MAX: usize = 1 << 20;
const SHARED_BUFFER_BYTES_MAX: usize = 16 << 10;
/// `write_zeros` acts on syncs up to this size, and zeroes `ZEROED_BYTES` ahead.
const SMALL_SYNC_BYTES: u64 = 16 << 10;
const ZEROED_BYTES: u64 = 256 << 10;

/// What the writer shares with a sync.
#[derive(Debug)]
struct WalFile {
    env: Arc<Env>,
    file: NamedFile,
    pinned: Pinned,
    /// How far it is durable, or why a sync has failed. Locked during a sync.
    durable_len: Mutex<Result<u64>>,
}

/// A sync of what a WAL held at one moment. The WAL before it must be durable first.
#[derive(Clone, Debug)]
pub(crate) struct WalSync {
    wal: Arc<WalFile>,
    len: u64,
}

/// How far a sync has made a WAL durable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Synced(u64);

impl WalSync {
    /// After a failure it gives that error again, and does not sync: the system may have dropped the
    /// pages, and would call a second sync a success.
    pub fn run(&self) -> Result<Synced> {
        let mut durable_len = self.wal.durable_len.lock();
        if durable_len.as_ref().is_ok_and(|len| *len < self.len) {
            *durable_len = self.wal.file.sync().map(|()| self.len);
        }
        durable_len.clone().map(|_| Synced(self.len))
    }

    pub fn has_failed(&self) -> bool {
        self.wal.durable_len.lock().is_err()
    }

    /// Cuts off the preallocated room. Nothing may be appended after this.
    pub fn trim(&self) {
        // Readers stop at the recorded length, so room left over does no harm.
        let trimmed = self.wal.file.file.truncate(self.len).during("trim", &self.wal.file.path);
        trimmed.unwrap_or_else(|error| tracing::warn!(%error, "a log keeps its spare room"));
    }

    /// Also fails if the file is no longer in the directory.
    pub fn run_and_check(self) -> Result<Synced> {
        let synced = self.run()?;
        self.wal.env.directory.check(&self.wal.pinned).map(|()| synced)
    }
}

#[derive(Debug)]
pub(crate) struct WalWriter {
    pub id: FileId,
    wal: Arc<WalFile>,
    len: u64,
    /// Where the last append began.
    appended_at: u64,
    allocated: u64,
    zeroed: u64,
    /// How far this WAL is durable. `None` until its first sync, which follows its predecessor's.
    synced: Option<u64>,
    /// The payload of the first record, until that is written.
    start: Option<Vec<u8>>,
    has_predecessor: bool,
    sealer: Option<Box<Sealer>>,
    buffer: Vec<u8>,
}

impl WalWriter {
    /// Creates and syncs an empty WAL. The caller syncs the directory.
    pub fn create(env: &Arc<Env>) -> Result<Self> {
        Self::create_as(env, env.new_file(FileKind::Wal))
    }

    pub fn create_as(env: &Arc<Env>, name: FileName) -> Result<Self> {
        let (header, sealer) = (super::file::empty_file(env, name.id), env.sealer(name)?);
        let created = env.create(&name.text()).and_then(|file| {
            env.write(&file, &header, 0)?;
            file.sync()?;
            Ok((file, env.directory.pin(&name.text())?))
        });
        let ((file, pinned), len) =
            (created.inspect_err(|_| env.obsolete.add(name))?, header.len() as u64);
        Ok(Self {
            id: name.id,
            wal: Arc::new(WalFile {
                env: Arc::clone(env),
                file,
                pinned,
                durable_len: Mutex::new(Ok(0)),
            }),
            len,
            appended_at: len,
            allocated: len,
            zeroed: len,
            synced: None,
            start: None,
            has_predecessor: false,
            sealer: sealer.map(Box::new),
            buffer: Vec::new(),
        })
    }

    /// Makes this the successor of `previous`, whose length goes into the first record.
    pub fn follow(&mut self, previous: Option<&Self>, comparator: &str) {
        let mut start = Vec::new();
        put_varint(&mut start, previous.map_or(0, |previous| previous.len));
        put_bytes(&mut start, comparator.as_bytes());
        (self.start, self.has_predecessor) = (Some(start), previous.is_some());
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether an append of this size is a plain write, with no need to allocate first.
    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let added = RECORD_HEADER_BYTES + self.sealer.as_ref().map_or(0, |_| SEAL_BYTES);
        self.start.is_none() && self.len + (added + bytes) as u64 <= self.allocated
    }

    /// Appends `batches` as one record, whose operations are numbered on from `last_seq`. Returns
    /// the bytes written.
    #[inline]
    pub fn append<'a>(
        &mut self,
        last_seq: SeqNo,
        batches: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<u64> {
        self.appended_at = self.len;
        let bytes = batches.clone().map(<[u8]>::len).sum();
        if !self.has_room_for(bytes) {
            self.grow(bytes);
            self.write_start(last_seq)?;
        }
        self.write_record(RecordKind::Writes, last_seq, batches, bytes)?;
        Ok(self.len - self.appended_at)
    }

    /// Removes the last append, so that recovery does not meet it. Nothing may be appended after this.
    pub fn take_back_last_append(&mut self) -> Result<()> {
        self.wal.file.file.truncate(self.appended_at).during("trim", &self.wal.file.path)?;
        self.wal.file.sync()
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        let growth = self.len.clamp(*GROWTH_BYTES.start(), *GROWTH_BYTES.end());
        let size = self.len + bytes as u64 + growth.min(self.wal.env.reserve.file_bytes_max() / 4);
        // Preallocation is only for speed, so errors are left for the write to report. On a full
        // disk `allocated` stays, which keeps appends off runtime workers: they may have to shrink
        // the reserve.
        if !self
            .wal
            .file
            .file
            .preallocate(size)
            .is_err_and(|error| error.kind() == ErrorKind::StorageFull)
        {
            self.allocated = size;
        }
    }

    fn write_start(&mut self, last_seq: SeqNo) -> Result<()> {
        let Some(start) = self.start.take() else { return Ok(()) };
        self.write_record(RecordKind::Start, last_seq, std::iter::once(&*start), start.len())
    }

    #[inline(always)]
    fn write_record<'a>(
        &mut self,
        kind: RecordKind,
        last_seq: SeqNo,
        parts: impl Iterator<Item = &'a [u8]>,
        mut bytes: usize,
    ) -> Result<()> {
        let payload_at = self.len + RECORD_HEADER_BYTES as u64;
        let mut crc = crc32fast::Hasher::new();
        self.buffer.clear();
        self.buffer.extend([0; RECORD_HEADER_BYTES]);
        // The cache makes room for the copy that encrypting a large group takes.
        let _copy = (bytes > COPY_BYTES_MAX && self.sealer.is_some())
            .then(|| self.wal.env.cache.lend(bytes));
        if bytes <= COPY_BYTES_MAX || self.sealer.is_some() {
            self.buffer.reserve(bytes + SEAL_BYTES);
            parts.for_each(|part| self.buffer.extend_from_slice(part));
            if let Some(sealer) = &mut self.sealer {
                let payload = &mut self.buffer[RECORD_HEADER_BYTES..];
                let seal = sealer.seal(payload, self.len, &bound_bytes(kind, last_seq.0))?;
                self.buffer.extend(seal);
                bytes += SEAL_BYTES;
            }
            crc.update(&self.buffer[RECORD_HEADER_BYTES..]);
        } else {
            let mut at = payload_at;
            for part in parts {
                crc.update(part);
                self.wal.env.write(&self.wal.file, part, at)?;
                at += part.len() as u64;
            }
        }
        let payload_len = u32::try_from(bytes).expect("batches are limited in size");
        let header = RecordHeader {
            kind,
            number: last_seq.0,
            payload_len,
            payload_crc: crc.finalize(),
            synced: self.synced,
        };
        self.buffer[..RECORD_HEADER_BYTES].copy_from_slice(&header.encode(self.id, self.len));
        self.wal.env.write(&self.wal.file, &self.buffer, self.len)?;
        self.len = payload_at + bytes as u64;
        self.shrink_buffer();
        Ok(())
    }

    /// Whether syncs are small, and the zeros ahead are running out.
    pub fn needs_zeros(&self) -> bool {
        self.synced.is_some_and(|synced| (1..=SMALL_SYNC_BYTES).contains(&(self.len - synced)))
            && self.zeroed.max(self.len) < self.allocated.min(self.len + SMALL_SYNC_BYTES)
    }

    /// Overwrites the preallocated space ahead with real zeros, if it needs them. The file system
    /// then has no extent to mark as written, so a sync takes one disk write instead of two.
    pub fn write_zeros(&mut self) {
        if self.needs_zeros() {
            let (from, to) =
                (self.zeroed.max(self.len), self.allocated.min(self.len + ZEROED_BYTES));
            self.buffer.clear();
            self.buffer.resize((to - from) as usize, 0);
            // A failure is harmless: only speed depends on the zeros.
            let _ = self.wal.file.write_at(&self.buffer, from);
            self.zeroed = to;
            self.shrink_buffer();
        }
    }

    /// Under a shared budget, hundreds of idle databases must not each keep a large one.
    #[inline]
    fn shrink_buffer(&mut self) {
        if self.buffer.capacity() > SHARED_BUFFER_BYTES_MAX
            && (self.wal.env.config.shared_budget.is_some()
                || self.buffer.capacity() > 3 * COPY_BYTES_MAX)
        {
            self.buffer = Vec::new();
        }
    }

    pub fn begin_sync(&self) -> WalSync {
        WalSync { wal: Arc::clone(&self.wal), len: self.len }
    }

    /// Later records attest this sync.
    pub fn note_synced(&mut self, Synced(len): Synced) {
        self.synced = Some(len);
    }

    /// Cuts off the preallocated room, for a close. The caller syncs.
    pub fn finish(&mut self, last_seq: SeqNo) -> Result<WalEnd> {
        if self.has_predecessor {
            // Even an empty WAL needs this record, which gives the length of its predecessor.
            self.write_start(last_seq)?;
        }
        if self.allocated > self.len {
            self.begin_sync().trim();
        }
        Ok(WalEnd { wal: self.id, len: self.len })
    }
}
