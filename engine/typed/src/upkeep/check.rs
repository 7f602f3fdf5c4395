//! Compares the indexes with what their functions give: for a sample, or for all.

use std::sync::atomic::Ordering::SeqCst;

use ebbdb::{Prefix, Snapshot};

use super::sample::Sample;
use super::{prepare, rebuild};
use crate::catalog::State;
use crate::error::{Error, Result};
use crate::layout::{self, SWEEPS};
use crate::records::Records;

/// What [`TypedKeyspace::verify`](crate::TypedKeyspace::verify) has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// How many records there are.
    pub records: u64,
    /// How many of them do not decode.
    pub undecodable: u64,
    /// The error for the first of those.
    pub first_undecodable: Option<Error>,
    /// One for each declared index, by name.
    pub indexes: Vec<IndexReport>,
}

/// How an index stands to the records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexReport {
    /// Its name.
    pub name: String,
    /// Whether it is marked as complete. If not, it answers nothing, and its counts are 0.
    pub is_complete: bool,
    /// How many entries it has.
    pub entries: u64,
    /// How many it lacks, or has with another deadline than their record's.
    pub missing: u64,
    /// How many no record calls for. Reads pass over those.
    pub orphaned: u64,
}

impl Verification {
    /// Whether every record decodes, and every index is complete and exact.
    pub fn is_sound(&self) -> bool {
        self.undecodable == 0 && self.indexes.iter().all(IndexReport::is_sound)
    }
}

impl IndexReport {
    /// Whether it is complete and exact.
    pub fn is_sound(&self) -> bool {
        self.is_complete && self.missing == 0 && self.orphaned == 0
    }
}

struct Check<'a> {
    records: &'a Records,
    snapshot: Snapshot,
    /// Entries without records are then to be expected.
    is_sweeping: bool,
    found: Verification,
}

impl<'a> Check<'a> {
    async fn begin(records: &'a Records) -> Result<Self> {
        let (snapshot, mut indexes) = (records.keyspace.snapshot(), Vec::new());
        records.settle().await?;
        for index in records.indexes() {
            let stored = snapshot.get(&index.listing_key).await?;
            indexes.push(IndexReport {
                name: index.definition.name.to_string(),
                is_complete: index.state(&records.keyspace, stored.as_deref()) == State::Complete,
                entries: 0,
                missing: 0,
                orphaned: 0,
            });
        }
        let is_sweeping = snapshot.count(Prefix::new(SWEEPS)).await? > 0;
        let found = Verification { records: 0, undecodable: 0, first_undecodable: None, indexes };
        Ok(Self { records, snapshot, is_sweeping, found })
    }

    fn complete_indexes(&self) -> Vec<(usize, layout::Bounds)> {
        let all = self.records.indexes().iter().enumerate();
        all.filter(|(at, _)| self.found.indexes[*at].is_complete)
            .map(|(at, index)| (at, layout::all_under(&index.definition.stem)))
            .collect()
    }

    async fn record(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.found.records += 1;
        let entries = self.records.entries(key, value).unwrap_or_else(|error| {
            self.found.undecodable += 1;
            self.found.first_undecodable.get_or_insert(error);
            Default::default()
        });
        let expiry = if entries.is_empty() { None } else { self.snapshot.expiry(key).await? };
        for (entry, at) in entries {
            let report = &mut self.found.indexes[at];
            if report.is_complete {
                let held = self.snapshot.get_with_deadline(entry).await?;
                let is_right = held.is_some_and(|(holder, deadline)| {
                    holder == key && Some(deadline.map(Into::into).unwrap_or_default()) == expiry
                });
                report.missing += u64::from(!is_right);
            }
        }
        Ok(())
    }

    async fn entry(&mut self, at: usize, entry: &[u8], key: &[u8]) -> Result<()> {
        let is_due = self.records.has_entry(key, self.snapshot.get(key).await?.as_deref(), entry);
        self.found.indexes[at].entries += 1;
        self.found.indexes[at].orphaned += u64::from(is_due == Some(false) && !self.is_sweeping);
        Ok(())
    }

    fn wrong_indexes(&self) -> Vec<usize> {
        let all = self.found.indexes.iter().enumerate();
        all.filter(|(_, index)| index.is_complete && !index.is_sound()).map(|(at, _)| at).collect()
    }
}

/// The places of the indexes that a sample of records and of entries shows to be wrong.
pub(super) async fn sample(records: &Records) -> Result<Vec<usize>> {
    if !records.has_indexes() {
        return Ok(Vec::new());
    }
    let mut check = Check::begin(records).await?;
    let mut sample = Sample::new(&check.snapshot, layout::all_under(&[]));
    while let Some((key, value)) = sample.try_next().await? {
        check.record(&key, &value).await?;
    }
    // Orphans only take space, which a follower cannot free.
    for (at, bounds) in
        check.complete_indexes().into_iter().filter(|_| !records.keyspace.is_follower())
    {
        let mut sample = Sample::new(&check.snapshot, bounds);
        while let Some((entry, key)) = sample.try_next().await? {
            // The entry of a record that a filter has dropped says nothing against another handle.
            if !records.shared.is_in_use.load(SeqCst) || check.snapshot.contains_key(&key).await? {
                check.entry(at, &entry, &key).await?;
            }
        }
    }
    Ok(check.wrong_indexes())
}

pub(crate) async fn verify(records: &Records) -> Result<Verification> {
    let mut check = Check::begin(records).await?;
    let mut all = check.snapshot.range(layout::all_under(&[])).fill_cache(false);
    while let Some((key, value)) = all.try_next().await? {
        check.record(&key, &value).await?;
    }
    for (at, bounds) in check.complete_indexes() {
        let mut all = check.snapshot.range(bounds).fill_cache(false);
        while let Some((entry, key)) = all.try_next().await? {
            check.entry(at, &entry, &key).await?;
        }
    }
    let (wrong, found) = (check.wrong_indexes(), check.found);
    wrong.into_iter().for_each(|at| records.indexes()[at].is_doubted.store(true, SeqCst));
    if !records.keyspace.is_follower() {
        prepare(records).await?;
        rebuild(records).await?;
    }
    Ok(found)
}
