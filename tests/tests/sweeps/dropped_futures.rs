//! Each public future is dropped after each number of polls, or kept and never polled again.

use std::io::ErrorKind;
use std::task::Poll;
use std::time::Duration;

use ebbdb::{Bytes, Db, Durability, Error, Fault, FileOp, Result, SimFs};
use ebbdb_tests::{Sim, assert_fails, drop_after, entry_of, poll_once, with_deadline};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::task::yield_now;

use crate::case::{case, seed};
use crate::client::{Client, Ending};
use crate::state::{Change, State, batch};
use crate::workload::{Step, WORKLOAD, Writes, first_life, key, options};

/// A disk that the workload has left by a crash, and what it holds.
fn crashed_disk() -> (SimFs, State) {
    case("the fixture", async {
        let mut client = Client::new(SimFs::new(seed()));
        client.run(&WORKLOAD[..first_life().len() + 2]).await.unwrap();
        (client.fs.clone(), client.state().clone())
    })
}

/// An open database with tables, a memtable and a cold cache.
async fn open((disk, state): &(SimFs, State)) -> Client {
    let mut client = Client::holding(disk.fork(seed()), state.clone());
    client.run(&[Step::Open, Writes::new(1).one(Durability::Process)]).await.unwrap();
    client
}

/// Runs `attempt` with 0, 1, 2... polls, until it says that its future has finished.
fn sweep(name: &str, attempt: impl AsyncFn(usize) -> bool) {
    let finishes = |&polls: &usize| case(&format!("{name}, after {polls} polls"), attempt(polls));
    println!("{name}: {} polls", (0..).find(finishes).unwrap());
}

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
        call!("write", |db| db.write(batch(&several())).await, several()),
        call!(
            "write_with",
            |db| db.write_with(batch(&several()), Durability::Sync).await,
            several()
        ),
        call!("sync", |db| db.sync().await, []),
        call!("flush", |db| db.flush().await, []),
        call!("compact_range", |db| db.compact_range(..).await, []),
        call!("approximate_size", |db| db.approximate_size(key(3)..key(9)).await, []),
        call!("gets and a scan", |db| State::read(db).await, []),
        call!("Snapshot::get", |db| get_each(db).await, []),
    ]
}

async fn get_each(db: &Db) -> Result<()> {
    let snapshot = db.snapshot();
    for number in 0..crate::workload::KEYS {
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
    db.write(batch(&later)).await.unwrap();
    let found = State::read(&db).await.unwrap();
    assert!(found == with || found == without && !finished, "{found:?}");
    assert_eq!(db.stats().queued_bytes, 0);
    client.run(&[Step::Close]).await.unwrap();
    Client::holding(client.fs, found).recover(Ending::PowerLoss).await;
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
        let disks = [("create", (SimFs::new(0), State::default())), ("recover", crashed_disk())];
        for (name, (disk, state)) in disks {
            sweep(name, async |polls| {
                let mut client = Client::holding(disk.fork(seed()), state.clone());
                let opened = drop_after(polls, Db::open_with(Sim::PATH, options(&client.fs))).await;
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
        let (disk, state) = crashed_disk();
        sweep("destroy", async |polls| {
            let fs = disk.fork(seed());
            let destroyed = drop_after(polls, Db::destroy_with(Sim::PATH, options(&fs))).await;
            let left = if polls == 0 { state.clone() } else { State::default() };
            Client::holding(fs, left).recover(Ending::Crash).await;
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

/// Makes the call with a limit on its polls and, if that was too few, again without one.
macro_rules! retried {
    ($polls:ident, $finished:ident, $call:expr) => {
        match drop_after($polls, $call).await {
            Some(output) => output,
            None => {
                $finished = false;
                $call.await
            }
        }
    };
}

#[test]
fn each_step_of_a_scan_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        for (backwards, as_stream) in [(false, false), (false, true), (true, false), (true, true)] {
            sweep(
                &format!("scan, backwards {backwards}, as a stream {as_stream}"),
                async |polls| {
                    let client = open(&disk).await;
                    let mut expected = Vec::from_iter(client.state().0.clone());
                    let (mut scan, mut finished) = (client.db().iter(), true);
                    if backwards {
                        scan = scan.rev();
                        expected.reverse();
                    }
                    for expected in expected.into_iter().map(Some).chain([None]) {
                        let found = match as_stream {
                            true => retried!(polls, finished, scan.next()).transpose(),
                            false => retried!(polls, finished, scan.try_next()),
                        };
                        assert_eq!(found.unwrap(), expected);
                    }
                    finished
                },
            );
        }
    });
}

#[test]
fn each_move_of_a_cursor_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        sweep("cursor", async |polls| {
            let client = open(&disk).await;
            let pairs = client.state().0.iter().map(|(key, value)| (key.to_vec(), value.to_vec()));
            let (pairs, mut finished) = (Vec::from_iter(pairs), true);
            let mut cursor = client.db().cursor().fill_cache(false);
            macro_rules! arrives {
                ($call:expr, $at:expr) => {
                    assert!(retried!(polls, finished, $call).unwrap());
                    assert_eq!(entry_of(&cursor).as_ref(), Some(&pairs[$at]));
                };
            }
            arrives!(cursor.seek_to_first(), 0);
            for at in 1..pairs.len() {
                arrives!(cursor.next(), at);
            }
            arrives!(cursor.seek(&pairs[pairs.len() / 2].0), pairs.len() / 2);
            arrives!(cursor.seek_to_last(), pairs.len() - 1);
            for at in (0..pairs.len() - 1).rev() {
                arrives!(cursor.prev(), at);
            }
            finished
        });
    });
}
