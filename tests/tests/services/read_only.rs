//! Opening without writing.

use std::process::{Command, Stdio};
use std::{env, io};

use ebbdb::{Db, Error, Options, WriteBatch};
use ebbdb_tests::*;

use crate::services::support::{number, stream_of, text};

fn read_only() -> Options {
    small().read_only(true)
}

#[test]
fn it_replays_the_log_refuses_writes_and_changes_no_byte() {
    run(async || {
        let source = Disk::new();
        let db = source.open_with(without_compaction(small())).await;
        fill(&db, 0..100, 100).await;
        db.flush().await.unwrap();
        fill(&db, 100..200, 100).await;
        db.keyspace("a").await.unwrap().put("k", "v").await.unwrap();
        let disk = source.copy();
        db.close().await.unwrap();
        let before = dir_image(disk.path());

        let db = disk.open_with(read_only()).await;
        assert_holds(&db, &pairs(0..200, 100)).await;
        assert_eq!(text(&db.keyspace("a").await.unwrap(), "k").await.unwrap(), "v");
        let errors = [
            db.put("k", "v").await.err(),
            db.write(WriteBatch::new()).await.err(),
            db.compare_and_swap("k", None, Some(b"v")).await.err(),
            db.keyspace("new").await.err(),
            db.drop_keyspace("a").await.err(),
            db.ingest(stream_of(pairs(0..1, 1))).await.err(),
            db.flush().await.err(),
            db.compact_range(..).await.err(),
        ];
        assert!(errors.iter().all(|error| matches!(error, Some(Error::ReadOnly))), "{errors:?}");
        let mut watch = db.watch("");
        db.close().await.unwrap();
        assert_fails!(watch.recv().await, Error::Closed);
        assert_unchanged(disk.path(), &before);
    });
}

#[test]
fn it_creates_no_database() {
    run(async || {
        let disk = Disk::new();
        assert_fails!(disk.try_open(read_only()).await, Error::NotFound { .. });
        std::fs::create_dir(disk.path()).unwrap();
        assert_fails!(disk.try_open(read_only()).await, Error::NotFound { .. });
        assert!(dir_image(disk.path()).is_empty());
    });
}

#[cfg(unix)]
#[test]
fn it_works_on_a_read_only_directory() {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::PermissionsExt;
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..100, 100).await;
        db.close().await.unwrap();
        let chmod = |name, mode| set_permissions(name, Permissions::from_mode(mode)).unwrap();
        dir_image(disk.path()).keys().for_each(|name| chmod(disk.path().join(name), 0o444));
        chmod(disk.path().into(), 0o555);
        // Permissions do not bind root, so the file system refuses as well.
        disk.spy.set(|call, _| match call {
            Call::Open | Call::Read | Call::ReadCached | Call::Lock | Call::Other => Ok(()),
            _ => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
        });
        assert_fails!(disk.try_open(small()).await, Error::Io { .. });
        let db = disk.open_with(read_only()).await;
        assert_holds(&db, &pairs(0..100, 100)).await;
        db.close().await.unwrap();
        chmod(disk.path().into(), 0o755);
    });
}

#[test]
fn the_writer_defers_deletions_until_the_reader_has_closed() {
    run_paused(async || {
        let sim = Sim::new(0);
        let writer = sim.open().await;
        fill(&writer, 0..300, KIB).await;
        let reader = sim.open_with(read_only().max_open_files(16)).await;
        writer.delete_range(..).await.unwrap();
        writer.compact_range(..).await.unwrap();
        writer.close().await.unwrap();
        let writer = sim.open().await;
        until_quiet().await;
        assert_holds(&reader, &pairs(0..300, KIB)).await;
        assert!(!sim.files(TABLE).is_empty());

        reader.close().await.unwrap();
        writer.put("k", "v").await.unwrap();
        writer.flush().await.unwrap();
        until_quiet().await;
        assert_eq!(sim.files(TABLE).len(), 1);
    });
}

#[test]
fn destroy_is_refused_while_a_reader_is_open() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..10, 10).await;
        db.close().await.unwrap();
        let reader = sim.open_with(read_only()).await;
        let options = small().file_system(sim.fs.clone());
        assert_fails!(Db::destroy_with(Sim::PATH, options).await, Error::Locked { .. });
        assert_holds(&reader, &pairs(0..10, 10)).await;
    });
}

const WRITER_DIRECTORY: &str = "EBBDB_TEST_WRITER_DIRECTORY";
const ROWS: usize = 20;

/// Rewrites every row in each batch, until its input ends.
async fn write_generations(directory: std::ffi::OsString) {
    let db = Db::open_with(directory, small()).await.unwrap();
    let parent = std::thread::spawn(|| io::stdin().lines().count());
    for generation in (1..).take_while(|_| !parent.is_finished()) {
        let mut batch = batch_of(&rows_of(generation));
        batch.put("generation", generation.to_le_bytes());
        db.write(batch).await.unwrap();
    }
    db.close().await.unwrap();
}

fn rows_of(generation: i64) -> Vec<Pair> {
    (0..ROWS).map(|row| (key(row), value(generation as usize + row, 200))).collect()
}

#[test]
fn it_keeps_a_fixed_view_beside_a_writer_process() {
    if let Some(directory) = env::var_os(WRITER_DIRECTORY) {
        return run(async || write_generations(directory).await);
    }
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        db.write(batch_of(&rows_of(0))).await.unwrap();
        db.close().await.unwrap();
        let mut writer = Command::new(env::current_exe().unwrap())
            .args(["services::read_only::it_keeps_a_fixed_view_beside_a_writer_process", "--exact"])
            .env(WRITER_DIRECTORY, disk.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let view = async || {
            let reader = disk.open_with(read_only()).await;
            let generation = number(reader.get("generation").await.unwrap());
            (reader, generation)
        };
        let (mut latest, mut opens) = (0, 0);
        while latest < 300 || opens < 50 {
            assert!(writer.try_wait().unwrap().is_none(), "the writer has failed");
            let (reader, generation) = view().await;
            assert!(generation >= latest);
            assert_same(&collect(reader.prefix("key")).await, &rows_of(generation));
            reader.close().await.unwrap();
            (latest, opens) = (generation, opens + 1);
        }
        let (held, generation) = view().await;
        while view().await.1 < generation + 200 {
            assert!(writer.try_wait().unwrap().is_none(), "the writer has failed");
        }
        drop(writer.stdin.take());
        assert!(writer.wait().unwrap().success());
        assert_same(&collect(held.prefix("key")).await, &rows_of(generation));
        held.close().await.unwrap();
    });
}

#[test]
fn it_makes_a_checkpoint_with_what_only_the_writers_logs_hold() {
    run(async || {
        let disk = Disk::new();
        let writer = disk.open().await;
        fill(&writer, 0..200, 100).await;
        writer.flush().await.unwrap();
        writer.delete_range(key(0)..key(50)).await.unwrap();
        let last = writer.write(batch_of(&pairs(200..210, 100))).await.unwrap();

        let (reader, path) = (disk.open_with(read_only()).await, disk.root().join("copy"));
        writer.put("later", "unseen").await.unwrap();
        assert_eq!(reader.checkpoint(&path).await.unwrap(), last);
        assert_eq!(ebbdb::Db::verify(&path).await.unwrap().damage, []);
        assert_holds(&ebbdb::Db::open(&path).await.unwrap(), &pairs(50..210, 100)).await;
    });
}
