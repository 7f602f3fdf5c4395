//! The keyspaces that hold a group's pairs: `raft.data/<claim>.<number>/<group>`.
//!
//! A snapshot is received into a new one, and installed by writing its name. The same transaction
//! empties the old one. That is not dropped before the next open, since views may still read it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use ebbdb::{Db, Durability, Keyspace, Snapshot, Transaction};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::claim::{Claim, own};
use crate::codec::damaged;

pub(super) const APPLIED: &[u8] = b"applied";
const CURRENT: &[u8] = b"generation";
const PREFIX: &str = "raft.data/";

#[derive(Debug)]
pub(super) struct Generations {
    pub claim: Claim,
    db: Db,
    group: String,
    runtime: Handle,
    created: AtomicU64,
    /// By name, each that is current, has been, or may be about to be.
    known: Mutex<HashMap<Bytes, Keyspace>>,
}

impl Generations {
    pub async fn open(db: &Db, group: &str) -> io::Result<Self> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        // Before the claim, so that none of a later open is among them.
        let mut names = db.keyspaces().await?;
        let claim = Claim::take(db, "state", group).await?;
        let this = Self {
            claim,
            db: db.clone(),
            group: group.to_owned(),
            runtime,
            created: AtomicU64::new(0),
            known: Mutex::default(),
        };
        let state = this.claim.begin().await?;
        match state.get(CURRENT).await? {
            Some(current) => {
                let name = String::from_utf8_lossy(&current);
                if !db.keyspaces().await?.iter().any(|found| *found == name) {
                    return Err(damaged(format!(
                        "the keyspace {name:?} is missing, and with it the pairs of this raft group"
                    )));
                }
                this.remember(own(db, &name).await?);
                names.retain(|other| *other != name);
            }
            None => {
                state.put(CURRENT, this.remember(own(db, &this.new_name()).await?)).await?;
                this.claim.commit(state, Durability::Sync).await?;
            }
        }
        for name in names {
            if name
                .strip_prefix(PREFIX)
                .and_then(|rest| rest.split_once('/'))
                .is_some_and(|(_, owner)| owner == group)
            {
                db.drop_keyspace(&name).await?;
            }
        }
        Ok(this)
    }

    fn new_name(&self) -> String {
        format!(
            "{PREFIX}{}.{}/{}",
            self.claim.number,
            self.created.fetch_add(1, Relaxed),
            self.group
        )
    }

    /// Returns its name.
    fn remember(&self, keyspace: Keyspace) -> Bytes {
        let name = Bytes::from(keyspace.name().to_owned());
        self.known.lock().insert(name.clone(), keyspace);
        name
    }

    fn find(&self, name: Option<Bytes>) -> io::Result<Keyspace> {
        name.and_then(|name| self.known.lock().get(&name).cloned()).ok_or_else(|| self.claim.lost())
    }

    /// The state's keyspace at this moment.
    pub fn now(&self) -> Snapshot {
        self.claim.keyspace.snapshot()
    }

    /// The pairs at the same moment as `state`.
    pub async fn data_at(&self, state: &Snapshot) -> io::Result<Snapshot> {
        Ok(state.keyspace(&self.find(state.get(CURRENT).await?)?))
    }

    /// One transaction, in the state's keyspace and in that of the pairs.
    pub async fn begin(&self) -> io::Result<(Transaction, Transaction)> {
        let state = self.claim.begin().await?;
        let data = state.keyspace(&self.find(state.get(CURRENT).await?)?);
        Ok((state, data))
    }

    pub async fn stage(self: &Arc<Self>) -> io::Result<Staged> {
        let keyspace = own(&self.db, &self.new_name()).await?;
        Ok(Staged { keyspace, owner: Arc::clone(self), is_kept: false })
    }
}

/// A generation that is deleted again unless it is installed.
#[derive(Debug)]
pub(super) struct Staged {
    pub keyspace: Keyspace,
    owner: Arc<Generations>,
    is_kept: bool,
}

impl Staged {
    pub fn belongs_to(&self, generations: &Arc<Generations>) -> bool {
        Arc::ptr_eq(&self.owner, generations)
    }

    pub async fn install(mut self, applied: Option<Bytes>) -> io::Result<()> {
        let (state, old) = self.owner.begin().await?;
        old.delete_range(..).await?;
        state.put(CURRENT, self.owner.remember(self.keyspace.clone())).await?;
        match applied {
            Some(applied) => state.put(APPLIED, applied).await?,
            None => state.delete(APPLIED).await?,
        }
        // If the commit fails or is dropped, only the next open can tell which generation is current.
        self.is_kept = true;
        self.owner.claim.commit(state, Durability::Sync).await
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_kept {
            let (db, name) = (self.owner.db.detached(), self.keyspace.name().to_owned());
            // If this fails or never runs, the next open does it.
            self.owner.runtime.spawn(async move { db.drop_keyspace(&name).await });
        }
    }
}
