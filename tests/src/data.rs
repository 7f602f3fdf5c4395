//! Keys, values and options that tests have in common.

use std::ops::Range;

use ebbdb::{Db, Options, WriteBatch};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The number of level-0 tables that starts a compaction by default.
pub const LEVEL0_TRIGGER: usize = 16;

/// A key and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

/// Buffers and tables so small that a little data reaches every stage of the engine.
pub fn small() -> Options {
    Options::default().write_buffer_size(64 * KIB).table_size(32 * KIB)
}

/// Options under which level 0 just grows, so that a test can look at the tables it made.
pub fn without_compaction(options: Options) -> Options {
    options
        .level0_compaction_trigger(10_000)
        .level0_slowdown_trigger(10_000)
        .level0_stop_trigger(10_000)
}

/// Keys that sort as their numbers do.
pub fn key(number: usize) -> Vec<u8> {
    format!("key-{number:08}").into_bytes()
}

/// Bytes that do not compress and depend only on `seed`.
pub fn value(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Text of about 400 bytes, which repeats more from record to record than within one.
pub fn record(number: usize) -> Vec<u8> {
    let (mut rng, mut words) =
        (fastrand::Rng::with_seed(number as u64), fastrand::Rng::with_seed(0));
    let mut line = |_| {
        let name = String::from_iter((0..24).map(|_| words.lowercase()));
        format!("{name}: {}\n", rng.u32(..1000))
    };
    String::from_iter((0..13).map(&mut line)).into_bytes()
}

/// `options` with encryption, and zstd on all levels, as far as this build has them.
pub fn with_cargo_features(options: Options) -> Options {
    #[cfg(feature = "encryption")]
    let options = options.encryption_key([7; 32]);
    #[cfg(feature = "zstd")]
    let options = options.compression(ebbdb::Compression::Zstd).zstd_on_all_levels(true);
    options
}

/// The pairs that [`fill`] writes.
pub fn pairs(numbers: Range<usize>, value_len: usize) -> Vec<Pair> {
    numbers.map(|number| (key(number), value(number, value_len))).collect()
}

/// Pairs from text.
pub fn text_pairs(pairs: &[(&str, &str)]) -> Vec<Pair> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// One batch that puts all of `pairs`.
pub fn batch_of(pairs: &[Pair]) -> WriteBatch {
    let mut batch = WriteBatch::new();
    for (key, value) in pairs {
        batch.put(key, value);
    }
    batch
}

/// Puts [`pairs`] in order, in batches of a few KiB.
pub async fn fill(db: &Db, numbers: Range<usize>, value_len: usize) {
    let mut batch = WriteBatch::new();
    for number in numbers {
        batch.put(key(number), value(number, value_len));
        if batch.byte_size() >= 4 * KIB {
            db.write(std::mem::take(&mut batch)).await.unwrap();
        }
    }
    db.write(batch).await.unwrap();
}

/// Deletes the keys one by one, so that each leaves a tombstone.
pub async fn delete_each(db: &Db, numbers: Range<usize>) {
    let mut batch = WriteBatch::new();
    for number in numbers {
        batch.delete(key(number));
        if batch.byte_size() >= 4 * KIB {
            db.write(std::mem::take(&mut batch)).await.unwrap();
        }
    }
    db.write(batch).await.unwrap();
}

/// Writes [`pairs`] as `tables` flushes whose key ranges overlap, so they must really be merged.
pub async fn fill_overlapping(db: &Db, count: usize, value_len: usize, tables: usize) {
    let all = pairs(0..count, value_len);
    for table in 0..tables {
        let share: Vec<Pair> = all.iter().skip(table).step_by(tables).cloned().collect();
        db.write(batch_of(&share)).await.unwrap();
        db.flush().await.unwrap();
    }
}

/// The number of live tables.
pub fn table_count(db: &Db) -> usize {
    db.stats().levels.iter().map(|level| level.tables).sum()
}

/// The size of the live tables.
pub fn table_bytes(db: &Db) -> u64 {
    db.stats().levels.iter().map(|level| level.bytes).sum()
}
