//! Scans near and over many dead entries.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbdb::{Append, Db, Options, Work};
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

    assert!(drop_after(3, seek_over_the_dead(&db)).await.is_none(), "the seek did not yield");
    assert!(skipped_by(&db, seek_over_the_dead(&db)).await >= count as u64);

    drop(hold);
    until_quiet().await;
    // A new open knows of no dead runs.
    db.close().await.unwrap();
    let db = sim.open_with(without_compaction(Options::default())).await;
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
        let comparisons = Tally::default();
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

#[test]
fn the_head_of_a_queue_is_found_without_walking_its_trail() {
    run(async || {
        let db = Sim::new(0).open_with(Options::default()).await;
        fill(&db, 0..100, 8).await;
        let rounds = async {
            for round in 0..2000 {
                db.put(key(round + 100), "job").await.unwrap();
                assert_eq!(db.first().await.unwrap().unwrap().0, key(round));
                db.delete(key(round)).await.unwrap();
            }
        };
        let skipped = skipped_by(&db, rounds).await;
        assert!(skipped < 2000 * 20, "{skipped} steps");
    });
}

/// Scans remember runs of dead keys, so most keys here are dead and come back now and then.
#[test]
fn keys_that_come_back_among_the_dead_are_found_at_every_moment() {
    for seed in seeds(30) {
        run_paused(async move || {
            let mut rng = fastrand::Rng::with_seed(seed);
            let options = Options::default().write_buffer_size(rng.usize(32..512) * KIB);
            let sim = Sim::new(seed);
            let db = sim.open_with(options.merge_operator(Append)).await;
            // It keeps the tombstones in the tree.
            let mut moments = vec![(db.snapshot(), BTreeMap::new())];
            let mut live = BTreeMap::<Vec<u8>, Vec<u8>>::new();
            delete_each(&db, 0..600).await;
            for _ in 0..400 {
                let number = rng.usize(..600);
                let (from, to) = (key(number), key(number + 200));
                match rng.u8(..20) {
                    0..4 => {
                        db.put(&from, "put").await.unwrap();
                        live.insert(from, "put".into());
                    }
                    4 => {
                        db.merge(&from, "+").await.unwrap();
                        live.entry(from).or_default().push(b'+');
                    }
                    5 => {
                        let pairs =
                            futures_util::stream::iter([Ok::<_, ebbdb::Error>((&from, "in"))]);
                        db.ingest(pairs).await.unwrap();
                        live.insert(from, "in".into());
                    }
                    6 => {
                        db.delete_range(&from..&to).await.unwrap();
                        live.retain(|key, _| !(&from..&to).contains(&key));
                    }
                    7 => {
                        db.put_with_ttl(&from, "brief", Duration::from_secs(1)).await.unwrap();
                        live.insert(from.clone(), "brief".into());
                        moments.push((db.snapshot(), live.clone()));
                        tokio::time::advance(Duration::from_secs(2)).await;
                        live.remove(&from);
                    }
                    8 => moments.push((db.snapshot(), live.clone())),
                    _ => {
                        if let Some(dead) = rng.choice(live.keys()).cloned() {
                            db.delete(&dead).await.unwrap();
                            live.remove(&dead);
                        }
                    }
                }
                let (from, to) = (key(rng.usize(..300)), key(rng.usize(300..700)));
                let (snapshot, old) =
                    &moments[rng.usize(moments.len().saturating_sub(3)..moments.len())];
                for (scan, model) in
                    [(db.range(&from..&to), &live), (snapshot.range(&from..&to), old)]
                {
                    let expected =
                        model.range(from.clone()..to.clone()).map(|(k, v)| (k.clone(), v.clone()));
                    assert_same(&collect(scan).await, &Vec::from_iter(expected));
                }
            }
        });
    }
}
