//! Damage of every kind in every file, and databases that have none.

use ebbdb::{Db, Error, Options};
use ebbdb_tests::*;

use crate::repair::specimen::*;

#[test]
fn a_sound_database_is_left_as_it_is() {
    run(async || {
        for closed in [true, false] {
            let (sim, expected) = build(closed).await;
            let before = image(&sim);
            let found = verify(&sim).await;
            assert_eq!((found.damage.len(), found.tables), (0, sim.files(TABLE).len()));
            assert!(found.entries > 100);
            assert_eq!(repair(&sim).await.set_aside, None);
            assert!(image(&sim) == before);
            assert_eq!(reopen(&sim).await, expected);
        }
    });
}

#[test]
fn a_torn_tail_is_no_damage_and_a_table_of_deletes_alone_survives_a_repair() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(options()).await;
        let _hold = sim.fs.hold(ebbdb::Work::Compaction);
        for (puts, deletes) in [(0..10, 0..0), (0..0, 0..5), (20..21, 0..0)] {
            fill(&db, puts, 10).await;
            delete_each(&db, deletes).await;
            db.flush().await.unwrap();
        }
        fill(&db, 10..11, 10).await;
        db.put("torn", "TORN").await.unwrap();
        db.put("after", "the tear").await.unwrap();
        let sim = sim.fork(0);
        let log = &sim.files(LOG)[sim.files(LOG).len() - 2];
        let at = sim.fs.read(log).unwrap().windows(4).position(|bytes| bytes == b"TORN").unwrap();
        sim.fs.flip_bit(log, at as u64, 0).unwrap();
        assert_eq!(verify(&sim).await.damage, []);

        sim.fs.flip_bit(&sim.files(TABLE)[2], 3, 0).unwrap();
        repair(&sim).await;
        assert_holds(&sim.open_with(options()).await, &pairs(5..11, 10)).await;
    });
}

#[test]
fn a_flipped_bit_anywhere_is_found_and_costs_only_what_the_repair_reports() {
    run(async || {
        let (original, expected) = build(false).await;
        let (mut cases, mut narrow_cases) = (0, 0);
        for (path, bytes) in image(&original) {
            for offset in (0..bytes.len() as u64).step_by(5) {
                let sim = original.fork(offset);
                sim.fs.flip_bit(&path, offset, (offset % 8) as u8).unwrap();
                let damage = verify(&sim).await.damage;
                assert!(
                    damage.iter().any(|damage| damage.file == path && damage.offset <= offset),
                    "{path:?} at {offset}: {damage:?}"
                );

                let repair = repair(&sim).await;
                assert_eq!(repair.damage, damage);
                let kept = repair.set_aside.as_ref().unwrap().join(path.file_name().unwrap());
                assert!(
                    sim.fs.read(&path).is_ok() || sim.fs.read(kept).unwrap().len() == bytes.len()
                );
                let lost = differences(&expected, &reopen(&sim).await, &repair);
                assert!(lost <= 12, "{lost} keys differ after damage to {path:?} at {offset}");
                cases += 1;
                narrow_cases += usize::from(
                    repair
                        .doubts
                        .iter()
                        .all(|doubt| !doubt.to_string().starts_with("all keys in the default")),
                );
            }
        }
        assert!(cases > 500 && narrow_cases > cases / 2, "{narrow_cases} of {cases}");
    });
}

#[test]
fn a_file_that_is_deleted_or_cut_short_is_found_and_repaired() {
    run(async || {
        let (original, expected) = build(false).await;
        for (path, bytes) in image(&original).into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let len = bytes.len() as u64;
            for kept in [None, Some(0), Some(len / 2), Some(len - 1)] {
                // Without this file it is a sound database of version 0.1.
                if kept.is_none() && path.ends_with("IDENTITY.ebb") {
                    continue;
                }
                let sim = original.fork(0);
                kept.map_or_else(|| sim.fs.remove(&path), |len| sim.fs.truncate(&path, len))
                    .unwrap();
                let repair = repair(&sim).await;
                assert!(
                    repair.damage.iter().any(|damage| damage.file == path),
                    "{path:?} {kept:?}"
                );
                differences(&expected, &reopen(&sim).await, &repair);
            }
        }
    });
}

#[test]
fn all_damage_is_listed_and_records_after_it_are_kept() {
    run(async || {
        let (sim, expected) = build(false).await;
        let (table, log) = (&sim.files(TABLE)[0], &sim.files(LOG)[0]);
        let bytes = sim.fs.read(log).unwrap();
        let logged =
            Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"logged")));
        for (path, offset) in [(table, 200), (table, 900), (log, logged[1]), (log, logged[3])] {
            sim.fs.flip_bit(path, offset as u64, 1).unwrap();
        }
        let damage = verify(&sim).await.damage;
        assert_eq!(
            Vec::from_iter(damage.iter().map(|damage| &damage.file)),
            [log, log, table, table]
        );
        for path in [table, log] {
            assert_eq!(Db::inspect_with(path, on(&sim)).await.unwrap().damage.len(), 2);
        }

        let repair = repair(&sim).await;
        let found = reopen(&sim).await;
        differences(&expected, &found, &repair);
        let is_logged = |number| {
            found.get(&(String::new(), key(number))).is_some_and(|value| value == b"logged")
        };
        assert_eq!(Vec::from_iter((58..64).filter(|number| is_logged(*number))), [58, 60, 62, 63]);
        let report = sim.fs.read(repair.set_aside.as_ref().unwrap().join("REPORT.txt")).unwrap();
        assert_eq!(report, repair.to_string().as_bytes());
    });
}

#[test]
fn repair_takes_the_lock_and_verify_works_beside_a_writer() {
    run_on(multi_thread, async || {
        let disk = Disk::new();
        assert_fails!(Db::verify(disk.path()).await, Error::NotFound { .. });
        assert_fails!(Db::repair(disk.path()).await, Error::NotFound { .. });
        assert!(!disk.path().exists());

        let db = disk.open().await;
        assert_fails!(Db::repair(disk.path()).await, Error::Locked { .. });
        let writers = Writers::start(&db, 2, 500);
        while db.stats().flushes < 30 {
            assert_eq!(Db::verify(disk.path()).await.unwrap().damage, []);
        }
        db.close().await.unwrap();
        writers.join_closed().await;
        assert_fails!(
            Db::repair_with(disk.path(), Options::default().read_only(true)).await,
            Error::ReadOnly
        );
    });
}

#[test]
fn every_file_can_be_inspected_and_no_other() {
    run(async || {
        let (sim, _) = build(false).await;
        let mut all = String::new();
        for (path, bytes) in image(&sim) {
            match Db::inspect_with(&path, on(&sim)).await {
                Ok(inspection) => {
                    assert_eq!(inspection.damage, []);
                    all += &inspection.to_string();
                }
                Err(error) => {
                    assert!(bytes.is_empty() && matches!(error, Error::Incompatible { .. }))
                }
            }
        }
        let all = all.split_whitespace().collect::<Vec<_>>().join(" ");
        for fact in
            ["kind manifest", "\"ebbdb.append\"", "operations 8", "range deletes 1", "values 2"]
        {
            assert!(all.contains(fact), "{fact} in {all}");
        }
    });
}
