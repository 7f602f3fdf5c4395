//! Scans near and over many dead entries.

use ebbdb::{Db, Options, Work};
use ebbdb_tests::*;

/// How many dead entries `work` steps over.
async fn skipped_by(db: &Db, work: impl Future<Output = ()>) -> u64 {
    let before = db.stats().entries_skipped;
    work.await;
    db.stats().entries_skipped - before
}

async fn seek_over_the_dead(db: &Db) {
    let mut cursor = db.cursor();
    assert!(cursor.seek("key-").await.unwrap());
    assert_eq!(cursor.entry().unwrap().0, b"z1");
}

async fn scan_beside_tombstones(count: usize) {
    let sim = Sim::new(0);
    let db = sim.open_with(Options::default().memory_budget(1024 * MIB)).await;
    let (before, after) = (text_pairs(&[("a1", ""), ("a2", "")]), text_pairs(&[("z1", "")]));
    db.write(batch_of(&[&before[..], &after].concat())).await.unwrap();
    let hold = sim.fs.hold(Work::Compaction);
    fill(&db, 0..count, 8).await;
    db.flush().await.unwrap();
    delete_each(&db, 0..count).await;
    db.flush().await.unwrap();

    let bounded_scans = async {
        assert_both_ways(|| db.prefix("a"), &before).await;
        assert_both_ways(|| db.prefix("z"), &after).await;
    };
    assert!(skipped_by(&db, bounded_scans).await < 10);
    assert!(skipped_by(&db, seek_over_the_dead(&db)).await >= count as u64);
    assert!(drop_after(3, seek_over_the_dead(&db)).await.is_none(), "the seek did not yield");

    drop(hold);
    until_quiet().await;
    assert!(skipped_by(&db, seek_over_the_dead(&db)).await < count as u64 / 100);
}

#[test]
fn scans_stop_at_their_bounds_and_compaction_clears_tombstones_unasked() {
    run_paused(async || scan_beside_tombstones(100_000).await);
}

#[test]
#[ignore = "full size"]
fn scans_stop_at_their_bounds_beside_a_million_tombstones() {
    run_paused(async || scan_beside_tombstones(1_000_000).await);
}

#[test]
fn stepping_past_100_000_versions_of_a_key_is_a_seek() {
    run(async || {
        let comparisons = Counter::default();
        let counter = comparisons.clone();
        let order = Tapped(move || _ = counter.add());
        let options = Options::default().write_buffer_size(64 * MIB).comparator(order);
        let db = Sim::new(0).open_with(options).await;
        let expected = text_pairs(&[("a", ""), ("k", "same"), ("z", "")]);
        db.write(batch_of(&expected)).await.unwrap();
        let mut snapshots = Vec::new();
        for _ in 0..100_000 {
            snapshots.push(db.snapshot());
            db.put("k", "same").await.unwrap();
        }
        for _ in ["in the memtable", "in a table"] {
            let before = comparisons.get();
            let scans = async {
                assert_both_ways(|| db.iter(), &expected).await;
                assert_both_ways(|| snapshots[50_000].iter(), &expected).await;
            };
            let skipped = skipped_by(&db, scans).await;
            let compared = comparisons.get() - before;
            assert!(skipped < 1000 && compared < 10_000, "{skipped} steps, {compared} comparisons");
            db.flush().await.unwrap();
        }
    });
}
