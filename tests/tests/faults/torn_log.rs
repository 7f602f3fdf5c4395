//! Torn tails, and damage that must not be taken for one.

use std::path::PathBuf;

use ebbdb::{Durability, Work};
use ebbdb_tests::*;

/// The log that contains `needle`, and its bytes without the preallocated zeros.
fn log_with(sim: &Sim, needle: &[u8]) -> (PathBuf, Vec<u8>) {
    let logs = sim.files(LOG).into_iter().map(|path| (path.clone(), sim.fs.read(path).unwrap()));
    let mut logs = logs.filter(|(_, bytes)| bytes.windows(needle.len()).any(|at| at == needle));
    let (path, mut bytes) = logs.next().unwrap();
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    (path, bytes)
}

#[test]
fn a_log_cut_at_any_byte_of_an_unsynced_record_loses_only_that_record() {
    run_paused(async || {
        let original = Sim::new(0);
        let db = original.open().await;
        let synced = text_pairs(&[("a", "value a"), ("b", "value b")]);
        for pair in synced.chunks(1) {
            db.write_with(batch_of(pair), Durability::Sync).await.unwrap();
        }
        let start = log_with(&original, b"value b").1.len();
        let unsynced = text_pairs(&[("c1", "value c"), ("c2", "value c")]);
        db.write(batch_of(&unsynced)).await.unwrap();
        until_quiet().await;
        let (log, whole) = log_with(&original, b"value c");

        for cut in start..=whole.len() {
            for padding in [vec![], vec![0; 600], value(cut, 600), vec![0xff; 600]] {
                let sim = original.fork(cut as u64);
                let torn = [&whole[..cut], &padding].concat();
                sim.fs.write(&log, &torn).unwrap();
                let last = text_pairs(&[("d", "value d")]);
                let db = sim.open().await;
                db.write_with(batch_of(&last), Durability::Sync).await.unwrap();
                sim.fs.power_loss();

                let kept = if torn.starts_with(&whole) { &unsynced[..] } else { &[] };
                assert_holds(&sim.open().await, &[&synced, kept, &last].concat()).await;
            }
        }
    });
}

#[test]
fn damage_to_any_byte_of_a_synced_record_before_another_is_corruption() {
    run_paused(async || {
        let original = Sim::new(0);
        let db = original.open_with(small().durability(Durability::Sync)).await;
        db.put("a", "value a").await.unwrap();
        let (log, first) = log_with(&original, b"value a");
        db.put("b", "value b").await.unwrap();
        for at in 0..first.len() {
            let sim = original.fork(0);
            sim.fs.flip_bit(&log, at as u64, (at % 8) as u8).unwrap();
            println!("byte {at}");
            assert_fails!(sim.try_open(small()).await, error if is_corruption_of(error, &log));
        }
    });
}

#[test]
fn cutting_the_older_of_two_synced_logs_is_corruption() {
    run_paused(async || {
        let original = Sim::new(0);
        let db = original.open_with(small().durability(Durability::Sync)).await;
        let _hold = original.fs.hold(Work::Flush);
        db.put("a", "value a").await.unwrap();
        let (older, first_record) = log_with(&original, b"value a");
        fill(&db, 0..20, KIB).await;
        spawn_flush(&db);
        until_quiet().await;
        db.put("y", "value y").await.unwrap();
        db.put("z", "value z").await.unwrap();
        assert_ne!(log_with(&original, b"value y").0, older);

        let len = log_with(&original, b"value a").1.len();
        for cut in [0, 24, first_record.len(), first_record.len() + 5, len - 1] {
            let sim = original.fork(0);
            sim.fs.truncate(&older, cut as u64).unwrap();
            println!("cut to {cut} of {len}");
            assert_fails!(sim.try_open(small()).await, error if is_corruption_of(error, &older));
        }
    });
}

#[test]
fn losing_the_newer_of_two_logs_is_corruption() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().durability(Durability::Sync)).await;
        let _hold = sim.fs.hold(Work::Flush);
        fill(&db, 0..20, KIB).await;
        spawn_flush(&db);
        until_quiet().await;
        db.put("z", "value z").await.unwrap();
        let (newer, _) = log_with(&sim, b"value z");
        let sim = sim.fork(0);
        sim.fs.remove(&newer).unwrap();
        assert_fails!(sim.try_open(small()).await, error if is_corruption_of(error, &newer));
    });
}

#[test]
fn a_length_corrupted_to_4_gib_is_an_error() {
    run_paused(async || {
        let original = Sim::new(0);
        let db = original.open_with(small().durability(Durability::Sync)).await;
        fill(&db, 0..3, 10).await;
        db.flush().await.unwrap();
        db.put("a", "value a").await.unwrap();
        let (log, first) = log_with(&original, b"value a");
        db.put("b", "value b").await.unwrap();
        until_quiet().await;
        let table = original.files(TABLE).remove(0);
        let table_len = original.fs.read(&table).unwrap().len();

        // Wherever the lengths are, and whether fixed or variable, one of these hits each.
        for (path, len) in [(log, first.len()), (table, table_len)] {
            for at in 0..len - 5 {
                let sim = original.fork(0);
                let mut bytes = sim.fs.read(&path).unwrap();
                bytes[at..at + 5].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0x0f]);
                sim.fs.write(&path, bytes).unwrap();
                let read_all = async {
                    let db = sim.try_open(small()).await?;
                    db.get(key(1)).await?;
                    try_collect(db.iter()).await
                };
                println!("byte {at} of {path:?}");
                assert_fails!(read_all.await, error if is_corruption_of(error, &path));
            }
        }
    });
}
