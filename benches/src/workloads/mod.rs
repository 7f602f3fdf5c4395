//! One workload on one engine, in this process.

pub mod catalog;
mod drive;
mod http;
mod load;
mod queue;
mod read;
mod write;
mod ycsb;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use self::catalog::{Cores, Kind, Workload};
use crate::{
    engines::{self, Engine, Store, c_store, ebb::Ebb},
    system,
};

/// What a workload can measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Thousands of operations a second.
    Rate,
    /// Microseconds of processor time for each.
    CpuMicros,
    /// Thousands of syncs a second, of the one caller that syncs.
    SyncRate,
    /// How many operations the rate was taken over.
    Operations,
    /// The rate of the last tenth of the operations over that of the first.
    Flatness,
    /// The rate of 64 callers over that of one.
    Overlap,
    WrittenPerStored,
    DiskMib,
    PeakResidentMib,
    ReopenMs,
    /// The part of the load during which writes were held back.
    StalledShare,
    RequestP99Ms,
    PutP999Ms,
    WorstPutMs,
    WorstTimerDelayMs,
    LogSyncMs,
    QuickCloseMs,
}

pub type Sample = BTreeMap<Metric, f64>;

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

fn rate_of(run: &drive::Run) -> Sample {
    rate_of_many(run, 1.0)
}

/// For a run that did `operations` in each step.
fn rate_of_many(run: &drive::Run, operations: f64) -> Sample {
    Sample::from([
        (Metric::Rate, run.thousands_per_second() * operations),
        (Metric::Operations, run.count() as f64 * operations),
        (Metric::CpuMicros, run.cpu_micros_per_step() / operations),
    ])
}

/// A workload with its sizes and its directory, which is ready as the workload needs it.
#[derive(Debug)]
pub struct Job {
    pub workload: &'static Workload,
    pub directory: PathBuf,
    pub pairs: u64,
    pub time: Duration,
}

impl Job {
    pub fn run(&self, engine: Engine) -> Result<Sample> {
        match engine {
            Engine::Ebbdb | Engine::Encrypted => {
                Ebb::set_encrypted(engine == Engine::Encrypted);
                self.run_on::<Ebb>()
            }
            Engine::Leveldb => self.run_on::<c_store::LevelDb>(),
            Engine::Rocksdb => self.run_on::<c_store::RocksDb>(),
            #[cfg(feature = "fjall")]
            Engine::Fjall => self.run_on::<engines::fjall::Fjall>(),
            #[cfg(feature = "surrealkv")]
            Engine::Surrealkv => self.run_on::<engines::surreal::Surreal>(),
            #[cfg(feature = "lmdb")]
            Engine::Lmdb => self.run_on::<engines::lmdb::Lmdb>(),
            #[cfg(not(all(feature = "fjall", feature = "lmdb", feature = "surrealkv")))]
            _ => anyhow::bail!("built without `--features {}`", engine.id()),
        }
    }

    fn run_on<S: Store>(&self) -> Result<Sample> {
        if self.workload.cores == Cores::One {
            system::pin_to_one_core()?;
        }
        let mut runtime = match self.workload.current_thread {
            true => Builder::new_current_thread(),
            false => Builder::new_multi_thread(),
        };
        let mut sample = runtime.enable_all().build()?.block_on(async {
            match self.workload.kind {
                Kind::Load => load::load::<S>(self).await,
                Kind::Batches => load::batches::<S>(self).await,
                Kind::Put(puts) => write::put::<S>(self, puts).await,
                Kind::Latency => write::latency::<S>(self).await,
                Kind::Queue => queue::short::<S>(self).await,
                Kind::LongQueue => queue::long::<S>(self).await,
                Kind::Read(read) => read::warm::<S>(self, read).await,
                Kind::ContainerGet => read::warm::<S>(self, read::Read::Get).await,
                Kind::Http => http::serve::<S>(self).await,
                Kind::ColdGet => read::cold::<S>(self).await,
                Kind::Ycsb(mix) => ycsb::run::<S>(self, mix).await,
            }
        })?;
        sample.insert(Metric::PeakResidentMib, system::peak_resident_mib()?);
        Ok(sample)
    }

    async fn open<S: Store>(&self) -> Result<S> {
        S::open(&self.directory, engines::Durability::Process).await
    }
}
