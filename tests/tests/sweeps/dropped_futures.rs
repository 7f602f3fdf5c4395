//! Each public future is dropped after each number of polls, or kept and never polled again.

use std::io::ErrorKind;
use std::task::Poll;
use std::time::Duration;

use ebbdb::{Bytes, Db, Durability, Error, Fault, FileOp, Result};
use ebbdb_tests::{Sim, assert_fails, drop_after, poll_once, with_deadline};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, stream};
use tokio::task::yield_now;

use crate::sweeps::case::seed;
use crate::sweeps::client::{CHECKPOINT, Client, Ending};
use crate::sweeps::polls::{crashed_disk, open, sweep};
use crate::sweeps::state::{BRIEF, Change, JOBS, State, TTL, batch};
use crate::sweeps::workload::{KEYS, Step, Writes, ingested, key};

/// Polls `future` up to `polls` times with a step after each. Returns whether it finished.
async fn advance(future: &mut LocalBoxFuture<'_, Result<()>>, polls: usize) -> bool {
    for _ in 0..polls {
        if let Poll::Ready(result) = poll_once(future).await {
            result.unwrap();
            return true;
        }
        yield_now().await;
    }
    false
}

type Call = for<'a> fn(&'a Db) -> LocalBoxFuture<'a, Result<()>>;

/// The name of a future, a function that makes it, and what it changes.
macro_rules! call {
    ($name:literal, |$db:ident| $body:expr, $changes:expr) => {{
        let call: Call = |$db| async move { $body.map(drop) }.boxed_local();
        ($name, call, Vec::<Change>::from($changes))
    }};
}

fn calls() -> Vec<(&'static str, Call, Vec<Change>)> {
    fn put(value: &'static str) -> Change {
        Change::Put(key(5), value.into())
    }
    fn pairs() -> impl Iterator<Item = (Bytes, Bytes)> {
        [(key(5), "dropped".into())].into_iter().chain(ingested())
    }
    fn several() -> Vec<Change> {
        let large = Change::Put(key(6), Bytes::from(vec![6; 5000]));
        vec![Change::DeleteRange(key(2), key(9)), put("dropped"), large]
    }
    vec![
        call!("put", |db| db.put(key(5), "dropped").await, [put("dropped")]),
        call!("delete", |db| db.delete("count").await, [Change::Delete("count".into())]),
        call!(
            "delete_range",
            |db| db.delete_range(key(0)..key(20)).await,
            [Change::DeleteRange(key(0), key(20))]
        ),
        call!("write", |db| db.write(batch(db, &several()).await?).await, several()),
        call!(
            "write_with",
            |db| db.write_with(batch(db, &several()).await?, Durability::Sync).await,
            several()
        ),
        call!("merge", |db| db.merge(key(6), "+").await, [Change::Append(key(6), "+".into())]),
        call!(
            "put_with_ttl",
            |db| db.put_with_ttl(BRIEF, "v", TTL).await,
            [Change::Put(BRIEF.into(), "v".into())]
        ),
        call!("compare_and_swap", |db| swap(db).await, [put("dropped")]),
        call!(
            "transact",
            |db| transact(db).await,
            [put("dropped"), Change::Delete("count".into())]
        ),
        call!(
            "ingest",
            |db| db.ingest(stream::iter(pairs().map(Ok))).await,
            Vec::from_iter(pairs().map(|(key, value)| Change::Put(key, value)))
        ),
        call!("keyspace", |db| db.keyspace("new").await, [Change::Put("new".into(), Bytes::new())]),
        call!("drop_keyspace", |db| db.drop_keyspace(JOBS).await, [Change::drop_jobs()]),
        call!("checkpoint", |db| db.checkpoint(CHECKPOINT).await, []),
        call!("get_many", |db| db.get_many((0..KEYS).map(key)).await, []),
        call!("first", |db| db.first().await, []),
        call!("last", |db| db.last().await, []),
        call!("sync", |db| db.sync().await, []),
        call!("flush", |db| db.flush().await, []),
        call!("compact_range", |db| db.compact_range(..).await, []),
        call!("approximate_size", |db| db.approximate_size(key(3)..key(9)).await, []),
        call!("gets and a scan", |db| State::read(db).await, []),
        call!("Snapshot::get", |db| get_each(db).await, []),
    ]
}

async fn swap(db: &Db) -> Result<bool> {
    let old = db.get(key(5)).await?;
    db.compare_and_swap(key(5), old.as_deref(), Some(b"dropped")).await
}

async fn transact(db: &Db) -> Result<()> {
    db.transact(|transaction| async move {
        transaction.get(key(12)).await?;
        transaction.last().await?;
        transaction.put(key(5), "dropped").await?;
        transaction.delete("count").await
    })
    .await
}

async fn get_each(db: &Db) -> Result<()> {
    let snapshot = db.snapshot();
    for number in 0..KEYS {
        snapshot.get(key(number)).await?;
    }
    Ok(())
}

/// The call is applied whole or not at all, never after a later write, and blocks nothing.
async fn interrupt(
    mut client: Client,
    call: Call,
    changes: &[Change],
    polls: usize,
    keep: bool,
) -> bool {
    let db = client.db().clone();
    let mut future = call(&db);
    let finished = advance(&mut future, polls).await;
    let _kept = keep.then_some(future);

    let later = [Change::Put(key(5), "later".into())];
    let (without, with) =
        (client.state().after(&later), client.state().after(changes).after(&later));
    db.write(batch(&db, &later).await.unwrap()).await.unwrap();
    let found = State::read(&db).await.unwrap();
    assert!(found == with || found == without && !finished, "{found:?}");
    assert_eq!(db.stats().queued_bytes, 0);
    client.run(&[Step::Close]).await.unwrap();
    // If there is a checkpoint, it is from before the later write or after it.
    match client.read_only(CHECKPOINT).await {
        Ok(copy) => assert!(copy == *client.state() || copy == found, "{copy:?}"),
        Err(error) => assert!(matches!(error, Error::NotFound { .. }), "{error:?}"),
    }
    client.expect(found);
    client.fs.power_loss();
    client.recover(Ending::PowerLoss).await;
    finished
}

#[test]
fn each_call_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        for (name, call, changes) in calls() {
            sweep(name, async |polls| {
                interrupt(open(&disk).await, call, &changes, polls, false).await
            });
        }
    });
}

#[test]
fn each_call_may_be_kept_and_not_polled_again() {
    with_deadline(|| {
        let disk = crashed_disk();
        for (name, call, changes) in calls() {
            sweep(name, async |polls| {
                interrupt(open(&disk).await, call, &changes, polls, true).await
            });
        }
    });
}

#[test]
fn open_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disks = [
            ("create", Client::new(), false),
            ("recover", crashed_disk(), false),
            ("read only", crashed_disk(), true),
        ];
        for (name, disk, read_only) in disks {
            sweep(name, async |polls| {
                let mut client = disk.fork(seed());
                let options = client.options().read_only(read_only);
                let opened = drop_after(polls, Db::open_with(Sim::PATH, options)).await;
                let finished = opened.map(Result::unwrap).is_some();
                client.recover(Ending::Crash).await;
                client.prove_sound().await;
                finished
            });
        }
    });
}

#[test]
fn destroy_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        sweep("destroy", async |polls| {
            let mut client = disk.fork(seed());
            let destroyed = drop_after(polls, Db::destroy_with(Sim::PATH, client.options())).await;
            if polls > 0 {
                client.expect(State::default());
            }
            client.recover(Ending::Crash).await;
            destroyed.map(Result::unwrap).is_some()
        });
    });
}

#[test]
fn close_may_be_dropped_at_each_poll() {
    let closes = [
        call!("close", |db| db.close().await, []),
        call!("close_within", |db| db.close_within(Duration::from_secs(1)).await, []),
        call!("closed", |db| Ok::<_, Error>((db.close(), db.closed().await)), []),
    ];
    with_deadline(|| {
        let disk = crashed_disk();
        for (name, call, _) in closes {
            sweep(name, async |polls| {
                let mut client = open(&disk).await;
                let db = client.db.take().unwrap();
                let finished = advance(&mut call(&db), polls + 1).await;
                assert_fails!(db.get("count").await, Error::Closed);
                // The old handle lives, so only the dropped close can free the directory.
                client.recover(Ending::Crash).await;
                db.close().await.unwrap();
                finished
            });
        }
    });
}

#[test]
fn resume_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        sweep("resume", async |polls| {
            let mut client = open(&disk).await;
            client.fs.inject(Fault::error(ErrorKind::StorageFull).on(FileOp::Write).nth(1));
            client.run(&[Writes::new(2).one(Durability::Sync)]).await.unwrap_err();
            let resumed = drop_after(polls, client.db().resume()).await;
            client.db().resume().await.unwrap();
            client.in_doubt = None;
            client.prove_sound().await;
            resumed.map(Result::unwrap).is_some()
        });
    });
}
