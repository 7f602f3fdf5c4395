//! Restores of one keyspace.

use ebbdb::{Db, Options, SimFs};
use ebbdb_backup::{Error, Repository, Target};

use crate::hostile::Hostile;
use crate::support::*;

/// The keyspace `users` has changes after the backup, and a deadline.
async fn backed_up(options: Options) -> (Repository, Db) {
    let (repository, db) =
        (Hostile::default().repository(), open(options.retain_changes(1 << 30)).await);
    let [users, other] = [db.keyspace("users").await.unwrap(), db.keyspace("other").await.unwrap()];
    fill(&users, 0..200, 0).await;
    other.put("k", "not wanted").await.unwrap();
    let continuous = start(&repository, &db).await;
    users.put_with_ttl("session", "ada", DAY).await.unwrap();
    db.put("k", "not wanted").await.unwrap();
    continuous.stop().await.unwrap();
    (repository, db)
}

#[tokio::test]
async fn it_becomes_a_database_of_its_own_with_nothing_else_in_it() {
    let (repository, db) = backed_up(options()).await;
    for name in ["users", ""] {
        let (fs, mut expected) = (SimFs::new(1), contents(&db).await);
        expected.retain(|(keyspace, _), _| keyspace == name);
        repository.restore_keyspace("/db", name, Target::Latest, options_on(&fs)).await.unwrap();
        let has_more = |path| fs.read(path).unwrap().windows(10).any(|part| part == b"not wanted");
        assert_eq!(fs.files().iter().any(has_more), name.is_empty());
        let copy = open(options_on(&fs)).await;
        assert!(contents(&copy).await == expected);
        assert_fails!(repository.back_up(&copy).await, Error::OtherDatabase { .. });
    }
    let fs = SimFs::new(1);
    let unknown = repository.restore_keyspace("/db", "typo", Target::Latest, options_on(&fs)).await;
    assert_fails!(unknown, Error::NotFound { reason, .. } if reason.contains("users"));
    assert!(fs.files().is_empty());
}

#[tokio::test]
async fn it_goes_back_into_the_database_that_has_dropped_it() {
    let fs = SimFs::new(0);
    let (repository, db) = backed_up(options_on(&fs)).await;
    let restore =
        async || repository.restore_keyspace("/db", "users", Target::Latest, options_on(&fs)).await;
    db.put("later", "stays").await.unwrap();
    let (expected, expiry) =
        (contents(&db).await, db.keyspace("users").await.unwrap().expiry("session").await.unwrap());
    assert_fails!(restore().await, Error::Db(ebbdb::Error::Locked { .. }));
    db.close().await.unwrap();
    assert_fails!(restore().await, Error::InvalidArgument { reason, .. } if reason.contains("not empty"));

    let db = open(options_on(&fs)).await;
    db.drop_keyspace("users").await.unwrap();
    db.close().await.unwrap();
    restore().await.unwrap();
    assert!(
        fs.files().iter().all(|path| path.parent().unwrap().ends_with("db")),
        "{:?}",
        fs.files()
    );
    let db = open(options_on(&fs)).await;
    assert!(contents(&db).await == expected);
    assert_eq!(db.keyspace("users").await.unwrap().expiry("session").await.unwrap(), expiry);
    repository.back_up(&db).await.unwrap();
}
