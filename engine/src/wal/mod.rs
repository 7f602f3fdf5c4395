//! The write-ahead log (WAL, or "log" in the manual): one file for each memtable.
//!
//! - A WAL is created, synced and listed in the manifest before it is needed. So switching to it
//!   costs no I/O, and a missing one is always corruption.
//! - A WAL's first record gives the length of the WAL before it, so that replay notices a gap. That
//!   earlier WAL is synced only if a later write asks for a sync: usually a flush comes first.
//! - Sequence numbers run on without a gap from record to record, and from file to file.
//! - A failed sync is never retried on the same file.

mod audit;
mod follow;
pub(crate) mod reader;
pub(crate) mod record;
mod replay;
mod writer;

pub(crate) use self::audit::{Finding, audit, count_operations, split_payload};
pub(crate) use self::follow::{follow, read_writes};
use self::reader::RecordReader;
pub(crate) use self::replay::{WalChain, WalEnd, WalPart, replay};
pub(crate) use self::writer::{Synced, WalSync, WalWriter};
use crate::encoding::{FORMAT_VERSION, FORMAT_VERSION_WITH_FEATURES};
use crate::encryption::missing_key;
use crate::error::Result;
use crate::files::Env;
use crate::files::names::{FileId, FileName};

const MAGIC: &record::Magic = b"ebbdblog";

/// The bytes of a WAL that has no record yet.
pub(crate) fn empty_file(env: &Env, id: FileId) -> Vec<u8> {
    let is_sealed = env.config.keyring.data_key().is_some();
    let version = if is_sealed { FORMAT_VERSION_WITH_FEATURES } else { FORMAT_VERSION };
    record::encode_file_header(MAGIC, version, id)
}

fn open(env: &Env, name: FileName) -> Result<RecordReader> {
    let mut reader = RecordReader::new(env.directory.open(&name.text())?, MAGIC)?;
    reader.key = env.config.keyring.data_key().cloned();
    if reader.version == FORMAT_VERSION_WITH_FEATURES && reader.key.is_none() {
        return Err(missing_key(&reader.file.path));
    }
    Ok(reader)
}
