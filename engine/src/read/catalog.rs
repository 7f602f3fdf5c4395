//! The keyspaces that exist.
//!
//! They are stored in the tree, in a keyspace of their own: `n` and a name maps to that keyspace's
//! number, and `i` to the next free number, each a varint. A number is never used again.
//! `c` maps to a zero byte and the clock's skew as a varint, and `a` to a zero byte once the database has
//! applied a commit that has a time. `h` and a keyspace's number map to a zero byte and its owner's name.
//! Version 0.1 takes any key that it does not know for `i`. So these three sort before `i`, begin with a
//! number, and are written together with `i`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use crate::encoding::batch::Action;
use crate::encoding::codec::{Decoder, put_varint};
use crate::encoding::entry::{ReadPoint, SeqNo, Time};
use crate::encoding::key::{KeyspaceId, split_key};
use crate::encoding::order::{Direction, Order};
use crate::error::{Error, Result};
use crate::files::ReadTier;
use crate::files::names::MANIFEST;
use crate::read::merging_iter::MergingIter;
use crate::read::scan::{Move, Scan};
use crate::status::Status;
use crate::table::Caching;
use crate::version::super_version::SuperVersion;

pub(crate) const NEXT_ID_KEY: &[u8] = b"i";
pub(crate) const CLOCK_SKEW_KEY: &[u8] = b"c";
pub(crate) const REPLICA_KEY: &[u8] = b"a";
const OWNER_KEY_PREFIX: &[u8] = b"h";
const NAME_KEY_PREFIX: &[u8] = b"n";
const NAME_BYTES_MAX: usize = 255;

pub(crate) fn name_key(name: &str) -> Vec<u8> {
    [NAME_KEY_PREFIX, name.as_bytes()].concat()
}

pub(crate) fn owner_key(id: KeyspaceId) -> Vec<u8> {
    let mut key = OWNER_KEY_PREFIX.to_vec();
    put_varint(&mut key, id.0);
    key
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    match name.len() {
        1..=NAME_BYTES_MAX => Ok(()),
        len => Err(Error::invalid(format!(
            "a keyspace's name must have 1 to {NAME_BYTES_MAX} bytes, not {len}"
        ))),
    }
}

/// One keyspace of one open database, under one name.
#[derive(Clone, Debug)]
pub(crate) struct KeyspaceState {
    pub id: KeyspaceId,
    pub name: String,
    /// The commit that drops it. Set before that commit, so no reader sees it merely empty.
    dropped_at: Arc<AtomicU64>,
    /// The layer that has claimed it.
    pub owner: Arc<OnceLock<String>>,
    /// Whether this is that layer's own way to it, which may write.
    is_owners: bool,
    /// How many of another database's commits have been applied to it since the open.
    pub applied_commits: Arc<AtomicU64>,
    database: Arc<Status>,
    /// Under a custom comparator, a key of this keyspace that new ones are tried against.
    sample_key: OnceLock<Box<[u8]>>,
}

impl KeyspaceState {
    pub fn new(id: KeyspaceId, name: &str, database: &Arc<Status>) -> Arc<Self> {
        Arc::new(Self {
            id,
            name: name.to_owned(),
            dropped_at: Arc::new(u64::MAX.into()),
            owner: Arc::default(),
            is_owners: false,
            applied_commits: Arc::default(),
            database: Arc::clone(database),
            sample_key: OnceLock::new(),
        })
    }

    /// The same keyspace under another name. Both go on working, and are dropped together.
    pub fn renamed(&self, name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), ..self.clone() })
    }

    /// The same keyspace, with the right to write to it whoever has claimed it.
    pub fn as_owner(&self) -> Arc<Self> {
        Arc::new(Self { is_owners: true, ..self.clone() })
    }

    #[inline]
    pub fn check_writer(&self) -> Result<()> {
        match self.owner.get() {
            Some(owner) if !self.is_owners => Err(self.owned_by(owner)),
            _ => Ok(()),
        }
    }

    #[cold]
    pub fn owned_by(&self, owner: &str) -> Error {
        Error::KeyspaceOwned { name: self.name.clone(), owner: owner.to_owned() }
    }

    pub fn drop_at(&self, seq: Option<SeqNo>) {
        self.dropped_at.store(seq.map_or(u64::MAX, |seq| seq.0), SeqCst);
    }

    /// Fails unless it can be used with `database`, whose readers see the writes up to `visible`.
    #[inline]
    pub(super) fn check(
        &self,
        database: &Arc<Status>,
        visible: impl FnOnce() -> SeqNo,
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.database, database) {
            self.database.check_open()?;
            let reason = format!("the keyspace {:?} belongs to another database", self.name);
            return Err(Error::invalid(reason));
        }
        match self.dropped_at.load(SeqCst) {
            u64::MAX => Ok(()),
            dropped_at => {
                if dropped_at <= visible().0 {
                    Err(self.dropped())
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Refuses a key on which the comparator panics. Once stored, it would fail every compaction.
    #[inline]
    pub fn check_keys(&self, action: Action<'_>, order: &Order) -> Result<()> {
        if order.is_bytewise() {
            return Ok(());
        }
        action.keys().try_for_each(|key| {
            order.try_compare(key, key)?;
            // A comparator may call identical keys equal without reading them.
            order.try_compare(key, self.sample_key.get_or_init(|| key.into())).map(drop)
        })
    }

    fn load_sample_key(&self, super_version: &SuperVersion) -> Result<()> {
        let mut iter = MergingIter::new(
            super_version.order(),
            [],
            &super_version.version.runs,
            Caching::Bypass,
        );
        iter.seek(self.id.everything().start.lookup_key(), Direction::Forward, ReadTier::Disk)?;
        if let Some((key, _)) = iter.key().filter(|(key, _)| KeyspaceId::of(key) == Some(self.id)) {
            self.sample_key.get_or_init(|| split_key(key).1.into());
        }
        Ok(())
    }

    pub fn dropped(&self) -> Error {
        Error::KeyspaceDropped { name: self.name.clone() }
    }
}

/// The names that a commit frees, and the keyspace that it gives one.
#[derive(Debug, Default)]
pub(crate) struct NameChange {
    pub removed: Vec<Arc<KeyspaceState>>,
    pub added: Option<Arc<KeyspaceState>>,
}

/// The named keyspaces.
#[derive(Debug, Default)]
pub(crate) struct Keyspaces {
    pub by_name: BTreeMap<String, Arc<KeyspaceState>>,
    by_id: BTreeMap<KeyspaceId, Arc<KeyspaceState>>,
    /// Takes effect at the instant when the commit with this number becomes visible.
    pub pending: Option<(SeqNo, NameChange)>,
}

impl Keyspaces {
    fn insert(&mut self, space: Arc<KeyspaceState>) {
        self.by_id.insert(space.id, Arc::clone(&space));
        self.by_name.insert(space.name.clone(), space);
    }

    pub fn get(&self, id: KeyspaceId) -> Option<&Arc<KeyspaceState>> {
        self.by_id.get(&id)
    }

    pub fn name_of(&self, id: KeyspaceId) -> Option<&str> {
        self.get(id).map(|space| &*space.name)
    }

    /// Becomes `later`, a list that was read from the files, without breaking any handle.
    pub fn catch_up(&mut self, later: Self) {
        let mut old = std::mem::take(self).by_id;
        for (id, space) in later.by_id {
            let kept =
                old.remove(&id).map_or(Arc::clone(&space), |known| known.renamed(&space.name));
            space.owner.get().inspect(|owner| _ = kept.owner.set(String::clone(owner)));
            self.insert(kept);
        }
        old.into_values().for_each(|gone| gone.drop_at(Some(SeqNo::NONE)));
    }
}

/// Only the leader changes it, or the refresh of a read-only open.
#[derive(Debug)]
pub(crate) struct Catalog {
    pub spaces: Mutex<Keyspaces>,
    pub is_replica: AtomicBool,
    /// How many refreshes have begun.
    pub refreshes: AtomicU64,
    pub default_space: Arc<KeyspaceState>,
    pub next_id: AtomicU64,
    /// As it was at opening.
    pub clock_skew: u64,
}

impl Catalog {
    pub fn load(super_version: &Arc<SuperVersion>, database: &Arc<Status>) -> Result<Self> {
        let read_point = ReadPoint::new(SeqNo::UNCOMMITTED.previous(), Time::UNREAD);
        let mut scan = Scan::new(
            Arc::clone(super_version),
            read_point,
            KeyspaceId::CATALOG.everything(),
            None,
        );
        let (mut spaces, mut next_id) = (Keyspaces::default(), KeyspaceId::DEFAULT.0 + 1);
        let (mut clock_skew, mut is_replica, mut owners) = (0, false, BTreeMap::new());
        loop {
            scan.begin(Move::Step(Direction::Forward));
            while !scan.run(ReadTier::Disk)? {}
            scan.commit();
            let Some((key, value)) = scan.pair() else { break };
            let (key, mut value) = (split_key(key).1, Decoder(value));
            match (key.strip_prefix(NAME_KEY_PREFIX).map(str::from_utf8), value.quantity()) {
                (Some(Ok(name)), Ok(id)) => {
                    spaces.insert(KeyspaceState::new(KeyspaceId(id), name, database))
                }
                (None, Ok(0)) if key == REPLICA_KEY => is_replica = true,
                (None, Ok(0)) if key == CLOCK_SKEW_KEY => clock_skew = value.varint().unwrap_or(0),
                (None, Ok(0)) if key.starts_with(OWNER_KEY_PREFIX) => {
                    owners.insert(key.to_vec(), String::from_utf8_lossy(value.0).into_owned());
                }
                (None, Ok(id)) if key == NEXT_ID_KEY => next_id = id,
                // A later release's setting, which this one cannot honour.
                (None, _) if key != NEXT_ID_KEY && super_version.env.config.read_only => {}
                (None, _) if key != NEXT_ID_KEY => {
                    return Err(Error::Incompatible {
                        path: super_version.env.directory.path.clone(),
                        reason: format!(
                            "it has the setting \"{}\" of a later ebbdb; upgrade, or open it read-only",
                            key.escape_ascii()
                        ),
                    });
                }
                _ => {
                    return Err(Error::corruption(
                        &super_version.env.directory.path_of(MANIFEST),
                        0,
                        "the list of keyspaces does not decode",
                    ));
                }
            }
        }
        for space in spaces.by_name.values() {
            owners.remove(&owner_key(space.id)).map(|owner| space.owner.set(owner));
        }
        let default_space = KeyspaceState::new(KeyspaceId::DEFAULT, "", database);
        if !super_version.order().is_bytewise() && !super_version.env.config.read_only {
            for space in spaces.by_name.values().chain([&default_space]) {
                // Damage here is for the reads that meet it to report.
                drop(Error::split_damage(space.load_sample_key(super_version))?);
            }
        }
        Ok(Self {
            spaces: Mutex::new(spaces),
            is_replica: is_replica.into(),
            refreshes: 0.into(),
            default_space,
            next_id: AtomicU64::new(next_id),
            clock_skew,
        })
    }

    /// The keyspaces as of the commit that `visible` gives.
    pub(super) fn lock(&self, visible: impl FnOnce() -> SeqNo) -> MutexGuard<'_, Keyspaces> {
        let mut spaces = self.spaces.lock();
        if let Some((_, NameChange { removed, added })) =
            spaces.pending.take_if(|(seq, _)| *seq <= visible())
        {
            for space in removed {
                spaces.by_name.remove(&space.name);
                spaces.by_id.remove(&space.id);
            }
            added.into_iter().for_each(|space| spaces.insert(space));
        }
        spaces
    }
}
