//! Writes a file of [frames](super::frame).

use std::sync::Arc;

use super::compression::Compressor;
use super::frame::{DESCRIPTION_BYTES, Extent, SEALED, TRAILER_BYTES, checksum};
use crate::encoding::buffer::Buffer;
use crate::encryption::{SEAL_BYTES, Sealer};
use crate::error::Result;
use crate::files::Env;
use crate::files::directory::NamedFile;
use crate::files::names::{FileId, FileKind};
use crate::files::stored_file::{FileRef, StoredFile};
use crate::options::Compression;

const WRITEBACK_BYTES: u64 = 2 << 20;

/// Writes a new file of frames. The file is deleted on drop unless a version has taken it over.
#[derive(Debug)]
pub(super) struct FrameWriter {
    file: NamedFile,
    file_ref: FileRef,
    buffer: Buffer,
    pub compressor: Compressor,
    sealer: Option<Sealer>,
    written: u64,
    written_back: u64,
}

impl FrameWriter {
    pub fn create(env: &Arc<Env>, kind: FileKind) -> Result<Self> {
        let file_ref = FileRef::provisional(env, env.new_file(kind));
        let file = env.create(&file_ref.name.text())?;
        Ok(Self {
            file,
            sealer: env.sealer(file_ref.name)?,
            file_ref,
            buffer: Buffer::default(),
            compressor: Compressor::default(),
            written: 0,
            written_back: 0,
        })
    }

    pub fn id(&self) -> FileId {
        self.file_ref.name.id
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn add(&mut self, plain: &[u8], compression: Compression) -> Result<Extent> {
        let (offset, id, env) = (self.size(), self.id(), &self.file_ref.env);
        let (codec, payload) = self.compressor.compress(plain, compression, &env.config);
        let mut trailer = [codec as u8 | self.sealer.as_ref().map_or(0, |_| SEALED); TRAILER_BYTES];
        trailer[1..DESCRIPTION_BYTES].copy_from_slice(&(plain.len() as u32).to_le_bytes());
        let (description, is_large) =
            (&trailer[..DESCRIPTION_BYTES], payload.len() >= env.config.file_buffer_bytes);

        // The cache makes room for the copy that encrypting a large payload takes.
        let copy = (is_large && self.sealer.is_some()).then(|| env.cache.lend(payload.len()));
        let crc = if is_large && copy.is_none() {
            // It is written from where it is.
            for part in [&self.buffer[..], payload].into_iter().filter(|part| !part.is_empty()) {
                env.write(&self.file, part, self.written)?;
                self.written += part.len() as u64;
            }
            self.buffer.clear();
            checksum(id, offset, [payload, description])
        } else {
            let start = self.buffer.len();
            self.buffer.reserve(payload.len() + SEAL_BYTES + TRAILER_BYTES);
            self.buffer.extend_from_slice(payload);
            if let Some(sealer) = &mut self.sealer {
                let seal = sealer.seal(&mut self.buffer[start..], offset, description)?;
                self.buffer.extend(seal);
            }
            checksum(id, offset, [&self.buffer[start..], description])
        };
        trailer[DESCRIPTION_BYTES..].copy_from_slice(&crc.to_le_bytes());
        self.buffer.extend(trailer);
        if is_large || self.buffer.len() >= env.config.file_buffer_bytes {
            self.write()?;
        }
        if copy.is_some() {
            self.buffer = Buffer::default();
        }
        Ok(Extent { offset, len: (self.size() - offset) as u32 })
    }

    fn write(&mut self) -> Result<()> {
        self.file_ref.env.write(&self.file, &self.buffer, self.written)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        if self.written - self.written_back >= WRITEBACK_BYTES {
            self.file.file.start_writeback(self.written_back, self.written - self.written_back);
            self.written_back = self.written;
        }
        Ok(())
    }

    /// Appends `footer` and makes the contents durable.
    pub fn finish(mut self, footer: &[u8]) -> Result<StoredFile> {
        self.buffer.extend_from_slice(footer);
        self.write()?;
        self.file.sync()?;
        Ok(StoredFile::new(self.file_ref, self.written))
    }
}
