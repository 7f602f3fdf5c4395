//! What `stats()` reports.

use std::time::Duration;

use ebbdb::{Db, Options, Stall, Work};
use ebbdb_tests::*;

#[test]
fn a_new_database_takes_under_a_mebibyte_of_memory_and_of_disk() {
    run(async || {
        let disk = Disk::new();
        let db = Db::open(disk.path()).await.unwrap();
        db.put("k", "v").await.unwrap();
        let stats = db.stats();
        assert!((1..MIB).contains(&stats.memory_bytes), "{stats:?}");
        assert!(dir_bytes(disk.path()) < MIB as u64);
        assert_eq!((stats.levels.len(), table_count(&db), stats.stall), (7, 0, None));
    });
}

#[test]
fn bytes_are_counted_at_each_stage() {
    run_paused(async || {
        let disk = Disk::new();
        let db = disk.open_with(Options::default()).await;
        fill_overlapping(&db, 1000, KIB, 2).await;
        let about_the_data = 1000 * KIB as u64..1100 * KIB as u64;
        let stats = db.stats();
        assert!(about_the_data.contains(&stats.user_bytes_written), "{stats:?}");
        assert!(about_the_data.contains(&stats.log_bytes_written), "{stats:?}");
        assert_eq!(stats.flush_bytes_written, table_bytes(&db));
        assert_eq!((stats.flushes, stats.compactions, stats.compacting), (2, 0, false));

        db.compact_range(..).await.unwrap();
        let stats = db.stats();
        assert!(about_the_data.contains(&stats.compaction_bytes_read), "{stats:?}");
        assert!(about_the_data.contains(&stats.compaction_bytes_written), "{stats:?}");
        assert!(stats.compactions > 0 && stats.levels[0].tables == 0, "{stats:?}");

        let (count, bytes) = (table_count(&db), table_bytes(&db));
        db.close().await.unwrap();
        let tables = files(disk.path(), TABLE);
        assert_eq!(tables.len(), count);
        assert_eq!(tables.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>(), bytes);
        assert_eq!(db.stats().open_files, 0);
    });
}

#[test]
fn memory_and_cache_use_are_counted() {
    run_paused(async || {
        let db = Sim::new(0).open_with(Options::default()).await;
        fill(&db, 0..2000, KIB).await;
        assert!(db.stats().memtable_bytes > 2000 * KIB);
        assert!(db.stats().memory_bytes >= db.stats().memtable_bytes);
        db.flush().await.unwrap();
        assert!(db.stats().memtable_bytes < MIB);

        read(&db, key(7)).await.unwrap();
        let cold = db.stats();
        assert!(cold.cache_misses > 0 && cold.cache_bytes > 0 && cold.open_files > 0, "{cold:?}");
        read(&db, key(7)).await.unwrap();
        let warm = db.stats();
        assert!(warm.cache_hits > cold.cache_hits && warm.cache_misses == cold.cache_misses);
        assert!(warm.memory_bytes >= warm.memtable_bytes + warm.cache_bytes);
    });
}

#[test]
fn a_stall_shows_with_its_reason_its_queue_and_its_length() {
    run_paused(async || {
        for (work, stall) in [(Work::Flush, Stall::Memtable), (Work::Compaction, Stall::Level0)] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            assert_eq!(db.stats().stall_time, Duration::ZERO);
            let hold = sim.fs.hold(work);
            let (_, stalled) = put_until_stalled(&db).await;
            let during = db.stats();
            assert_eq!((during.stall, during.queued_writes), (Some(stall), 1));
            assert!(during.queued_bytes >= 4 * KIB, "{during:?}");
            assert!(during.compacting);
            until("the stall's length grows", || db.stats().stall_time > during.stall_time).await;

            drop(hold);
            stalled.await.unwrap().unwrap();
            until_quiet().await;
            let after = db.stats();
            assert_eq!((after.stall, after.queued_writes, after.queued_bytes), (None, 0, 0));
            assert!(after.stall_time > during.stall_time && !after.compacting);
        }
    });
}
