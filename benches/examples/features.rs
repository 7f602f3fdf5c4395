//! Measures what the change feed and a shared memory budget cost, each beside the same
//! work without it.
//!
//! ```sh
//! cargo run --release -p ebbdb-bench --example features -- DIR [feed|tenants]
//! ```

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ebbdb::{Db, MemoryBudget, Options, WriteBatch};
use futures_util::future::try_join_all;

const ROUNDS: usize = 7;
const PAIRS: u64 = 1_000_000;
const MIB: usize = 1 << 20;

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let parent = arguments.next().context("usage: features DIR [feed|tenants]")?;
    let (scratch, part) = (tempfile::tempdir_in(parent)?, arguments.next());
    let dir = scratch.path().to_owned();
    // On a worker thread, as in a service.
    tokio::spawn(async move {
        match part.as_deref() {
            Some("feed") => feed(&dir).await,
            Some("tenants") => tenants(&dir).await,
            Some(other) => bail!("there is no part {other:?}"),
            // First, while the process's peak memory is its own.
            None => tenants(&dir).await.and(feed(&dir).await),
        }
    })
    .await?
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Puts random keys of 16 bytes with values of 100, half of which compress. Returns the seconds.
async fn fill(db: &Db, pairs: u64, tasks: u64, batch_len: u64) -> Result<f64> {
    let started = Instant::now();
    let writers = (0..tasks).map(|task| {
        let (db, mut random) = (db.clone(), fastrand::Rng::with_seed(task));
        tokio::spawn(async move {
            let mut pair = || {
                let mut value = [0; 100];
                random.fill(&mut value[..50]);
                (random.u128(..).to_be_bytes(), value)
            };
            for _ in 0..pairs / tasks / batch_len {
                if batch_len == 1 {
                    let (key, value) = pair();
                    db.put(key, value).await?;
                } else {
                    db.write((0..batch_len).map(|_| pair()).collect::<WriteBatch>()).await?;
                }
            }
            anyhow::Ok(())
        })
    });
    try_join_all(writers).await?.into_iter().collect::<Result<()>>()?;
    Ok(started.elapsed().as_secs_f64())
}

async fn catch_up(db: &Db) -> Result<f64> {
    let (started, mut operations) = (Instant::now(), 0);
    let mut feed = db.changes_since(&db.oldest_position());
    while let Some(commit) = feed.try_recv().await? {
        operations += commit.operations().map(black_box).count() as u64;
    }
    ensure!(operations == PAIRS, "the feed gave {operations} operations");
    Ok(started.elapsed().as_secs_f64())
}

async fn feed(dir: &Path) -> Result<()> {
    let path = dir.join("feed");
    for (name, tasks, batch_len) in [("1 task", 1, 1), ("64 tasks", 64, 1), ("batches", 1, 1000)] {
        let (mut plain, mut retained, mut reading) = (Vec::new(), Vec::new(), Vec::new());
        for turn in 0..2 * ROUNDS {
            // Each goes first in every other round.
            let retains = turn % 2 == turn / 2 % 2;
            let options = Options::default().retain_changes(if retains { 1 << 30 } else { 0 });
            let db = Db::open_with(&path, options).await?;
            let seconds = fill(&db, PAIRS, tasks, batch_len).await?;
            if retains {
                retained.push(seconds);
                reading.push(catch_up(&db).await?);
            } else {
                plain.push(seconds);
            }
            db.close().await?;
            Db::destroy(&path).await?;
        }
        let [plain, retained, reading] = [plain, retained, reading].map(median);
        println!(
            "{name}: {:.0} puts/s; with retention they take {:.2} times as long; \
             the feed catches up at {:.1} times their rate",
            PAIRS as f64 / plain,
            retained / plain,
            retained / reading
        );
    }
    Ok(())
}

/// Writes and scans 200 databases all at once, and then one of them alone.
async fn tenants(dir: &Path) -> Result<()> {
    const TENANTS: u64 = 200;
    const PAIRS_EACH: u64 = 40_000;
    let budget = MemoryBudget::new(256 * MIB);
    let options = Options::default().shared_memory_budget(&budget);
    let paths: Vec<PathBuf> = (0..TENANTS).map(|n| dir.join(format!("tenant-{n}"))).collect();
    let all = try_join_all(paths.iter().map(|path| Db::open_with(path, options.clone()))).await?;
    let started = Instant::now();
    try_join_all(all.iter().map(|db| fill(db, PAIRS_EACH, 1, 10))).await?;
    let rate = (TENANTS * PAIRS_EACH) as f64 / started.elapsed().as_secs_f64();
    for count in try_join_all(all.iter().map(|db| db.count(..))).await? {
        ensure!(count == PAIRS_EACH, "a database has {count} pairs");
    }
    let alone = PAIRS as f64 / fill(&all[0], PAIRS, 2, 10).await?;
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    let peak_kib: usize = peak.trim_end_matches("kB").trim().parse()?;
    println!(
        "{TENANTS} databases in 256 MiB: {rate:.0} puts/s together, {alone:.0} in one alone; \
         the process peaked at {} MiB",
        peak_kib / 1024
    );
    try_join_all(all.iter().map(Db::close)).await?;
    Ok(())
}
