//! A close at each step of the scheduler, under the workload and beside other callers.

use std::cell::Cell;
use std::time::Duration;

use ebbdb::{Bytes, Db, Error, Result};
use ebbdb_tests::{assert_fails, task_count, value, with_deadline};
use futures_util::future::join_all;
use tokio::task::yield_now;

use crate::sweeps::case::case;
use crate::sweeps::client::{Client, Ending};
use crate::sweeps::state::{BESIDE, Change};
use crate::sweeps::workload::{Step, first_life};

fn assert_ok_or_closed(result: Result<()>) {
    assert!(matches!(result, Ok(()) | Err(Error::Closed)), "{result:?}");
}

/// Returns the acknowledged puts.
async fn write_beside(db: &Db, writer: usize) -> Vec<Change> {
    let mut acknowledged = Vec::new();
    for i in 0..4 {
        let (key, value) = (format!("{BESIDE}{writer}-{i}"), Bytes::from(value(i, 40)));
        let result = db.put(&key, &value).await;
        acknowledged.extend(result.is_ok().then(|| Change::Put(key.into(), value)));
        assert_ok_or_closed(result);
    }
    acknowledged
}

/// Returns whether the workload had ended before the close.
async fn close_at(step: usize, grace: Option<Duration>) -> bool {
    let mut client = Client::new();
    client.run(&[Step::Open]).await.unwrap();
    let (db, fs, ended) = (client.db().clone(), client.fs.clone(), Cell::new(false));
    let (snapshot, mut scan, transaction) = (db.snapshot(), db.iter(), db.transaction());
    transaction.put("late", "never").await.unwrap();
    let mut watch = db.watch(BESIDE);

    let workload = async {
        assert_ok_or_closed(client.run(first_life()).await);
        ended.set(true);
    };
    let beside = join_all((0..3).map(|writer| write_beside(&db, writer)));
    let close = async {
        for _ in 0..step {
            yield_now().await;
        }
        let was_over = ended.get();
        match grace {
            None => db.close().await.unwrap(),
            Some(grace) => db.close_within(grace).await.unwrap(),
        }
        assert_eq!(fs.open_files(), 0);
        (was_over, fs.operations())
    };
    let ((), beside, (was_over, operations)) = tokio::join!(workload, beside, close);

    assert_fails!(snapshot.get("count").await, Error::Closed);
    assert_fails!(scan.try_next().await, Error::Closed);
    assert_fails!(db.put("late", "never").await, Error::Closed);
    assert_fails!(transaction.commit().await, Error::Closed);
    for _ in beside.concat() {
        watch.recv().await.unwrap();
    }
    assert_fails!(watch.recv().await, Error::Closed);
    drop((snapshot, scan, watch));
    ebbdb_tests::until_quiet().await;
    assert_eq!((fs.operations(), task_count()), (operations, 0), "work went on after the close");

    // Exactly the acknowledged writes, and they are durable.
    fs.power_loss();
    client.expect(client.state().after(&beside.concat()));
    client.recover(Ending::PowerLoss).await;
    was_over
}

fn sweep(grace: Option<Duration>) {
    let is_last = |&step: &usize| case(&format!("close at step {step}"), close_at(step, grace));
    let steps = (0..).find(is_last).unwrap();
    println!("{steps} steps");
    assert!(steps > 100);
}

#[test]
fn close_at_each_step_keeps_exactly_the_acknowledged_writes() {
    with_deadline(|| sweep(None));
}

#[test]
fn close_without_grace_at_each_step_keeps_exactly_the_acknowledged_writes() {
    with_deadline(|| sweep(Some(Duration::ZERO)));
}
