//! Damaged and missing files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbdb::{Compression, Db, Durability, Error, Options, Result};
use ebbdb_tests::*;

const COUNT: usize = 200;

async fn with_one_table(compression: Compression) -> (Disk, PathBuf) {
    let disk = Disk::new();
    let db = disk.open_with(Options::default().compression(compression)).await;
    fill(&db, 0..COUNT, 100).await;
    db.close().await.unwrap();
    let [table] = files(disk.path(), TABLE).try_into().unwrap();
    (disk, table)
}

/// A crashed database whose log holds three synced writes.
async fn with_one_log() -> (Disk, PathBuf) {
    let live = Disk::new();
    let db = live.open_with(small().durability(Durability::Sync)).await;
    for (key, value) in pairs(0..3, 100) {
        db.put(key, value).await.unwrap();
    }
    let disk = live.copy();
    let (log, _) = locate(disk.path(), &value(0, 100));
    (disk, log)
}

/// Opens and reads everything. Whatever is returned before an error must be right.
async fn read_all(disk: &Disk, count: usize) -> Result<()> {
    let db = disk.try_open(small()).await?;
    let result = read_each(&db, count).await;
    _ = db.close().await;
    result
}

async fn read_each(db: &Db, count: usize) -> Result<()> {
    for (key, value) in pairs(0..count, 100) {
        assert_eq!(db.get(key).await?.as_deref(), Some(&value[..]));
    }
    assert_same(&try_collect(db.iter()).await?, &pairs(0..count, 100));
    Ok(())
}

async fn assert_corrupt(disk: &Disk, count: usize, path: &Path) -> u64 {
    let error = read_all(disk, count).await.expect_err("the damage went unnoticed");
    assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
    match error {
        Error::Corruption { file, offset, .. } if file == path => offset,
        other => panic!("expected corruption of {path:?}, got {other:?}"),
    }
}

#[test]
fn a_damaged_block_is_reported_with_its_file_and_offset() {
    run(async || {
        for compression in [Compression::None, Compression::Lz4] {
            let (disk, table) = with_one_table(compression).await;
            let (_, at) = locate(disk.path(), &value(150, 100)[40..60]);
            flip_bit(&table, at);
            let offset = assert_corrupt(&disk, COUNT, &table).await as usize;
            assert!((at - 8 * KIB..=at).contains(&offset), "{offset} for damage at {at}");

            let db = disk.open().await;
            assert_fails!(try_collect(db.iter()).await, Error::Corruption { .. });
            assert_fails!(try_collect(db.iter().rev()).await, Error::Corruption { .. });
            assert_fails!(db.cursor().seek(key(150)).await, Error::Corruption { .. });
            assert_eq!(read(&db, key(0)).await, Some(value(0, 100)));
        }
    });
}

#[test]
fn damage_to_a_tables_index_filter_or_footer_is_reported() {
    run(async || {
        for from_end in [1, 10, 30, 70, 120, 200, 300] {
            let (disk, table) = with_one_table(Compression::Lz4).await;
            flip_bit(&table, fs::metadata(&table).unwrap().len() as usize - from_end);
            assert_corrupt(&disk, COUNT, &table).await;
        }
    });
}

#[test]
fn a_missing_or_emptied_table_is_reported() {
    run(async || {
        let (disk, table) = with_one_table(Compression::Lz4).await;
        fs::write(&table, "").unwrap();
        assert_corrupt(&disk, COUNT, &table).await;
        fs::remove_file(&table).unwrap();
        assert_corrupt(&disk, COUNT, &table).await;
    });
}

#[test]
fn a_missing_or_emptied_log_is_reported() {
    run(async || {
        let (disk, log) = with_one_log().await;
        edit(&log, |bytes| bytes.fill(0));
        assert_corrupt(&disk, 3, &log).await;
        fs::write(&log, "").unwrap();
        assert_corrupt(&disk, 3, &log).await;
        fs::remove_file(&log).unwrap();
        assert_corrupt(&disk, 3, &log).await;
    });
}

#[test]
fn damage_to_a_log_before_an_attested_sync_is_reported() {
    run(async || {
        let (disk, log) = with_one_log().await;
        let (_, at) = locate(disk.path(), &value(1, 100));
        flip_bit(&log, at);
        let offset = assert_corrupt(&disk, 3, &log).await as usize;
        assert!((at - 100..=at).contains(&offset), "{offset} for damage at {at}");
    });
}

#[test]
fn damage_to_the_manifest_is_reported() {
    run(async || {
        let (original, _) = with_one_table(Compression::Lz4).await;
        let len = written_len(&original.path().join(MANIFEST));
        for at in [0, 9, 13, 21, 25, len / 2, len - 1] {
            println!("byte {at} of {len}");
            let disk = original.copy();
            let manifest = disk.path().join(MANIFEST);
            flip_bit(&manifest, at);
            assert_corrupt(&disk, COUNT, &manifest).await;
        }
    });
}

#[test]
fn after_a_clean_close_damage_to_the_last_write_is_no_torn_tail() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        for (key, value) in pairs(0..3, 100) {
            db.put(key, value).await.unwrap();
        }
        db.close_within(Duration::ZERO).await.unwrap();
        let (file, at) = locate(disk.path(), &value(2, 100));
        flip_bit(&file, at);
        assert_corrupt(&disk, 3, &file).await;
    });
}

#[test]
fn after_a_crash_a_damaged_tail_is_dropped_counted_and_warned_of() {
    alone(
        "contract::damage::after_a_crash_a_damaged_tail_is_dropped_counted_and_warned_of",
        || {
            run(async || {
                let tracer = Tracer::install();
                let warned = || tracer.traced().events.iter().any(|e| e.0 == tracing::Level::WARN);
                let (disk, log) = with_one_log().await;
                let intact = disk.copy();
                assert_eq!(intact.open().await.stats().dropped_tail_bytes, 0);
                assert!(!warned());

                flip_bit(&log, locate(disk.path(), &value(2, 100)).1);
                let db = disk.open().await;
                assert_holds(&db, &pairs(0..2, 100)).await;
                assert!((100..KIB as u64).contains(&db.stats().dropped_tail_bytes));
                assert!(warned());
            });
        },
    );
}
