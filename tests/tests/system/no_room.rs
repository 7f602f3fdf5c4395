//! Writes that the kernel refuses for lack of room.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use ebbdb::{Db, Error, Options};
use ebbdb_tests::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::system::process::under;

/// Writes until that fails with `kind`. Then checks that reads go on, and that nothing is lost
/// once there is room again.
async fn run_out_of_room(
    path: &Path,
    options: Options,
    kind: ErrorKind,
    resume: bool,
    set_scarce: impl Fn(bool),
) {
    let db = Db::open_with(path, options.clone()).await.unwrap();
    set_scarce(true);
    let mut written = Writers::start(&db, 8, KIB).join().await;
    assert!(!written.acknowledged.is_empty());
    // Flush and compaction may have freed room on a full disk, and a put that finds some goes ahead.
    for i in 0.. {
        let (key, value) = (format!("later-{i:06}"), value(i, KIB));
        let result = db.put(&key, &value).await;
        if kind != ErrorKind::StorageFull || matches!(result, Err(Error::WritesSuspended { .. })) {
            assert_fails!(result, Error::WritesSuspended { .. });
            break;
        }
        match result {
            Ok(()) => written.acknowledged.push((key.into_bytes(), value)),
            Err(error) => written.errors.push(error),
        }
    }
    for error in &written.errors {
        assert_eq!(error.io_kind(), Some(kind), "{error:?}");
    }
    assert_holds(&db, &written.acknowledged).await;

    if resume {
        set_scarce(false);
        db.resume().await.unwrap();
        db.put("resumed", "v").await.unwrap();
        written.acknowledged.push((b"resumed".into(), b"v".into()));
        db.close().await.unwrap();
    } else {
        match db.close().await {
            Err(error) => assert_eq!(error.io_kind(), Some(kind), "{error:?}"),
            // The close's own flush can free enough of a full disk.
            Ok(()) => assert_eq!(kind, ErrorKind::StorageFull),
        }
        set_scarce(false);
    }
    let db = Db::open_with(path, options).await.unwrap();
    match resume {
        true => assert_holds(&db, &written.acknowledged).await,
        false => written.assert_survived_in(&db).await,
    }
    db.close().await.unwrap();
    Db::destroy(path).await.unwrap();
}

#[test]
fn a_limit_on_file_size_suspends_writes_and_loses_nothing() {
    under(&["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"], |directory| {
        run_on(multi_thread, async move || {
            let unlimited = getrlimit(Resource::Fsize);
            // The limit stops a log in the first case, and a compaction's table in the second.
            let cases = [(small().write_buffer_size(MIB), 100), (small().table_size(4 * MIB), 200)];
            for (options, kib) in cases {
                let limited = Rlimit { current: Some(kib * KIB as u64), ..unlimited };
                for resume in [true, false] {
                    let kind = ErrorKind::FileTooLarge;
                    run_out_of_room(&directory, options.clone(), kind, resume, |scarce| {
                        setrlimit(Resource::Fsize, if scarce { limited } else { unlimited })
                            .unwrap();
                    })
                    .await;
                }
            }
        });
    });
}

#[test]
#[ignore = "mounts a tmpfs, in a namespace of its own"]
fn a_full_tmpfs_suspends_writes_and_loses_nothing() {
    const MOUNT: &str =
        "mount -t tmpfs -o size=8m tmpfs \"$EBBDB_TEST_CHILD_DIRECTORY\" && exec \"$@\"";
    under(&["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"], |directory| {
        run_on(multi_thread, async move || {
            let (path, ballast) = (directory.join("db"), directory.join("ballast"));
            for round in 0..40 {
                let room = 400 * KIB + round * 28 * KIB;
                run_out_of_room(&path, small(), ErrorKind::StorageFull, round % 2 == 0, |scarce| {
                    fs::write(&ballast, vec![1; if scarce { 8 * MIB - room } else { 0 }]).unwrap();
                })
                .await;
            }
        });
    });
}
