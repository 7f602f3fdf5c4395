//! Standbys that follow a repository, promotions, and positions after a restore.

use ebbdb::{Append, Counter, Db, KeyspaceOptions, Options, Position, SimFs};
use ebbdb_backup::{Error, Repository, Retention, Standby, StandbyOptions, Target};
use futures_util::stream;
use tokio::time::sleep;

use crate::hostile::{Hostile, Trouble};
use crate::support::*;

async fn follow(repository: &Repository, options: Options) -> Standby {
    repository.follow("/db", options, StandbyOptions::default()).await.unwrap()
}

async fn assert_equal(standby: &Standby, primary: &Db) {
    assert_eq!(standby.db().position(), primary.position(), "{standby:?}");
    assert!(contents(standby.db()).await == contents(primary).await);
}

async fn commits_since(db: &Db, position: &Position) -> ebbdb::Result<usize> {
    let (mut feed, mut count) = (db.changes_since(position), 0);
    while feed.try_recv().await?.is_some() {
        count += 1;
    }
    Ok(count)
}

#[tokio::test(start_paused = true)]
async fn a_restore_keeps_positions_from_before_and_after_its_backup() {
    let (repository, db) = (Hostile::default().repository(), open_with_feed().await);
    let first = db.position();
    fill(&db, 0..3, 0).await;
    let continuous = start(&repository, &db).await;
    fill(&db, 3..5, 0).await;
    let target = db.position();
    fill(&db, 5..7, 0).await;
    continuous.stop().await.unwrap();

    let copy = copy_of(&repository, Target::Position(target.clone())).await;
    fill(&copy, 0..4, 1).await;
    assert_eq!(commits_since(&copy, &first).await.unwrap(), 9);
    assert_fails!(
        commits_since(&copy, &db.position()).await,
        ebbdb::Error::UnknownPosition { last_shared, .. } if last_shared == Some(target.clone())
    );
}

#[tokio::test(start_paused = true)]
async fn operators_that_join_after_the_backup_need_not_be_stated() {
    let (repository, fs) = (Hostile::default().repository(), SimFs::new(1));
    let bare = |fs: &SimFs| Options::default().file_system(fs.clone());
    let mut service = bare(&fs).retain_changes(1 << 30);
    for (name, own) in [
        ("counts", KeyspaceOptions::default().merge_operator(Counter)),
        ("log", KeyspaceOptions::default().merge_operator(Append)),
    ] {
        service = service.keyspace(name, own);
        let db = open(service.clone()).await;
        let continuous = start(&repository, &db).await;
        for _ in 0..2 {
            db.keyspace(name).await.unwrap().merge("k", 1i64.to_le_bytes()).await.unwrap();
        }
        continuous.stop().await.unwrap();
        db.close().await.unwrap();
    }
    let disk = SimFs::new(2);
    repository.restore("/db", Target::Latest, bare(&disk)).await.unwrap();
    assert_eq!(repository.list().await.unwrap().len(), 1);
    assert!(
        contents(&open(service.clone().file_system(disk)).await).await
            == contents(&open(service).await).await
    );
}

#[tokio::test(start_paused = true)]
async fn it_follows_through_restarts_ingests_outages_and_prunes_by_itself() {
    let (store, primarys) = (Hostile::default(), options().retain_changes(1 << 30));
    let (mut db, own, reader) = (open(primarys.clone()).await, options(), store.client());
    let mut continuous = start(&store.repository(), &db).await;
    let mut standby = follow(&reader.repository(), own.clone()).await;
    for round in 0..6 {
        match round {
            1 => {
                continuous.stop().await.unwrap();
                db.close().await.unwrap();
                db = open(primarys.clone()).await;
                continuous = start(&store.repository(), &db).await;
            }
            2 => {
                let pairs =
                    (0..3000u64).map(|key| Ok::<_, ebbdb::Error>((key.to_be_bytes(), [7; 200])));
                db.ingest(stream::iter(pairs)).await.unwrap();
            }
            3 => {
                standby.db().close().await.unwrap();
                fill(&db, 0..5, 9).await;
                continuous.flush().await.unwrap();
                store.repository().back_up(&db).await.unwrap();
                store.repository().prune(Retention::default()).await.unwrap();
                standby = follow(&reader.repository(), own.clone()).await;
            }
            4 => {
                reader.trouble("", Trouble::Fail);
                sleep(60 * SECOND).await;
                let status = standby.status();
                assert!(status.error.is_some() && status.lag >= Some(60 * SECOND), "{status:?}");
                reader.mend();
                sleep(30 * SECOND).await;
            }
            _ => {}
        }
        fill(&db, 0..20, round).await;
        db.merge("hits", 1i64.to_le_bytes()).await.unwrap();
        sleep(2 * SECOND).await;
        assert_equal(&standby, &db).await;
        let status = standby.status();
        assert!(status.error.is_none() && status.lag <= Some(SECOND), "{status:?}");
        assert_eq!(status.gaps, u64::from(round >= 2), "round {round}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_costs_the_same_however_many_segments_are_stored() {
    let (store, db) = (Hostile::default(), open_with_feed().await);
    fill(&db, 0..1, 0).await;
    let (continuous, reader) = (start(&store.repository(), &db).await, store.client());
    let options = StandbyOptions::default().interval(DAY);
    let standby = reader.repository().follow("/db", self::options(), options).await.unwrap();
    standby.catch_up().await.unwrap();
    for round in 0..120 {
        fill(&db, 0..1, round).await;
        let (stored, before) = (continuous.flush().await.unwrap(), reader.requests().len());
        assert_eq!(standby.catch_up().await.unwrap(), stored);
        // The new segments, the backups, the next promotion, and the segment itself.
        assert_eq!(reader.requests().len() - before, 4, "{:?}", &reader.requests()[before..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_promotion_shuts_the_old_primary_out_and_other_standbys_go_on() {
    let (store, old) = (Hostile::default(), open_with_feed().await);
    let (repository, mut old_backup) = (store.repository(), start(&store.repository(), &old).await);
    let (first, second) =
        (follow(&repository, options()).await, follow(&repository, options()).await);
    fill(&old, 0..5, 0).await;
    old_backup.flush().await.unwrap();
    first.promote().await.unwrap();

    fill(&old, 0..5, 1).await;
    for _ in 0..2 {
        assert_fails!(old_backup.flush().await, error @ Error::Promoted { .. } if error.to_string().contains("promoted"));
        until_idle().await;
        assert!(old_backup.status().has_ended);
        old_backup = repository.back_up_continuously(&old, Default::default()).await.unwrap();
    }
    assert_fails!(repository.back_up(&old).await, Error::Promoted { .. });

    let new = first.db();
    fill(new, 5..10, 2).await;
    let new_backup = start(&repository, new).await;
    second.catch_up().await.unwrap();
    assert_equal(&second, new).await;
    assert_eq!((second.status().gaps, repository.list().await.unwrap().len()), (0, 1));
    assert_restores(&repository, Target::Latest, &contents(new).await).await;
    assert!(first.status().has_ended);

    // An operator can still decide for the old one.
    drop(new_backup);
    repository.take_over(&old).await.unwrap();
    fill(&old, 0..5, 3).await;
    start(&repository, &old).await.stop().await.unwrap();
    assert_restores(&repository, Target::Latest, &contents(&old).await).await;
    assert_fails!(second.catch_up().await, Error::Diverged { .. });
}

#[tokio::test(start_paused = true)]
async fn what_the_old_primary_has_stored_past_a_promotion_is_put_aside() {
    let (repository, old) = (Hostile::default().repository(), open_with_feed().await);
    let old_backup = start(&repository, &old).await;
    fill(&old, 0..5, 0).await;
    old_backup.flush().await.unwrap();
    let new = follow(&repository, options()).await.db().clone();
    fill(&old, 0..5, 1).await;
    let aside = old_backup.flush().await.unwrap();

    new.promote().await.unwrap();
    fill(&new, 5..7, 2).await;
    let _new_backup = start(&repository, &new).await;
    assert_fails!(old_backup.flush().await, Error::Promoted { .. });
    assert_restores(&repository, Target::Latest, &contents(&new).await).await;
    assert_restores(&repository, Target::Position(aside), &contents(&old).await).await;
    assert_sound(&repository).await;
    repository.back_up(&new).await.unwrap();
    repository.prune(Retention::default()).await.unwrap();
    assert_restores(&repository, Target::Latest, &contents(&new).await).await;
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_change_of_key_once_it_has_the_new_one() {
    let (repository, primarys, own) =
        (Hostile::default().repository(), options().retain_changes(1 << 30), options());
    let changed =
        |options: Options| options.encryption_key([2; 32]).previous_encryption_key([1; 32]);
    let db = open(primarys.clone().encryption_key([1; 32])).await;
    start(&repository, &db).await.stop().await.unwrap();
    let standby = follow(&repository, own.clone().encryption_key([1; 32])).await;
    db.close().await.unwrap();
    let db = open(changed(primarys)).await;
    let continuous = start(&repository, &db).await;
    fill(&db, 0..5, 0).await;
    continuous.flush().await.unwrap();
    assert_fails!(standby.catch_up().await, Error::Db(ebbdb::Error::EncryptionKey { .. }));
    standby.db().close().await.unwrap();
    let standby = follow(&repository, changed(own)).await;
    standby.catch_up().await.unwrap();
    assert_equal(&standby, &db).await;
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_no_standby_is_left_alone() {
    let (repository, db, own) =
        (Hostile::default().repository(), open_with_feed().await, options());
    let follow = || repository.follow("/db", own.clone(), StandbyOptions::default());
    assert_fails!(follow().await, Error::NotFound { .. });
    repository.back_up(&db).await.unwrap();
    repository.restore("/db", Target::Latest, own.clone()).await.unwrap();
    assert_fails!(follow().await, Error::InvalidArgument { .. });
    open(own).await.put("k", "v").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_task_of_a_dropped_backup_or_standby_does_not_keep_its_database_open() {
    let (repository, db) = (Hostile::default().repository(), open_with_feed().await);
    let (continuous, primary) = (start(&repository, &db).await, db.detached());
    let standby = follow(&repository, options()).await;
    let copy = standby.db().detached();
    drop(db);
    primary.put("k", "v").await.unwrap();

    drop((continuous, standby));
    // Neither task has had a turn since.
    let is_closed = |db: &Db| matches!(db.encrypt(Vec::new(), b""), Err(ebbdb::Error::Closed));
    assert_eq!([&primary, &copy].map(is_closed), [true; 2]);
}
