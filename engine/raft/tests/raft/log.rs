use std::io::ErrorKind;

use ebbdb::{Db, Fault, FileOp, SimFs, Work};
use ebbdb_raft::{LogStore, Request};
use ebbdb_tests::{Reverse, seeds, until_quiet};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use openraft::RaftLogReader;
use openraft::entry::RaftEntry;
use openraft::storage::RaftLogStorage;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_append_is_readable_at_once_and_reported_after_its_sync() {
    let disk = SimFs::new(0);
    let (_db, mut log, _) = open(&disk).await.unwrap();
    append(&mut log, puts(1, 0..3)).await.unwrap().await.unwrap();

    let hold = disk.hold(Work::Log);
    let mut first = append(&mut log, puts(1, 3..5)).await.unwrap();
    hold.reached().await;
    let mut reports = Vec::new();
    for index in 5..9 {
        reports.push(append(&mut log, puts(1, index..index + 1)).await.unwrap());
    }
    let mut reader = log.get_log_reader().await;
    for (start, end) in (0..11).flat_map(|start| (0..11).map(move |end| (start, end))) {
        assert_eq!(
            reader.try_get_log_entries(start..end).await.unwrap(),
            puts(1, start..end.min(9))
        );
    }
    until_quiet().await;
    assert!((&mut first).now_or_never().is_none());

    disk.start_trace();
    hold.release();
    for report in reports.into_iter().chain([first]) {
        report.await.unwrap();
    }
    let syncs = disk.trace().iter().filter(|call| call.op == FileOp::Sync).count();
    assert_eq!(syncs, 2, "the appends that waited share a sync");
    assert_eq!(entries(&mut log).await, puts(1, 0..9));
}

#[tokio::test(start_paused = true)]
async fn a_report_covers_unsynced_writes_before_it() {
    for seed in seeds(20) {
        let disk = SimFs::new(seed);
        let (_db, mut log, _) = open(&disk).await.unwrap();
        log.save_committed(Some(id(1, 7))).await.unwrap();
        until_quiet().await;
        append(&mut log, Vec::new()).await.unwrap().await.unwrap();
        disk.power_loss();
        assert_eq!(open(&disk).await.unwrap().1.read_committed().await.unwrap(), Some(id(1, 7)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_truncation_still_comes_before_the_next_append() {
    let disk = SimFs::new(0);
    let (_db, mut log, _) = open(&disk).await.unwrap();
    let hold = disk.hold(Work::Log);
    drop(append(&mut log, puts(1, 0..9)).await.unwrap());
    assert!(log.truncate_after(Some(id(1, 3))).now_or_never().is_none());
    let report = append(&mut log, puts(2, 4..6)).await.unwrap();
    let expected = [puts(1, 0..4), puts(2, 4..6)].concat();
    assert_eq!(entries(&mut log).await, expected);
    hold.release();
    report.await.unwrap();
    assert_eq!(entries(&mut log).await, expected);
}

#[tokio::test(start_paused = true)]
async fn truncating_and_purging_cost_the_same_for_any_number_of_entries() {
    let (db, mut log, _) = fresh().await;
    append(&mut log, puts(1, 0..3000)).await.unwrap().await.unwrap();
    let before = db.stats().user_bytes_written;
    log.truncate_after(Some(id(1, 2000))).await.unwrap();
    log.purge(id(1, 1997)).await.unwrap();
    assert!(db.stats().user_bytes_written - before < 200);
    assert_eq!(entries(&mut log).await, puts(1, 1998..2001));
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_write_no_later_one_leaves_a_hole() {
    let disk = SimFs::new(0);
    let (db, mut log, _) = open(&disk).await.unwrap();
    append(&mut log, puts(1, 0..2)).await.unwrap().await.unwrap();
    disk.inject(Fault::error(ErrorKind::StorageFull).on(FileOp::Write).nth(1));
    let error = append(&mut log, puts(1, 2..4)).await.unwrap().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert!(error.downcast::<ebbdb::Error>().unwrap().outcome_unknown());

    db.resume().await.unwrap();
    assert!(append(&mut log, puts(1, 4..6)).await.unwrap().await.is_err());
    assert!(log.save_vote(&Vote::new(2, 1)).await.is_err());
    assert_eq!(entries(&mut Log::open(&db, GROUP).await.unwrap()).await, puts(1, 0..2));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_store_cannot_write_behind_its_successor() {
    for seed in seeds(20) {
        let (db, mut old, _) = open(&SimFs::new(seed)).await.unwrap();
        for index in 0..seed {
            drop(append(&mut old, puts(1, index..index + 1)).await.unwrap());
            tokio::task::yield_now().await;
        }
        let mut new = Log::open(&db, GROUP).await.unwrap();
        let found = entries(&mut new).await;
        assert_refused(
            append(&mut old, puts(1, seed..seed + 1)).await.unwrap().await,
            ErrorKind::Other,
            "has been opened again",
        );
        assert_eq!(entries(&mut new).await, found);
    }
}

#[tokio::test(start_paused = true)]
async fn large_appends_wait_for_the_disk_and_are_read_in_parts() {
    let disk = SimFs::new(0);
    let db =
        Db::open_with("/db", ebbdb::Options::default().file_system(disk.clone())).await.unwrap();
    let mut log = Log::open(&db, GROUP).await.unwrap();
    let large = Vec::from_iter(
        (0..100).map(|index| entry(1, index, Request::new().put("k", vec![7; 700 << 10]))),
    );
    let hold = disk.hold(Work::Log);
    let mut reader = log.get_log_reader().await;
    let appending = tokio::spawn(async move { append(&mut log, large).await });
    until_quiet().await;
    assert!(!appending.is_finished());
    assert_eq!(reader.limited_get_log_entries(0, 100).await.unwrap().len(), 2);
    hold.release();
    appending.await.unwrap().unwrap().await.unwrap();
    assert_eq!(reader.limited_get_log_entries(99, 100).await.unwrap()[0].index(), 99);
}

#[tokio::test(start_paused = true)]
async fn a_hole_and_an_entry_of_other_types_are_errors() {
    openraft::declare_raft_types!(Other: D = u64);
    let (db, mut log, _) = fresh().await;
    append(&mut log, [puts(1, 0..2), puts(1, 3..4)].concat()).await.unwrap().await.unwrap();
    assert_refused(
        log.get_log_reader().await.try_get_log_entries(..).await,
        ErrorKind::InvalidData,
        "between 1 and 3",
    );
    let mut other = LogStore::<Other>::open(&db, GROUP).await.unwrap();
    assert_refused(other.get_log_state().await, ErrorKind::InvalidData, "other raft types");
}

#[tokio::test(start_paused = true)]
async fn open_refuses_a_bad_name_a_comparator_and_a_newer_format() {
    let reversed = Db::open_with("/db", options(&SimFs::new(0)).comparator(Reverse)).await.unwrap();
    assert_refused(Log::open(&reversed, GROUP).await, ErrorKind::InvalidInput, "comparator");

    let (db, ..) = fresh().await;
    assert_refused(Log::open(&db, "").await, ErrorKind::InvalidInput, "1 to 200 bytes");
    assert_refused(Machine::open(&db, &"g".repeat(201)).await, ErrorKind::InvalidInput, "not 201");
    Machine::open(&db, &"g".repeat(200)).await.unwrap();

    let keyspace = db.keyspace("raft.log/test").await.unwrap();
    let keyspace = keyspace.claim("ebbdb-raft").await.unwrap();
    keyspace.put("claim", b"\x82\xa6format\x02\xa6number\x01").await.unwrap();
    assert_refused(Log::open(&db, GROUP).await, ErrorKind::InvalidData, "format version 2");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_store_finishes_its_writes_and_lets_the_database_close() {
    let disk = SimFs::new(0);
    let (db, mut log, machine) = open(&disk).await.unwrap();
    let (report, closed) = (append(&mut log, puts(1, 0..3)).await.unwrap(), db.closed());
    drop((db, log, machine));
    report.await.unwrap();
    closed.await;
    assert_eq!(entries(&mut open(&disk).await.unwrap().1).await, puts(1, 0..3));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_store_with_nothing_to_write_lets_the_database_close_at_once() {
    let (db, mut log, machine) = fresh().await;
    append(&mut log, puts(1, 0..3)).await.unwrap().await.unwrap();
    let detached = db.detached();
    drop((db, log, machine));
    assert!(matches!(detached.get("k").await, Err(ebbdb::Error::Closed)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_entries_reads_no_further_than_it_is_asked() {
    let (db, mut log, _) = fresh().await;
    append(&mut log, puts(1, 0..9)).await.unwrap().await.unwrap();
    let mut reader = log.get_log_reader().await;
    let all: Vec<_> = reader.entries_stream(2..=6).await.try_collect().await.unwrap();
    assert_eq!(all, puts(1, 2..7));

    // A stream that had loaded its range would give them all, though the database is closed.
    let mut stream = Box::pin(reader.entries_stream(..).await);
    assert_eq!(stream.next().await.unwrap().unwrap().index(), 0);
    db.close().await.unwrap();
    assert!(stream.next().await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn neither_a_filter_of_the_database_nor_a_raw_write_reaches_a_group() {
    let drop_all = |_: &ebbdb::FilterEntry<'_>| Ok(ebbdb::Decision::Drop);
    let db =
        Db::open_with("/db", options(&SimFs::new(0)).compaction_filter(drop_all)).await.unwrap();
    let mut log = Log::open(&db, GROUP).await.unwrap();
    let mut machine = Machine::open(&db, GROUP).await.unwrap();
    append(&mut log, puts(1, 0..3)).await.unwrap().await.unwrap();
    apply(&mut machine, puts(1, 0..3)).await.unwrap();
    for name in db.keyspaces().await.unwrap() {
        let keyspace = db.keyspace(&name).await.unwrap();
        assert!(matches!(keyspace.delete_range(..).await, Err(ebbdb::Error::KeyspaceOwned { .. })));
        keyspace.compact_range(..).await.unwrap();
    }
    assert_eq!(
        (entries(&mut log).await, contents(&machine).await),
        (puts(1, 0..3), pairs(1, 0..3))
    );
}
