//! Paths that are not text, and a working directory that changes.

use std::{env, fs};

use ebbdb::Db;
use ebbdb_tests::*;

#[test]
#[cfg(target_os = "linux")]
fn any_bytes_can_name_a_database_or_a_stray_file() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    run(async || {
        let disk = Disk::new();
        let names = [&b"\xff"[..], b"\xfe", "данные".as_bytes()].map(OsStr::from_bytes);
        let mut databases = Vec::new();
        for name in names {
            let dir = disk.root().join(name);
            fs::create_dir(&dir).unwrap();
            for stray in names {
                fs::write(dir.join(stray), "stray").unwrap();
                fs::write(dir.join(stray).with_extension(TABLE), "stray").unwrap();
            }
            let strays = dir_image(&dir);
            let db = Db::open(&dir).await.unwrap();
            db.put("name", name.as_bytes()).await.unwrap();
            databases.push((name, dir, strays, db));
        }
        assert_eq!(fs::read_dir(disk.root()).unwrap().count(), names.len());
        for (name, dir, strays, db) in databases {
            db.close().await.unwrap();
            let db = Db::open(&dir).await.unwrap();
            assert_eq!(read(&db, "name").await.unwrap(), name.as_bytes());
            db.close().await.unwrap();
            Db::destroy(&dir).await.unwrap();
            assert_unchanged(&dir, &strays);
        }
    });
}

#[test]
fn files_go_to_the_first_place_after_a_change_of_directory() {
    alone("faults::paths::files_go_to_the_first_place_after_a_change_of_directory", || {
        run(async || {
            let (first, second) = (Disk::new(), Disk::new());
            env::set_current_dir(first.root()).unwrap();
            let db = Db::open_with("db", small()).await.unwrap();
            env::set_current_dir(second.root()).unwrap();
            fill(&db, 0..300, KIB).await;
            db.flush().await.unwrap();
            db.close().await.unwrap();
            assert_eq!(fs::read_dir(second.root()).unwrap().count(), 0);
            assert_holds(&first.open().await, &pairs(0..300, KIB)).await;
        });
    });
}
