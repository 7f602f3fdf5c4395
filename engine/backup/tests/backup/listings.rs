//! Listings that leave objects out, and directories with more in them than ours.

use ebbdb_backup::{Error, Retention, Target};

use crate::hostile::Hostile;
use crate::restores::stored;
use crate::support::*;

#[tokio::test]
async fn whatever_a_listing_leaves_out_the_latest_is_not_old_and_a_prune_harms_nothing() {
    let (start, expected) = stored(options()).await;
    let newest = start.repository().list().await.unwrap().pop().unwrap();
    let whole_folders =
        ["db/backups", "db/chunks", "db/changes", "db/", &newest.id].map(str::to_owned);
    for unlisted in start.names("").await.into_iter().chain(whole_folders) {
        let store = start.fork();
        store.unlist(&unlisted);
        match restore(&store.repository(), Target::Latest).await {
            Ok(found) => assert!(found == expected, "{unlisted}"),
            Err(error) => assert!(matches!(error, Error::Corruption { .. }), "{unlisted}: {error}"),
        }
        let pruned = store.repository().prune(Retention::default().keep_last(2)).await;
        if unlisted.starts_with("db/backups") || unlisted.starts_with("db/chunks") {
            assert_fails!(pruned, Error::ShortListing { .. });
        }
        assert_eq!(store.names("").await, start.names("").await, "{unlisted}");
    }
}

#[tokio::test]
async fn a_stranger_is_refused_though_the_listing_shows_no_backup() {
    let store: Hostile = stored(options()).await.0;
    store.unlist("db/");
    assert_fails!(
        store.repository().back_up(&open(options()).await).await,
        Error::OtherDatabase { .. }
    );
}

#[cfg(target_os = "linux")]
mod in_a_directory {
    use std::ffi::OsStr;
    use std::fs::{self, File};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::time::SystemTime;

    use ebbdb_backup::Location;

    use super::*;

    async fn with_two_backups(path: &Path) -> (Location, Contents) {
        let (location, db) = (Location::from_path(path).unwrap(), open(options()).await);
        for round in 0..2 {
            rewrite(&db, 0..40, round).await;
            location.repository("db").unwrap().back_up(&db).await.unwrap();
        }
        (location, contents(&db).await)
    }

    #[tokio::test]
    async fn a_file_that_cannot_be_examined_fails_the_call() {
        for (folder, is_loop) in
            [("backups", true), ("backups", false), ("chunks", true), ("chunks", false)]
        {
            let dir = tempfile::tempdir().unwrap();
            let (location, expected) = with_two_backups(dir.path()).await;
            let repository = location.repository("db").unwrap();
            let paths = fs::read_dir(dir.path().join("db").join(folder))
                .unwrap()
                .map(|entry| entry.unwrap().path());
            let (path, aside) = (paths.max().unwrap(), dir.path().join("aside"));
            fs::rename(&path, &aside).unwrap();
            std::os::unix::fs::symlink(if is_loop { &path } else { Path::new("nowhere") }, &path)
                .unwrap();
            assert_fails!(
                repository.prune(Retention::default()).await,
                Error::Store { operation: "list", .. }
            );
            fs::rename(aside, path).unwrap();
            assert_restores(&repository, Target::Latest, &expected).await;
            assert_eq!(repository.verify().await.unwrap().backups, 2);
        }
    }

    #[tokio::test]
    async fn foreign_names_stay_and_old_remains_of_puts_go() {
        let dir = tempfile::tempdir().unwrap();
        let (location, expected) = with_two_backups(dir.path()).await;
        let (chunks, mut foreign) = (dir.path().join("db/chunks"), Vec::new());
        let chunk = fs::read_dir(&chunks)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .file_name()
            .into_string()
            .unwrap();
        for folder in ["", "db", "db/backups", "db/chunks", "db/index"] {
            for name in [&b"Icon\r"[..], b"\xff", b"notes#1", b"50%", b"plain"] {
                foreign.push(dir.path().join(folder).join(OsStr::from_bytes(name)));
            }
        }
        let [old, young] = [1, 2].map(|number| chunks.join(format!("{chunk}#{number}")));
        for path in foreign.iter().chain([&old]) {
            File::create(path).unwrap().set_modified(SystemTime::now() - DAY).unwrap();
        }
        File::create(&young).unwrap();
        assert_eq!(location.names().await.unwrap(), ["db"]);
        let repository = location.repository("db").unwrap();
        assert_eq!(repository.prune(Retention::default()).await.unwrap().removed.len(), 1);
        assert_restores(&repository, Target::Latest, &expected).await;
        assert!(foreign.iter().all(|path| path.exists()) && young.exists() && !old.exists());
    }
}
