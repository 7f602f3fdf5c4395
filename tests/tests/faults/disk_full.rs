//! A full disk and failed syncs.

use std::io::ErrorKind;

use ebbdb::{Durability, Error, Fault, FileOp, Options, Stall, Work};
use ebbdb_tests::*;
use futures_util::future::join_all;

#[test]
fn a_half_written_append_fails_its_whole_group_and_hides_no_later_write() {
    run_paused(async || {
        for seed in seeds(10) {
            let sim = Sim::new(seed);
            let db = sim.open_with(small().durability(Durability::Sync)).await;
            fill(&db, 0..10, 100).await;
            until_quiet().await;
            sim.fs.inject(Fault::short_write().path_suffix(LOG).nth(1));
            let group = pairs(10..18, 100).into_iter().map(|(key, value)| db.put(key, value));
            let results = join_all(group).await.into_iter();
            let errors: Vec<Error> = results.map(Result::unwrap_err).collect();
            assert!(errors.iter().all(Error::outcome_unknown), "{errors:?}");
            assert_fails!(db.put("refused", "v").await, Error::WritesSuspended { .. });
            let resumed = seed % 2 == 0;
            if resumed {
                db.resume().await.unwrap();
                db.put("later", "v").await.unwrap();
            }

            sim.fs.power_loss();
            let db = sim.open().await;
            let found = collect(db.prefix("key-")).await;
            assert_same(&found, &pairs(0..found.len().max(10), 100));
            assert_eq!(read(&db, "later").await.is_some(), resumed);
            assert_eq!(read(&db, "refused").await, None);
        }
    });
}

#[test]
fn a_log_sync_that_fails_once_is_never_followed_by_a_success() {
    run_paused(async || {
        for seed in seeds(10) {
            let sim = Sim::new(seed);
            let db = sim.open_with(small().durability(Durability::Sync)).await;
            fill(&db, 0..10, KIB).await;
            until_quiet().await;
            sim.fs.inject(Fault::lost_sync().path_suffix(LOG).nth(1));
            let error = db.write(batch_of(&pairs(10..20, KIB))).await.unwrap_err();
            assert!(error.outcome_unknown(), "{error:?}");
            assert!(db.sync().await.is_err());
            assert_fails!(db.put("refused", "v").await, Error::WritesSuspended { .. });
            assert_both_ways(|| db.range(..key(10)), &pairs(0..10, KIB)).await;
            assert!(db.close().await.is_err());

            if seed % 2 == 0 {
                sim.fs.power_loss();
            }
            // Pages that the failed sync lost may still be readable, until the power fails.
            let db = sim.open_with(small().durability(Durability::Sync)).await;
            let mut found = collect(db.iter()).await;
            assert_same(&found, &pairs(0..if found.len() > 10 { 20 } else { 10 }, KIB));
            fill(&db, 20..21, KIB).await;
            found.extend(pairs(20..21, KIB));
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &found).await;
        }
    });
}

#[test]
fn a_failed_manifest_sync_keeps_old_and_new_tables_and_ends_that_manifest() {
    run_paused(async || {
        for seed in seeds(12) {
            let bytes_kept = seed % 2 == 0;
            let sim = Sim::new(seed);
            let db = sim.open_with(Options::default()).await;
            fill_overlapping(&db, 200, KIB, 2).await;
            until_quiet().await;
            let inputs = sim.files(TABLE);
            let fault =
                if bytes_kept { Fault::error(ErrorKind::Other) } else { Fault::lost_sync() };
            sim.fs.inject(fault.on(FileOp::Sync).path_suffix(MANIFEST).nth(1));
            sim.fs.start_trace();
            db.compact_range(..).await.unwrap_err();
            assert_holds(&db, &pairs(0..200, KIB)).await;
            until_quiet().await;
            let tables = sim.files(TABLE);
            assert!(tables.len() > inputs.len() && tables.starts_with(&inputs), "{tables:?}");

            // Half of the runs reopen from the manifest in doubt, which a close would replace.
            if seed % 4 < 2 {
                db.close().await.unwrap_err();
            }
            let trace = sim.fs.trace();
            let mut later = trace.iter().skip_while(|entry| entry.error.is_none()).skip(1);
            assert!(later.all(|entry| entry.path != Sim::manifest()), "{trace:#?}");
            sim.fs.crash();
            if !bytes_kept {
                sim.fs.power_loss();
            }
            assert_holds(&sim.open().await, &pairs(0..200, KIB)).await;
        }
    });
}

#[test]
fn resume_after_a_failed_manifest_sync_loses_nothing() {
    run_paused(async || {
        for seed in seeds(10) {
            let sim = Sim::new(seed);
            let db = sim.open().await;
            fill(&db, 0..20, KIB).await;
            sim.fs.inject(Fault::lost_sync().path_suffix(MANIFEST).nth(1));
            db.flush().await.unwrap_err();
            db.resume().await.unwrap();
            fill(&db, 20..300, KIB).await;
            db.sync().await.unwrap();
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &pairs(0..300, KIB)).await;
        }
    });
}

#[test]
fn a_disk_that_fills_in_a_flush_wakes_stalled_writers_and_is_not_retried() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().memory_budget(MIB).durability(Durability::Sync)).await;
        let hold = sim.fs.hold(Work::Flush);
        let writers = Writers::start(&db, 64, 16 * KIB);
        until_stalled(&db, Stall::Memtable).await;
        sim.fs.set_capacity(Some(sim.fs.used_bytes() + 10));
        drop(hold);

        let written = writers.join().await;
        assert!(written.errors.iter().all(is_disk_full), "{:?}", written.errors);
        until_quiet().await;
        let operations = sim.fs.operations();
        tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
        assert_eq!(sim.fs.operations(), operations);

        sim.fs.power_loss();
        sim.fs.set_capacity(None);
        assert_holds(&sim.open().await, &written.acknowledged).await;
    });
}
