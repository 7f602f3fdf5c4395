//! Writes records together with their index entries.
//!
//! A write first reads all that it needs, and then notes its operations at one instant. So neither a dropped
//! future nor another write in the same transaction can come between a record and its entries.

use std::sync::atomic::Ordering::SeqCst;

use ebbdb::{Bytes, Expiry, Transaction, WriteBatch};

use crate::catalog::State;
use crate::error::{Error, Result};
use crate::layout::{self, Bounds};
use crate::records::{Entries, Records};

#[derive(Clone, Debug)]
pub(crate) enum Write {
    Put { key: Vec<u8>, value: Vec<u8>, entries: Entries, expiry: Expiry },
    Delete(Vec<u8>),
    DeleteRange(Bounds),
}

/// The operations of one write, as they are found.
pub(crate) struct Plan<'a> {
    records: &'a Records,
    txn: &'a Transaction,
    /// The transaction's writes before the first read.
    count: usize,
    /// For each index.
    is_complete: Vec<bool>,
    batch: WriteBatch,
}

impl Write {
    /// Without the entries.
    pub fn add_to(&self, batch: &mut WriteBatch, records: &Records) {
        let mut batch = batch.keyspace(&records.keyspace);
        match self {
            Self::Put { key, value, expiry, .. } => batch.put_with_expiry(key, value, *expiry),
            Self::Delete(key) => batch.delete(key),
            Self::DeleteRange(bounds) => batch.delete_range(bounds.clone()),
        };
    }
}

impl<'a> Plan<'a> {
    /// `txn` must be in this keyspace.
    pub async fn begin(records: &'a Records, txn: &'a Transaction) -> Result<Self> {
        let (count, mut is_complete) = (txn.write_count()?, Vec::new());
        for index in records.indexes() {
            let stored = txn.get(&index.listing_key).await?;
            is_complete.push(index.state(&records.keyspace, stored.as_deref()) == State::Complete);
        }
        Ok(Self { records, txn, count, is_complete, batch: WriteBatch::new() })
    }

    /// Whether the indexes can be relied on, as far as it has seen.
    pub fn is_sound(&self) -> bool {
        !self.is_complete.contains(&false)
    }

    /// Notes `write`. Gives `false` if another came between, and it must be planned again.
    pub async fn try_apply(&mut self, write: &Write) -> Result<bool> {
        let planned = self.plan(write).await;
        if planned.is_err() && self.txn.write_count()? != self.count {
            return Ok(false);
        }
        planned?;
        write.add_to(&mut self.batch, self.records);
        Ok(self.txn.write_after(self.count, std::mem::take(&mut self.batch))?)
    }

    /// Whether there is such a record, or `None` if it must be planned again.
    pub async fn try_set_expiry(&mut self, key: &[u8], expiry: Expiry) -> Result<Option<bool>> {
        for entry in self.held_entries(key).await?.keys() {
            self.batch.put_with_expiry(entry, key, expiry);
        }
        // Nothing is awaited between this write and the next.
        let exists = self.txn.set_expiry(key, expiry).await?;
        let batch = std::mem::take(&mut self.batch);
        Ok(self.txn.write_after(self.count + usize::from(exists), batch)?.then_some(exists))
    }

    async fn plan(&mut self, write: &Write) -> Result<()> {
        match write {
            Write::Put { key, entries, expiry, .. } => {
                let held = self.held_entries(key).await?;
                for (entry, &index) in entries {
                    if !held.contains_key(entry) {
                        self.check_unique(key, entry, index).await?;
                    }
                    self.batch.put_with_expiry(entry, key, *expiry);
                }
                self.delete(held.into_keys().filter(|entry| !entries.contains_key(entry)));
            }
            Write::Delete(key) => {
                let held = self.held_entries(key).await?;
                self.delete(held.into_keys());
            }
            Write::DeleteRange(bounds) if self.records.has_indexes() => {
                let mut doomed = self.txn.range(bounds.clone());
                while let Some((key, value)) = doomed.try_next().await? {
                    let held = self.entries_held_by(&key, Some(value)).await?;
                    self.delete(held.into_keys());
                }
            }
            Write::DeleteRange(_) => {}
        }
        Ok(())
    }

    fn delete(&mut self, entries: impl Iterator<Item = Vec<u8>>) {
        entries.for_each(|entry| _ = self.batch.delete(entry));
    }

    async fn held_entries(&mut self, key: &[u8]) -> Result<Entries> {
        let value = if self.records.has_indexes() { self.txn.get(key).await? } else { None };
        self.entries_held_by(key, value).await
    }

    /// The entries that lead to the record. If a complete index lacks one, its function has changed.
    ///
    /// None if the record does not decode, so that it can still be replaced.
    async fn entries_held_by(&mut self, key: &[u8], value: Option<Bytes>) -> Result<Entries> {
        let due = value.and_then(|value| self.records.entries(key, &value).ok());
        let mut held = Entries::new();
        for (entry, at) in due.unwrap_or_default() {
            if self.txn.get(&entry).await?.is_some_and(|holder| holder == key) {
                held.insert(entry, at);
            } else if self.is_complete[at] && self.txn.write_count()? == self.count {
                let index = &self.records.indexes()[at];
                index.is_doubted.store(true, SeqCst);
                index.put_state(&mut self.batch, State::Stale);
                self.is_complete[at] = false;
            }
        }
        Ok(held)
    }

    async fn check_unique(&self, key: &[u8], entry: &[u8], index: usize) -> Result<()> {
        let Self { records, txn, .. } = *self;
        if !records.indexes()[index].definition.is_unique {
            return Ok(());
        } else if self.is_complete[index] {
            return check_holder(records, txn, (key, entry), index).await;
        }
        let mut all = txn.range(layout::all_under(&[]));
        while let Some((other, value)) = all.try_next().await? {
            if other != key && records.has_entry(&other, Some(&value), entry) == Some(true) {
                return Err(not_unique(records, index, [key, &other]));
            }
        }
        Ok(())
    }
}

/// Fails if the unique `entry` leads to another record, which calls for it.
pub(crate) async fn check_holder(
    records: &Records,
    txn: &Transaction,
    (key, entry): (&[u8], &[u8]),
    index: usize,
) -> Result<()> {
    let Some(holder) = txn.get(entry).await?.filter(|holder| holder != key) else { return Ok(()) };
    match records.has_entry(&holder, txn.get(&holder).await?.as_deref(), entry) {
        Some(true) => Err(not_unique(records, index, [key, &holder])),
        _ => Ok(()),
    }
}

fn not_unique(records: &Records, index: usize, keys: [&[u8]; 2]) -> Error {
    let [key, holder] = keys.map(records.describe_key);
    Error::NotUnique { index: records.indexes()[index].definition.name.to_string(), key, holder }
}
