//! `bench`: the workloads of LevelDB's `db_bench`, under the same names.

use std::io::ErrorKind;
use std::ops::Range;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::ValueEnum;
use ebbdb::{Db, Durability, Options, WriteBatch};
use fastrand::Rng;
use tokio::task::JoinSet;

use crate::arguments::{
    Plan,
    Workload::{self, *},
};
use crate::session::{Session, unless};

const BATCH_PAIRS: u64 = 1000;
const LARGE_VALUE_BYTES: usize = 100_000;
/// `fillsync` and `fill100K` write this part of the pairs.
const SLOW_DIVISOR: u64 = 1000;
const HOT_DIVISOR: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    operations: u64,
    found: u64,
}

pub async fn run(session: &mut Session, plan: &Plan) -> Result<()> {
    let existed = match std::fs::read_dir(&plan.dir).map(|mut entries| entries.next().is_none()) {
        Ok(true) => true,
        Ok(false) => bail!(
            "{} is not empty, and the benchmark would overwrite a database there",
            plan.dir.display()
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        Err(error) => bail!("cannot list {}: {error}", plan.dir.display()),
    };
    let options = session.options()?;
    let mut db = Db::open_with(&plan.dir, options.clone()).await?;
    let measured =
        unless(session.interrupted.clone(), measure_all(session, plan, &options, &mut db)).await;
    let closed = db.close_within(Duration::ZERO).await;
    Db::destroy(&plan.dir).await?;
    if existed {
        std::fs::create_dir_all(&plan.dir)?;
    }
    measured.and(closed.map_err(Into::into))
}

async fn measure_all(
    session: &mut Session,
    plan: &Plan,
    options: &Options,
    db: &mut Db,
) -> Result<()> {
    for (seed, &workload) in (0..).zip(&plan.benchmarks) {
        session.show_progress("measuring", "");
        if matches!(workload, FillSeq | FillRandom | FillSync | FillBatch | Fill100K) {
            db.close_within(Duration::ZERO).await?;
            Db::destroy(&plan.dir).await?;
            *db = Db::open_with(&plan.dir, options.clone()).await?;
        }
        let start = Instant::now();
        let Tally { operations, found } = measure(db, plan, workload, seed).await?;
        let seconds = start.elapsed().as_secs_f64();
        let name =
            workload.to_possible_value().map(|name| name.get_name().to_owned()).unwrap_or_default();
        let mut line = format!(
            "{name:12} {:12.3} micros/op {:10.0} ops/s",
            seconds * 1e6 / operations.max(1) as f64,
            operations as f64 / seconds
        );
        if matches!(workload, ReadRandom | ReadMissing | ReadHot | SeekRandom) {
            line += &format!("  ({found} of {operations} found)");
        }
        session.print(line).await?;
    }
    Ok(())
}

async fn measure(db: &Db, plan: &Plan, workload: Workload, seed: u64) -> Result<Tally> {
    let (count, tasks) = match workload {
        ReadSeq | ReadReverse | Compact => (1, 1),
        FillSync | Fill100K => (plan.num.div_ceil(SLOW_DIVISOR), plan.tasks),
        _ => (plan.num, plan.tasks),
    };
    let (plan, mut running) = (Arc::new(plan.clone()), JoinSet::new());
    for task in 0..tasks {
        let share = count * task / tasks..count * (task + 1) / tasks;
        running.spawn(work(
            db.clone(),
            Arc::clone(&plan),
            workload,
            share,
            Rng::with_seed(seed << 32 | task),
        ));
    }
    running.join_all().await.into_iter().try_fold(Tally::default(), |sum, tally| {
        tally
            .map(|tally| Tally {
                operations: sum.operations + tally.operations,
                found: sum.found + tally.found,
            })
            .map_err(Into::into)
    })
}

async fn work(
    db: Db,
    plan: Arc<Plan>,
    workload: Workload,
    share: Range<u64>,
    mut rng: Rng,
) -> ebbdb::Result<Tally> {
    let mut value =
        vec![0; if workload == Fill100K { LARGE_VALUE_BYTES } else { plan.value_size as usize }];
    let (mut tally, mut batch) =
        (Tally { operations: share.end - share.start, found: 0 }, WriteBatch::new());
    for step in share.clone() {
        let number = match workload {
            FillSeq | FillBatch | DeleteSeq => step,
            ReadHot => rng.u64(..plan.num.div_ceil(HOT_DIVISOR)),
            _ => rng.u64(..plan.num),
        };
        let key = format!("{number:016}");
        match workload {
            FillSeq | FillRandom | Fill100K | Overwrite => {
                db.put(key, refill(&mut value, &mut rng)).await?
            }
            FillSync | FillBatch => {
                batch.put(key, refill(&mut value, &mut rng));
                if workload == FillSync {
                    db.write_with(std::mem::take(&mut batch), Durability::Sync).await?;
                } else if batch.len() as u64 == BATCH_PAIRS || step + 1 == share.end {
                    db.write(std::mem::take(&mut batch)).await?;
                }
            }
            DeleteSeq | DeleteRandom => db.delete(key).await?,
            ReadRandom | ReadHot => tally.found += u64::from(db.get(key).await?.is_some()),
            ReadMissing => tally.found += u64::from(db.get(key + ".").await?.is_some()),
            SeekRandom => {
                let mut cursor = db.cursor();
                cursor.seek(&key).await?;
                tally.found +=
                    u64::from(cursor.entry().is_some_and(|(found, _)| found == key.as_bytes()));
            }
            ReadSeq | ReadReverse => {
                let mut cursor = db.cursor();
                tally.operations = 0;
                while if workload == ReadSeq { cursor.next().await? } else { cursor.prev().await? }
                {
                    tally.operations += 1;
                }
            }
            Compact => db.compact_range(..).await?,
        }
    }
    Ok(tally)
}

/// Random bytes, and then the same again.
fn refill<'a>(value: &'a mut [u8], rng: &mut Rng) -> &'a [u8] {
    let half = value.len() / 2;
    rng.fill(&mut value[..half]);
    value.copy_within(..half, half);
    value
}
