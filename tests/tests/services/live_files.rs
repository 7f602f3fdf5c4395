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
