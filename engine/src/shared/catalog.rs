//! The keyspaces that exist.
//!
//! They are stored in the tree, in a keyspace of their own: `n` and a name maps to that keyspace's
//! number, and `i` to the next free number, each a varint. A number is never used again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::Shared;
use super::lifecycle::Lifecycle;
use crate::encoding::codec::Decoder;
use crate::encoding::entry::{Moment, SeqNo, Time};
use crate::encoding::key::{KeyspaceId, split_key};
use crate::encoding::order::Direction;
use crate::error::{Error, Result};
use crate::read::scan::{Move, Scan};
use crate::read::view::View;
use crate::store::Access;
use crate::store::directory::MANIFEST;

pub(crate) const NEXT_ID_KEY: &[u8] = b"i";
const NAME_KEY_PREFIX: &[u8] = b"n";

pub(crate) fn name_key(name: &str) -> Vec<u8> {
    [NAME_KEY_PREFIX, name.as_bytes()].concat()
}

/// One keyspace of one open database.
#[derive(Debug)]
pub(crate) struct Space {
    pub id: KeyspaceId,
    pub name: String,
    /// The commit that drops it. Set before that commit, so no reader sees it merely empty.
    dropped_at: AtomicU64,
    database: Arc<Lifecycle>,
}

impl Space {
    pub fn new(id: KeyspaceId, name: &str, database: &Arc<Lifecycle>) -> Arc<Self> {
        Arc::new(Self {
            id,
            name: name.to_owned(),
            dropped_at: AtomicU64::new(u64::MAX),
            database: Arc::clone(database),
        })
    }

    pub fn drop_at(&self, seq: Option<SeqNo>) {
        self.dropped_at.store(seq.map_or(u64::MAX, |seq| seq.0), SeqCst);
    }

    /// Whether it can be used with `shared`.
    #[inline]
    pub fn check(&self, shared: &Shared) -> Result<()> {
        let dropped_at = self.dropped_at.load(SeqCst);
        if dropped_at == u64::MAX && Arc::ptr_eq(&self.database, &shared.lifecycle) {
            Ok(())
        } else {
            self.refuse(dropped_at, shared)
        }
    }

    #[cold]
    fn refuse(&self, dropped_at: u64, shared: &Shared) -> Result<()> {
        if !Arc::ptr_eq(&self.database, &shared.lifecycle) {
            self.database.check_open()?;
            return Err(Error::invalid(format!(
                "the keyspace {:?} belongs to another database",
                self.name
            )));
        }
        if dropped_at <= shared.visible().0 { Err(self.dropped()) } else { Ok(()) }
    }

    pub fn dropped(&self) -> Error {
        Error::KeyspaceDropped { name: self.name.clone() }
    }
}

/// Only the leader changes it.
#[derive(Debug)]
pub(crate) struct Catalog {
    pub spaces: Mutex<BTreeMap<String, Arc<Space>>>,
    pub next_id: AtomicU64,
}

impl Catalog {
    pub fn load(view: &Arc<View>, database: &Arc<Lifecycle>) -> Result<Self> {
        let moment = Moment::new(SeqNo::UNCOMMITTED.previous(), Time::UNREAD);
        let mut scan = Scan::new(Arc::clone(view), moment, KeyspaceId::CATALOG.everything());
        let (mut spaces, mut next_id) = (BTreeMap::new(), KeyspaceId::DEFAULT.0 + 1);
        loop {
            scan.begin(Move::Step(Direction::Forward));
            while !scan.run(Access::Disk)? {}
            scan.commit();
            let Some((key, value)) = scan.pair() else { break };
            let name = split_key(key).1.strip_prefix(NAME_KEY_PREFIX).map(str::from_utf8);
            match (name, Decoder(value).quantity()) {
                (Some(Ok(name)), Ok(id)) => {
                    drop(spaces.insert(name.to_owned(), Space::new(KeyspaceId(id), name, database)))
                }
                (None, Ok(id)) => next_id = id,
                _ => {
                    return Err(Error::corruption(
                        &view.store.directory.path_of(MANIFEST),
                        0,
                        "the list of keyspaces does not decode",
                    ));
                }
            }
        }
        Ok(Self { spaces: Mutex::new(spaces), next_id: AtomicU64::new(next_id) })
    }

    pub fn find(&self, name: &str) -> Option<Arc<Space>> {
        self.spaces.lock().get(name).cloned()
    }
}
