//! The runtimes that ebbdb works on, and what it does not ask of them.

use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ebbdb::{
    Commit, Cursor, Db, Durability, Error, Iter, Options, SimFs, Snapshot, Stats, WriteBatch,
};
use ebbdb_tests::*;
use futures_util::future::join_all;
use tokio::runtime::Builder;

/// Takes a database through every stage, without a timer.
async fn exercise(path: &Path, options: Options) {
    let db = Db::open_with(path, options.clone()).await.unwrap();
    let writers = (0..4).map(|id| {
        let db = db.clone();
        tokio::spawn(async move { fill(&db, id * 500..(id + 1) * 500, KIB).await })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    db.write_with(batch_of(&pairs(0..1, KIB)), Durability::Sync).await.unwrap();
    db.flush().await.unwrap();
    db.compact_range(..).await.unwrap();
    assert_holds(&db, &pairs(0..2000, KIB)).await;
    db.close().await.unwrap();

    let db = Db::open_with(path, options.clone()).await.unwrap();
    db.delete_range(key(1000)..).await.unwrap();
    drop(db);
    let db = Db::open_with(path, options).await.unwrap();
    assert_holds(&db, &pairs(0..1000, KIB)).await;
    db.close().await.unwrap();
}

async fn exercise_each_file_system() {
    exercise(Disk::new().path(), small()).await;
    exercise(Disk::new().path(), small().inline_io(false)).await;
    exercise(Path::new(Sim::PATH), small().file_system(SimFs::new(0))).await;
}

#[test]
fn works_on_both_runtime_flavours() {
    run_on_both(exercise_each_file_system);
}

#[test]
fn works_with_one_blocking_thread() {
    run_on(
        || Builder::new_current_thread().max_blocking_threads(1).build().unwrap(),
        exercise_each_file_system,
    );
    run_on(
        || Builder::new_multi_thread().worker_threads(1).max_blocking_threads(1).build().unwrap(),
        exercise_each_file_system,
    );
}

#[test]
fn works_under_paused_time_and_never_moves_the_clock() {
    run_paused(async || {
        let start = tokio::time::Instant::now();
        exercise_each_file_system().await;
        assert_eq!(start.elapsed(), Duration::ZERO);
    });
}

#[test]
fn needs_no_timer() {
    // Without the time driver, making a timer panics.
    run_on(|| Builder::new_current_thread().build().unwrap(), exercise_each_file_system);
}

#[test]
#[cfg(target_os = "linux")]
fn has_no_thread_when_idle_or_closed() {
    alone("contract::executor::has_no_thread_when_idle_or_closed", || {
        let runtime =
            || Builder::new_current_thread().max_blocking_threads(1).enable_time().build().unwrap();
        run_on(runtime, async || {
            let before = tokio::task::spawn_blocking(thread_count).await.unwrap();
            let disk = Disk::new();
            let db = disk.open().await;
            for round in 0..20 {
                fill(&db, round * 100..(round + 1) * 100, KIB).await;
                // The one thread that stands by while there is work has ended.
                until("no thread is left", || thread_count() == before).await;
            }
            fill(&db, 0..100, KIB).await;
            db.close().await.unwrap();
            assert_eq!(thread_count(), before);
        });
    });
}

#[test]
fn an_idle_database_never_wakes() {
    with_deadline(|| {
        let wakes = Tally::default();
        let counter = wakes.clone();
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(true).on_thread_unpark(move || _ = counter.add());
        builder.build().unwrap().block_on(async {
            let sim = Sim::new(0);
            let db = sim.open_with(small().durability(Durability::Buffered)).await;
            fill(&db, 0..1000, KIB).await;
            until_quiet().await;
            sim.spy.set(|call, path| panic!("{call:?} on {path:?} while idle"));
            let before = wakes.get();
            tokio::time::sleep(Duration::from_secs(24 * 3600)).await;
            // This sleep alone wakes the thread once for each level of Tokio's timer wheel.
            assert!(wakes.get() - before <= 6, "woke {} times", wakes.get() - before);
            sim.spy.clear();
            db.close().await.unwrap();
        });
    });
}

#[test]
fn opening_without_a_runtime_is_an_error() {
    fn poll<T>(future: impl Future<Output = T>) -> T {
        match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => panic!("nothing will wake this"),
        }
    }
    let disk = Disk::new();
    assert_fails!(poll(Db::open(disk.path())), Error::NoRuntime);
    assert_fails!(poll(Db::open_in_memory()), Error::NoRuntime);
    assert_fails!(poll(Db::destroy(disk.path())), Error::NoRuntime);
    assert!(!disk.path().exists());
}

#[test]
fn opening_on_a_runtime_that_is_gone_is_an_error() {
    let gone = multi_thread().handle().clone();
    run(async move || {
        let disk = Disk::new();
        assert_fails!(disk.try_open(small().runtime(gone)).await, Error::RuntimeShutDown);
        disk.open().await.close().await.unwrap();
    });
}

#[test]
fn a_runtime_that_gets_no_blocking_thread_fails_the_open() {
    with_deadline(|| {
        let (disk, runtime) = (
            Disk::new(),
            Builder::new_current_thread().thread_stack_size(usize::MAX / 4).build().unwrap(),
        );
        assert_fails!(runtime.block_on(Db::open(disk.path())), Error::Panicked { message, .. } if message.contains("thread"));
        current_thread().block_on(disk.open());
    });
}

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Db, Snapshot, Iter, Cursor, WriteBatch, Options, Commit, Stats, Error)>();
    shareable::<(
        ebbdb::Keyspace,
        ebbdb::Transaction,
        ebbdb::Watch,
        ebbdb::Change,
        ebbdb::Keys,
        SimFs,
    )>();
    shareable::<(
        ebbdb::blocking::Db,
        ebbdb::blocking::Iter,
        ebbdb::Repair,
        ebbdb::Verification,
        ebbdb::Inspection,
    )>();
};

#[test]
fn every_future_can_move_between_threads() {
    run_on(multi_thread, async || {
        let task = tokio::spawn(async {
            let disk = Disk::new();
            let db = Db::open(disk.path()).await?;
            db.put("a", "1").await?;
            db.delete("b").await?;
            db.delete_range("x".."z").await?;
            db.write(WriteBatch::new()).await?;
            db.write_with(WriteBatch::new(), Durability::Sync).await?;
            db.sync().await?;
            db.flush().await?;
            db.compact_range(..).await?;
            db.resume().await?;
            db.approximate_size("a"..).await?;
            db.iter().try_next().await?;
            let mut cursor = db.cursor();
            cursor.seek("a").await?;
            cursor.next().await?;
            cursor.prev().await?;
            cursor.seek_to_first().await?;
            cursor.seek_to_last().await?;
            let found = (db.get("a").await?, db.snapshot().get("a").await?);
            db.close().await?;
            Db::destroy(disk.path()).await?;
            Ok::<_, Error>(found)
        });
        assert_eq!(task.await.unwrap().unwrap(), (Some("1".into()), Some("1".into())));
    });
}
