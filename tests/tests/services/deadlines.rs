//! Setting, keeping and changing deadlines.

use std::time::{Duration, SystemTime};

use ebbdb::{Append, Error, Expiry, Options};
use ebbdb_tests::*;
use futures_util::stream;

use crate::services::support::{MINUTE, format_version, stored_bytes, text, traffic};

const START: Duration = Duration::from_secs(1_000_000);

fn at(minutes: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + START + minutes * MINUTE
}

fn with_clock() -> (Options, ManualClock) {
    let clock = ManualClock::at(START);
    (Options::default().clock(clock.clone()).merge_operator(Append), clock)
}

#[test]
fn a_deadline_is_set_extended_kept_and_cleared_and_an_expired_value_stays_gone() {
    run(async || {
        for len in [0, 10, 100 * KIB] {
            let (options, clock) = with_clock();
            let db = Sim::new(0).open_with(options).await;
            let expect = async |deadline| {
                assert_eq!(
                    db.get_with_deadline("k").await.unwrap(),
                    Some((value(0, len).into(), deadline))
                )
            };
            assert!(!db.set_ttl("k", Some(MINUTE)).await.unwrap());
            db.put("k", value(0, len)).await.unwrap();
            assert!(db.set_ttl("k", Some(MINUTE)).await.unwrap());
            let before = db.snapshot();
            assert!(db.set_expiry("k", at(5)).await.unwrap());
            clock.advance(2 * MINUTE);
            expect(Some(at(5))).await;
            assert!(db.set_ttl("k", None).await.unwrap());
            db.compact_range(..).await.unwrap();
            expect(None).await;
            assert_eq!(before.expiry("k").await.unwrap(), Some(Expiry::At(at(1))));

            db.set_ttl("k", Some(MINUTE)).await.unwrap();
            db.put_keeping_deadline("k", value(0, len)).await.unwrap();
            expect(Some(at(3))).await;
            clock.advance(MINUTE);
            assert!(!db.set_ttl("k", None).await.unwrap() && !db.contains_key("k").await.unwrap());
        }
    });
}

#[test]
fn a_large_value_is_neither_read_nor_rewritten_and_still_goes_when_it_expires() {
    run_paused(async || {
        let (sim, (options, clock)) = (Sim::new(0), with_clock());
        let db = sim.open_with(options.clone()).await;
        db.put_with_ttl("k", value(0, MIB), MINUTE).await.unwrap();
        let extend = async || {
            for _ in 0..100 {
                clock.advance(MINUTE / 2);
                assert!(db.set_ttl("k", Some(MINUTE)).await.unwrap());
                assert_eq!(db.count(..).await.unwrap(), 1);
            }
        };
        assert!(traffic(&sim, extend()).await[1] < 20 * KIB);
        db.flush().await.unwrap();
        let moved = traffic(&sim, async {
            extend().await;
            db.compact_range(..).await.unwrap();
            extend().await;
        });
        assert!(moved.await.iter().all(|bytes| *bytes < 100 * KIB));

        let crashed = sim.fork(0);
        assert_eq!(format_version(&crashed), 2);
        let recovered = crashed.open_with(options).await;
        assert_eq!(
            recovered.get_with_deadline("k").await.unwrap(),
            Some((value(0, MIB).into(), Some(at(151))))
        );
        assert_eq!(format_version(&crashed), 1);

        clock.advance(MINUTE);
        assert_eq!(db.get("k").await.unwrap(), None);
        db.flush().await.unwrap();
        until_quiet().await;
        assert!(stored_bytes(&sim) < 10 * KIB);
        db.close().await.unwrap();
        assert_eq!(format_version(&sim), 1);
    });
}

#[test]
fn one_new_deadline_in_an_idle_memtable_does_not_keep_other_expired_values_on_disk() {
    run_paused(async || {
        let (sim, (options, clock)) = (Sim::new(0), with_clock());
        let db = sim.open_with(options.write_buffer_size(4 * MIB)).await;
        for number in 0..100 {
            db.put_with_ttl(key(number), value(number, 20 * KIB), MINUTE).await.unwrap();
        }
        db.flush().await.unwrap();
        db.set_ttl(key(0), None).await.unwrap();
        clock.advance(MINUTE);
        db.stats();
        until_quiet().await;
        assert!(stored_bytes(&sim) < 100 * KIB);
        assert_holds(&db, &pairs(0..1, 20 * KIB)).await;
    });
}

#[test]
fn swaps_ingests_and_transactions_take_deadlines() {
    run(async || {
        let (options, clock) = with_clock();
        let db = Sim::new(0).open_with(options).await;
        let txn = db.transaction();
        txn.put_with_expiry("past", "v", at(0)).await.unwrap();
        txn.put_with_ttl("own", "1", MINUTE).await.unwrap();
        txn.put_keeping_deadline("own", "2").await.unwrap();
        assert_eq!(
            (txn.expiry("own").await.unwrap(), txn.expiry("past").await.unwrap()),
            (Some(Expiry::After(MINUTE)), None)
        );
        txn.commit().await.unwrap();

        assert!(db.compare_and_swap_with_expiry("lease", None, Some(b"a"), MINUTE).await.unwrap());
        assert!(!db.compare_and_swap_with_expiry("lease", None, Some(b"b"), MINUTE).await.unwrap());
        let rows = [("x", "v", MINUTE.into()), ("y", "v", at(2).into()), ("z", "v", Expiry::Never)];
        db.ingest_with_expiry(stream::iter(rows.map(Ok::<_, Error>))).await.unwrap();
        assert_eq!(text(&db, "own").await.unwrap(), "2");
        for count in [5, 2, 1] {
            assert_eq!(db.count(..).await.unwrap(), count);
            clock.advance(MINUTE);
        }
    });
}
