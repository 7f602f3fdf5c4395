//! Each layout as its release stored it. `EBBDB_WRITE_FIXTURE=1` writes a fixture that is missing.

use std::fs;
use std::path::{Path, PathBuf};

use ebbdb::{Db, Options};
use ebbdb_backup::{Error, Location, Retention, Target};
use tempfile::TempDir;

use crate::support::*;

const KEY: [u8; 32] = [7; 32];

fn options_for(name: &str) -> Options {
    if name == "encrypted" { options().encryption_key(KEY) } else { options() }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// So that no test can change the sample itself.
fn copy_of_fixture(name: &str) -> TempDir {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
        }
    }
    let dir = tempfile::tempdir().unwrap();
    copy(&fixture(name), dir.path());
    dir
}

async fn write(db: &Db, name: &str, step: u8) {
    db.put([step], "value").await.unwrap();
    db.merge("count", 1i64.to_le_bytes()).await.unwrap();
    db.keyspace("named").await.unwrap().put("step", [step]).await.unwrap();
    if name == "parts" && step == 1 {
        db.put("large", vec![0; 2 << 20]).await.unwrap();
    }
}

#[tokio::test]
async fn a_repository_of_each_layout_is_verified_restored_continued_and_pruned() {
    for (layout, name) in
        [("1", "encrypted"), ("1", "plain"), ("2", "encrypted"), ("2", "plain"), ("2", "parts")]
    {
        let is_to_write = !fixture(layout).join(name).exists()
            && std::env::var_os("EBBDB_WRITE_FIXTURE").is_some();
        let (db, mut states) = (open(options_for(name).retain_changes(1 << 30)).await, Vec::new());
        for step in 0..3 {
            write(&db, name, step).await;
            states.push(contents(&db).await);
            if is_to_write {
                let repository =
                    Location::from_path(fixture(layout)).unwrap().repository(name).unwrap();
                start(&repository, &db).await.stop().await.unwrap();
            }
        }
        let dir = copy_of_fixture(layout);
        let repository = Location::from_path(dir.path()).unwrap().repository(name).unwrap();
        assert_sound(&repository).await;
        let [backup] = &repository.list().await.unwrap()[..] else { panic!("not one backup") };
        for (target, state) in [
            (Target::Position(backup.position.clone()), 0),
            (Target::Time(backup.last_time), 2),
            (Target::Latest, 2),
        ] {
            assert!(
                restore_with(&repository, target, options_for(name)).await.unwrap()
                    == states[state]
            );
        }

        let stranger = open(options_on(&ebbdb::SimFs::new(7))).await;
        assert_fails!(repository.back_up(&stranger).await, Error::OtherDatabase { .. });
        let options = options_for(name);
        repository.restore("/db", Target::Latest, options.clone()).await.unwrap();
        let db = open(options).await;
        write(&db, name, 3).await;
        start(&repository, &db).await.stop().await.unwrap();
        repository.back_up(&db).await.unwrap();
        assert!(repository.prune(Retention::default()).await.unwrap().removed.contains(&backup.id));
        assert!(
            restore_with(&repository, Target::Latest, options_for(name)).await.unwrap()
                == contents(&db).await
        );
        assert_sound(&repository).await;
    }
}

/// The command of version 0.1 made this sample: a database with no feed, two backups of it, and one more put.
#[tokio::test]
async fn a_database_of_version_0_1_keeps_its_repository_before_and_after_it_gets_an_identity() {
    let dir = copy_of_fixture("1-with-database");
    let repository =
        Location::from_path(dir.path().join("store")).unwrap().repository("sound").unwrap();
    assert_eq!(repository.prune(Retention::default()).await.unwrap().removed.len(), 1);
    for is_read_only in [true, false] {
        let stranger = open(options()).await;
        fill(&stranger, 0..400, 0).await;
        assert_fails!(repository.back_up(&stranger).await, Error::OtherDatabase { .. });
        let db = Db::open_with(dir.path().join("db"), Options::default().read_only(is_read_only))
            .await
            .unwrap();
        assert_eq!(db.lineage().identity().is_none(), is_read_only);
        if !is_read_only {
            rewrite(&db, 0..10, 0).await;
        }
        repository.back_up(&db).await.unwrap();
        assert_eq!(repository.prune(Retention::default()).await.unwrap().removed.len(), 1);
        assert_restores(&repository, Target::Latest, &contents(&db).await).await;
        assert_eq!(db.get("key2").await.unwrap().unwrap(), "third");
        db.close().await.unwrap();
    }
}

/// The second backup in this sample was made of a table with a flipped bit.
#[tokio::test]
async fn damage_that_version_0_1_has_backed_up_is_found_and_displaces_nothing() {
    let dir = copy_of_fixture("1-with-database");
    let repository =
        Location::from_path(dir.path().join("store")).unwrap().repository("rotten").unwrap();
    let [sound, rotten] = <[_; 2]>::try_from(repository.list().await.unwrap()).unwrap();
    assert_eq!(repository.verify().await.unwrap().damage[0].backups, [rotten.id]);
    assert_fails!(restore(&repository, Target::Latest).await, Error::Corruption { reason, .. } if reason.contains(".ebt"));
    assert_fails!(repository.rehearse(Target::Latest, options()).await, Error::Corruption { .. });
    assert_eq!(repository.prune(Retention::default()).await.unwrap().removed.len(), 0);
    assert_eq!(restore(&repository, Target::Backup(sound.id)).await.unwrap().len(), 300);
}
