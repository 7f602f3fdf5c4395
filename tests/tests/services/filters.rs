//! Compaction filters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ebbdb::{
    Append, Db, Decision, Durability, Error, Expiry, FilterEntry, Health, KeyspaceOptions, Options,
    Snapshot, Work,
};
use ebbdb_tests::*;
use parking_lot::Mutex;

use crate::services::support::{MINUTE, format_version, text, traffic};

type Verdict = Result<Decision, Box<dyn std::error::Error + Send + Sync>>;

/// Does what the value says.
fn obey(entry: &FilterEntry<'_>) -> Verdict {
    let value = entry.value()?;
    assert!(value != b"panic", "as it was told");
    match value {
        b"fail" => Err("as it was told".into()),
        _ if value.starts_with(b"drop") => Ok(Decision::Drop),
        _ => Ok(value
            .strip_prefix(b"become ")
            .map_or(Decision::Keep, |new| Decision::Replace(new.into()))),
    }
}

fn filtered() -> Options {
    small().compaction_filter(obey).merge_operator(Append).large_value_size(100)
}

#[test]
fn it_is_given_each_live_value_with_its_keyspace_key_and_deadline() {
    run(async || {
        let (seen, clock) = (Arc::new(Mutex::new(Vec::new())), ManualClock::at(MINUTE));
        let log = Arc::clone(&seen);
        let note = move |entry: &FilterEntry<'_>| -> Verdict {
            let key = format!("{}/{}", entry.keyspace(), entry.key().escape_ascii());
            log.lock().push((key, entry.value()?.to_vec(), entry.deadline()));
            Ok(Decision::Keep)
        };
        let db =
            Sim::new(0).open_with(filtered().compaction_filter(note).clock(clock.clone())).await;
        let (jobs, gone) = (db.keyspace("old").await.unwrap(), db.keyspace("gone").await.unwrap());
        db.rename_keyspace("old", "jobs").await.unwrap();
        gone.put("k", "v").await.unwrap();
        db.write(batch_of(&text_pairs(&[("deleted", "v"), ("merged", "a"), ("twice", "old")])))
            .await
            .unwrap();
        db.put_with_ttl("expired", "v", Duration::from_secs(1)).await.unwrap();
        db.flush().await.unwrap();
        db.drop_keyspace("gone").await.unwrap();
        db.delete("deleted").await.unwrap();
        db.merge("merged", "b").await.unwrap();
        db.put("twice", "new").await.unwrap();
        jobs.put_with_ttl("large", value(0, 500), MINUTE).await.unwrap();
        clock.advance(Duration::from_secs(2));
        db.compact_range(..).await.unwrap();
        let deadline = Some(SystemTime::UNIX_EPOCH + 2 * MINUTE);
        assert_eq!(
            *seen.lock(),
            [
                ("/merged".to_owned(), b"ab".to_vec(), None),
                ("/twice".to_owned(), b"new".to_vec(), None),
                ("jobs/large".to_owned(), value(0, 500), deadline),
            ]
        );
    });
}

#[test]
fn compact_range_applies_a_new_filter_to_the_last_level_and_to_cached_rows() {
    run(async || {
        let (sim, large) = (Sim::new(0), "x".repeat(200));
        let db = sim.open_with(small().large_value_size(100)).await;
        db.write(batch_of(&text_pairs(&[("a", "drop"), ("b", "become short"), ("c", "keep")])))
            .await
            .unwrap();
        db.put_with_ttl("d", format!("become {large}"), MINUTE).await.unwrap();
        db.compact_range(..).await.unwrap();
        let expiry = db.expiry("d").await.unwrap();
        db.close().await.unwrap();

        let db = sim.open_with(filtered()).await;
        for _ in 0..100 {
            assert_eq!(text(&db, "a").await.unwrap(), "drop");
        }
        db.compact_range(..).await.unwrap();
        assert_eq!(text(&db, "a").await, None);
        assert_holds(&db, &text_pairs(&[("b", "short"), ("c", "keep"), ("d", &large)])).await;
        assert!(matches!(expiry, Some(Expiry::At(_))) && db.expiry("d").await.unwrap() == expiry);
        assert_eq!(format_version(&sim), 1);
    });
}

#[test]
fn snapshots_transactions_and_scans_keep_their_moment_even_if_they_begin_during_the_compaction() {
    run_paused(async || {
        let (sim, doomed) =
            (Sim::new(0), Vec::from_iter((0..100).map(|number| (key(number), b"drop".to_vec()))));
        let db = sim.open_with(filtered().retain_changes(1 << 20)).await;
        db.write(batch_of(&doomed)).await.unwrap();
        db.flush().await.unwrap();
        let (mut feed, mut watch, early) =
            (db.changes_since(&db.position()), db.watch(""), db.snapshot());
        let (hold, handle) = (sim.fs.hold(Work::Manifest), db.clone());
        let compaction = tokio::spawn(async move { handle.compact_range(..).await });
        until_quiet().await;
        let (late, txn, scan) = (db.snapshot(), db.transaction(), db.iter());
        assert_eq!(txn.get(key(1)).await.unwrap().unwrap(), "drop");
        drop(hold);
        compaction.await.unwrap().unwrap();

        // These scans note the dead keys, which the older readers must not skip.
        for _ in 0..2 {
            assert_holds(&db, &[]).await;
        }
        assert_same(&collect(scan).await, &doomed);
        assert_both_ways(|| early.iter(), &doomed).await;
        assert_both_ways(|| late.iter(), &doomed).await;
        assert_both_ways(|| txn.iter(), &doomed).await;
        assert!(feed.try_recv().await.unwrap().is_none());
        assert!(poll_once(&mut std::pin::pin!(watch.recv())).await.is_pending());
        txn.put("other", "v").await.unwrap();
        txn.commit().await.unwrap();
    });
}

#[test]
fn a_read_only_open_sees_the_change_at_its_next_refresh() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(filtered()).await;
        db.put("k", "become new").await.unwrap();
        db.flush().await.unwrap();
        let reader = sim.open_with(small().read_only(true)).await;
        db.compact_range(..).await.unwrap();
        for _ in 0..100 {
            assert_eq!(text(&reader, "k").await.unwrap(), "become new");
        }
        reader.refresh().await.unwrap();
        assert_eq!(text(&reader, "k").await.unwrap(), "new");
    });
}

#[test]
fn one_that_fails_or_panics_costs_no_data_and_shows_in_the_health() {
    run(async || {
        for order in ["fail", "panic"] {
            let db = Sim::new(0).open_with(filtered()).await;
            db.write(batch_of(&text_pairs(&[("a", "drop"), ("b", order), ("c", "drop")])))
                .await
                .unwrap();
            let changed = db.health_changed();
            assert_fails!(db.compact_range(..).await, Error::Filter { key, reason, .. } if key == "b" && reason.contains("as it was told"));
            assert!(matches!(changed.await, Health::Degraded { cause: Error::Filter { .. }, .. }));
            assert_holds(&db, &text_pairs(&[("b", order)])).await;
            db.put("b", "fine").await.unwrap();
            db.compact_range(..).await.unwrap();
            db.resume().await.unwrap();
            assert!(matches!(db.health(), Health::Working));
            db.close().await.unwrap();
        }
    });
}

#[test]
fn a_keyspace_has_its_own_and_a_large_value_is_read_only_if_asked_for() {
    run(async || {
        let (sim, by_key) = (Sim::new(0), |entry: &FilterEntry<'_>| -> Verdict {
            Ok(if entry.key() == b"a" { Decision::Drop } else { Decision::Keep })
        });
        let db = sim
            .open_with(
                small().keyspace("jobs", KeyspaceOptions::default().compaction_filter(by_key)),
            )
            .await;
        let jobs = db.keyspace("jobs").await.unwrap();
        db.put("a", "v").await.unwrap();
        jobs.write(batch_of(&[("a".into(), "v".into()), ("b".into(), value(0, 50 * KIB))]))
            .await
            .unwrap();
        db.flush().await.unwrap();
        let [read_bytes, _] = traffic(&sim, async { jobs.compact_range(..).await.unwrap() }).await;
        assert!(read_bytes < 10 * KIB, "{read_bytes}");
        assert_eq!((db.count(..).await.unwrap(), jobs.count(..).await.unwrap()), (1, 1));
    });
}

#[test]
fn one_that_always_replaces_large_values_does_not_keep_compaction_going() {
    run_paused(async || {
        let calls = Tally::default();
        let counter = calls.clone();
        let renew = move |entry: &FilterEntry<'_>| -> Verdict {
            counter.add();
            let is_renewed =
                entry.key().last().is_some_and(|digit| digit % 4 > 0) && counter.get() < 5000;
            Ok(if is_renewed { Decision::Replace(entry.value()?.to_vec()) } else { Decision::Keep })
        };
        let db = Sim::new(0)
            .open_with(filtered().compaction_filter(renew).level0_compaction_trigger(1))
            .await;
        for round in 0..6 {
            fill(&db, round * 4..round * 4 + 8, 2000).await;
            db.flush().await.unwrap();
            until_quiet().await;
        }
        assert!((48..500).contains(&calls.get()), "{}", calls.get());
    });
}

/// What a key may read as: its last write, or what the filter makes of that. Never an older one.
struct Written {
    value: Vec<u8>,
    is_filtered: bool,
}

async fn check(db: &Db, model: &mut BTreeMap<Vec<u8>, Written>) -> (Snapshot, Vec<Pair>) {
    let snapshot = db.snapshot();
    let found = collect(snapshot.iter()).await;
    let by_key = BTreeMap::from_iter(found.clone());
    assert!(by_key.keys().all(|key| model.contains_key(key)));
    for (key, Written { value, is_filtered }) in model {
        let filtered =
            (!value.starts_with(b"drop")).then(|| value.strip_prefix(b"become ").unwrap_or(value));
        *is_filtered |= by_key.get(key) != Some(value);
        assert_eq!(
            by_key.get(key).map(Vec::as_slice),
            if *is_filtered { filtered } else { Some(&value[..]) }
        );
    }
    (snapshot, found)
}

#[test]
fn under_load_and_power_loss_a_dropped_entry_never_uncovers_an_older_one() {
    for seed in seeds(12) {
        run_paused(async move || {
            let (sim, mut rng, mut model) =
                (Sim::new(seed), fastrand::Rng::with_seed(seed), BTreeMap::new());
            let options = filtered()
                .write_buffer_size(KIB)
                .table_size(KIB)
                .block_size(128)
                .durability(Durability::Sync);
            let options = options.level0_compaction_trigger(2);
            let (mut db, mut snapshots, mut filtered_count) =
                (sim.open_with(options.clone()).await, Vec::new(), 0);
            for step in 0..1200 {
                let at = key(rng.usize(..300));
                match rng.u32(..60) {
                    0 if rng.bool() => {
                        sim.fs.power_loss();
                        snapshots.clear();
                        db = sim.open_with(options.clone()).await;
                    }
                    1 => snapshots.push(check(&db, &mut model).await),
                    2 if !snapshots.is_empty() => {
                        let (snapshot, found) = snapshots.swap_remove(rng.usize(..snapshots.len()));
                        assert_both_ways(|| snapshot.iter(), &found).await;
                    }
                    3..6 => {
                        db.delete(&at).await.unwrap();
                        model.remove(&at);
                    }
                    _ => {
                        let order = ["drop", "become ", "keep"][rng.usize(..3)];
                        let mut value = format!("{order}{step}").into_bytes();
                        value.extend(ebbdb_tests::value(step, rng.usize(..120)));
                        db.put(&at, &value).await.unwrap();
                        let old = model.insert(at, Written { value, is_filtered: false });
                        filtered_count += usize::from(old.is_some_and(|old| old.is_filtered));
                    }
                }
            }
            assert!(filtered_count > 50, "{filtered_count}");
            db.compact_range(..).await.unwrap();
            model.values_mut().for_each(|written| written.is_filtered = true);
            check(&db, &mut model).await;
        });
    }
}
