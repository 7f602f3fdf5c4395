//! Prunes, alone and beside backups.

use std::time::Duration;

use ebbdb::Db;
use ebbdb_backup::{Error, Retention, Target};

use crate::hostile::{Hostile, Trouble};
use crate::support::*;

fn impatient() -> Retention {
    Retention::default().abandoned_after(Duration::ZERO)
}

#[tokio::test]
async fn a_prune_keeps_backups_by_count_or_age_and_frees_the_rest() {
    let (store, db) = (Hostile::default(), open(options()).await);
    let (repository, mut states) = (store.repository(), Vec::new());
    for round in 0..5 {
        rewrite(&db, 0..40, round).await;
        states.push((repository.back_up(&db).await.unwrap().id, contents(&db).await));
    }
    let hour = Duration::from_secs(3600);
    for (retention, removed) in [
        (Retention::default().keep_for(hour), 0..0),
        (Retention::default().keep_for(Duration::MAX), 0..0),
        (Retention::default().keep_last(9), 0..0),
        (Retention::default().keep_last(3).keep_for(Duration::ZERO), 0..2),
        (Retention::default().keep_last(0), 2..4),
    ] {
        let pruned = repository.prune(retention).await.unwrap();
        assert_eq!(
            pruned.removed,
            Vec::from_iter(states[removed.clone()].iter().map(|state| state.0.clone()))
        );
        assert!(pruned.freed_bytes >= 40_000 * removed.len() as u64 && !pruned.is_deferred);
        for (id, expected) in &states[removed.end..] {
            assert_restores(&repository, Target::Backup(id.clone()), expected).await;
        }
    }
    let fresh = Hostile::default();
    fresh.repository().back_up(&db).await.unwrap();
    assert_eq!(store.names("db").await.len(), fresh.names("db").await.len());
}

/// A store whose next prune frees just the chunks that the next take-over by the database would use again.
async fn contested() -> (Hostile, Db) {
    let (store, db, other) = (Hostile::default(), open(options()).await, open(options()).await);
    rewrite(&db, 0..40, 0).await;
    store.repository().back_up(&db).await.unwrap();
    store.repository().take_over(&other).await.unwrap();
    (store, db)
}

/// Runs `work` until it is done, or stalls at its request number `at`.
async fn run_to<T>(
    client: &Hostile,
    at: usize,
    work: &mut (impl Future<Output = T> + Unpin),
) -> Option<T> {
    client.set_rule(move |index, _| (index >= at).then_some(Trouble::Stall));
    tokio::select! {
        biased;
        done = work => Some(done),
        () = client.troubled(1) => None,
    }
}

async fn finish<T>(client: &Hostile, done: Option<T>, work: impl Future<Output = T>) -> T {
    client.mend();
    match done {
        Some(done) => done,
        None => work.await,
    }
}

#[tokio::test]
async fn a_backup_is_whole_wherever_it_and_a_prune_overtake_each_other() {
    let (start, db) = contested().await;
    let (mut abandoned, mut deferred, mut freed) = (0, 0, 0);
    for (retention, is_impatient) in [(Retention::default(), false), (impatient(), true)] {
        for prune_leads in [false, true] {
            'backup: for backup_at in 0.. {
                for prune_at in 0.. {
                    let store = start.fork();
                    let (backer, pruner) = (store.client(), store.client());
                    let repositories = (backer.repository(), pruner.repository());
                    let mut backup = Box::pin(repositories.0.take_over(&db));
                    let mut prune = Box::pin(repositories.1.prune(retention.clone()));
                    let (backed, pruned, are_done);
                    if prune_leads {
                        let early = (
                            run_to(&pruner, prune_at, &mut prune).await,
                            run_to(&backer, backup_at, &mut backup).await,
                        );
                        are_done = (early.1.is_some(), early.0.is_some());
                        pruned = finish(&pruner, early.0, prune).await;
                        backed = finish(&backer, early.1, backup).await;
                    } else {
                        let early = (
                            run_to(&backer, backup_at, &mut backup).await,
                            run_to(&pruner, prune_at, &mut prune).await,
                        );
                        are_done = (early.0.is_some(), early.1.is_some());
                        backed = finish(&backer, early.0, backup).await;
                        pruned = finish(&pruner, early.1, prune).await;
                    }
                    let (pruned, repository) = (pruned.unwrap(), store.repository());
                    let case = format!("backup at {backup_at}, prune at {prune_at}, {prune_leads}");
                    assert_eq!(repository.verify().await.unwrap().damage, [], "{case}");
                    match backed {
                        Ok(backup) => assert_eq!(
                            repository.list().await.unwrap().pop(),
                            Some(backup),
                            "{case}"
                        ),
                        Err(Error::Abandoned) if is_impatient => abandoned += 1,
                        Err(error) => panic!("{case}: {error}"),
                    }
                    deferred += usize::from(pruned.is_deferred);
                    freed += usize::from(pruned.freed_bytes > 0);
                    match are_done {
                        (true, true) => break 'backup,
                        (false, true) => break,
                        _ => {}
                    }
                }
            }
        }
    }
    assert!(abandoned > 0 && deferred > 0 && freed > 0, "{abandoned} {deferred} {freed}");
}

#[tokio::test]
async fn a_prune_that_fails_at_any_request_harms_no_backup_and_the_next_does_the_rest() {
    let (start, db) = contested().await;
    let clean = start.fork();
    clean.repository().prune(Retention::default()).await.unwrap();
    for trouble in [Trouble::Fail, Trouble::LoseAnswer] {
        for at in 0..clean.requests().len() {
            let store = start.fork();
            store.set_rule(move |index, _| (index == at).then_some(trouble));
            let repository = store.repository();
            assert_fails!(repository.prune(Retention::default()).await, Error::Store { .. });
            assert_sound(&repository).await;

            let overtaken = store.fork().repository();
            overtaken.take_over(&db).await.unwrap();
            overtaken.prune(Retention::default()).await.unwrap();
            assert_sound(&overtaken).await;

            repository.prune(Retention::default()).await.unwrap();
            assert_eq!(store.names("").await, clean.names("").await, "{trouble:?} at {at}");
        }
    }
}

#[tokio::test]
async fn a_crashed_backup_keeps_its_chunks_until_it_counts_as_abandoned() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..100, 0).await;
    store.trouble("put db/backups", Trouble::Fail);
    let repository = store.repository();
    assert_fails!(repository.back_up(&db).await, Error::Store { .. });
    let left = store.names("").await;
    assert!(repository.prune(Retention::default()).await.unwrap().is_deferred);
    assert_eq!(store.names("").await, left);
    assert!(repository.prune(impatient()).await.unwrap().freed_bytes > 100_000);
    assert!(store.names("").await.is_empty());
}

#[tokio::test]
async fn a_prune_leaves_the_objects_of_others_alone() {
    let (store, _) = contested().await;
    let strangers =
        ["db/backups/.DS_Store", "db/chunks/notes.txt", "db/running/01-00000001", "readme"];
    for name in strangers {
        store.write(name, b"not ours".to_vec()).await;
    }
    assert!(store.repository().prune(impatient()).await.unwrap().freed_bytes > 0);
    for name in strangers {
        assert_eq!(store.read(name).await, "not ours");
    }
    assert_sound(&store.repository()).await;
}

#[tokio::test]
async fn a_verification_that_a_prune_overtakes_finds_no_damage() {
    let (start, _) = contested().await;
    for at in 0.. {
        let store = start.fork();
        let repository = store.repository();
        let mut verify = Box::pin(repository.verify());
        let early = run_to(&store, at, &mut verify).await;
        let is_done = early.is_some();
        store.client().repository().prune(Retention::default()).await.unwrap();
        assert_eq!(finish(&store, early, verify).await.unwrap().damage, [], "at {at}");
        if is_done {
            break;
        }
    }
}

#[tokio::test]
async fn a_backup_goes_only_for_a_later_one_that_is_whole() {
    for case in
        ["missing chunk", "rotten chunk", "short chunk", "missing listing", "rotten listing"]
    {
        let (store, db) = (Hostile::default(), open(options()).await);
        let (repository, mut made) = (store.repository(), Vec::new());
        for round in 0..3 {
            rewrite(&db, 0..80, round).await;
            made.push((repository.back_up(&db).await.unwrap().id, contents(&db).await));
        }
        let name = match case.ends_with("chunk") {
            true => store.full_chunks(&made[2].0).await.remove(0),
            false => store.names("db/backups").await.remove(2),
        };
        match case.split(' ').next() {
            Some("missing") => store.remove(&name).await,
            Some("rotten") => store.rot(&name).await,
            _ => store.write(&name, vec![0]).await,
        }
        let pruned = repository.prune(Retention::default()).await.unwrap();
        assert_eq!(
            (pruned.removed, &pruned.damage[0].object),
            (vec![made[0].0.clone()], &name),
            "{case}"
        );
        assert_restores(&repository, Target::Backup(made[1].0.clone()), &made[1].1).await;
        assert_fails!(restore(&repository, Target::Latest).await, Error::Corruption { object, .. } if object == name);

        repository.back_up(&db).await.unwrap();
        assert_eq!(
            repository.prune(Retention::default()).await.unwrap().removed.len(),
            2,
            "{case}"
        );
        assert_restores(&repository, Target::Latest, &made[2].1).await;
        assert_sound(&repository).await;
        assert!(store.names("db/damaged").await.is_empty());
    }
}

#[tokio::test]
async fn a_prune_reads_only_what_its_oldest_backup_does_not_share_with_those_that_go() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..1000, 0).await;
    for round in 0..4 {
        fill(&db, 2000..2010, round).await;
        store.repository().back_up(&db).await.unwrap();
    }
    let pruner = store.client();
    pruner.repository().prune(Retention::default().keep_last(3)).await.unwrap();
    let reads =
        pruner.requests().iter().filter(|request| request.starts_with("get db/chunks")).count();
    // A table, a manifest and a log, of over 30.
    assert_eq!(reads, 3);
}

#[tokio::test]
async fn a_writer_that_may_not_delete_holds_up_no_prune() {
    for may_overwrite in [true, false] {
        let (store, db) = (Hostile::default(), open(options()).await);
        let (writer, mut written) = (store.client(), std::collections::HashSet::new());
        writer.set_rule(move |_, request| {
            let overwrites = request.starts_with("put") && !written.insert(request.to_owned());
            (request.starts_with("delete") || overwrites && !may_overwrite)
                .then_some(Trouble::Refuse)
        });
        for round in 0..3 {
            rewrite(&db, 0..80, round).await;
            writer.repository().back_up(&db).await.unwrap();
            if may_overwrite {
                let stop = |progress: ebbdb_backup::Progress| match progress.done_bytes {
                    0 => std::ops::ControlFlow::Continue(()),
                    _ => std::ops::ControlFlow::Break(()),
                };
                assert_fails!(writer.repository().back_up_with(&db, stop).await, Error::Stopped);
            }
            let pruned = store.repository().prune(Retention::default()).await.unwrap();
            assert!(
                !pruned.is_deferred && (round == 0 || pruned.freed_bytes > 80_000),
                "{pruned:?}"
            );
        }
        assert_eq!(store.names("db/running").await.len(), 1);
        assert_restores(&store.repository(), Target::Latest, &contents(&db).await).await;
        assert_sound(&store.repository()).await;
    }
}

#[tokio::test]
async fn each_kind_of_object_is_gone_before_the_next_is_deleted() {
    let store = crate::restores::stored(options()).await.0.client();
    store.repository().prune(Retention::default()).await.unwrap();
    let changes = store
        .requests()
        .into_iter()
        .filter(|request| request.starts_with("put") || request.starts_with("delete"));
    let mut kinds =
        Vec::from_iter(changes.map(|request| request.split('/').nth(1).unwrap().to_owned()));
    kinds.retain(|kind| kind != "condemned");
    kinds.dedup();
    assert_eq!(kinds, ["index", "backups", "chunks", "changes"]);
}
