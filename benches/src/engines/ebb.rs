//! ebbdb, at its defaults or encrypted.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use ebbdb::{Db, Options, WriteBatch};
use futures_util::StreamExt;

use super::{Check, Durability, QuickClose, Start, Store, Visitor};
use crate::data::Pair;

#[derive(Clone)]
pub struct Ebb(pub Db);

/// For the whole process, which runs one engine. A type parameter would compile every workload once more.
static IS_ENCRYPTED: AtomicBool = AtomicBool::new(false);

impl Ebb {
    pub fn set_encrypted(is_encrypted: bool) {
        IS_ENCRYPTED.store(is_encrypted, Ordering::Relaxed);
    }
}

impl Store for Ebb {
    const WRITES_BLOCK: bool = false;
    const READS_BLOCK: bool = false;

    async fn open(directory: &Path, durability: Durability) -> Result<Self> {
        let options = match durability {
            Durability::Process => Options::default(),
            Durability::Sync => Options::default().durability(ebbdb::Durability::Sync),
        };
        let options = match IS_ENCRYPTED.load(Ordering::Relaxed) {
            false => options,
            #[cfg(feature = "at-rest")]
            true => options.encryption_key([7; 32]),
            #[cfg(not(feature = "at-rest"))]
            true => anyhow::bail!("built without `--features at-rest`"),
        };
        Ok(Self(Db::open_with(directory, options).await?))
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.put(key, value).await?)
    }

    async fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::new();
        batch.put(key, value);
        self.0.write_with(batch, ebbdb::Durability::Sync).await?;
        Ok(())
    }

    async fn sync(&self) -> Result<()> {
        Ok(self.0.sync().await?)
    }

    async fn put_batch(&self, pairs: &[Pair]) -> Result<()> {
        let mut batch = WriteBatch::new();
        for (key, value) in pairs {
            batch.put(key, value);
        }
        self.0.write(batch).await?;
        Ok(())
    }

    async fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.0.delete(key).await?)
    }

    async fn get(&self, key: &[u8], check: impl Check) -> Result<()> {
        check(self.0.get(key).await?.as_deref())
    }

    async fn scan(&self, start: Start<'_>, mut visit: impl Visitor) -> Result<()> {
        let mut cursor = self.0.cursor();
        let mut found = match start {
            Start::First => cursor.seek_to_first().await?,
            Start::At(key) => cursor.seek(key).await?,
            Start::Last => cursor.seek_to_last().await?,
        };
        while found {
            let (key, value) = cursor.entry().context("a cursor that moved has no entry")?;
            if !visit(key, value)? {
                break;
            }
            found = match start {
                Start::Last => cursor.prev().await?,
                _ => cursor.next().await?,
            };
        }
        Ok(())
    }

    async fn stream(&self, mut visit: impl Visitor) -> Result<()> {
        let mut entries = self.0.iter();
        while let Some(entry) = StreamExt::next(&mut entries).await {
            let (key, value) = entry?;
            if !visit(&key, &value)? {
                break;
            }
        }
        Ok(())
    }

    fn stall_time(&self) -> Option<Duration> {
        Some(self.0.stats().stall_time)
    }

    async fn close(self) -> Result<()> {
        Ok(self.0.close().await?)
    }

    /// Syncs first, so that the disk's share of the close is measured apart from the engine's.
    async fn close_quickly(self) -> Result<Option<QuickClose>> {
        let began = Instant::now();
        self.0.sync().await?;
        let log_sync = began.elapsed();
        self.0.close_within(Duration::ZERO).await?;
        Ok(Some(QuickClose { log_sync, close: began.elapsed() - log_sync }))
    }
}
