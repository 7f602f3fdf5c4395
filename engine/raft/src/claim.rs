//! The right to write a group's log, or its state machine.
//!
//! A store's last writes can still be on their way when its successor opens. So each open takes the
//! next number, and every write is a transaction that reads it: the latest open wins.

use std::io;

use ebbdb::{Db, Durability, Error, Keyspace, Transaction};
use serde::{Deserialize, Serialize};

use crate::codec::{damaged, decode_if_any, encode, invalid};

const KEY: &[u8] = b"claim";
const FORMAT_VERSION: u32 = 1;
/// Leaves room in a keyspace's name for what stands before it.
const GROUP_BYTES_MAX: usize = 200;

/// The keyspace of this name, which is created if need be, and which only this crate may then write to.
pub(crate) async fn own(db: &Db, name: &str) -> ebbdb::Result<Keyspace> {
    db.keyspace(name).await?.claim("ebbdb-raft").await
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    number: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub keyspace: Keyspace,
    pub number: u64,
    record: bytes::Bytes,
}

impl Claim {
    /// Takes the keyspace `raft.<part>/<group>`. When this returns, all before it is durable.
    pub async fn take(db: &Db, part: &str, group: &str) -> io::Result<Self> {
        if !(1..=GROUP_BYTES_MAX).contains(&group.len()) {
            return Err(invalid(format!(
                "a raft group's name must have 1 to {GROUP_BYTES_MAX} bytes, not {}",
                group.len()
            )));
        }
        // Only a custom comparator makes a prefix scan invalid.
        if let Err(Error::InvalidArgument { .. }) = db.prefix([]).keys().try_next().await {
            return Err(invalid("a raft store needs a database without a custom comparator"));
        }
        let keyspace = own(db, &format!("raft.{part}/{group}")).await?;
        let name = keyspace.name();
        let take = |transaction: Transaction| async move {
            let number = match decode_if_any("a raft store's claim", transaction.get(KEY).await?)? {
                None => 1,
                Some(Record { format: FORMAT_VERSION, number }) => number.wrapping_add(1),
                Some(Record { format, .. }) => {
                    return Err(damaged(format!(
                        "{name:?} has format version {format}, but this ebbdb-raft reads only version {FORMAT_VERSION}; upgrade it"
                    )));
                }
            };
            let record = encode(&Record { format: FORMAT_VERSION, number })?;
            transaction.put(KEY, &record).await?;
            Ok((number, record))
        };
        let (number, record) = keyspace.transact(take).await?;
        db.sync().await?;
        Ok(Self { keyspace, number, record })
    }

    pub async fn begin(&self) -> io::Result<Transaction> {
        let transaction = self.keyspace.transaction();
        if transaction.get(KEY).await?.as_ref() == Some(&self.record) {
            Ok(transaction)
        } else {
            Err(self.lost())
        }
    }

    pub async fn commit(&self, transaction: Transaction, durability: Durability) -> io::Result<()> {
        match transaction.commit_with(durability).await {
            Ok(_) => Ok(()),
            Err(Error::Conflict) => Err(self.lost()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn lost(&self) -> io::Error {
        io::Error::other(format!(
            "{:?} has been opened again, or has another writer",
            self.keyspace.name()
        ))
    }
}
