//! Other databases, drills and forks under one name.

use ebbdb_backup::{Error, Retention, Target};

use crate::hostile::Hostile;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn another_database_is_refused_until_it_takes_the_name_over() {
    let (store, owner, stranger) =
        (Hostile::default(), open_with_feed().await, open_with_feed().await);
    let repository = store.repository();
    fill(&owner, 0..20, 0).await;
    fill(&stranger, 0..30, 1).await;
    let (continuous, before) = (start(&repository, &owner).await, store.names("").await);
    let identity = owner.lineage().identity().unwrap().to_string();
    assert_fails!(repository.back_up(&stranger).await, Error::OtherDatabase { owner, .. } if owner.contains(&identity));
    let refused = repository.back_up_continuously(&stranger, Default::default()).await.unwrap();
    assert_fails!(refused.stop().await, Error::OtherDatabase { .. });
    assert_eq!(store.names("").await, before);

    repository.take_over(&stranger).await.unwrap();
    assert_fails!(continuous.stop().await, Error::OtherDatabase { .. });
    repository.back_up(&stranger).await.unwrap();
    assert_restores(&repository, Target::Latest, &contents(&stranger).await).await;
    assert_eq!(repository.prune(Retention::default().keep_last(3)).await.unwrap().removed.len(), 0);
    assert_restores(&repository, Target::Position(owner.position()), &contents(&owner).await).await;
    assert_eq!(repository.prune(Retention::default().keep_last(2)).await.unwrap().removed.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_restored_database_goes_on_from_its_position_without_another_backup() {
    let (repository, mut db) = (Hostile::default().repository(), open_with_feed().await);
    for round in 0..3 {
        let continuous = start(&repository, &db).await;
        fill(&db.keyspace(&format!("space {round}")).await.unwrap(), 0..5, round).await;
        // The last commit is one that the feed passes over.
        db.realign_clock().await.unwrap();
        let position = continuous.stop().await.unwrap();
        let copy = copy_of(&repository, Target::Latest).await;
        assert_eq!(
            (copy.position(), copy.lineage().identity()),
            (position, db.lineage().identity())
        );
        assert!(contents(&copy).await == contents(&db).await);
        db = copy;
    }
    assert_eq!(repository.list().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_drill_that_writes_nothing_does_not_become_the_latest() {
    for db in [open(options()).await, open_with_feed().await] {
        let repository = Hostile::default().repository();
        fill(&db, 0..10, 0).await;
        let old = repository.back_up(&db).await.unwrap();
        fill(&db, 10..20, 0).await;
        let newest = repository.back_up(&db).await.unwrap();
        repository.back_up(&copy_of(&repository, Target::Backup(old.id)).await).await.unwrap();
        assert_restores(&repository, Target::Latest, &contents(&db).await).await;
        repository.prune(Retention::default()).await.unwrap();
        assert_eq!(repository.list().await.unwrap(), [newest]);
    }
}

#[tokio::test]
async fn a_disk_that_is_rolled_back_and_written_is_a_fork() {
    let (repository, fs) = (Hostile::default().repository(), ebbdb::SimFs::new(0));
    let db = open(options_on(&fs)).await;
    fill(&db, 0..10, 0).await;
    let snapshot = fs.fork(1);
    fill(&db, 10..20, 0).await;
    repository.back_up(&db).await.unwrap();
    let rolled_back = open(options_on(&snapshot)).await;
    fill(&rolled_back, 10..50, 1).await;
    repository.back_up(&rolled_back).await.unwrap();
    let ends = [rolled_back.position(), db.position()];
    assert_fails!(restore(&repository, Target::Latest).await, Error::Forked { positions, .. } if positions == ends);
    assert_eq!(repository.verify().await.unwrap().histories, ends);
}

#[tokio::test(start_paused = true)]
async fn two_histories_are_kept_apart_and_both_stay_until_one_takes_over() {
    let (store, original) = (Hostile::default(), open_with_feed().await);
    let repository = store.repository();
    let continuous = start(&repository, &original).await;
    fill(&original, 0..3, 0).await;
    let fork = original.position();
    fill(&original, 3..20, 0).await;
    continuous.flush().await.unwrap();
    let copy = copy_of(&repository, Target::Position(fork)).await;
    let running = [continuous, start(&repository, &copy).await];
    for round in 0..3 {
        for (index, (db, continuous)) in [&original, &copy].into_iter().zip(&running).enumerate() {
            fill(db, 0..5, 2 * round + index as u64).await;
            continuous.flush().await.unwrap();
        }
        // One of them has only changes after the fork.
        repository.back_up(&original).await.unwrap();
        repository.prune(Retention::default()).await.unwrap();
        for db in [&original, &copy] {
            assert_restores(&repository, Target::Position(db.position()), &contents(db).await)
                .await;
        }
    }
    let message = restore(&repository, Target::Latest).await.unwrap_err().to_string();
    assert!(
        [&original, &copy].iter().all(|db| message.contains(&db.position().to_string())),
        "{message}"
    );
    assert_eq!(repository.list().await.unwrap().len(), 2);
    assert_sound(&repository).await;

    drop(running);
    repository.take_over(&copy).await.unwrap();
    assert_restores(&repository, Target::Latest, &contents(&copy).await).await;
    assert_eq!(repository.prune(Retention::default()).await.unwrap().removed.len(), 2);
    assert!(store.names("db/changes").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_number_two_histories_have_is_refused() {
    let (repository, original) = (Hostile::default().repository(), open_with_feed().await);
    let continuous = start(&repository, &original).await;
    let copy = copy_of(&repository, Target::Latest).await;
    fill(&original, 0..20, 0).await;
    continuous.stop().await.unwrap();
    fill(&copy, 0..10, 1).await;
    let end = start(&repository, &copy).await.stop().await.unwrap();
    assert_fails!(
        restore(&repository, Target::Commit(end.commit())).await,
        Error::InvalidArgument { .. }
    );
}

#[tokio::test(start_paused = true)]
async fn an_earlier_state_that_takes_over_is_the_latest_with_no_write() {
    let (repository, db) = (Hostile::default().repository(), open_with_feed().await);
    let continuous = start(&repository, &db).await;
    fill(&db, 0..10, 0).await;
    let (before, expected) = (db.position(), contents(&db).await);
    db.delete_range(..).await.unwrap();
    let mistake = continuous.stop().await.unwrap();
    let then = moment();
    repository.take_over(&copy_of(&repository, Target::Position(before)).await).await.unwrap();
    assert_restores(&repository, Target::Latest, &expected).await;
    for target in [Target::Position(mistake), Target::Time(then)] {
        assert_restores(&repository, target, &Contents::new()).await;
    }
}
