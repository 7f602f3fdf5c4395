//! Loss or resurrection in compaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ebbdb::{Error, Options};
use ebbdb_tests::*;

#[test]
fn many_versions_of_a_deleted_key_stay_with_their_snapshots() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let mut snapshots = Vec::new();
        for version in 0..200 {
            db.put("k", value(version, KIB)).await.unwrap();
            db.put(["a", "z"][version % 2], "neighbour").await.unwrap();
            snapshots.push((db.snapshot(), value(version, KIB)));
        }
        db.delete("k").await.unwrap();
        for piece in ["a"..="a", "z"..="z", "k"..="k", "a"..="z"] {
            db.compact_range(piece).await.unwrap();
            assert_eq!(read(&db, "k").await, None);
            for (snapshot, value) in &snapshots {
                assert!(snapshot.get("k").await.unwrap().unwrap() == value);
            }
            snapshots.drain(20..50);
        }
        db.close().await.unwrap();
        assert_eq!(read(&sim.open().await, "k").await, None);
    });
}

#[test]
fn a_tombstone_outside_the_compacted_range_still_hides_a_deeper_value() {
    run_paused(async || {
        // The filler decides how many levels lie between the tombstone and the value.
        for filler in [0, 500, 5000] {
            let db = Sim::new(0).open().await;
            db.put("z", "buried").await.unwrap();
            fill(&db, 0..filler, KIB).await;
            db.compact_range(..).await.unwrap();
            db.put("a", "1").await.unwrap();
            db.delete("z").await.unwrap();
            for round in 0..40 {
                db.put("b", value(round, 8 * KIB)).await.unwrap();
                db.flush().await.unwrap();
                until_quiet().await;
                assert_eq!(read(&db, "z").await, None);
            }
            db.compact_range("b"..="b").await.unwrap();
            assert_eq!(read(&db, "z").await, None);
            assert_both_ways(|| db.range("l"..), &[]).await;
        }
    });
}

#[test]
fn a_snapshot_reads_a_deleted_key_after_a_full_compaction() {
    run(async || {
        let db = Sim::new(0).open().await;
        db.put("k", "v").await.unwrap();
        let snapshot = db.snapshot();
        db.delete("k").await.unwrap();
        db.compact_range(..).await.unwrap();
        assert_eq!(snapshot.get("k").await.unwrap().unwrap(), "v");
        assert_holds(&db, &[]).await;
    });
}

#[test]
fn a_key_that_is_overwritten_and_compacted_is_never_missing_and_never_goes_back() {
    const LAST: usize = 300;
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        db.put("k", 0usize.to_le_bytes()).await.unwrap();
        let acknowledged = Arc::new(AtomicUsize::new(0));
        let readers = [false, true].map(|by_snapshot| {
            let (db, acknowledged) = (db.clone(), acknowledged.clone());
            tokio::spawn(async move {
                let mut seen = 0;
                while seen < LAST {
                    let floor = acknowledged.load(SeqCst).max(seen);
                    let found =
                        if by_snapshot { db.snapshot().get("k").await } else { db.get("k").await };
                    seen = usize::from_le_bytes(found.unwrap().unwrap()[..].try_into().unwrap());
                    assert!(seen >= floor, "{seen} after {floor}");
                    tokio::task::yield_now().await;
                }
            })
        });
        for version in 1..=LAST {
            db.put("k", version.to_le_bytes()).await.unwrap();
            acknowledged.store(version, SeqCst);
            if version % 3 == 0 {
                db.compact_range(..).await.unwrap();
            }
        }
        for reader in readers {
            reader.await.unwrap();
        }
    });
}

#[test]
fn a_range_delete_survives_compaction_in_pieces() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..1000, 300).await;
        let snapshot = db.snapshot();
        db.delete_range(key(100)..key(900)).await.unwrap();
        fill(&db, 500..501, 300).await;
        let live = [0..100, 500..501, 900..1000].map(|numbers| pairs(numbers, 300)).concat();
        for start in [400, 0, 800, 200, 600] {
            db.compact_range(key(start)..key(start + 150)).await.unwrap();
            assert_holds(&db, &live).await;
            assert_both_ways(|| snapshot.iter(), &pairs(0..1000, 300)).await;
        }
        db.close().await.unwrap();

        let db = sim.open().await;
        for start in [600, 200, 800, 0, 400] {
            assert_holds(&db, &live).await;
            for number in (100..900).filter(|&number| number != 500) {
                assert_eq!(read(&db, key(number)).await, None);
            }
            db.compact_range(key(start)..key(start + 200)).await.unwrap();
        }
        assert_holds(&db, &live).await;
    });
}

#[test]
fn an_unreadable_input_fails_scans_and_compaction_and_is_kept() {
    run_paused(async || {
        for flip in [false, true] {
            let sim = Sim::new(0);
            let db = sim.open_with(Options::default()).await;
            fill_overlapping(&db, 2000, KIB, 2).await;
            let inputs = sim.files(TABLE);
            let break_the_input = || match flip {
                true => sim.fs.flip_bit(&inputs[0], 500 * KIB as u64, 0).unwrap(),
                false => {
                    let reads = Tally::default();
                    sim.spy.set(move |call, _| match call.is_read() && reads.add() >= 4 {
                        true => Err(std::io::Error::other("a bad sector")),
                        false => Ok(()),
                    });
                }
            };
            let is_expected = |error: &Error| match flip {
                true => is_corruption_of(error, &inputs[0]),
                false => matches!(root_cause(error), Error::Io { .. }),
            };
            break_the_input();
            let error = try_collect(db.iter().fill_cache(false)).await.unwrap_err();
            assert!(is_expected(&error), "{error:?}");
            let error = db.compact_range(..).await.unwrap_err();
            assert!(is_expected(&error), "{error:?}");
            _ = db.close().await;
            assert!(inputs.iter().all(|input| sim.files(TABLE).contains(input)));

            if flip {
                sim.fs.flip_bit(&inputs[0], 500 * KIB as u64, 0).unwrap();
            }
            sim.spy.clear();
            assert_holds(&sim.open().await, &pairs(0..2000, KIB)).await;
        }
    });
}

#[test]
fn reads_without_writes_empty_level_0_unless_its_trigger_is_set() {
    run_paused(async || {
        for (options, writes, left) in [
            (Options::default(), false, 0),
            (Options::default(), true, 3),
            (Options::default().level0_compaction_trigger(6), false, 3),
        ] {
            let db = Sim::new(0).open_with(options).await;
            fill_overlapping(&db, 3000, 20, 3).await;
            for (number, (key, value)) in pairs(0..3000, 20).into_iter().enumerate() {
                assert_eq!(read(&db, &key).await, Some(value.clone()));
                if writes && number % 50 == 0 {
                    db.put(key, value).await.unwrap();
                }
            }
            until_quiet().await;
            assert_eq!(db.stats().levels[0].tables, left);
            assert_holds(&db, &pairs(0..3000, 20)).await;
        }
    });
}
