//! Two ways to crash LevelDB at shutdown: closing under writers, and outliving it with an iterator.

use ebbdb::{Cursor, Db, Error, Iter, Options, OsFs, Stall, Work};
use ebbdb_io::Gated;
use ebbdb_tests::*;

use crate::contract::closed_handles::assert_cursor_is_closed;

fn options() -> Options {
    Options::default().write_buffer_size(128 * KIB)
}

#[test]
fn closing_under_eight_writers_keeps_exactly_the_acknowledged_keys() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = Db::open_with(disk.path(), options()).await.unwrap();
        let writers = Writers::start(&db, 8, KIB);
        until("a compaction is done", || db.stats().compactions > 0).await;
        db.close().await.unwrap();
        let acknowledged = writers.join_closed().await;
        assert_holds(&Db::open(disk.path()).await.unwrap(), &acknowledged).await;
    });
}

#[test]
fn closing_under_eight_writers_stalled_on_level_0_keeps_exactly_the_acknowledged_keys() {
    run_on_both(async || {
        let (disk, gate) = (Disk::new(), Gated::new(OsFs));
        let db = Db::open_with(disk.path(), options().file_system(gate.clone())).await.unwrap();
        let hold = gate.hold(Work::Compaction);
        let writers = Writers::start(&db, 8, KIB);
        hold.reached().await;
        until("level 0 is crowded", || db.stats().levels[0].tables >= 8).await;
        until("all eight are stalled", || {
            let stats = db.stats();
            stats.stall == Some(Stall::Level0) && stats.queued_writes == 8
        })
        .await;
        assert_eq!(db.stats().stall, Some(Stall::Level0));

        let closing = db.close();
        let acknowledged = writers.join_closed().await;
        drop(hold);
        closing.await.unwrap();
        assert_holds(&Db::open(disk.path()).await.unwrap(), &acknowledged).await;
    });
}

/// A database with one key, a cursor on that key, and a stream that has yet to give it.
async fn with_iterators(disk: &Disk) -> (Db, Cursor, Iter) {
    let db = Db::open(disk.path()).await.unwrap();
    db.put("key", "value").await.unwrap();
    let mut cursor = db.cursor();
    assert!(cursor.seek_to_first().await.unwrap());
    let scan = db.iter();
    (db, cursor, scan)
}

fn assert_is_on_the_key(cursor: &Cursor) {
    assert_eq!(cursor.entry(), Some((&b"key"[..], &b"value"[..])));
}

async fn assert_key_is_stored(disk: &Disk) {
    assert_holds(&Db::open(disk.path()).await.unwrap(), &text_pairs(&[("key", "value")])).await;
}

#[test]
fn an_iterator_used_after_close_returns_closed() {
    run_on_both(async || {
        let disk = Disk::new();
        let (db, mut cursor, mut scan) = with_iterators(&disk).await;
        db.close().await.unwrap();
        drop(db);
        assert_is_on_the_key(&cursor);
        assert_cursor_is_closed(&mut cursor).await;
        assert_fails!(scan.try_next().await, Error::Closed);
        drop((cursor, scan));
        assert_key_is_stored(&disk).await;
    });
}

#[test]
fn an_iterator_used_after_the_db_is_dropped_still_works() {
    run_on_both(async || {
        let disk = Disk::new();
        let (db, mut cursor, scan) = with_iterators(&disk).await;
        drop(db);
        assert_is_on_the_key(&cursor);
        assert!(!cursor.next().await.unwrap());
        assert!(cursor.seek_to_first().await.unwrap());
        assert_is_on_the_key(&cursor);
        assert_same(&collect(scan).await, &text_pairs(&[("key", "value")]));
        assert_fails!(Db::open(disk.path()).await, Error::Locked { .. });
        drop(cursor);
        assert_key_is_stored(&disk).await;
    });
}

#[test]
fn an_iterator_used_after_a_reopen_and_a_full_compaction_returns_closed() {
    run_on_both(async || {
        let disk = Disk::new();
        let (old, mut cursor, mut scan) = with_iterators(&disk).await;
        old.close().await.unwrap();
        let db = Db::open(disk.path()).await.unwrap();
        db.put("key", "newer").await.unwrap();
        db.compact_range(..).await.unwrap();

        assert_is_on_the_key(&cursor);
        assert_cursor_is_closed(&mut cursor).await;
        assert_fails!(scan.try_next().await, Error::Closed);
        drop((old, cursor, scan));
        db.close().await.unwrap();
        assert_holds(&Db::open(disk.path()).await.unwrap(), &text_pairs(&[("key", "newer")])).await;
    });
}

#[test]
fn an_iterator_used_after_its_runtime_is_gone_returns_an_error() {
    with_deadline(|| {
        for flavour in [current_thread, multi_thread] {
            let disk = Disk::new();
            let (db, mut cursor, mut scan) = flavour().block_on(with_iterators(&disk));
            drop(db);
            assert_is_on_the_key(&cursor);
            flavour().block_on(async {
                assert_fails!(cursor.next().await, Error::RuntimeShutDown);
                assert_fails!(scan.try_next().await, Error::RuntimeShutDown);
                assert_key_is_stored(&disk).await;
            });
            drop((cursor, scan));
            flavour().block_on(assert_key_is_stored(&disk));
        }
    });
}
