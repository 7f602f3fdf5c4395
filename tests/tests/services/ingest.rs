//! Bulk ingest.

use ebbdb::{Error, Fault, Work};
use ebbdb_tests::*;
use futures_util::{StreamExt, stream};

use crate::services::support::{stored_bytes, stream_of, text};

#[test]
fn it_is_one_durable_commit_that_bypasses_the_log() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put(key(0), "replaced").await.unwrap();
        db.delete_range(key(1)..).await.unwrap();
        let (before, logged) = (db.snapshot(), db.stats().log_bytes_written);
        let mut expected = [pairs(0..2000, 200), pairs(2000..2004, 16 * KIB)].concat();
        let commit = db.ingest(stream_of(expected.clone())).await.unwrap();
        assert!(commit > before.commit());
        assert_eq!(db.snapshot().commit(), commit);
        assert!(db.stats().log_bytes_written - logged < KIB as u64);
        assert_eq!(collect(before.iter()).await, [(key(0), b"replaced".into())]);

        let lost = sim.fork(1);
        lost.fs.power_loss();
        assert_holds(&lost.open().await, &expected).await;

        db.put(key(0), "newer").await.unwrap();
        expected[0].1 = b"newer".into();
        assert_holds(&sim.fork(2).open().await, &expected).await;
        db.compact_range(..).await.unwrap();
        assert_holds(&db, &expected).await;
    });
}

#[test]
fn unsorted_or_failing_input_applies_nothing_and_leaves_no_file() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        for last in [0, 499] {
            let input = [pairs(0..500, 200), pairs(last..last + 1, 1)].concat();
            assert_fails!(db.ingest(stream_of(input)).await, Error::InvalidArgument { .. });
        }
        let failing = stream_of(pairs(0..500, 200)).chain(stream::iter([Err(Error::Lagged)]));
        assert_fails!(db.ingest(failing).await, Error::Lagged);
        db.ingest(stream_of(Vec::new())).await.unwrap();
        until_quiet().await;
        assert_holds(&db, &[]).await;
        assert_eq!(stored_bytes(&sim), 0);
    });
}

#[test]
fn it_follows_the_comparator_and_keeps_to_its_keyspace() {
    run(async || {
        let db = Sim::new(0).open_with(small().comparator(Reverse)).await;
        let (a, mut input) =
            (db.keyspace("a").await.unwrap(), text_pairs(&[("", "v"), ("k", "v")]));
        assert_fails!(a.ingest(stream_of(input.clone())).await, Error::InvalidArgument { .. });
        input.reverse();
        a.ingest(stream_of(input.clone())).await.unwrap();
        assert_both_ways(|| a.iter(), &input).await;
        assert_holds(&db, &[]).await;
    });
}

#[test]
fn writes_go_on_beside_it_and_a_drop_of_its_keyspace_fails_it() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let (a, hold) = (db.keyspace("a").await.unwrap(), sim.fs.hold(Work::Ingest));
        let meanwhile = async {
            hold.reached().await;
            db.put("k", "v").await.unwrap();
            db.drop_keyspace("a").await.unwrap();
            hold.release();
        };
        let (ingested, ()) = tokio::join!(a.ingest(stream_of(pairs(0..500, 200))), meanwhile);
        assert_fails!(ingested, Error::KeyspaceDropped { .. });
        until_quiet().await;
        assert!(stored_bytes(&sim) < KIB);
        assert_eq!(text(&db, "k").await.unwrap(), "v");
    });
}

#[test]
fn a_power_loss_at_any_step_leaves_all_of_it_or_none() {
    run_paused(async || {
        let (old, new) = (pairs(0..1, 1), pairs(0..200, 200));
        for step in 1.. {
            let sim = Sim::new(step);
            let db = sim.open().await;
            db.write(batch_of(&old)).await.unwrap();
            db.sync().await.unwrap();
            sim.fs.inject(Fault::power_loss().nth(step));
            let ingested = db.ingest(stream_of(new.clone())).await;
            if sim.fs.faults_fired() == 0 {
                assert!(ingested.is_ok() && step > 10);
                break;
            }
            db.close().await.ok();
            let found = collect(sim.open().await.iter()).await;
            match ingested {
                Ok(_) => assert_same(&found, &new),
                Err(error) if error.outcome_unknown() => assert!(found == old || found == new),
                Err(_) => assert_same(&found, &old),
            }
        }
    });
}
