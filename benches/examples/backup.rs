//! Measures a backup to a directory and a restore, each beside a plain copy of the same files with the same
//! syncs, and what a second backup sends after 1% of new data.
//!
//! ```sh
//! cargo run --release -p ebbdb-bench --example backup -- DIR
//! ```

use std::fs::{self, File};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ebbdb::{Db, Options, WriteBatch};
use ebbdb_backup::{Location, Progress, Repository, Target};

const ROUNDS: usize = 7;
const PAIRS: u64 = 5_000_000;
const BATCH: u64 = 1000;

#[tokio::main]
async fn main() -> Result<()> {
    let parent = std::env::args().nth(1).context("usage: backup DIR")?;
    let scratch = tempfile::tempdir_in(parent)?;
    // On a worker thread, as in a service.
    tokio::spawn(measure(scratch.path().to_owned())).await?
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Random keys of 16 bytes with values of 100, half of which compress. Returns once compaction is at rest.
async fn fill(db: &Db, batches: Range<u64>) -> Result<()> {
    for seed in batches {
        let (mut rng, mut batch) = (fastrand::Rng::with_seed(seed), WriteBatch::new());
        for _ in 0..BATCH {
            let mut value = [0; 100];
            rng.fill(&mut value[..50]);
            batch.put(format!("{:016x}", rng.u64(..)), value);
        }
        db.write(batch).await?;
    }
    db.flush().await?;
    while db.stats().compacting {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Copies each file and syncs it, then syncs the directory.
fn copy(files: &[PathBuf], target: &Path) -> Result<()> {
    fs::create_dir(target)?;
    for file in files {
        let copy = target.join(file.file_name().context("a file has a name")?);
        fs::copy(file, &copy)?;
        File::open(copy)?.sync_all()?;
    }
    Ok(File::open(target)?.sync_all()?)
}

async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    // So that no step pays for the deletions before it.
    rustix::fs::sync();
    let started = Instant::now();
    work.await.map(|_| started.elapsed().as_secs_f64())
}

async fn back_up(repository: &Repository, db: &Db) -> Result<Progress> {
    let mut last = Progress::default();
    let note = |progress| {
        last = progress;
        ControlFlow::Continue(())
    };
    repository.back_up_with(db, note).await?;
    Ok(last)
}

async fn measure(dir: PathBuf) -> Result<()> {
    let [live, copied, store, restored] =
        ["live", "copied", "store", "restored"].map(|name| dir.join(name));
    let db = Db::open(&live).await?;
    fill(&db, 0..PAIRS / BATCH).await?;
    let pinned = db.live_files().await?;
    let paths = pinned.files().iter().map(|file| live.join(file.name()));
    // The copy's empty log exists only in memory.
    let files = Vec::from_iter(paths.filter(|path| path.exists()));
    let bytes: u64 = pinned.files().iter().map(|file| file.size()).sum();
    println!(
        "{} files, {:.0} MB, in the page cache; medians of {ROUNDS} rounds",
        files.len(),
        bytes as f64 / 1e6
    );

    // A new handle knows no hashes.
    let repository = || Location::from_path(&store)?.repository("db");
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        times[0]
            .push(seconds(async { tokio::task::block_in_place(|| copy(&files, &copied)) }).await?);
        times[1].push(seconds(back_up(&repository()?, &db)).await?);
        times[2].push(
            seconds(async {
                Ok(repository()?.restore(&restored, Target::Latest, Options::default()).await?)
            })
            .await?,
        );
        ensure!(Db::verify(&restored).await?.entries >= PAIRS, "the restored database lacks pairs");
        [&copied, &store, &restored].into_iter().try_for_each(fs::remove_dir_all)?;
    }
    let plain = median(times[0].clone());
    for (name, times) in ["plain copy", "backup", "restore"].into_iter().zip(times) {
        let (least, most) = times
            .iter()
            .fold((f64::MAX, 0.0), |(least, most), time| (time.min(least), time.max(most)));
        let time = median(times);
        println!(
            "{name:12} {time:6.3} s ({least:.3} to {most:.3}), {:.2} times the copy",
            time / plain
        );
    }
    drop(pinned);

    let (repository, mut shares) = (repository()?, Vec::new());
    back_up(&repository, &db).await?;
    let step = PAIRS / BATCH / 100;
    for round in 0..ROUNDS as u64 {
        let first = PAIRS / BATCH + round * step;
        fill(&db, first..first + step).await?;
        let Progress { transferred_bytes, total_bytes, .. } = back_up(&repository, &db).await?;
        shares.push(100.0 * transferred_bytes as f64 / total_bytes as f64);
    }
    println!(
        "after each 1% of new pairs, a backup sent {shares:.1?} % of the bytes: median {:.1}",
        median(shares.clone())
    );
    Ok(db.close().await?)
}
