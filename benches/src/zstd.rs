//! Compares zstd in ebbdb and in RocksDB on real data: the disk after a full compaction, and gets.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use ebbdb::{Compression, Db, Options};

use crate::engines::{Store, c_store::RocksDb, ebb::Ebb};

const ROUNDS: usize = 7;
const DICTIONARY_BYTES: i32 = 16 << 10;
const ENGINES: [&str; 4] =
    ["ebbdb, LZ4", "ebbdb, zstd", "RocksDB, zstd", "RocksDB, zstd with dictionaries"];

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

pub fn run(sources: &[PathBuf], scratch: &Path) -> Result<()> {
    ensure!(!scratch.exists(), "{} exists", scratch.display());
    let runtime = tokio::runtime::Runtime::new()?;
    println!(
        "| data | pairs | engine | tables and values, bytes | first gets, k/s | cached gets, k/s |"
    );
    println!("|---|---:|---|---:|---:|---:|");
    for source in sources {
        fs::create_dir_all(scratch)?;
        let compared = runtime.block_on(runtime.spawn(compare(source.clone(), scratch.to_owned())));
        fs::remove_dir_all(scratch)?;
        compared?.with_context(|| source.display().to_string())?;
    }
    Ok(())
}

/// A directory is LevelDB's. A file is a package index, whose first lines become the keys.
async fn read(source: &Path, scratch: &Path) -> Result<Pairs> {
    let mut pairs = BTreeMap::new();
    if source.is_dir() {
        let imported = scratch.join("imported");
        ebbdb_leveldb::import(source, &imported).await?;
        let db = Db::open(&imported).await?;
        let mut all = db.iter();
        while let Some((key, value)) = all.try_next().await? {
            pairs.insert(key.to_vec(), value.to_vec());
        }
        db.close().await?;
    } else {
        for package in fs::read_to_string(source)?.split_terminator("\n\n") {
            let name = package.lines().next().and_then(|line| line.strip_prefix("Package: "));
            pairs.insert(name.context("a record names no package")?.into(), package.into());
        }
    }
    // In an order that has nothing to do with the keys'.
    let mut pairs = Vec::from_iter(pairs.into_iter().zip(1u64..));
    pairs.sort_by_key(|(_, rank)| rank.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    Ok(pairs.into_iter().map(|(pair, _)| pair).collect())
}

async fn compare(source: PathBuf, scratch: PathBuf) -> Result<()> {
    let (pairs, mut rates) = (read(&source, &scratch).await?, ENGINES.map(|_| Vec::new()));
    // The first round loads.
    for round in 0..=ROUNDS {
        for (engine, name) in ENGINES.into_iter().enumerate() {
            let directory = scratch.join(name);
            if let Some(&compression) = [Compression::Lz4, Compression::Zstd].get(engine) {
                let store =
                    Ebb(Db::open_with(directory, Options::default().compression(compression))
                        .await?);
                if round == 0 {
                    load(&store, &pairs).await?;
                    store.0.compact_range(..).await?;
                }
                rates[engine].push(measure_gets(store, &pairs).await?);
            } else {
                let store = RocksDb::open_with_zstd(
                    &directory,
                    if engine == 2 { 0 } else { DICTIONARY_BYTES },
                )?;
                if round == 0 {
                    load(&store, &pairs).await?;
                    store.compact_all();
                }
                rates[engine].push(measure_gets(store, &pairs).await?);
            }
        }
    }
    for (name, mut rates) in ENGINES.into_iter().zip(rates) {
        let [first, cached] = [0, 1].map(|pass| {
            rates[1..].sort_by(|a, b| a[pass].total_cmp(&b[pass]));
            rates[1 + ROUNDS / 2][pass] / 1e3
        });
        let (data, bytes) =
            (source.file_name().unwrap_or_default().display(), data_bytes(&scratch.join(name))?);
        println!("| {data} | {} | {name} | {bytes} | {first:.0} | {cached:.0} |", pairs.len());
    }
    Ok(())
}

async fn load(store: &impl Store, pairs: &Pairs) -> Result<()> {
    for (key, value) in pairs {
        store.put(key, value).await?;
    }
    Ok(())
}

/// Gets every key twice, and closes the store. Gives the rate of each pass.
async fn measure_gets(store: impl Store, pairs: &Pairs) -> Result<[f64; 2]> {
    let mut rates = [0.0; 2];
    for rate in &mut rates {
        let began = Instant::now();
        for (key, value) in pairs {
            store
                .get(key, |found: Option<&[u8]>| {
                    ensure!(found == Some(value), "a get is wrong");
                    Ok(())
                })
                .await?;
        }
        *rate = pairs.len() as f64 / began.elapsed().as_secs_f64();
    }
    store.close().await.map(|()| rates)
}

fn data_bytes(directory: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|kind| ["ebt", "ebv", "sst"].iter().any(|data| kind == *data))
        {
            bytes += path.metadata()?.len();
        }
    }
    Ok(bytes)
}
