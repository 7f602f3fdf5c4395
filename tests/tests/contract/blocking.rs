//! The handle for code that has no runtime.

use std::thread;

use ebbdb::blocking::Db;
use ebbdb::{
    Append, Bytes, Durability, Error, Operation, Options, Result, TransactOptions, WriteBatch,
};
use ebbdb_tests::*;

fn keys(scan: impl Iterator<Item = Result<(Bytes, Bytes)>>) -> String {
    scan.map(|pair| String::from_utf8(pair.unwrap().0.into()).unwrap()).collect()
}

#[test]
fn a_detached_handle_fails_once_the_others_are_dropped() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = Db::open(disk.path()).unwrap();
        let detached = db.detached();
        detached.put("k", "v").unwrap();
        drop(db);
        assert_eq!(Db::open(disk.path()).unwrap().get("k").unwrap().unwrap(), "v");
        assert_fails!(detached.get("k"), Error::Closed);
    });
}

#[test]
fn reads_writes_and_scans_from_both_ends() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = Db::open(disk.path()).unwrap();
        db.write(WriteBatch::from_iter(["a", "b", "c", "x"].map(|key| (key, "v")))).unwrap();
        db.write_with(WriteBatch::from_iter([("d", "v")]), Durability::Sync).unwrap();
        db.put("e", "last").unwrap();
        db.delete("x").unwrap();
        assert_eq!(db.get("e").unwrap().unwrap(), "last");
        assert_eq!(
            [keys(db.iter().rev()), keys(db.range("b".."d")), keys(db.prefix("c"))],
            ["edcba", "bc", "c"]
        );
        let mut scan = db.iter();
        let turns =
            (0..7).filter_map(|turn| if turn % 2 == 0 { scan.next() } else { scan.next_back() });
        assert_eq!(keys(turns), "aebdc");

        db.block_on(async { tokio::time::timeout(deadline(), db.as_async().flush()).await })
            .unwrap()
            .unwrap();
        let mut scan = db.iter();
        db.close().unwrap();
        assert_fails!(scan.next().unwrap(), Error::Closed);
        assert!(scan.next().is_none());
        assert_fails!(db.put("k", "v"), Error::Closed);
        db.close().unwrap();
        assert_eq!(keys(Db::open(disk.path()).unwrap().iter()), "abcde");
        assert_fails!(
            Db::open_with(disk.path(), Options::default().memory_budget(1)),
            Error::InvalidOption { .. }
        );
    });
}

#[test]
fn keyspaces_merges_swaps_snapshots_and_watches_work_without_a_runtime() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = Db::open_with(disk.path(), Options::default().merge_operator(Append)).unwrap();
        let log = db.keyspace("log").unwrap();
        let (before, mut watch) = log.snapshot_and_watch("");
        log.merge("lines", "a").unwrap();
        log.merge("lines", "b").unwrap();
        assert!(!log.compare_and_swap("lines", Some(b"a"), None).unwrap());
        assert!(log.compare_and_swap("lines", Some(b"ab"), Some(b"c")).unwrap());
        assert_eq!(before.get("lines").unwrap(), None);
        assert!(matches!(
            watch.recv().unwrap().operation(),
            Operation::Merge { operand: b"a", .. }
        ));

        db.ingest([("x", "1"), ("y", "2")].map(Ok::<_, Error>)).unwrap();
        assert_eq!(Vec::from_iter(db.iter().keys().rev().map(Result::unwrap)), ["y", "x"]);
        let mut cursor = db.cursor();
        assert!(cursor.seek("y").unwrap() && cursor.prev().unwrap());
        assert_eq!(cursor.entry(), Some((&b"x"[..], &b"1"[..])));

        db.sync().unwrap();
        db.flush().unwrap();
        assert_eq!(db.stats().memtable_bytes, 0);
        db.close().unwrap();
        assert_fails!(watch.last().unwrap(), Error::Closed);
        assert!(Db::verify(disk.path()).unwrap().damage.is_empty());
        Db::destroy(disk.path()).unwrap();
        assert!(!disk.path().exists());
    });
}

#[test]
fn transactions_of_several_threads_take_turns_and_may_write_beside_themselves() {
    with_deadline(|| {
        let db = Db::open_in_memory().unwrap();
        let append = || {
            db.transact_with(TransactOptions::default().exclusive(true), |txn| {
                let (old, side) = (txn.get("list")?.unwrap_or_default(), txn.get("side")?);
                // The transaction's own lock must not hold this back. It costs one more run.
                if side.is_none() {
                    db.put("side", "v")?;
                }
                txn.put("list", [&old[..], b"x"].concat())
            })
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| append().unwrap()));
            }
        });
        assert_eq!(db.get("list").unwrap().unwrap().len(), 200);
    });
}

#[test]
fn a_close_under_writing_threads_keeps_exactly_what_was_acknowledged() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = Db::open_with(disk.path(), small()).unwrap();
        let written: usize = thread::scope(|scope| {
            let db = &db;
            let write = move |writer: usize| {
                let put = |step| db.put(format!("{writer}/{step}"), [7; KIB]);
                let refused = (0..).find_map(|step| put(step).err().map(|error| (step, error)));
                let Some((step, Error::Closed)) = refused else { panic!("{refused:?}") };
                step
            };
            let writers = Vec::from_iter((0..4).map(|writer| scope.spawn(move || write(writer))));
            db.block_on(until("it has flushed", || db.as_async().stats().flushes > 2));
            db.close().unwrap();
            writers.into_iter().map(|writer| writer.join().unwrap()).sum()
        });
        assert_eq!(Db::open(disk.path()).unwrap().iter().map(Result::unwrap).count(), written);
    });
}

#[test]
fn works_inside_spawn_blocking() {
    run(async || {
        let disk = Disk::new();
        let path = disk.path().to_owned();
        tokio::task::spawn_blocking(|| Db::open(path)?.put("k", "v")).await.unwrap().unwrap();
        assert_eq!(
            ebbdb::Db::open(disk.path()).await.unwrap().get("k").await.unwrap().unwrap(),
            "v"
        );
    });
}

#[cfg(target_os = "linux")]
#[test]
fn its_threads_end_with_the_last_handle() {
    alone("contract::blocking::its_threads_end_with_the_last_handle", || {
        let (disk, before) = (Disk::new(), thread_count());
        let db = Db::open(disk.path()).unwrap();
        db.put("k", "v").unwrap();
        let mut scan = db.iter();
        drop(db);
        assert!(scan.next().unwrap().is_ok() && thread_count() > before);
        drop(scan);
        current_thread().block_on(until("the threads are gone", || thread_count() == before));
        assert!(!disk.is_locked());
    });
}
