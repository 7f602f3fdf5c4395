//! A queue: put at the tail, seek to the first key, delete it. Tombstones pile up before the head.

use anyhow::{Result, ensure};

use super::{
    Job, Metric, Sample,
    drive::{Callers, Limit, Run, drive},
    rate_of,
};
use crate::{
    data,
    engines::{Start, Store},
};

/// Entries that wait in the queue, so that the head is not the key just put.
const BACKLOG: u64 = 100;

/// 12,000 rounds. An engine that runs out of time is spared the last, slowest ones.
pub async fn short<S: Store>(job: &Job) -> Result<Sample> {
    let store = open_with_backlog::<S>(job).await?;
    let run = rounds(&store, 0, Limit { steps: 12_000, time: job.time }).await?;
    store.close().await?;
    Ok(rate_of(&run))
}

/// Half as many rounds as there are pairs, in ten parts, to see whether the rate holds.
pub async fn long<S: Store>(job: &Job) -> Result<Sample> {
    let store = open_with_backlog::<S>(job).await?;
    let limit = Limit { steps: job.pairs.div_ceil(20), time: job.time / 10 };
    let mut rates = [0.0; 10];
    let mut done = 0;
    for rate in &mut rates {
        let run = rounds(&store, done, limit).await?;
        done += run.count();
        ensure!(run.count() == limit.steps, "out of time after {done} rounds");
        *rate = run.thousands_per_second();
    }
    store.close().await?;
    Ok(Sample::from([
        (Metric::Rate, 10.0 / rates.iter().map(|rate| rate.recip()).sum::<f64>()),
        (Metric::Operations, done as f64),
        (Metric::Flatness, rates[9] / rates[0]),
    ]))
}

async fn open_with_backlog<S: Store>(job: &Job) -> Result<S> {
    let store = job.open::<S>().await?;
    store.put_batch(&(0..BACKLOG).map(data::pair).collect::<Vec<_>>()).await?;
    Ok(store)
}

async fn rounds<S: Store>(store: &S, first_head: u64, limit: Limit) -> Result<Run> {
    drive(Callers::Tasks(1), limit, |mut steps| {
        let store = store.clone();
        async move {
            while let Some(step) = steps.take() {
                let head = first_head + step;
                let (key, value) = data::pair(head + BACKLOG);
                store.put(&key, &value).await?;
                let mut found = false;
                let visit = |key: &[u8], value: &[u8]| {
                    found = true;
                    data::check_pair(key, value, head).map(|()| false)
                };
                store.scan(Start::First, visit).await?;
                ensure!(found, "wrong answer: the queue is empty in round {head}");
                store.delete(&data::key(head)).await?;
            }
            Ok(steps)
        }
    })
    .await
}
