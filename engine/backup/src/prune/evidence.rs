//! Finds out which backups are whole, so that none goes for the sake of one that cannot be restored.

use std::collections::{BTreeMap, BTreeSet};

use super::retention::Choice;
use crate::damage::check_chunks;
use crate::error::{Error, Result, split_damage};
use crate::layout::listing::Listing;
use crate::layout::names::{BackupName, ChunkName, DamagedName};
use crate::progress::{Meter, go_on};
use crate::restore::check_without_options;
use crate::store::{Entry, Store};
use crate::survey::{Headers, Inventory, Survey};

pub(super) struct Evidence<'a> {
    /// The store's listing of chunks, in order.
    chunks: &'a [Entry<ChunkName>],
    pub noted: BTreeSet<DamagedName>,
    /// The chunks that have been asked for by name, with the damage that was found.
    read: BTreeMap<ChunkName, Option<Error>>,
}

impl<'a> Evidence<'a> {
    pub fn new(chunks: &'a [Entry<ChunkName>], noted: BTreeSet<DamagedName>) -> Self {
        Self { chunks, noted, read: BTreeMap::new() }
    }

    /// Reads every listing, and looks that its chunks are there and are not known to be damaged.
    pub async fn read_headers(&mut self, store: &Store, inventory: &Inventory) -> Result<Headers> {
        let mut headers = Headers::default();
        for backup in inventory.backup_names() {
            let checked = async {
                let listing = store.get_listing(backup).await?;
                headers.read.insert(backup, listing.header.clone());
                self.check_presence(store, &listing).await
            };
            if let Err(damage) = split_damage(checked.await)? {
                headers.damaged.insert(backup, damage);
            }
        }
        Ok(headers)
    }

    async fn check_presence(&mut self, store: &Store, listing: &Listing) -> Result<()> {
        let mut doubtful = Vec::new();
        for (_, extent, name) in listing.parts() {
            tokio::task::coop::consume_budget().await;
            let listed = self.chunks.binary_search_by_key(&name, |chunk| chunk.name).ok();
            if listed.is_none() && !self.read.contains_key(&name) && store.has(name).await? {
                // Unless a backup has just put it back, the listing is short.
                if !store.names::<ChunkName>().await?.contains(&name) {
                    return Err(Error::ShortListing { object: store.describe(name) });
                }
            }
            if listed.is_none_or(|at| self.chunks[at].size != extent.len as u64) {
                // One that is missing settles it.
                self.read_chunks(store, vec![(name, extent.len)]).await?;
            } else if self.noted.contains(&DamagedName::Chunk(name)) {
                doubtful.push((name, extent.len));
            }
        }
        self.read_chunks(store, doubtful).await
    }

    /// Fails with the damage of the first that has any.
    async fn read_chunks(&mut self, store: &Store, chunks: Vec<(ChunkName, usize)>) -> Result<()> {
        let unread = Vec::from_iter(
            chunks.iter().filter(|(name, _)| !self.read.contains_key(name)).copied(),
        );
        self.read.extend(unread.iter().map(|(name, _)| (*name, None)));
        for (name, damage) in check_chunks(store, unread, &mut Meter::start(0, &mut go_on)?).await?
        {
            self.read.insert(name, Some(Error::corruption(damage.object, damage.reason)));
        }
        chunks.iter().find_map(|(name, _)| self.read[name].clone()).map_or(Ok(()), Err)
    }

    /// Reads the backups that are to stand in for those that go. Gives one that is damaged, if there is one.
    pub async fn disprove(
        &mut self,
        store: &Store,
        survey: &Survey,
        Choice { older, kept }: &Choice,
    ) -> Result<Option<(BackupName, Error)>> {
        let is_whole = |name: &&BackupName| survey.timeline.backups.binary_search(name).is_ok();
        let going = Vec::from_iter(older.iter().filter(is_whole).copied());
        let Some(&oldest) = kept.first().filter(|_| !going.is_empty()) else { return Ok(None) };
        let shared = shared_chunks(store, &going).await?;
        // Version 0.1 stored a damaged file as it was, so one of its backups is no evidence by its chunks.
        let is_checked =
            |name: &&BackupName| survey.headers.read.get(name).is_some_and(Option::is_some);
        let checked = kept.iter().filter(is_whole).find(is_checked).copied();
        for backup in BTreeSet::from_iter([oldest].into_iter().chain(checked)) {
            let proof = async {
                let listing = store.get_listing(backup).await?;
                if checked.is_none() && !check_without_options(store, backup, &listing).await? {
                    return Err(Error::invalid(format!(
                        "the backups of {} were made by ebbdb 0.1, and cannot be checked without the database's key or comparator; make a new backup first",
                        store.name()
                    )));
                }
                let own = listing
                    .parts()
                    .into_iter()
                    .filter(|(.., name)| checked.is_some() && !shared.contains(name));
                self.read_chunks(store, own.map(|(_, extent, name)| (name, extent.len)).collect())
                    .await
            };
            if let Err(damage) = split_damage(proof.await)? {
                return Ok(Some((backup, damage)));
            }
        }
        Ok(None)
    }
}

/// The chunks that all of `backups` need. If one of those has rotted, nothing whole is lost with them.
async fn shared_chunks(store: &Store, backups: &[BackupName]) -> Result<BTreeSet<ChunkName>> {
    let mut shared = None::<BTreeSet<ChunkName>>;
    for &backup in backups {
        // Another prune may have removed it.
        let Ok(listing) = split_damage(store.get_listing(backup).await)? else { continue };
        let own = listing.files.into_iter().flat_map(|file| file.chunks);
        shared = Some(
            own.filter(|name| shared.as_ref().is_none_or(|shared| shared.contains(name))).collect(),
        );
    }
    Ok(shared.unwrap_or_default())
}
