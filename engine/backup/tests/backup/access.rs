//! No copy is more open than its source.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ebbdb::{Db, Options};
use ebbdb_backup::{Location, Retention, Target};

use crate::support::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn create(path: &Path, mode: u32) {
    fs::create_dir_all(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The files that anyone but their owner can get to and read.
fn exposed(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) if mode(path) & 0o011 != 0 => {
            entries.map(|entry| exposed(&entry.unwrap().path())).sum()
        }
        Ok(_) => 0,
        Err(_) => usize::from(mode(path) & 0o044 != 0),
    }
}

#[tokio::test]
async fn copies_are_private_just_if_their_source_is() {
    for (parent_mode, own_mode) in [(0o755, 0o700), (0o755, 0o750), (0o700, 0o755), (0o755, 0o755)]
    {
        for targets_exist in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let path = |name: &str| dir.path().join(name);
            for (name, mode) in [("", 0o755), ("parent", parent_mode), ("parent/db", own_mode)] {
                create(&path(name), mode);
            }
            let targets = ["checkpoint", "store/db", "restored", "keyspace"];
            targets.iter().filter(|_| targets_exist).for_each(|name| create(&path(name), 0o755));
            let db = Db::open_with(path("parent/db"), Options::default().retain_changes(1 << 20))
                .await
                .unwrap();
            fill(&db, 0..100, 0).await;
            db.checkpoint(path("checkpoint")).await.unwrap();
            let repository = Location::from_path(path("store")).unwrap().repository("db").unwrap();
            let continuous = start(&repository, &db).await;
            fill(&db, 0..10, 1).await;
            continuous.stop().await.unwrap();
            repository.back_up(&db).await.unwrap();
            repository.prune(Retention::default()).await.unwrap();
            repository.restore(path("restored"), Target::Latest, Options::default()).await.unwrap();
            repository
                .restore_keyspace(path("keyspace"), "", Target::Latest, Options::default())
                .await
                .unwrap();
            // Nor do they become more open when they are used.
            for name in ["checkpoint", "restored"] {
                let copy = Db::open(path(name)).await.unwrap();
                rewrite(&copy, 0..10, 2).await;
                copy.close().await.unwrap();
            }
            // The umask, or the place for temporary files, can make all private.
            let is_private =
                (parent_mode, own_mode) != (0o755, 0o755) || db.is_private().await.unwrap();
            for name in targets {
                let case = format!("{name} of {parent_mode:o} and {own_mode:o}, {targets_exist}");
                assert_eq!(exposed(&path(name)) == 0, is_private, "{case}");
                assert!(!targets_exist || mode(&path(name)) == 0o755, "{case}");
            }
        }
    }
}
