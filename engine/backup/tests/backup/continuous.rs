//! Continuous backups.

use std::time::SystemTime;

use ebbdb::{Db, Durability, Fault, FileOp, SimFs, WriteBatch};
use ebbdb_backup::{ContinuousOptions, Error, Retention, Target};
use tokio::time::advance;

use crate::hostile::{Hostile, Trouble};
use crate::support::*;

async fn write_anything(db: &Db, rng: &mut fastrand::Rng) {
    let names = db.keyspaces().await.unwrap();
    let (key, name) = ([rng.u8(..20)], format!("space {}", rng.u8(..3)));
    match (rng.u8(..12), names.contains(&name)) {
        (0, true) => _ = db.drop_keyspace(&name).await.unwrap(),
        (0..3, false) => _ = db.keyspace(&name).await.unwrap(),
        (1..3, true) => db.keyspace(&name).await.unwrap().put(key, &name).await.unwrap(),
        (3, false) if !names.is_empty() => db.rename_keyspace(&names[0], &name).await.unwrap(),
        (4, _) => db.delete(key).await.unwrap(),
        (5, _) => db.delete_range(key..[20]).await.unwrap(),
        (6, _) => db.merge("count", 1i64.to_le_bytes()).await.unwrap(),
        (7, _) => db.put(key, vec![rng.u8(..); 20_000]).await.unwrap(),
        (8, _) => db.put_with_ttl(key, "lasting", 1_000_000 * SECOND).await.unwrap(),
        _ => {
            _ = db.write(WriteBatch::from_iter([(key, "a"), ([rng.u8(..20)], "b")])).await.unwrap()
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_reaches_every_commit_across_restarts_and_backups() {
    for seed in 0..3 {
        println!("seed {seed}");
        let (mut rng, options) =
            (fastrand::Rng::with_seed(seed), options().retain_changes(1 << 30));
        let (repository, mut states) = (Hostile::default().repository(), Vec::new());
        let mut backups = 1;
        for _ in 0..3 {
            let db = open(options.clone()).await;
            let continuous = start(&repository, &db).await;
            for _ in 0..20 {
                write_anything(&db, &mut rng).await;
                states.push((db.position(), contents(&db).await));
                match rng.u8(..20) {
                    0 => backups += repository.back_up(&db).await.map(|_| 1).unwrap(),
                    1..5 => tokio::time::sleep(SECOND).await,
                    _ => {}
                }
            }
            // The next run must send what this one has not.
            drop(continuous);
            db.close().await.unwrap();
        }
        let db = open(options).await;
        assert_eq!(start(&repository, &db).await.stop().await.unwrap(), db.position());
        let listed = repository.list().await.unwrap();
        assert_eq!(
            (listed.len(), &listed.last().unwrap().last_position),
            (backups, &db.position())
        );
        for (position, expected) in &states {
            let target = if rng.bool() {
                Target::Position(position.clone())
            } else {
                Target::Commit(position.commit())
            };
            assert_restores(&repository, target, expected).await;
        }
        assert_restores(&repository, Target::Latest, &contents(&db).await).await;
        assert_sound(&repository).await;
        db.put("not", "stored").await.unwrap();
        assert_fails!(
            restore(&repository, Target::Position(db.position())).await,
            Error::NotFound { .. }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_to_a_time_holds_just_the_commits_before_it() {
    let (store, db, early) = (Hostile::default(), open_with_feed().await, moment());
    let (repository, mut states) = (store.repository(), Vec::new());
    let continuous = start(&repository, &db).await;
    for round in 0..12 {
        states.push((moment(), db.position(), contents(&db).await));
        fill(&db, round..round + 2, round).await;
        tokio::time::sleep(SECOND / 8).await;
        if round == 6 {
            repository.back_up(&db).await.unwrap();
        }
    }
    continuous.stop().await.unwrap();
    assert!(store.names("db/changes").await.len() <= 4, "times must be finer than segments");
    for (time, position, expected) in states {
        assert_restores(&repository, Target::Time(time), &expected).await;
        let restored = repository.restore("/db", Target::Time(time), options()).await.unwrap();
        assert!(restored.position == position && restored.time <= time, "{restored:?}");
    }
    for time in [early, SystemTime::UNIX_EPOCH - SECOND] {
        assert_fails!(restore(&repository, Target::Time(time)).await, Error::NotFound { .. });
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_stored_within_a_second_and_an_idle_database_sends_nothing() {
    let (store, db) = (Hostile::default(), open_with_feed().await);
    let continuous = start(&store.repository(), &db).await;
    for round in 0..3 {
        let mut batch = WriteBatch::new();
        batch.put("k", [round]);
        db.write_with(batch, Durability::Buffered).await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(continuous.status().position, Some(db.position()));
        // One check of the base follows the last commit.
        tokio::time::sleep(60 * SECOND).await;
        let requests = store.requests();
        tokio::time::sleep(3600 * SECOND).await;
        assert_eq!(store.requests(), requests);
    }
    assert_restores(&store.repository(), Target::Latest, &contents(&db).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_at_any_request_is_reported_and_loses_nothing() {
    for trouble in [Trouble::Fail, Trouble::LoseAnswer] {
        for at in 0.. {
            let (store, db) = (Hostile::default(), open_with_feed().await);
            store.set_rule(move |index, _| (index == at).then_some(trouble));
            let repository = store.repository();
            let continuous =
                repository.back_up_continuously(&db, ContinuousOptions::default()).await.unwrap();
            for round in 0..3 {
                fill(&db, 0..40, round).await;
                if let Err(error) = continuous.flush().await {
                    assert!(matches!(error, Error::Store { .. }), "{error}");
                    tokio::time::sleep(SECOND).await;
                }
                let status = continuous.status();
                assert!(
                    status.position == Some(db.position()) && status.error.is_none(),
                    "{status:?}"
                );
            }
            if let Err(error) = continuous.stop().await {
                assert!(
                    matches!(error, Error::Store { operation: "read" | "list", .. }),
                    "{error}"
                );
            }
            assert_restores(&store.client().repository(), Target::Latest, &contents(&db).await)
                .await;
            if store.requests().len() <= at {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_shows_in_the_status_and_fails_a_stop_but_holds_up_no_writer() {
    let (store, db) = (Hostile::default(), open_with_feed().await);
    let (repository, before) = (store.repository(), db.position());
    let continuous = start(&repository, &db).await;
    let requests_before = store.requests().len();
    store.trouble("", Trouble::Fail);
    fill(&db, 0..500, 0).await;
    tokio::time::sleep(600 * SECOND).await;
    let status = continuous.status();
    assert!(status.position == Some(before) && matches!(status.error, Some(Error::Store { .. })));
    assert!(status.age.unwrap().abs_diff(600 * SECOND) < SECOND, "{status:?}");
    assert!(store.requests().len() - requests_before < 35, "it must back off");
    assert_fails!(continuous.stop().await, Error::Store { .. });

    store.trouble("put", Trouble::Stall);
    let stalled = repository.back_up_continuously(&db, ContinuousOptions::default()).await.unwrap();
    assert!(tokio::time::timeout(60 * SECOND, stalled.stop()).await.is_err());
    store.mend();
    start(&repository, &db).await.stop().await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 1);
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_the_feed_is_bridged_by_a_new_backup() {
    let (store, db) = (Hostile::default(), open(options().retain_changes(10_000)).await);
    let repository = store.repository();
    let continuous = start(&repository, &db).await;
    store.trouble("put", Trouble::Stall);
    fill(&db, 0..1000, 0).await;
    db.flush().await.unwrap();
    store.mend();
    continuous.flush().await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 2);
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;

    let pairs = (5000..6000u64).map(|key| Ok::<_, ebbdb::Error>((key.to_be_bytes(), [7; 1000])));
    db.ingest(futures_util::stream::iter(pairs)).await.unwrap();
    continuous.flush().await.unwrap();
    db.put("after", "the ingest").await.unwrap();
    continuous.stop().await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 3);
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
    assert_sound(&repository).await;
}

#[tokio::test(start_paused = true)]
async fn changes_are_sent_while_the_first_backup_is_and_count_once_it_is_whole() {
    let (store, db) = (Hostile::default(), open(options().retain_changes(10_000)).await);
    let repository = store.repository();
    store.trouble("put db/chunks", Trouble::Stall);
    let continuous =
        repository.back_up_continuously(&db, ContinuousOptions::default()).await.unwrap();
    store.troubled(1).await;
    for round in 0..5 {
        fill(&db, 0..20, round).await;
        tokio::time::sleep(SECOND).await;
        db.flush().await.unwrap();
    }
    assert_eq!(continuous.status().position, None);
    assert_sound(&repository).await;
    assert!(repository.prune(Retention::default()).await.unwrap().is_deferred);
    store.mend();
    assert_eq!(continuous.stop().await.unwrap(), db.position());
    assert_eq!(repository.list().await.unwrap().len(), 1);
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
}

#[tokio::test(start_paused = true)]
async fn no_commit_is_stored_that_a_power_loss_can_undo() {
    let (repository, fs) = (Hostile::default().repository(), SimFs::new(0));
    let db = open(options_on(&fs).retain_changes(1 << 30)).await;
    let continuous = start(&repository, &db).await;
    fill(&db, 0..10, 0).await;
    continuous.flush().await.unwrap();
    let survivor = fs.fork(0);
    survivor.power_loss();
    drop(continuous);
    let db = open(options_on(&survivor)).await;
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
    start(&repository, &db).await.stop().await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn backups_are_made_and_pruned_on_schedule_if_anything_has_changed() {
    let (store, db) = (Hostile::default(), open_with_feed().await);
    let (repository, hour) = (store.repository(), 3600 * SECOND);
    let schedule =
        ContinuousOptions::default().backup_interval(hour).prune(Retention::default().keep_last(2));
    let continuous = start_with(&repository, &db, schedule).await;
    let mut states = Vec::new();
    for round in 0..5 {
        fill(&db, 0..10, round).await;
        states.push((continuous.flush().await.unwrap(), contents(&db).await));
        moment();
        advance(hour).await;
        until_idle().await;
    }
    tokio::time::sleep(10 * hour).await;
    let listed = repository.list().await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|backup| &backup.position)),
        [&states[3].0, &states[4].0]
    );
    assert!(listed[1].id.starts_with("6-"));
    assert_eq!(store.names("db/changes").await.len(), 1);
    assert_fails!(
        restore(&repository, Target::Position(states[2].0.clone())).await,
        Error::NotFound { .. }
    );

    // A stop does not wait for a backup that the changes do not need.
    store.trouble("put db/chunks", Trouble::Fail);
    db.put("last", "commit").await.unwrap();
    store.troubled(1).await;
    continuous.stop().await.unwrap();
    assert!(store.names("db/running").await.is_empty());
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
    assert_sound(&repository).await;
}

#[tokio::test(start_paused = true)]
async fn it_needs_a_feed_and_ends_with_its_database() {
    let (store, options) = (Hostile::default(), ContinuousOptions::default());
    let refused =
        store.repository().back_up_continuously(&open(self::options()).await, options).await;
    assert_fails!(refused, Error::Db(error) if error.to_string().contains("retain_changes"));

    let db = open_with_feed().await;
    let continuous = start(&store.repository(), &db).await;
    store.trouble("put", Trouble::Stall);
    db.put("k", "v").await.unwrap();
    store.troubled(1).await;
    db.close().await.unwrap();
    assert_fails!(continuous.stop().await, Error::Db(ebbdb::Error::Closed));
}

#[tokio::test(start_paused = true)]
async fn it_ends_with_the_cause_if_its_database_dies_while_the_store_stalls() {
    let (store, fs) = (Hostile::default(), SimFs::new(0));
    let db = open(options_on(&fs).retain_changes(1 << 30)).await;
    store.trouble("put", Trouble::Stall);
    let repository = store.repository();
    let continuous = repository.back_up_continuously(&db, Default::default()).await.unwrap();
    // So that the task waits for the store alone, and not for the feed.
    for key in 0..4 {
        db.put([key], "v").await.unwrap();
        tokio::time::sleep(SECOND).await;
    }
    fs.inject(Fault::panic().on(FileOp::Write).nth(1));
    db.put("k", "v").await.unwrap_err();
    assert_fails!(continuous.flush().await, Error::Db(ebbdb::Error::Panicked { .. }));
    until_idle().await;
    let error = continuous.status().error;
    assert!(matches!(error, Some(Error::Db(ebbdb::Error::Panicked { .. }))), "{error:?}");
}

#[tokio::test]
async fn a_commit_larger_than_the_budget_is_stored() {
    let (repository, db) = (Hostile::default().repository(), open_with_feed().await);
    let continuous = start(&repository, &db).await;
    db.put("huge", vec![1; 3 << 20]).await.unwrap();
    continuous.stop().await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 1);
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_read_only_open_follows_its_writer_and_keeps_the_files_of_a_backup() {
    let (store, options) = (Hostile::default(), options().retain_changes(1 << 30));
    let (repository, db) = (store.repository(), open(options.clone()).await);
    rewrite(&db, 0..300, 0).await;
    let reader = open(options.read_only(true)).await;
    store.trouble("put db/chunks", Trouble::Stall);
    let following = ContinuousOptions::default().refresh(true);
    let continuous = repository.back_up_continuously(&reader, following).await.unwrap();
    store.troubled(1).await;
    for seed in 1..3 {
        rewrite(&db, 0..300, seed).await;
        tokio::time::sleep(SECOND).await;
    }
    store.mend();
    tokio::time::sleep(2 * SECOND).await;
    assert_eq!(continuous.status().position, Some(db.position()));
    db.put("last", "commit").await.unwrap();
    assert_eq!(continuous.stop().await.unwrap(), db.position());
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
}

#[tokio::test(start_paused = true)]
async fn the_age_counts_from_the_first_commit_that_is_not_stored() {
    let (store, db) = (Hostile::default(), open_with_feed().await);
    #[cfg(feature = "metrics")]
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    #[cfg(feature = "metrics")]
    let _recording = metrics::set_default_local_recorder(&recorder);
    let continuous = start(&store.repository(), &db).await;
    let assert_age = |seconds: u64| {
        // Before the call of `status`, which would set it.
        #[cfg(feature = "metrics")]
        {
            let page = recorder.handle().render();
            let line = page
                .lines()
                .find(|line| line.starts_with("ebbdb_backup_age_seconds{repository=\"db\"}"));
            let gauge: f64 = line.unwrap().rsplit_once(' ').unwrap().1.parse().unwrap();
            assert!((gauge - seconds as f64).abs() <= 1.0, "{page}");
        }
        assert_eq!(continuous.status().age.unwrap().as_secs(), seconds);
    };
    tokio::time::sleep(DAY).await;
    assert_age(0);
    store.trouble("put", Trouble::Stall);
    for round in 1..4 {
        db.put("k", "v").await.unwrap();
        tokio::time::sleep(100 * SECOND).await;
        assert_age(100 * round);
    }
    store.mend();
    tokio::time::sleep(2 * SECOND).await;
    assert_age(0);
}

#[tokio::test(start_paused = true)]
async fn after_a_change_of_key_the_latest_needs_only_the_new_one() {
    let (repository, options) =
        (Hostile::default().repository(), options().retain_changes(1 << 30));
    let db = open(options.clone().encryption_key([1; 32])).await;
    let reader = open(options.clone().encryption_key([1; 32]).read_only(true)).await;
    let follower =
        start_with(&repository, &reader, ContinuousOptions::default().refresh(true)).await;
    db.close().await.unwrap();
    let db = open(options.encryption_key([2; 32]).previous_encryption_key([1; 32])).await;
    assert_fails!(follower.stop().await, Error::Db(ebbdb::Error::EncryptionKey { .. }));
    for round in 0..2 {
        fill(&db, 0..10, round).await;
        start(&repository, &db).await.stop().await.unwrap();
        let restored =
            restore_with(&repository, Target::Latest, self::options().encryption_key([2; 32]))
                .await;
        assert!(restored.unwrap() == contents(&db).await);
    }
    assert_eq!(repository.list().await.unwrap().len(), 2);
}

#[cfg(unix)]
#[tokio::test]
async fn a_follower_ends_once_the_path_leads_elsewhere() {
    for is_link in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let [path, old, new] = ["db", "old", "new"].map(|name| dir.path().join(name));
        let options = ebbdb::Options::default().retain_changes(1 << 20);
        let db = Db::open_with(if is_link { &old } else { &path }, options.clone()).await.unwrap();
        db.checkpoint(&new).await.unwrap();
        if is_link {
            std::os::unix::fs::symlink(&old, &path).unwrap();
        }
        let reader = Db::open_with(&path, options.read_only(true)).await.unwrap();
        let following = ContinuousOptions::default().refresh(true);
        let continuous = start_with(&Hostile::default().repository(), &reader, following).await;
        std::fs::rename(&path, dir.path().join("aside")).unwrap();
        std::fs::rename(&new, &path).unwrap();
        assert_fails!(continuous.stop().await, Error::Moved);
    }
}
