//! What a database holds, and the changes that the workload makes to it.

use std::collections::BTreeMap;

use ebbdb::{Bytes, Db, Result, WriteBatch};

#[derive(Clone, Debug)]
pub enum Change {
    Put(Bytes, Bytes),
    Delete(Bytes),
    DeleteRange(Bytes, Bytes),
}

pub fn batch(changes: &[Change]) -> WriteBatch {
    let mut batch = WriteBatch::new();
    for change in changes {
        match change {
            Change::Put(key, value) => batch.put(key, value),
            Change::Delete(key) => batch.delete(key),
            Change::DeleteRange(start, end) => batch.delete_range(start..end),
        };
    }
    batch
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
            }
        }
        Self(pairs)
    }

    /// Scans `db`, and checks that gets agree with the scan.
    pub async fn read(db: &Db) -> Result<Self> {
        let (mut pairs, mut scan) = (BTreeMap::new(), db.iter());
        while let Some((key, value)) = scan.try_next().await? {
            assert_eq!(db.get(&key).await?.as_ref(), Some(&value), "get of {key:?}");
            assert!(pairs.last_key_value().is_none_or(|(last, _)| *last < key));
            pairs.insert(key, value);
        }
        Ok(Self(pairs))
    }
}
