//! Repairs that have nothing but the logs and tables to go by.

use std::time::Duration;

use ebbdb::{Db, Error, Options};
use ebbdb_tests::*;
use futures_util::stream;

use crate::repair::specimen::*;

#[test]
fn everything_comes_back_and_still_expires() {
    run_paused(async || {
        for closed in [true, false] {
            let (sim, expected) = build(closed).await;
            sim.fs.remove(Sim::manifest()).unwrap();
            assert_fails!(sim.try_open(options()).await, Error::Corruption { .. });
            assert_eq!(repair(&sim).await.doubts.len(), 2);
            assert_eq!(reopen(&sim).await, expected);

            let db = sim.open_with(options()).await;
            tokio::time::advance(Duration::from_secs(3601)).await;
            assert_eq!(read(&db, "leased").await, None);
        }
    });
}

#[test]
fn the_highest_sequence_number_wins_whatever_obsolete_files_are_back() {
    run(async || {
        let (sim, mut expected) = build(false).await;
        let obsolete = image(&sim);
        let db = sim.open_with(options()).await;
        // Old values get into a file with a higher number than the new one's.
        db.put(key(2), "new").await.unwrap();
        db.compact_range(..).await.unwrap();
        db.close().await.unwrap();
        expected.insert((String::new(), key(2)), b"new".to_vec());
        obsolete.iter().for_each(|(path, bytes)| sim.fs.write(path, bytes).unwrap());
        sim.fs.remove(Sim::manifest()).unwrap();

        repair(&sim).await;
        assert_eq!(reopen(&sim).await, expected);
    });
}

#[test]
fn a_key_whose_tombstone_is_gone_may_come_back_but_is_reported() {
    run(async || {
        let (sim, _) = build(true).await;
        let oldest = sim.files(TABLE).remove(0);
        let bytes = sim.fs.read(&oldest).unwrap();
        let expected = reopen(&sim).await;
        sim.fs.write(&oldest, bytes).unwrap();
        sim.fs.remove(Sim::manifest()).unwrap();

        let repair = repair(&sim).await;
        assert!(differences(&expected, &reopen(&sim).await, &repair) > 0);
    });
}

#[test]
fn ingested_tables_stay_between_older_and_newer_writes() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(options()).await;
        db.write(batch_of(&text_pairs(&[("a", "put"), ("b", "put"), ("c", "put")]))).await.unwrap();
        db.flush().await.unwrap();
        for (keys, value) in [(["b", "c"], "first"), (["c", "d"], "second")] {
            db.ingest(stream::iter(keys.map(|key| Ok::<_, Error>((key, value))))).await.unwrap();
        }
        db.put("d", "last").await.unwrap();
        let expected = contents(&db).await;
        db.close().await.unwrap();
        sim.fs.remove(Sim::manifest()).unwrap();

        repair(&sim).await;
        assert_eq!(reopen(&sim).await, expected);
    });
}

#[test]
fn an_ingest_keeps_its_place_after_writes_that_overtook_it_and_an_unfinished_one_is_left_out() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(options()).await;
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        pairs(0..300, 100).into_iter().for_each(|pair| sender.send(Ok::<_, Error>(pair)).unwrap());
        let handle = db.clone();
        let ingest = tokio::spawn(async move {
            handle.ingest(stream::poll_fn(|cx| receiver.poll_recv(cx))).await
        });
        until_quiet().await;
        // These come before the ingest, but get into a table with a higher number.
        fill(&db, 0..5, 7).await;
        db.flush().await.unwrap();
        let unfinished = sim.fork(0);
        drop(sender);
        ingest.await.unwrap().unwrap();
        db.close().await.unwrap();

        for (sim, expected) in [(sim, pairs(0..300, 100)), (unfinished, pairs(0..5, 7))] {
            sim.fs.remove(Sim::manifest()).unwrap();
            repair(&sim).await;
            assert_holds(&sim.open_with(options()).await, &expected).await;
        }
    });
}

#[test]
fn operands_need_their_operator_named() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(options()).await;
        db.merge("k", "+").await.unwrap();
        db.close_within(Duration::ZERO).await.unwrap();
        sim.fs.remove(Sim::manifest()).unwrap();
        let before = image(&sim);
        let refused =
            Db::repair_with(Sim::PATH, Options::default().file_system(sim.fs.clone())).await;
        assert_fails!(refused, Error::InvalidOption { name: "merge_operator", .. });
        assert!(image(&sim) == before);
    });
}

#[test]
fn another_comparator_is_refused_by_both_names_with_or_without_the_manifest() {
    run(async || {
        for (flushes, has_manifest) in [(true, true), (true, false), (false, false)] {
            let (sim, reverse) = (Sim::new(0), small().comparator(Reverse));
            let db = sim.open_with(reverse.clone()).await;
            fill(&db, 0..50, 10).await;
            if flushes { db.close().await } else { db.close_within(Duration::ZERO).await }.unwrap();
            if !has_manifest {
                sim.fs.remove(Sim::manifest()).unwrap();
            }
            let before = image(&sim);
            let message = Db::repair_with(Sim::PATH, on(&sim)).await.unwrap_err().to_string();
            assert!(
                message.contains("ebbdb.bytewise")
                    && message.contains(ebbdb::Comparator::name(&Reverse)),
                "{message}"
            );
            assert!(image(&sim) == before);

            Db::repair_with(Sim::PATH, reverse.clone().file_system(sim.fs.clone())).await.unwrap();
            let expected = Vec::from_iter(pairs(0..50, 10).into_iter().rev());
            assert_holds(&sim.open_with(reverse).await, &expected).await;
        }
    });
}
