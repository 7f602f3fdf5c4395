//! Futures that are dropped, or kept but no longer polled.

use ebbdb::{Error, Work};
use ebbdb_tests::*;
use futures_util::FutureExt;

#[test]
fn a_dropped_write_is_applied_whole_or_not_at_all() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let mut expected = Vec::new();
        for round in 0..60 {
            let written = pairs(round * 100..(round + 1) * 100, 100);
            drop_after(round % 6, db.write(batch_of(&written))).await;
            db.sync().await.unwrap();
            let found = collect(db.range(key(round * 100)..)).await;
            if !found.is_empty() {
                assert_same(&found, &written);
                expected.extend(written);
            }
        }
        assert!((1..6000).contains(&expected.len()), "both outcomes should occur");
        db.close().await.unwrap();
        assert_holds(&sim.open().await, &expected).await;
    });
}

#[test]
fn a_dropped_write_never_lands_after_a_later_write_of_the_same_task() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(small().memory_budget(MIB)).await;
        for round in 0..300 {
            let len = [10, 10, 20 * KIB, 300 * KIB][round % 4];
            drop_after(round % 3 + 1, db.put(key(round), vec![0; len])).await;
            db.put(key(round), value(round, 10)).await.unwrap();
        }
        assert_holds(&db, &pairs(0..300, 10)).await;
        db.close().await.unwrap();
        assert_holds(&disk.open().await, &pairs(0..300, 10)).await;
    });
}

#[test]
fn a_dropped_next_loses_no_entry() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().inline_io(false)).await;
        fill(&db, 0..500, 500).await;
        db.flush().await.unwrap();
        for backwards in [false, true] {
            let mut scan = db.iter().fill_cache(false);
            if backwards {
                scan = scan.rev();
            }
            let (mut found, mut dropped) = (Vec::new(), 0);
            loop {
                let hold = sim.fs.hold(Work::Read);
                let attempt = drop_after(2, scan.try_next()).await;
                drop(hold);
                dropped += usize::from(attempt.is_none());
                let entry = match attempt {
                    Some(entry) => entry,
                    None => scan.try_next().await,
                };
                let Some((key, value)) = entry.unwrap() else { break };
                found.push((key.to_vec(), value.to_vec()));
            }
            if backwards {
                found.reverse();
            }
            assert_same(&found, &pairs(0..500, 500));
            assert!(dropped > 10, "only {dropped} steps were dropped");
        }
    });
}

#[test]
fn a_dropped_cursor_move_has_not_happened() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().inline_io(false)).await;
        fill(&db, 0..500, 500).await;
        db.flush().await.unwrap();
        let mut cursor = db.cursor().fill_cache(false);
        assert!(cursor.seek(key(10)).await.unwrap());

        let hold = sim.fs.hold(Work::Read);
        assert!(drop_after(3, cursor.seek(key(400))).await.is_none());
        assert_eq!(cursor.entry(), None);
        drop(hold);
        assert!(cursor.next().await.unwrap());
        assert_eq!(entry_of(&cursor), Some((key(11), value(11, 500))));
    });
}

#[test]
fn a_dropped_open_leaves_nothing_that_fails_the_next() {
    run_on_both(async || {
        let disk = Disk::new();
        for round in 0..2 {
            // The first round stops in the middle of creating, the second of recovering.
            let trap = disk.spy.trap(LOG, |call| call == Call::Create);
            tokio::select! {
                _ = disk.try_open(small()) => panic!("open made no log"),
                () = trap.sprung() => {}
            }
            let mut opening = Box::pin(disk.open());
            assert!(poll_once(&mut opening).await.is_pending());
            drop(trap);
            let db = opening.await;
            assert_holds(&db, &pairs(0..round, 10)).await;
            fill(&db, round..round + 1, 10).await;
        }
    });
}

#[test]
fn an_unpolled_write_blocks_neither_other_writes_nor_close() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().memory_budget(MIB)).await;
        let hold = sim.fs.hold(Work::Compaction);
        let (mut expected, _) = put_until_stalled(&db).await;
        let late = pairs(2000..2064, 32 * KIB);
        let mut kept = Vec::new();
        for (key, value) in &late {
            let mut put = tokio::task::unconstrained(db.put(key, value)).boxed();
            assert!(poll_once(&mut put).await.is_pending());
            kept.push(put);
        }
        assert!(db.stats().queued_writes > 0 && db.stats().waiting_writers > 0);
        drop(hold);

        fill(&db, 3000..3100, 32 * KIB).await;
        db.put(key(3100), value(3100, 2 * MIB)).await.unwrap();
        db.flush().await.unwrap();
        db.close().await.unwrap();
        for (pair, put) in late.iter().zip(kept) {
            match put.await {
                Ok(()) => expected.push(pair.clone()),
                refused => assert_fails!(refused, Error::Closed),
            }
        }
        expected.extend(pairs(3000..3100, 32 * KIB));
        expected.extend(pairs(3100..3101, 2 * MIB));
        assert_holds(&sim.open().await, &expected).await;
    });
}

#[test]
fn unpolled_reads_flushes_and_compactions_block_neither_other_calls_nor_close() {
    run_on_both(async || {
        for polls in 1..4 {
            let disk = Disk::new();
            let db = disk.open_with(small().inline_io(false)).await;
            fill(&db, 0..300, KIB).await;
            let mut kept = vec![
                db.get(key(0)).map(drop).boxed(),
                try_collect(db.iter()).map(drop).boxed(),
                db.approximate_size(key(5)..key(200)).map(drop).boxed(),
                db.sync().map(drop).boxed(),
                db.flush().map(drop).boxed(),
                db.compact_range(..).map(drop).boxed(),
            ];
            for _ in 0..polls {
                let mut pending = Vec::new();
                for mut future in kept {
                    if poll_once(&mut future).await.is_pending() {
                        pending.push(future);
                    }
                }
                kept = pending;
                tokio::task::yield_now().await;
            }
            assert!(!kept.is_empty());

            fill(&db, 300..400, KIB).await;
            db.flush().await.unwrap();
            db.compact_range(..).await.unwrap();
            assert_holds(&db, &pairs(0..400, KIB)).await;
            db.close().await.unwrap();
            #[cfg(target_os = "linux")]
            assert!(open_files_under(disk.path()).is_empty());
            assert_holds(&disk.open().await, &pairs(0..400, KIB)).await;
            futures_util::future::join_all(kept).await;
        }
    });
}
