//! Reading a database back and comparing it with what is expected.

use ebbdb::{Cursor, Db, Iter, Result};

use crate::Pair;

/// Everything that is left in `scan`, or the error that ends it.
pub async fn try_collect(mut scan: Iter) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    while let Some((key, value)) = scan.try_next().await? {
        pairs.push((key.to_vec(), value.to_vec()));
    }
    Ok(pairs)
}

/// Everything that is left in `scan`.
pub async fn collect(scan: Iter) -> Vec<Pair> {
    try_collect(scan).await.unwrap()
}

/// The value of `key`.
pub async fn read(db: &Db, key: impl AsRef<[u8]> + Send) -> Option<Vec<u8>> {
    db.get(key).await.unwrap().map(|value| value.to_vec())
}

/// A copy of the entry under `cursor`.
pub fn entry_of(cursor: &Cursor) -> Option<Pair> {
    cursor.entry().map(|(key, value)| (key.to_vec(), value.to_vec()))
}

/// Like `assert_eq!`, but shows only the first difference.
#[track_caller]
pub fn assert_same(found: &[Pair], expected: &[Pair]) {
    let longest = found.len().max(expected.len());
    if let Some(at) = (0..longest).find(|&at| found.get(at) != expected.get(at)) {
        panic!(
            "found {} pairs and expected {}; at {at} found {} and expected {}",
            found.len(),
            expected.len(),
            describe(found.get(at)),
            describe(expected.get(at)),
        );
    }
}

fn describe(pair: Option<&Pair>) -> String {
    let short = |bytes: &[u8]| {
        format!("\"{}\" ({} bytes)", bytes[..bytes.len().min(24)].escape_ascii(), bytes.len())
    };
    pair.map_or("nothing".into(), |(key, value)| format!("{} = {}", short(key), short(value)))
}

/// Checks two scans over the same range, the second one backwards.
pub async fn assert_both_ways(scan: impl Fn() -> Iter, expected: &[Pair]) {
    assert_same(&collect(scan()).await, expected);
    let mut backwards = collect(scan().rev()).await;
    backwards.reverse();
    assert_same(&backwards, expected);
}

/// Checks that `db` holds exactly `expected`, by scans both ways and by gets.
pub async fn assert_holds(db: &Db, expected: &[Pair]) {
    assert_both_ways(|| db.iter(), expected).await;
    for (key, value) in expected {
        let found = db.get(key).await.unwrap();
        assert!(found.as_deref() == Some(value), "wrong get of {}", key.escape_ascii());
    }
}
