//! What `open` and `destroy` do with the directory they are given.

use std::fs;

use ebbdb::{Db, Error, Options, SimFs};
use ebbdb_tests::*;

const STRAYS: [&str; 7] =
    ["notes.txt", "000001.txt", "x.ebt", "000001.ebt.bak", "+00001.ebl", "1.ebt", "MANIFEST.old"];

async fn closed_database(options: Options) -> Disk {
    let disk = Disk::new();
    let db = disk.open_with(options).await;
    fill(&db, 0..300, KIB).await;
    db.close().await.unwrap();
    disk
}

/// Checks that open fails and changes nothing.
async fn refusal(disk: &Disk, options: Options) -> Error {
    let before = dir_image(disk.path());
    let error = disk.try_open(options).await.map(drop).unwrap_err();
    assert_unchanged(disk.path(), &before);
    error
}

#[test]
fn files_of_others_are_left_alone_even_by_destroy() {
    run(async || {
        let disk = Disk::new();
        fs::create_dir_all(disk.path().join("subdirectory")).unwrap();
        for name in STRAYS {
            fs::write(disk.path().join(name), name).unwrap();
        }
        let strays = dir_image(disk.path());
        for _ in 0..2 {
            let db = disk.open().await;
            fill(&db, 0..300, KIB).await;
            db.compact_range(..).await.unwrap();
            db.close().await.unwrap();
        }
        Db::destroy(disk.path()).await.unwrap();
        assert_unchanged(disk.path(), &strays);
        assert!(disk.path().join("subdirectory").is_dir());
    });
}

#[test]
fn no_fresh_database_is_made_over_the_remains_of_one() {
    run(async || {
        let live = Disk::new();
        let db = live.open().await;
        db.put("k", "v").await.unwrap();
        for disk in [closed_database(small()).await, live.copy()] {
            fs::remove_file(disk.path().join(MANIFEST)).unwrap();
            let error = refusal(&disk, small()).await;
            assert!(is_corruption_of(&error, &disk.path().join(MANIFEST)), "{error:?}");
        }
    });
}

#[test]
fn another_engines_directory_is_refused() {
    run(async || {
        let leveldb = ["CURRENT", "LOCK", "LOG", "MANIFEST-000002", "000003.log", "000005.ldb"];
        let rocksdb = ["CURRENT", "IDENTITY", "MANIFEST-000005", "OPTIONS-000007", "000009.sst"];
        for (engine, names) in [("LevelDB", &leveldb[..]), ("RocksDB", &rocksdb[..])] {
            let disk = Disk::new();
            fs::create_dir(disk.path()).unwrap();
            for name in names {
                fs::write(disk.path().join(name), "MANIFEST-000002\n").unwrap();
            }
            let error = refusal(&disk, small()).await;
            assert!(matches!(error, Error::Incompatible { .. }), "{error:?}");
            assert!(error.to_string().contains(engine), "{error}");

            let before = dir_image(disk.path());
            _ = Db::destroy(disk.path()).await;
            assert_unchanged(disk.path(), &before);
        }
    });
}

#[test]
fn a_newer_format_is_refused() {
    run(async || {
        let disk = closed_database(small()).await;
        edit(&disk.path().join(MANIFEST), |bytes| {
            bytes[8..12].copy_from_slice(&977u32.to_le_bytes());
            let checksum = crc32fast::hash(&bytes[..20]);
            bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
        });
        let error = refusal(&disk, small()).await;
        assert!(matches!(error, Error::Incompatible { .. }), "{error:?}");
        let message = error.to_string().to_lowercase();
        assert!(message.contains("977") && message.contains("upgrade"), "{error}");
    });
}

#[test]
fn another_comparator_is_refused() {
    run(async || {
        let disk = closed_database(small().comparator(Tapped(|| ()))).await;
        let error = refusal(&disk, small().comparator(Reverse)).await;
        assert!(matches!(error, Error::Incompatible { .. }), "{error:?}");
        for word in ["tests.tapped", "tests.reverse", "comparator"] {
            assert!(error.to_string().contains(word), "{error}");
        }
    });
}

#[test]
fn create_if_missing_can_be_turned_off() {
    run(async || {
        let disk = Disk::new();
        let options = small().create_if_missing(false);
        assert_fails!(disk.try_open(options.clone()).await, Error::NotFound { .. });
        assert!(!disk.path().exists());
        fs::create_dir(disk.path()).unwrap();
        assert!(matches!(refusal(&disk, options.clone()).await, Error::NotFound { .. }));
        disk.open().await.close().await.unwrap();
        disk.open_with(options).await.close().await.unwrap();
    });
}

#[test]
fn error_if_exists_refuses_only_an_existing_database() {
    run(async || {
        let disk = closed_database(small().error_if_exists(true)).await;
        let error = refusal(&disk, small().error_if_exists(true)).await;
        assert!(matches!(error, Error::AlreadyExists { .. }), "{error:?}");
    });
}

#[test]
fn missing_parent_directories_are_created() {
    run(async || {
        let disk = Disk::new();
        let path = disk.path().join("a/b");
        Db::open(&path).await.unwrap().close().await.unwrap();
        assert!(path.join(MANIFEST).is_file());
    });
}

#[test]
fn a_file_in_place_of_the_directory_is_an_error() {
    run(async || {
        let disk = Disk::new();
        fs::write(disk.path(), "a file").unwrap();
        assert_fails!(Db::open(disk.path()).await, Error::Io { .. });
        assert_eq!(fs::read(disk.path()).unwrap(), b"a file");
    });
}

#[test]
fn destroy_removes_the_database_and_may_be_repeated() {
    run(async || {
        let disk = closed_database(small().comparator(Reverse)).await;
        Db::destroy(disk.path()).await.unwrap();
        assert!(!disk.path().exists());
        Db::destroy(disk.path()).await.unwrap();
        assert_holds(&disk.open().await, &[]).await;
    });
}

#[test]
fn destroy_refuses_an_open_database_and_waits_for_a_dropped_one() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..300, KIB).await;
        assert_fails!(Db::destroy(disk.path()).await, Error::Locked { .. });
        assert_holds(&db, &pairs(0..300, KIB)).await;
        drop(db);
        Db::destroy(disk.path()).await.unwrap();
        assert!(!disk.path().exists());
    });
}

#[test]
fn destroy_clears_remains_that_open_refuses() {
    run(async || {
        let disk = closed_database(small()).await;
        fs::remove_file(disk.path().join(MANIFEST)).unwrap();
        Db::destroy(disk.path()).await.unwrap();
        assert_holds(&disk.open().await, &[]).await;
    });
}

#[test]
fn destroy_with_uses_the_given_file_system() {
    run(async || {
        let disk = closed_database(small()).await;
        let before = dir_image(disk.path());
        let options = small().file_system(SimFs::new(0));
        let db = Db::open_with(disk.path(), options.clone()).await.unwrap();
        db.put("k", "v").await.unwrap();
        db.close().await.unwrap();
        Db::destroy_with(disk.path(), options.clone()).await.unwrap();
        let reopened = Db::open_with(disk.path(), options.create_if_missing(false)).await;
        assert_fails!(reopened, Error::NotFound { .. });
        assert_unchanged(disk.path(), &before);
    });
}

#[test]
fn databases_in_memory_are_separate() {
    run(async || {
        let (one, other) =
            (Db::open_in_memory().await.unwrap(), Db::open_in_memory().await.unwrap());
        fill(&one, 0..10, 10).await;
        one.flush().await.unwrap();
        assert_holds(&one, &pairs(0..10, 10)).await;
        assert_holds(&other, &[]).await;
    });
}
