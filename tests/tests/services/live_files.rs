//! What backup tools use: the live files of a database, and a restore from them.

use ebbdb::{Db, Error, LiveFiles, Options, Restore};
use ebbdb_tests::*;

use crate::services::support::MINUTE;

fn options() -> Options {
    with_cargo_features(small().large_value_size(300).retain_changes(1 << 20))
}

async fn copy(files: &LiveFiles, target: &Sim) -> Restore {
    let restore = Restore::begin(Sim::PATH, target.on(options())).await.unwrap();
    for file in files.files() {
        let half = file.size() / 2;
        for (offset, len) in [(half, file.size() - half), (0, half)] {
            let bytes = files.read(file, offset, len as usize).await.unwrap();
            restore.write(file.name(), offset, bytes).await.unwrap();
        }
    }
    restore
}

#[test]
fn they_outlive_compactions_and_the_feed_goes_on_from_them() {
    run(async || {
        for is_read_only in [false, true] {
            let (sim, target) = (Sim::new(0), Sim::new(1));
            let db = sim.open_with(options()).await;
            fill(&db, 0..300, 400).await;
            let source = if is_read_only {
                sim.open_with(options().read_only(true)).await
            } else {
                db.clone()
            };
            let files = source.live_files().await.unwrap();
            assert_eq!(files.position(), db.position());
            fill(&db, 0..300, 100).await;
            db.compact_range(..).await.unwrap();

            let mut restore = copy(&files, &target).await;
            let (restored, mut feed) =
                (restore.open().await.unwrap(), db.changes_since(&files.position()));
            assert_holds(&restored, &pairs(0..300, 400)).await;
            assert_eq!(restored.position(), files.position());
            while let Some(commit) = feed.try_recv().await.unwrap() {
                restored.apply(&commit).await.unwrap();
            }
            restore.finish().await.unwrap();
            target.fs.power_loss();
            assert_eq!(Db::verify_with(Sim::PATH, target.on(options())).await.unwrap().damage, []);
            assert_holds(&target.open_with(options()).await, &pairs(0..300, 100)).await;
        }
    });
}

#[test]
fn files_are_equal_only_within_one_open() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(options()).await;
        db.put("k", "v").await.unwrap();
        let table = async |db: &Db| {
            db.live_files()
                .await
                .unwrap()
                .files()
                .iter()
                .find(|file| file.name().ends_with(TABLE))
                .cloned()
        };
        let (first, files) = (table(&db).await.unwrap(), db.live_files().await.unwrap());
        assert_eq!(table(&db).await.unwrap(), first);
        let other = table(&sim.fork(0).open_with(options()).await).await.unwrap();
        assert!(other.name() == first.name() && other != first);
        assert_fails!(files.read(&other, 0, 1).await, Error::InvalidArgument { .. });
        assert_fails!(files.read(&first, u64::MAX, 2).await, Error::InvalidArgument { .. });
        db.close().await.unwrap();
        assert_fails!(files.read(&first, 0, 1).await, Error::Closed);
    });
}

#[test]
fn an_unfinished_restore_is_refused_and_can_be_started_over() {
    run(async || {
        let (db, target) = (Sim::new(0).open_with(options()).await, Sim::new(1));
        fill(&db, 0..10, 10).await;
        let files = db.live_files().await.unwrap();
        let mut restore = copy(&files, &target).await;
        assert_fails!(
            restore.write("../000001.ebt", 0, "x".into()).await,
            Error::InvalidArgument { .. }
        );
        assert_fails!(Restore::begin(Sim::PATH, target.on(options())).await, Error::Locked { .. });
        restore.open().await.unwrap().put("stray", "").await.unwrap();
        assert_fails!(restore.write(MANIFEST, 0, "x".into()).await, Error::InvalidArgument { .. });
        target.fs.power_loss();
        drop(restore);

        assert_fails!(target.try_open(options()).await, Error::Incompatible { reason, .. } if reason.contains("unfinished restore"));
        assert_fails!(
            Db::repair_with(Sim::PATH, target.on(options())).await,
            Error::Incompatible { .. }
        );
        copy(&files, &target).await.finish().await.unwrap();
        let before = target.image();
        assert_fails!(
            Restore::begin(Sim::PATH, target.on(options())).await,
            Error::AlreadyExists { .. }
        );
        assert!(target.image() == before);
        assert_holds(&target.open_with(options()).await, &pairs(0..10, 10)).await;
    });
}

#[test]
fn a_restored_database_frees_what_expires_as_any_other_does() {
    run_paused(async || {
        let (db, target) = (Sim::new(0).open_with(options()).await, Sim::new(1));
        let files = db.live_files().await.unwrap();
        db.put_with_ttl("k", value(0, 20 * KIB), MINUTE).await.unwrap();
        let mut restore = copy(&files, &target).await;
        restore
            .open()
            .await
            .unwrap()
            .apply(&db.changes_since(&files.position()).recv().await.unwrap())
            .await
            .unwrap();
        restore.finish().await.unwrap();

        let restored = target.open_with(options()).await;
        assert!(table_bytes(&restored) > 20 << 10);
        tokio::time::advance(2 * MINUTE).await;
        restored.compact_range(..).await.unwrap();
        assert!(table_bytes(&restored) < 1 << 10);
    });
}

#[test]
fn a_read_that_holds_a_damaged_byte_fails() {
    run(async || {
        for options in [options(), small().large_value_size(300)] {
            let (sim, mut noise) = (Sim::new(0), vec![0; 200_000]);
            fastrand::Rng::with_seed(1).fill(&mut noise);
            let db = sim.open_with(options.clone()).await;
            fill(&db, 0..100, 100).await;
            fill(&db, 100..110, 400).await;
            db.put("longer than a stride", noise).await.unwrap();
            let ingested =
                (200..2000).map(|number| Ok::<_, Error>((key(number), value(number, 50))));
            db.ingest(futures_util::stream::iter(ingested)).await.unwrap();
            db.flush().await.unwrap();
            db.put("only in the log", "v").await.unwrap();
            let reader = sim.open_with(options.read_only(true)).await;
            let (files, mut kinds) =
                (reader.live_files().await.unwrap(), std::collections::BTreeSet::new());
            for file in files.files().iter().filter(|file| !file.name().ends_with(".ebb")) {
                let (path, size) = (format!("{}/{}", Sim::PATH, file.name()), file.size());
                // Every byte near the ends, where the small parts lie.
                for at in (0..size).filter(|at| *at < 40 || size - at < 80 || at % 211 == 0) {
                    let (from, len) = (at - at % 3000, 3000.min(size - (at - at % 3000)) as usize);
                    files.read(file, from, len).await.unwrap();
                    sim.fs.flip_bit(&path, at, 0).unwrap();
                    assert_fails!(files.read(file, from, len).await, Error::Corruption { .. });
                    sim.fs.flip_bit(&path, at, 0).unwrap();
                }
                kinds.insert(file.name().rsplit_once('.').unwrap().1.to_owned());
            }
            assert_eq!(Vec::from_iter(kinds), ["ebl", "ebt", "ebv"]);
        }
    });
}

#[test]
fn they_and_a_checkpoint_can_be_had_once_a_full_disk_has_room_again() {
    run(async || {
        for is_checkpoint in [false, true] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            fill(&db, 0..100, 100).await;
            sim.fs.inject(
                ebbdb::Fault::error(std::io::ErrorKind::StorageFull).on(ebbdb::FileOp::Write),
            );
            assert!(is_disk_full(&db.put("k", "v").await.unwrap_err()));
            sim.fs.clear_faults();
            match is_checkpoint {
                true => _ = db.checkpoint("/copy").await.unwrap(),
                false => _ = db.live_files().await.unwrap(),
            }
        }
    });
}
