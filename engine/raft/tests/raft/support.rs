use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use ebbdb::{Db, Options, SimFs};
use ebbdb_raft::Request;
use futures_util::{TryStreamExt, stream};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotOf, VoteOf};
use openraft::{RaftLogReader, testing};

pub use crate::wire::Types;

pub type Entry = EntryOf<Types>;
pub type Log = ebbdb_raft::LogStore<Types>;
pub type Machine = ebbdb_raft::StateMachine<Types>;
pub type Snapshot = SnapshotOf<Types, ebbdb_raft::SnapshotData>;
pub type Vote = VoteOf<Types>;
pub type Pairs = BTreeMap<Bytes, Bytes>;

pub const GROUP: &str = "test";

/// Small enough that the tests flush and compact.
pub fn options(disk: &SimFs) -> Options {
    Options::default().file_system(disk.clone()).write_buffer_size(8 << 10)
}

pub async fn open(disk: &SimFs) -> io::Result<(Db, Log, Machine)> {
    let db = Db::open_with("/db", options(disk)).await?;
    let (log, machine) = (Log::open(&db, GROUP).await?, Machine::open(&db, GROUP).await?);
    Ok((db, log, machine))
}

pub async fn fresh() -> (Db, Log, Machine) {
    open(&SimFs::new(0)).await.unwrap()
}

pub fn id(term: u64, index: u64) -> LogIdOf<Types> {
    testing::log_id::<Types>(term, 1, index)
}

pub fn entry(term: u64, index: u64, request: Request) -> Entry {
    Entry::new_normal(id(term, index), request)
}

pub fn members(index: u64, voters: &[u64]) -> Entry {
    testing::membership_ent::<Types>(1, 1, index, vec![BTreeSet::from_iter(voters.iter().copied())])
}

pub fn pair(term: u64, index: u64) -> (Bytes, Bytes) {
    (format!("key {index:04}").into(), format!("term {term}. ").repeat(20).into())
}

pub fn puts(term: u64, indexes: std::ops::Range<u64>) -> Vec<Entry> {
    let put = |index| {
        let (key, value) = pair(term, index);
        entry(term, index, Request::new().put(key, value))
    };
    indexes.map(put).collect()
}

pub fn pairs(term: u64, indexes: std::ops::Range<u64>) -> Pairs {
    indexes.map(|index| pair(term, index)).collect()
}

/// Returns the future of the append's report.
pub async fn append(
    log: &mut Log,
    entries: Vec<Entry>,
) -> io::Result<impl Future<Output = io::Result<()>> + Unpin + use<>> {
    let (sender, report) = Types::oneshot();
    log.append(entries, IOFlushed::signal(sender)).await?;
    Ok(Box::pin(async { report.await.expect("an append was never reported") }))
}

pub async fn entries(log: &mut Log) -> Vec<Entry> {
    log.get_log_reader().await.try_get_log_entries(..).await.unwrap()
}

pub async fn apply(machine: &mut Machine, entries: Vec<Entry>) -> io::Result<()> {
    machine.apply(stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await
}

pub async fn contents(machine: &Machine) -> Pairs {
    machine.view().await.unwrap().iter().try_collect().await.unwrap()
}

/// A snapshot of a machine that has applied `entries`, as it is sent.
pub async fn sent_snapshot(entries: Vec<Entry>) -> Vec<u8> {
    let ((_, _, mut machine), mut bytes) = (fresh().await, Vec::new());
    apply(&mut machine, entries).await.unwrap();
    machine.get_current_snapshot().await.unwrap().unwrap().snapshot.send(&mut bytes).await.unwrap();
    bytes
}

pub async fn install(machine: &mut Machine, bytes: &[u8]) -> io::Result<()> {
    let Snapshot { meta, snapshot } = machine.receive_snapshot(bytes).await?;
    machine.install_snapshot(&meta, snapshot).await
}

pub async fn generations(db: &Db) -> usize {
    db.keyspaces().await.unwrap().iter().filter(|name| name.starts_with("raft.data/")).count()
}

#[track_caller]
pub fn assert_refused<T>(result: io::Result<T>, kind: io::ErrorKind, cause: &str) {
    let error = result.err().expect("it was not refused");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}
