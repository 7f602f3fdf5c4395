//! What a restore does to its directory, and which keys it takes.

use std::ops::ControlFlow::{Break, Continue};

use ebbdb::{Db, Fault, Options, SimFs};
use ebbdb_backup::{ContinuousOptions, Error, Progress, Target};

use crate::hostile::{Hostile, Trouble};
use crate::support::*;

/// Two backups, with two segments after each. Gives the last state.
pub async fn stored(options: Options) -> (Hostile, Contents) {
    let (store, db) = (Hostile::default(), open(options.retain_changes(1 << 30)).await);
    let repository = store.repository();
    rewrite(&db, 0..40, 0).await;
    let continuous =
        repository.back_up_continuously(&db, ContinuousOptions::default()).await.unwrap();
    continuous.flush().await.unwrap();
    for round in 0..4 {
        moment();
        db.put([round], "value").await.unwrap();
        continuous.flush().await.unwrap();
        if round == 1 {
            moment();
            repository.back_up(&db).await.unwrap();
        }
    }
    continuous.stop().await.unwrap();
    (store, contents(&db).await)
}

#[tokio::test]
async fn a_restore_overwrites_nothing() {
    let (repository, fs) = (stored(options()).await.0.repository(), SimFs::new(0));
    let db = open(options_on(&fs)).await;
    db.put("k", "mine").await.unwrap();
    db.close().await.unwrap();
    fs.write("/notes/todo.txt", b"mine").unwrap();
    let image =
        || Vec::from_iter(fs.files().into_iter().map(|file| (fs.read(&file).unwrap(), file)));
    let before = image();
    for path in ["/db", "/notes"] {
        let restored = repository.restore(path, Target::Latest, options_on(&fs)).await;
        assert_fails!(restored, Error::Db(ebbdb::Error::AlreadyExists { .. }));
    }
    assert_fails!(
        repository.restore("/new", Target::Backup("7".into()), options_on(&fs)).await,
        Error::NotFound { .. }
    );
    let empty = Hostile::default().repository();
    assert_fails!(
        empty.restore("/new", Target::Latest, options_on(&fs)).await,
        Error::NotFound { .. }
    );
    assert!(image() == before);
}

/// What an interrupted restore left must be all or nothing, and must not be in the way of the next.
async fn check_remains(store: &Hostile, fs: &SimFs, expected: &Contents) {
    match Db::open_with("/db", options_on(fs).create_if_missing(false)).await {
        Ok(db) => assert!(contents(&db).await == *expected),
        Err(ebbdb::Error::NotFound { .. } | ebbdb::Error::Incompatible { .. }) => {
            let again =
                restore_with(&store.client().repository(), Target::Latest, options_on(fs)).await;
            assert!(again.unwrap() == *expected);
        }
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_fails_or_is_dropped_at_any_request_can_be_run_again() {
    let (start, expected) = stored(options()).await;
    let clean = start.client();
    assert_restores(&clean.repository(), Target::Latest, &expected).await;
    for trouble in [Trouble::Fail, Trouble::Stall] {
        for at in 0..clean.requests().len() {
            let (store, fs) = (start.client(), SimFs::new(0));
            store.set_rule(move |index, _| (index == at).then_some(trouble));
            let repository = store.repository();
            tokio::select! {
                failed = repository.restore("/db", Target::Latest, options_on(&fs)) => assert_fails!(failed, Error::Store { .. }),
                () = store.troubled(1), if trouble == Trouble::Stall => {}
            }
            check_remains(&store, &fs, &expected).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_loses_power_at_any_step_is_whole_or_refused() {
    let (store, expected) = stored(options()).await;
    let repository = store.repository();
    for step in 1.. {
        let fs = SimFs::new(step);
        fs.inject(Fault::power_loss().nth(step));
        let restored = repository.restore("/db", Target::Latest, options_on(&fs)).await;
        let (is_past_end, fs) = (fs.faults_fired() == 0, fs.fork(step));
        fs.power_loss();
        if restored.is_ok() {
            assert!(contents(&open(options_on(&fs)).await).await == expected, "step {step}");
        } else {
            check_remains(&store, &fs, &expected).await;
        }
        if is_past_end {
            assert!(restored.is_ok() && step > 20);
            break;
        }
    }
}

#[tokio::test]
async fn a_restore_tells_its_progress_and_can_be_stopped() {
    let ((store, expected), fs) = (stored(options()).await, SimFs::new(0));
    let repository = store.repository();
    let near_end = |progress: Progress| match progress.done_bytes == progress.total_bytes {
        true => Break(()),
        false => Continue(()),
    };
    assert_fails!(
        repository.restore_with("/db", Target::Latest, options_on(&fs), near_end).await,
        Error::Stopped
    );
    assert_fails!(Db::open_with("/db", options_on(&fs)).await, ebbdb::Error::Incompatible { .. });
    check_remains(&store, &fs, &expected).await;
}

#[tokio::test]
async fn nothing_readable_of_an_encrypted_database_reaches_the_store() {
    const PLANTED: &str = "planted secret";
    for is_encrypted in [false, true] {
        let keyed =
            |options: Options| if is_encrypted { options.encryption_key([7; 32]) } else { options };
        let (store, db) =
            (Hostile::default(), open(keyed(options()).retain_changes(1 << 30)).await);
        let repository = store.repository();
        let plant = async |round: u8| {
            let keyspace = db.keyspace(&format!("{PLANTED} {round}")).await.unwrap();
            keyspace.put(PLANTED, PLANTED).await.unwrap();
            keyspace.put("large", PLANTED.repeat(2000)).await.unwrap();
        };
        plant(0).await;
        let continuous =
            repository.back_up_continuously(&db, ContinuousOptions::default()).await.unwrap();
        continuous.flush().await.unwrap();
        plant(1).await;
        continuous.stop().await.unwrap();
        for folder in ["db/chunks", "db/changes", "db"] {
            let mut is_found = false;
            for name in store.names(folder).await {
                let bytes = [name.as_bytes(), &store.read(&name).await].concat();
                is_found |= bytes.windows(PLANTED.len()).any(|part| part == PLANTED.as_bytes());
            }
            assert_eq!(is_found, !is_encrypted, "{folder}");
        }
        assert_sound(&repository).await;
        assert!(
            restore_with(&repository, Target::Latest, keyed(options())).await.unwrap()
                == contents(&db).await
        );
    }
}

#[tokio::test]
async fn a_restore_needs_the_key_that_its_backup_was_made_with() {
    let (old, new) = ([1; 32], [2; 32]);
    let (store, expected) = stored(options().encryption_key(old)).await;
    let (repository, options) = (store.repository(), options());
    for wrong in [options.clone(), options.clone().encryption_key(new)] {
        let restored = repository.restore("/db", Target::Latest, wrong).await;
        assert_fails!(restored, Error::Db(ebbdb::Error::EncryptionKey { .. }));
    }
    let both = options.clone().encryption_key(new).previous_encryption_key(old);
    repository.restore("/db", Target::Latest, both).await.unwrap();
    assert!(contents(&open(options.encryption_key(new)).await).await == expected);
}
