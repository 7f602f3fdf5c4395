//! Moves a LevelDB directory into a new database: by ebbdb's import, or with LevelDB alone.

use std::{path::Path, sync::mpsc, thread, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;

use crate::{
    data::Pair,
    engines::{Durability, Engine, Start, Store, c_store::LevelDb},
    system,
};

const BATCH_PAIRS: usize = 1000;

pub fn run(source: &Path, target: &Path, engine: Engine) -> Result<()> {
    ensure!(!target.exists(), "{} exists", target.display());
    system::fill_page_cache(source)?;
    system::sync_file_system(source)?;
    let (runtime, began) = (tokio::runtime::Runtime::new()?, Instant::now());
    let pairs = match engine {
        Engine::Ebbdb => runtime.block_on(ebbdb_leveldb::import(source, target))?.pairs,
        Engine::Leveldb => runtime.block_on(copy(source, target))?,
        _ => bail!("only ebbdb and leveldb can do this"),
    };
    let (seconds, peak) = (began.elapsed().as_secs_f64(), system::peak_resident_mib()?);
    println!("{pairs} pairs in {seconds:.1} s, with {peak:.0} MiB resident at most");
    Ok(system::remove_directory(target)?)
}

/// One thread reads while another writes in batches. Unlike the import, it syncs no last log.
async fn copy(source: &Path, target: &Path) -> Result<u64> {
    let source = LevelDb::open(source, Durability::Process).await?;
    let target = LevelDb::open(target, Durability::Process).await?;
    let (sender, batches) = mpsc::sync_channel(16);
    let reader = thread::spawn(move || {
        let mut batch = Vec::<Pair>::new();
        let visit = |key: &[u8], value: &[u8]| {
            batch.push((key.try_into()?, value.try_into()?));
            if batch.len() == BATCH_PAIRS {
                sender.send(std::mem::take(&mut batch))?;
            }
            Ok(true)
        };
        source.scan(Start::First, visit).now_or_never().context("LevelDB blocks")??;
        anyhow::Ok(sender.send(batch)?)
    });
    let mut pairs = 0;
    for batch in batches {
        target.put_batch(&batch).await?;
        pairs += batch.len() as u64;
    }
    reader.join().ok().context("the reader panicked")??;
    target.close().await.map(|()| pairs)
}
