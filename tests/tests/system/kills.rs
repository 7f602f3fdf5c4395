//! `kill -9` of a writing process, again and again on one directory. `EBBDB_KILLS` sets how often.
//!
//! Each writer's batches follow from their numbers, and each stores its number. So the numbers
//! that survive say exactly what the database must hold.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use ebbdb::{Db, Durability, Options, WriteBatch};
use ebbdb_tests::model::{Model, Order};
use ebbdb_tests::*;
use fastrand::Rng;
use futures_util::future::join_all;

use crate::system::process::{Child, child_directory, tell};

const WRITERS: usize = 4;
const KEYS_PER_WRITER: usize = 150;
const DURABILITIES: [Durability; 4] =
    [Durability::Process, Durability::Sync, Durability::Process, Durability::Buffered];
const ROUND: &str = "EBBDB_TEST_ROUND";

fn options() -> Options {
    small().write_buffer_size(32 * KIB).table_size(16 * KIB)
}

fn count_key(writer: usize) -> String {
    format!("count-{writer}")
}

async fn stored_count(db: &Db, writer: usize) -> usize {
    read(db, count_key(writer))
        .await
        .map_or(0, |text| str::from_utf8(&text).unwrap().parse().unwrap())
}

fn nth_batch(writer: usize, number: usize) -> WriteBatch {
    let mut rng = Rng::with_seed((number * WRITERS + writer) as u64);
    let mut batch = WriteBatch::new();
    for _ in 0..rng.usize(1..5) {
        let at = writer * KEYS_PER_WRITER + rng.usize(..KEYS_PER_WRITER - 5);
        match rng.u8(..100) {
            0..2 => batch.delete_range(key(at)..key(at + 5)),
            2..20 => batch.delete(key(at)),
            20 => batch.put(key(at), value(number, 10 * KIB)),
            _ => batch.put(key(at), value(number, rng.usize(..300))),
        };
    }
    batch.put(count_key(writer), number.to_string());
    batch
}

/// Opens, writes for a while and closes, for ever, so that a kill can fall into any of these.
async fn write_until_killed(directory: PathBuf, round: usize) {
    let options = options().durability(DURABILITIES[round % DURABILITIES.len()]);
    let mut rng = Rng::with_seed(round as u64);
    loop {
        tell("opening");
        let db = Db::open_with(&directory, options.clone()).await.unwrap();
        tell("writing");
        let batches = rng.usize(50..500);
        let writers = (0..WRITERS).map(|writer| {
            let db = db.clone();
            tokio::spawn(async move {
                for number in (stored_count(&db, writer).await + 1..).take(batches) {
                    db.write(nth_batch(writer, number)).await.unwrap();
                    tell(&format!("{writer} {number}"));
                }
            })
        });
        join_all(writers).await.into_iter().for_each(Result::unwrap);
        tell("closing");
        db.close().await.unwrap();
    }
}

/// Runs and kills a child, and raises `acknowledged`. Returns what the child was doing.
fn run_and_kill(disk: &Disk, round: usize, acknowledged: &mut [usize]) -> String {
    let mut child = Child::spawn(&[], disk.path(), &[(ROUND, round.to_string())]);
    let mut phase = "opening".to_owned();
    child.expect(&phase);
    let micros = if round % 5 == 4 {
        fastrand::u64(..5_000)
    } else {
        phase = "writing".to_owned();
        child.expect(&phase);
        fastrand::u64(..70_000)
    };
    thread::sleep(Duration::from_micros(micros));
    assert_eq!(child.kill().signal(), Some(9), "the child ended by itself");
    while let Some(line) = child.next_line() {
        match line.split_once(' ') {
            Some((writer, number)) => {
                acknowledged[writer.parse::<usize>().unwrap()] = number.parse().unwrap();
            }
            None => phase = line,
        }
    }
    phase
}

#[test]
fn a_killed_writer_loses_no_acknowledged_write() {
    if let Some(directory) = child_directory() {
        let round = env::var(ROUND).unwrap().parse().unwrap();
        return multi_thread().block_on(write_until_killed(directory, round));
    }
    let kills = env::var("EBBDB_KILLS").map_or(40, |text| text.parse().unwrap());
    let (disk, mut model, mut counts) = (Disk::new(), Model::new(Order::Bytewise), [0; WRITERS]);
    let mut phases = BTreeMap::<String, usize>::new();
    for round in 0..kills {
        let mut acknowledged = counts;
        *phases.entry(run_and_kill(&disk, round, &mut acknowledged)).or_default() += 1;
        if !disk.path().exists() {
            continue;
        }
        // A copy is checked, so that the next child has to recover, and can be killed at it.
        let copy = disk.copy();
        current_thread().block_on(async {
            let db = copy.open_with(options()).await;
            for (writer, count) in counts.iter_mut().enumerate() {
                let (found, acknowledged) = (stored_count(&db, writer).await, acknowledged[writer]);
                let is_buffered = DURABILITIES[round % DURABILITIES.len()] == Durability::Buffered;
                let allowed = if is_buffered { *count } else { acknowledged }..=acknowledged + 1;
                assert!(allowed.contains(&found), "kill {round}: {found} is not in {allowed:?}");
                (*count + 1..=found).for_each(|number| model.apply(&nth_batch(writer, number)));
                *count = found;
            }
            assert_holds(&db, &model.pairs()).await;
            db.close_within(Duration::ZERO).await.unwrap();
        });
    }
    let (batches, files) = (counts.iter().sum::<usize>(), dir_image(disk.path()).len());
    println!("{kills} kills {phases:?}, {batches} batches, {files} files left");
    assert!(batches > kills, "the children hardly wrote");
    assert!(files < 200, "files pile up");
}
