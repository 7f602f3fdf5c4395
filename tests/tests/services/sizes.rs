//! Prefixes as ranges, counts and estimates.

use ebbdb::{Error, Options, Prefix, WriteBatch};
use ebbdb_tests::*;

use crate::services::support::traffic;

#[test]
fn a_prefix_is_a_range_that_can_be_paged_counted_and_deleted() {
    run(async || {
        let db = Sim::new(0).open().await;
        let keys: [&[u8]; 6] = [b"a", b"a\xff", b"a\xff\x00", b"a\xff\xff", b"b", b"\xff\xff"];
        db.write(keys.into_iter().map(|key| (key, "v")).collect()).await.unwrap();
        let prefix = || Prefix::new(b"a\xff");
        for (range, count) in [
            (prefix(), 3),
            (prefix().after(b"a\xff"), 2),
            (prefix().after(""), 3),
            (prefix().after("c"), 0),
            (prefix().before(b"a\xff\xff"), 2),
            (prefix().before("c"), 3),
            (Prefix::new(b"\xff"), 1),
            (Prefix::new(""), 6),
        ] {
            assert_eq!(db.count(range.clone()).await.unwrap(), count, "{range:?}");
        }
        db.delete_range(prefix()).await.unwrap();
        db.compact_range(prefix()).await.unwrap();
        assert_eq!(db.count(..).await.unwrap(), 3);
    });
}

#[test]
fn a_prefix_is_refused_under_a_custom_order() {
    run(async || {
        let db = Sim::new(0).open_with(small().comparator(Reverse)).await;
        let (mut batch, mut outer) = (WriteBatch::new(), WriteBatch::new());
        outer.append(batch.put("a1", "v").delete_range(Prefix::new("a")));
        assert_fails!(db.write(outer).await, Error::InvalidArgument { .. });
        assert_fails!(db.delete_range(Prefix::new("a")).await, Error::InvalidArgument { .. });
        assert_fails!(
            db.transaction().delete_range(Prefix::new("a")).await,
            Error::InvalidArgument { .. }
        );
        assert_fails!(db.estimate(Prefix::new("a")).await, Error::InvalidArgument { .. });
    });
}

#[test]
fn counting_reads_no_large_value() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..50, 50 * KIB).await;
        db.compact_range(..).await.unwrap();
        until_quiet().await;
        let counting = async {
            assert!(db.count(..).await.unwrap() == 50 && db.contains_key(key(7)).await.unwrap())
        };
        assert!(traffic(&sim, counting).await[0] < 50 * KIB);
    });
}

#[test]
fn an_estimate_is_near_in_the_memtable_and_in_tables() {
    run(async || {
        let db = Sim::new(0).open_with(Options::default()).await;
        let mut all = pairs(0..30_000, 100);
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        db.write(batch_of(&all)).await.unwrap();
        for _ in 0..2 {
            assert_eq!(db.estimate(key(10)..key(17)).await.unwrap().keys, 7);
            for (start, end) in [(0, 30_000), (5000, 20_000), (100, 2100)] {
                let found = db.estimate(key(start)..key(end)).await.unwrap();
                let ratios = [found.keys as f64, found.bytes as f64 / 115.0]
                    .map(|found| found / (end - start) as f64);
                assert!(
                    ratios.iter().all(|ratio| (0.6..1.5).contains(ratio)),
                    "{found:?} for {start}..{end}"
                );
            }
            db.flush().await.unwrap();
        }
    });
}
