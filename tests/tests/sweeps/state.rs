//! What a database holds, and the changes that the workload makes to it.
//!
//! The model is one map. A key's first bytes say in which keyspace it lies and whether it expires.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbdb::{Bytes, Db, Keyspace, Result, WriteBatch};

/// The second keyspace. Its keys begin with its name, which is a key too for as long as it exists.
pub const JOBS: &str = "jobs";
/// Keys that are put with a time to live of [`TTL`].
pub const BRIEF: &str = "brief";
pub const TTL: Duration = Duration::from_secs(60);
/// Keys of writers that run beside the workload.
pub const BESIDE: &str = "~";

#[derive(Clone, Debug)]
pub enum Change {
    Put(Bytes, Bytes),
    Delete(Bytes),
    DeleteRange(Bytes, Bytes),
    Append(Bytes, Bytes),
}

impl Change {
    pub fn create_jobs() -> Self {
        Self::Put(JOBS.into(), Bytes::new())
    }

    pub fn drop_jobs() -> Self {
        Self::DeleteRange(JOBS.into(), format!("{JOBS}~").into())
    }
}

pub async fn batch(db: &Db, changes: &[Change]) -> Result<WriteBatch> {
    let mut batch = WriteBatch::new();
    for change in changes {
        match change {
            Change::Put(key, value) if key.starts_with(JOBS.as_bytes()) => {
                batch.keyspace(&db.keyspace(JOBS).await?).put(key, value);
                continue;
            }
            Change::Put(key, value) if key.starts_with(BRIEF.as_bytes()) => {
                batch.put_with_ttl(key, value, TTL)
            }
            Change::Put(key, value) => batch.put(key, value),
            Change::Delete(key) => batch.delete(key),
            Change::DeleteRange(start, end) => batch.delete_range(start..end),
            Change::Append(key, operand) => batch.merge(key, operand),
        };
    }
    Ok(batch)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State(pub BTreeMap<Bytes, Bytes>);

impl State {
    pub fn after(&self, changes: &[Change]) -> Self {
        let mut pairs = self.0.clone();
        for change in changes {
            match change {
                Change::Put(key, value) => drop(pairs.insert(key.clone(), value.clone())),
                Change::Delete(key) => drop(pairs.remove(key)),
                Change::DeleteRange(start, end) => pairs.retain(|key, _| key < start || key >= end),
                Change::Append(key, operand) => {
                    let value = pairs.entry(key.clone()).or_default();
                    *value = [&value[..], operand].concat().into();
                }
            }
        }
        Self(pairs)
    }

    pub fn without(&self, prefix: &str) -> Self {
        let mut pairs = self.0.clone();
        pairs.retain(|key, _| !key.starts_with(prefix.as_bytes()));
        Self(pairs)
    }

    /// Scans `db`, and checks that gets agree with the scan.
    pub async fn read(db: &Db) -> Result<Self> {
        let mut state = Self::default();
        state.add(db).await?;
        for name in db.keyspaces().await? {
            state.add(&db.keyspace(&name).await?).await?;
            state.0.insert(name.into(), Bytes::new());
        }
        Ok(state)
    }

    async fn add(&mut self, keyspace: &Keyspace) -> Result<()> {
        let (mut scan, mut previous) = (keyspace.iter(), None);
        while let Some((key, value)) = scan.try_next().await? {
            assert_eq!(keyspace.get(&key).await?.as_ref(), Some(&value), "get of {key:?}");
            assert_eq!(key.starts_with(JOBS.as_bytes()), keyspace.name() == JOBS);
            assert!(previous.replace(key.clone()).is_none_or(|previous| previous < key));
            self.0.insert(key, value);
        }
        Ok(())
    }
}
