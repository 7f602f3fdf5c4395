//! Opens the stored sample of each released format. A sample never changes.
//!
//! For a new format, `EBBDB_WRITE_FIXTURE=DIRECTORY cargo test fixture::` stores what this code writes.

use std::path::Path;

use ebbdb::SimFs;
use ebbdb_raft::Request;
use ebbdb_tests::{load_fixture, store_fixture_if_asked};
use openraft::RaftLogReader;
use openraft::entry::RaftEntry;
use openraft::storage::{RaftLogStorage, RaftStateMachine};

use crate::support::*;

/// Beside the database's files.
const SENT: &str = "/db/snapshot";

/// Every kind of entry, and every step of a request.
fn history() -> Vec<Entry> {
    let every_step = Request::new()
        .require("a", None)
        .require("key 0001", Some(&pair(1, 1).1))
        .put("a", "1")
        .delete("a")
        .delete_range("a", Some(b"b"))
        .delete_range("x", None);
    let too_large = Request::new().delete(vec![0; ebbdb::MAX_KEY_SIZE + 1]);
    let rest = vec![
        members(4, &[1, 2]),
        Entry::new_blank(id(1, 5)),
        entry(1, 6, every_step),
        entry(1, 7, too_large),
    ];
    [vec![members(0, &[1])], puts(1, 1..4), rest].concat()
}

async fn check(disk: &SimFs) {
    let (_db, mut log, mut machine) = open(disk).await.unwrap();
    assert_eq!(entries(&mut log).await, history()[2..]);
    assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id, Some(id(1, 1)));
    assert_eq!(log.read_committed().await.unwrap(), Some(id(1, 6)));
    assert_eq!(
        log.get_log_reader().await.read_vote().await.unwrap(),
        Some(Vote::new_committed(1, 1))
    );

    let (_, _, mut other) = fresh().await;
    install(&mut other, &disk.read(SENT).unwrap()).await.unwrap();
    for machine in [&mut machine, &mut other] {
        let (applied, membership) = machine.applied_state().await.unwrap();
        assert_eq!((applied, membership.log_id()), (Some(id(1, 7)), &Some(id(1, 4))));
        assert_eq!(Some(membership.membership()), history()[4].get_membership().as_ref());
        assert_eq!(contents(machine).await, pairs(1, 1..4));
    }
}

#[tokio::test]
async fn the_sample_of_every_released_format_opens_whole() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    check(&load_fixture(&dir)).await;
}

#[tokio::test]
async fn what_this_code_writes_opens_the_same() {
    let disk = SimFs::new(0);
    let (db, mut log, mut machine) = open(&disk).await.unwrap();
    log.save_vote(&Vote::new_committed(1, 1)).await.unwrap();
    append(&mut log, history()).await.unwrap().await.unwrap();
    log.save_committed(Some(id(1, 6))).await.unwrap();
    apply(&mut machine, history()).await.unwrap();
    log.purge(id(1, 1)).await.unwrap();
    db.close().await.unwrap();
    disk.write(SENT, sent_snapshot(history()).await).unwrap();

    check(&disk.fork(0)).await;
    store_fixture_if_asked(&disk);
}
