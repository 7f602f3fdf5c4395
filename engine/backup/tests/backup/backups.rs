//! Single backups.

use std::ops::ControlFlow::{Break, Continue};

use ebbdb::{Db, FileOp, SimFs, WriteBatch};
use ebbdb_backup::{Error, Progress, Repository, Retention, Target};

use crate::hostile::{Hostile, Trouble};
use crate::support::*;

async fn back_up(repository: &Repository, db: &Db) -> Progress {
    let mut last = Progress::default();
    let note = |progress: Progress| {
        assert!(progress.done_bytes >= last.done_bytes);
        last = progress;
        Continue(())
    };
    let backup = repository.back_up_with(db, note).await.unwrap();
    assert_eq!((last.done_bytes, last.total_bytes), (backup.bytes, backup.bytes));
    last
}

#[tokio::test]
async fn each_backup_restores_its_own_state() {
    let (repository, db) = (Hostile::default().repository(), open(options()).await);
    let mut states = Vec::new();
    for round in 0..12 {
        let backup = repository.back_up(&db).await.unwrap();
        assert_eq!(backup.position, db.position());
        states.push((backup, contents(&db).await));
        fill(&db.keyspace(&format!("space {}", round % 3)).await.unwrap(), 0..10, round).await;
        db.put("large", vec![round as u8; 100_000]).await.unwrap();
        db.merge("count", 1i64.to_le_bytes()).await.unwrap();
    }
    let listed = repository.list().await.unwrap();
    assert_eq!(listed, Vec::from_iter(states.iter().map(|state| state.0.clone())));
    for (backup, expected) in &states {
        assert_restores(&repository, Target::Backup(backup.id.clone()), expected).await;
        assert_restores(&repository, Target::Commit(backup.position.commit()), expected).await;
    }
    assert_restores(&repository, Target::Latest, &states[11].1).await;
    assert_eq!(repository.verify().await.unwrap().backups, 12);
}

#[tokio::test]
async fn a_second_backup_sends_only_new_files_and_the_same_handle_reads_no_others() {
    let (store, fs) = (Hostile::default(), SimFs::new(0));
    let (repository, db) = (store.repository(), open(options_on(&fs)).await);
    rewrite(&db, 0..1000, 0).await;
    let first = back_up(&repository, &db).await;
    assert_eq!(first.transferred_bytes, first.total_bytes);
    fill(&db, 1000..1010, 0).await;

    let other = store.fork();
    back_up(&other.repository(), &db).await;
    assert!(other.put_bytes() < first.total_bytes / 20, "{}", other.put_bytes());

    fs.start_trace();
    let second = back_up(&repository, &db).await;
    assert!(second.transferred_bytes < first.total_bytes / 20, "{second:?}");
    let reads = fs.trace().iter().filter(|entry| entry.op == FileOp::Read).count();
    // The new table, and its index.
    assert!(reads <= 2, "{reads} reads");
    assert_restores(&repository, Target::Latest, &contents(&db).await).await;
}

#[tokio::test]
async fn a_backup_that_fails_at_any_request_is_whole_or_absent_and_the_next_goes_on() {
    let (clean, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..100, 0).await;
    back_up(&clean.repository(), &db).await;
    let expected = contents(&db).await;
    for trouble in [Trouble::Fail, Trouble::LoseAnswer, Trouble::Stall] {
        for at in 0..clean.requests().len() {
            let store = Hostile::default();
            // A client that stalls for good has crashed.
            store.set_rule(move |index, _| {
                (index == at || trouble == Trouble::Stall && index > at).then_some(trouble)
            });
            let repository = store.repository();
            let result = tokio::select! {
                result = repository.back_up(&db) => Some(result),
                () = store.troubled(1), if trouble == Trouble::Stall => None,
            };
            let repository = store.client().repository();
            let listed = repository.list().await.unwrap();
            match result {
                Some(Ok(backup)) => assert_eq!(listed, [backup]),
                Some(failed) => assert_fails!(failed, Error::Store { .. }),
                None => {}
            }
            if !listed.is_empty() {
                assert_restores(&repository, Target::Latest, &expected).await;
            }
            let mut stored = 0;
            for chunk in store.names("db/chunks").await {
                stored += store.read(&chunk).await.len() as u64;
            }
            let resumed = back_up(&repository, &db).await;
            // Only the manifest and the empty log are new, and each chunk of the table is larger.
            let again = (resumed.transferred_bytes + stored).abs_diff(resumed.total_bytes);
            assert!(again < 500, "{trouble:?} at {at}: {again}");
            assert_restores(&repository, Target::Latest, &expected).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_is_stopped_or_dropped_holds_up_no_prune() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..300, 0).await;
    let repository = store.repository();
    let stop = |progress: Progress| if progress.done_bytes > 0 { Break(()) } else { Continue(()) };
    assert_fails!(repository.back_up_with(&db, stop).await, Error::Stopped);
    assert!(store.names("db/running").await.is_empty());

    store.trouble("put db/chunks", Trouble::Stall);
    tokio::select! {
        _ = repository.back_up(&db) => panic!("it must stall"),
        () = store.troubled(1) => assert_eq!(store.names("db/running").await.len(), 1),
    }
    until_idle().await;
    let pruned = repository.prune(Retention::default()).await.unwrap();
    assert!(!pruned.is_deferred && pruned.freed_bytes > 0, "{pruned:?}");
    assert!(store.names("db").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_backup_holds_an_eighth_of_the_budget_and_delays_no_writer_or_close() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..400, 0).await;
    let (expected, repository) = (contents(&db).await, store.repository());
    store.trouble("put db/chunks", Trouble::Stall);
    let beside = async {
        store.troubled(1).await;
        rewrite(&db, 0..400, 1).await;
        until_idle().await;
        assert!((CHUNK_BYTES..=1 << 17).contains(&store.put_bytes()), "{}", store.put_bytes());
        store.mend();
    };
    tokio::join!(repository.back_up(&db), beside).0.unwrap();
    assert_restores(&repository, Target::Latest, &expected).await;

    store.trouble("put db/chunks", Trouble::Stall);
    let closing = async {
        store.troubled(1).await;
        db.close().await.unwrap();
        store.mend();
    };
    assert_fails!(
        tokio::join!(repository.back_up(&db), closing).0,
        Error::Db(ebbdb::Error::Closed)
    );
    assert_eq!(repository.list().await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_beside_a_writer_holds_whole_commits() {
    let (repository, db) = (Hostile::default().repository(), open(options()).await);
    let write = |db: Db, round: u64| async move {
        let batch =
            WriteBatch::from_iter((0..20u8).map(|key| ([key], round.to_be_bytes().repeat(20))));
        db.write(batch).await.unwrap();
    };
    write(db.clone(), 0).await;
    let writing = db.clone();
    let writer = tokio::spawn(async move {
        for round in 1.. {
            write(writing.clone(), round).await;
        }
    });
    for _ in 0..5 {
        let before = db.get([0]).await.unwrap().unwrap();
        repository.back_up(&db).await.unwrap();
        let values =
            Vec::from_iter(restore(&repository, Target::Latest).await.unwrap().into_values());
        assert!(values.len() == 20 && values.iter().all(|value| *value == values[0]));
        assert!(values[0] >= before);
    }
    writer.abort();
}

#[tokio::test]
async fn files_of_the_same_name_and_size_are_never_mixed_up() {
    let (store, original) = (Hostile::default(), open(options()).await);
    let repository = store.repository();
    rewrite(&original, 0..50, 0).await;
    repository.back_up(&original).await.unwrap();
    let mut copies = Vec::new();
    for seed in 1..3 {
        let options = options();
        repository.restore("/db", Target::Latest, options.clone()).await.unwrap();
        let copy = open(options).await;
        fill(&copy, 50..100, seed).await;
        copies.push(copy);
    }
    let mut tables = Vec::new();
    for copy in &copies {
        let live = copy.live_files().await.unwrap();
        tables.push(Vec::from_iter(live.files().iter().map(|file| file.name().to_owned())));
    }
    assert_eq!(tables[0], tables[1]);
    // Even under one name, and at once.
    let backups =
        tokio::try_join!(repository.back_up(&copies[0]), repository.back_up(&copies[1])).unwrap();
    for (backup, copy) in [backups.0, backups.1].into_iter().zip(&copies) {
        assert_restores(&repository, Target::Backup(backup.id), &contents(copy).await).await;
    }
}

#[tokio::test]
async fn two_databases_in_one_location_are_restored_and_pruned_apart() {
    let location = Hostile::default().location();
    let mut states = Vec::new();
    for (seed, name) in [(0, "orders"), (1, "orders-eu")] {
        let (repository, db) = (location.repository(name).unwrap(), open(options()).await);
        for round in 0..2 {
            rewrite(&db, 0..50, 2 * seed + round).await;
            repository.back_up(&db).await.unwrap();
        }
        states.push((repository, contents(&db).await));
    }
    assert_eq!(location.names().await.unwrap(), ["orders", "orders-eu"]);
    assert_eq!(states[0].0.prune(Retention::default()).await.unwrap().removed.len(), 1);
    assert_eq!(states[1].0.list().await.unwrap().len(), 2);
    for (repository, expected) in &states {
        assert_restores(repository, Target::Latest, expected).await;
        assert_sound(repository).await;
    }
}

#[tokio::test]
async fn a_read_only_open_backs_up_its_view() {
    let (repository, options) = (Hostile::default().repository(), options());
    let db = open(options.clone()).await;
    fill(&db, 0..20, 0).await;
    let (reader, expected) = (open(options.read_only(true)).await, contents(&db).await);
    rewrite(&db, 0..20, 1).await;
    repository.back_up(&reader).await.unwrap();
    assert_restores(&repository, Target::Latest, &expected).await;
}
