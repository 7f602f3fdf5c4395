//! A read-only open that follows its writer.

use ebbdb::{Db, Error};
use ebbdb_tests::*;

use crate::services::support::{text, traffic};

#[test]
fn it_reads_only_what_has_changed() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(ebbdb::Options::default()).await;
        fill(&db, 0..3000, KIB).await;
        db.flush().await.unwrap();
        fill(&db, 3000..6000, KIB).await;
        let reader = sim.open_with(ebbdb::Options::default().read_only(true)).await;
        for round in 6000..6003 {
            fill(&db, round..round + 1, KIB).await;
            assert!(!reader.contains_key(key(round)).await.unwrap());
            let [read, written] = traffic(&sim, async { reader.refresh().await.unwrap() }).await;
            assert!(read < 32 * KIB && written == 0, "{read}");
        }
        assert_holds(&reader, &pairs(0..6003, KIB)).await;
    });
}

#[test]
fn keyspaces_watches_and_the_feed_follow_also_across_a_reopen() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().retain_changes(1 << 20)).await;
        for name in ["dropped", "renamed"] {
            db.keyspace(name).await.unwrap().put("k", name).await.unwrap();
        }
        let reader = sim.open_with(small().read_only(true)).await;
        let [dropped, renamed] =
            [reader.keyspace("dropped").await, reader.keyspace("renamed").await]
                .map(Result::unwrap);
        let (mut watch, mut feed) = (reader.watch(""), reader.changes_since(&reader.position()));
        db.rename_keyspace_replacing("renamed", "dropped").await.unwrap();
        db.close().await.unwrap();
        let db = sim.open().await;
        let last = db.write(batch_of(&pairs(0..1, 1))).await.unwrap();
        assert!(feed.try_recv().await.unwrap().is_none());

        reader.refresh().await.unwrap();
        assert_fails!(watch.recv().await, Error::Lagged);
        assert_fails!(dropped.get("k").await, Error::KeyspaceDropped { .. });
        assert_eq!(reader.keyspace("dropped").await.unwrap(), renamed);
        assert_eq!(text(&renamed, "k").await.unwrap(), "renamed");
        assert_eq!(feed.recv().await.unwrap().operations().count(), 2);
        assert_eq!(feed.recv().await.unwrap().commit(), last);

        // The reader has synced what it gave.
        let after = sim.fork(1);
        after.fs.power_loss();
        assert_eq!(after.open().await.position(), feed.position());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn it_holds_back_only_the_files_that_it_needs() {
    run(async || {
        let disk = Disk::new();
        let (db, tables) = (disk.open().await, || files(disk.path(), TABLE));
        let rewrite = async |len| {
            fill(&db, 0..300, len).await;
            db.compact_range(..).await.unwrap();
            until_compacted(&db).await;
        };
        let until_tables = async |count: usize| {
            until("the files are deleted", || db.stats().flushes > 0 && tables().len() == count)
                .await
        };
        rewrite(500).await;
        let first = table_count(&db);
        let reader = disk.open_with(small().read_only(true).max_open_files(16)).await;
        let old = reader.snapshot();
        rewrite(501).await;
        rewrite(502).await;
        reader.refresh().await.unwrap();
        let second = table_count(&db);
        until_tables(first + second).await;
        assert_same(&collect(old.iter()).await, &pairs(0..300, 500));

        drop(old);
        reader.refresh().await.unwrap();
        rewrite(503).await;
        until_tables(second + table_count(&db)).await;
        assert_holds(&reader, &pairs(0..300, 502)).await;
        db.close().await.unwrap();
        assert_fails!(Db::destroy(disk.path()).await, Error::Locked { .. });
        reader.close().await.unwrap();
        Db::destroy(disk.path()).await.unwrap();
    });
}
