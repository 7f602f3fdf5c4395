//! Opens the stored samples of encryption, zstd and keyspaces' operators. A sample never changes.
//!
//! `EBBDB_WRITE_FIXTURE=$PWD/tests/fixtures/NAME cargo test --all-features at_rest::NAME::what` stores what
//! this code writes.

use std::path::Path;
use std::time::Duration;

use ebbdb::{Counter, Db, Error, KeyspaceOptions, Options, SimFs};
use ebbdb_tests::*;
use futures_util::stream;

const RECORDS: usize = 300;

fn base() -> Options {
    small().table_size(MIB).block_size(1024).large_value_size(1000)
}

fn large() -> Vec<u8> {
    (0..5).flat_map(record).collect()
}

/// A killed process with a table in the last level, a large value, an ingested table and a log.
async fn write_sample(options: Options) -> SimFs {
    let sim = Sim::new(0);
    let db = sim.open_with(options).await;
    db.write((0..RECORDS).map(|number| (key(number), record(number))).collect()).await.unwrap();
    db.put("large", large()).await.unwrap();
    db.compact_range(..).await.unwrap();
    let counts = db.keyspace("counts").await.unwrap();
    counts.ingest(stream::iter([Ok::<_, Error>(("k", 1i64.to_le_bytes()))])).await.unwrap();
    counts.merge("k", 2i64.to_le_bytes()).await.unwrap();
    until_quiet().await;
    let killed = sim.fs.fork(0);
    killed.remove(Path::new(Sim::PATH).join(RESERVE)).unwrap();
    db.close_within(Duration::ZERO).await.unwrap();
    killed
}

async fn check(disk: &SimFs, options: Options, feature: &str) {
    let on = |disk: &SimFs| options.clone().file_system(disk.clone());
    assert_eq!(Db::verify_with(Sim::PATH, on(disk)).await.unwrap().damage, []);
    let manifest = Db::inspect_with(Sim::manifest(), on(disk)).await.unwrap().to_string();
    assert!(manifest.contains(feature), "{manifest}");
    let repaired = disk.fork(0);
    repaired.remove(Sim::manifest()).unwrap();
    Db::repair_with(Sim::PATH, on(&repaired)).await.unwrap();

    let mut expected = Vec::from_iter((0..RECORDS).map(|number| (key(number), record(number))));
    expected.push(("large".into(), large()));
    for (disk, is_read_only) in [(disk.fork(0), true), (disk.fork(0), false), (repaired, false)] {
        let db = Db::open_with(Sim::PATH, on(&disk).read_only(is_read_only)).await.unwrap();
        assert_holds(&db, &expected).await;
        assert_eq!(
            db.keyspace("counts").await.unwrap().get("k").await.unwrap().unwrap(),
            3i64.to_le_bytes()[..]
        );
    }
}

fn sample(feature: &str) -> SimFs {
    load_fixture(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(feature))
}

macro_rules! samples {
    ($feature:literal, $options:expr) => {
        use super::*;

        #[test]
        fn the_stored_sample_opens_whole() {
            run(async || check(&sample($feature), $options, $feature).await);
        }

        #[test]
        fn what_this_code_writes_opens_the_same() {
            run_paused(async || {
                let disk = write_sample($options).await;
                check(&disk, $options, $feature).await;
                store_fixture_if_asked(&disk);
            });
        }
    };
}

mod keyspace_operators {
    samples!(
        "keyspace-operators",
        base().keyspace("counts", KeyspaceOptions::default().merge_operator(Counter))
    );
}

#[cfg(feature = "encryption")]
mod encryption {
    samples!(
        "encryption",
        base().merge_operator(Counter).encryption_key(std::array::from_fn(|at| at as u8))
    );
}

#[cfg(feature = "zstd")]
mod zstd {
    samples!("zstd", base().merge_operator(Counter).compression(ebbdb::Compression::Zstd));
}
