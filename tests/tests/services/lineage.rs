//! A database's identity, and the past of its states.

use ebbdb::{Db, Error, Lineage, Options};
use ebbdb_tests::*;

const IDENTITY: &str = "/db/IDENTITY.ebb";

#[test]
fn it_holds_the_states_of_all_opens_and_none_of_a_copy_that_went_its_own_way() {
    run(async || {
        let (sim, mut positions) = (Sim::new(0), Vec::new());
        // Retention comes and goes meanwhile.
        for retained in [0, 1 << 20, 1 << 20, 0] {
            let db = sim.open_with(small().retain_changes(retained)).await;
            positions.push(db.position());
            db.put("k", "v").await.unwrap();
            positions.push(db.position());
            sim.fs.crash();
            _ = db.close().await;
        }
        let db = sim.open().await;
        db.checkpoint("/copy").await.unwrap();
        let copy = Db::open_with("/copy", sim.on(small())).await.unwrap();
        assert_eq!(copy.position(), db.position());
        for each in [&db, &copy] {
            each.put("k", "own").await.unwrap();
        }
        for (own, other) in [(&db, &copy), (&copy, &db)] {
            let lineage = Lineage::from_bytes(&own.lineage().to_bytes()).unwrap();
            assert!(
                lineage.identity().is_some() && lineage.identity() == other.lineage().identity()
            );
            assert!(
                positions
                    .iter()
                    .chain([&own.position()])
                    .all(|position| lineage.contains(position))
            );
            assert!(!lineage.contains(&other.position()));
        }
    });
}

#[test]
fn a_commit_that_a_power_loss_has_undone_is_not_in_it() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let survivor = sim.fork(1);
        db.put("k", "lost").await.unwrap();
        let after = survivor.open().await;
        after.put("k", "other").await.unwrap();
        assert_eq!(after.position().commit(), db.position().commit());
        assert!(!after.lineage().contains(&db.position()));
    });
}

#[test]
fn a_new_database_in_the_same_place_has_another_identity() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.close().await.unwrap();
        let file = sim.fs.read(IDENTITY).unwrap();
        Db::destroy_with(Sim::PATH, sim.on(Options::default())).await.unwrap();
        // Version 0.1 leaves it behind.
        sim.fs.write(IDENTITY, file).unwrap();
        assert_ne!(sim.open().await.lineage().identity(), db.lineage().identity());
    });
}

#[test]
fn it_outlasts_the_manifest_and_a_repair_replaces_it_if_it_is_damaged() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put("k", "v").await.unwrap();
        db.close().await.unwrap();
        for is_damaged in [false, true] {
            let sim = sim.fork(1);
            match is_damaged {
                true => sim.fs.flip_bit(IDENTITY, 10, 0).unwrap(),
                false => sim.fs.remove(Sim::manifest()).unwrap(),
            }
            assert_fails!(sim.try_open(small()).await, Error::Corruption { .. });
            Db::repair_with(Sim::PATH, sim.on(small())).await.unwrap();
            let repaired = sim.open().await;
            assert_eq!(repaired.lineage().identity() != db.lineage().identity(), is_damaged);
            assert_eq!(repaired.get("k").await.unwrap().unwrap(), "v");
        }
    });
}

#[test]
fn its_size_is_bounded_and_opens_that_write_nothing_do_not_count() {
    run(async || {
        let (sim, mut sizes) = (Sim::new(0), Vec::new());
        let first = sim.open().await;
        first.close().await.unwrap();
        for round in 0..1200 {
            let db = sim.open().await;
            if round >= 50 {
                db.delete("k").await.unwrap();
            }
            assert!(db.lineage().contains(&first.position()));
            db.close().await.unwrap();
            sizes.push(sim.fs.read(IDENTITY).unwrap().len());
        }
        assert_eq!(sizes[0], sizes[49]);
        // An id and a number for each of 1,024 opens.
        assert!(sizes[1199] <= 30 + 1024 * 10, "{}", sizes[1199]);
    });
}

#[test]
fn a_stored_identity_is_read() {
    run(async || {
        let sim = Sim::new(0);
        sim.open().await.close().await.unwrap();
        let mut bytes =
            [&b"ebbdb-id"[..], &42u128.to_le_bytes(), &[1], &(7u64 << 16).to_le_bytes(), &[0]]
                .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        sim.fs.write(IDENTITY, bytes).unwrap();
        let db = sim.open().await;
        assert_eq!(db.lineage().identity().unwrap().to_string(), format!("{:032x}", 42));
        assert!(db.position().to_string().contains("-0000000000070000-"));
    });
}
