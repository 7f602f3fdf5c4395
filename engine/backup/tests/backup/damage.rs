//! Damage to every stored object.

use ebbdb_backup::{Error, Retention, Target};

use crate::hostile::{Hostile, Trouble};
use crate::restores::stored;
use crate::support::*;

/// Damaged forms of an object: each byte flipped, or some in a large one, and other lengths.
fn variants(sound: &[u8]) -> Vec<Vec<u8>> {
    let step = if sound.len() > 300 { sound.len() / 8 } else { 1 };
    let flip = |at: usize| {
        let mut bytes = sound.to_vec();
        bytes[at] ^= 1 << (at % 8);
        bytes
    };
    let cut = [0, 1, sound.len() / 2, sound.len() - 1].map(|len| sound[..len].to_vec());
    (0..sound.len()).step_by(step).map(flip).chain(cut).chain([[sound, &[0]].concat()]).collect()
}

#[tokio::test]
async fn damage_to_any_object_is_reported_and_never_restored() {
    let (start, _) = stored(options()).await;
    let backups = start.repository().list().await.unwrap();
    let mut states = Vec::new();
    let ends =
        backups.iter().map(|backup| Target::Backup(backup.id.clone())).chain([Target::Latest]);
    let before_second = Target::Time(backups[1].time - std::time::Duration::from_millis(1));
    for target in ends.chain([before_second]) {
        states.push((restore(&start.repository(), target.clone()).await.unwrap(), target));
    }
    let names = start.names("").await;
    for name in &names {
        let mut forms = variants(&start.read(name).await);
        // A sound object in the wrong place.
        let folder = name.rsplit_once('/').unwrap().0;
        let sibling = names.iter().find(|other| other.starts_with(folder) && *other != name);
        forms.push(start.read(sibling.unwrap()).await.into());
        for (index, bytes) in forms.into_iter().enumerate() {
            let store = start.fork();
            store.write(name, bytes).await;
            let found = store.repository().verify().await.unwrap().damage;
            assert_eq!(Vec::from_iter(found.iter().map(|damage| &damage.object)), [name]);
            assert_eq!(
                found[0].backups.is_empty(),
                name.contains("changes") || name.contains("index")
            );
            if index % 16 > 0 {
                continue;
            }
            let mut refusals = 0;
            for (expected, target) in &states {
                match restore(&store.repository(), target.clone()).await {
                    Ok(restored) => assert!(restored == *expected, "{name}"),
                    Err(Error::Corruption { object, .. }) if object == *name => refusals += 1,
                    Err(error) => panic!("{name}: {error}"),
                }
            }
            // No restore needs an index.
            assert_eq!(refusals == 0, name.contains("index"), "{name}");
        }
    }
}

#[tokio::test]
async fn a_missing_chunk_is_reported_and_the_next_backup_sends_it_again() {
    let (start, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..100, 0).await;
    let first = start.repository().back_up(&db).await.unwrap();
    for name in start.full_chunks(&first.id).await {
        for is_emptied in [false, true] {
            let store = start.fork();
            if is_emptied {
                store.write(&name, Vec::new()).await
            } else {
                store.remove(&name).await
            }
            let repository = store.repository();
            assert_fails!(restore(&repository, Target::Latest).await, Error::Corruption { object, .. } if object == name);
            let found = repository.verify().await.unwrap().damage;
            assert!(found.len() == 1 && found[0].backups == [first.id.clone()], "{found:?}");
            repository.back_up(&db).await.unwrap();
            assert_restores(&repository, Target::Latest, &contents(&db).await).await;
            assert_restores(&repository, Target::Backup(first.id.clone()), &contents(&db).await)
                .await;
            assert_sound(&repository).await;
        }
    }
}

#[tokio::test]
async fn a_missing_segment_is_reported_and_gives_no_older_state_in_silence() {
    let (start, expected) = stored(options()).await;
    let (segments, backups) =
        (start.names("db/changes").await, start.repository().list().await.unwrap());
    assert_eq!(segments.len(), 4);
    for (missing, is_needed) in [(0, false), (2, true)] {
        let store = start.fork();
        store.remove(&segments[missing]).await;
        let repository = store.repository();
        let found = repository.verify().await.unwrap().damage;
        assert_eq!(
            Vec::from_iter(found.iter().map(|damage| &damage.object)),
            [&segments[missing + 1]]
        );
        if !is_needed {
            assert_restores(&repository, Target::Latest, &expected).await;
            continue;
        }
        let last = backups[1].position.clone();
        for _ in 0..2 {
            assert_fails!(restore(&repository, Target::Latest).await, Error::Corruption { reason, .. } if reason.contains(&last.to_string()));
            repository.prune(Retention::default()).await.unwrap();
        }
        assert_eq!(
            restore(&repository, Target::Position(last)).await.unwrap().len(),
            expected.len() - 2
        );
    }
}

#[tokio::test]
async fn without_a_backup_the_one_before_it_takes_over() {
    let (start, expected) = stored(options()).await;
    let (listing, id) = (
        start.names("db/backups").await.pop().unwrap(),
        start.repository().list().await.unwrap().remove(1).id,
    );
    let chunk =
        start.names("db/chunks").await.into_iter().find(|name| name.ends_with(&id)).unwrap();
    for (name, is_removed) in [(&listing, false), (&listing, true), (&chunk, false), (&chunk, true)]
    {
        let store = start.fork();
        if is_removed {
            store.remove(name).await
        } else {
            store.rot(name).await
        }
        assert_restores(&store.repository(), Target::Latest, &expected).await;
        let pruned = store.repository().prune(Retention::default()).await.unwrap();
        assert_eq!((pruned.removed.len(), &pruned.damage[0].object), (0, name));
        assert_restores(&store.repository(), Target::Latest, &expected).await;
    }
}

#[tokio::test]
async fn a_newer_layout_is_refused_as_such() {
    let (store, _) = stored(options()).await;
    let (listing, repository) =
        (store.names("db/backups").await.pop().unwrap(), store.repository());
    let mut bytes = b"ebbk\x03".to_vec();
    let name = listing.rsplit_once('/').unwrap().1;
    bytes.extend(crc32fast::hash(&[name.as_bytes(), &bytes].concat()).to_le_bytes());
    store.write(&listing, bytes).await;
    assert_fails!(
        restore(&repository, Target::Latest).await,
        Error::Incompatible { version: 3, .. }
    );
    assert_fails!(repository.verify().await, Error::Incompatible { .. });
    assert_fails!(repository.prune(Retention::default()).await, Error::Incompatible { .. });
}

#[tokio::test]
async fn beside_a_damaged_list_of_a_prune_a_backup_trusts_no_chunk() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..100, 0).await;
    let repository = store.repository();
    let first = repository.back_up(&db).await.unwrap();
    store.trouble("delete db/condemned", Trouble::Fail);
    assert_fails!(repository.prune(Retention::default()).await, Error::Store { .. });
    store.mend();
    store.write(&store.names("db/condemned").await[0], b"garbage".to_vec()).await;
    let before = store.put_bytes();
    repository.back_up(&db).await.unwrap();
    assert!(store.put_bytes() - before >= first.bytes);
    repository.prune(Retention::default()).await.unwrap();
    assert!(store.names("db/condemned").await.is_empty());
    assert_sound(&repository).await;
}

#[tokio::test]
async fn a_missing_last_segment_is_reported_and_gives_no_older_state_in_silence() {
    let store = stored(options()).await.0;
    let last = store.names("db/changes").await.pop().unwrap();
    store.remove(&last).await;
    assert_eq!(store.repository().verify().await.unwrap().damage[0].object, last);
    assert_fails!(restore(&store.repository(), Target::Latest).await, Error::Corruption { object, .. } if object == last);
}

#[tokio::test]
async fn every_rotten_chunk_is_mended_within_thirty_backups_that_each_read_a_share() {
    let (store, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..2000, 0).await;
    let first = store.repository().back_up(&db).await.unwrap();
    let chunks = store.full_chunks(&first.id).await;
    for chunk in &chunks {
        store.rot(chunk).await;
    }
    for _ in 0..30 {
        let client = store.client();
        client.repository().back_up(&db).await.unwrap();
        let reads =
            client.requests().iter().filter(|request| request.starts_with("get db/chunks")).count();
        assert!(reads <= chunks.len() / 6, "{reads} of {}", chunks.len());
    }
    for target in [Target::Latest, Target::Backup(first.id)] {
        assert_restores(&store.repository(), target, &contents(&db).await).await;
    }
}

#[tokio::test]
async fn what_a_verification_has_found_is_not_used_again() {
    for (may_note, may_mend) in [(true, true), (true, false), (false, false)] {
        let (store, db) = (Hostile::default(), open(options()).await);
        rewrite(&db, 0..200, 0).await;
        let first = store.repository().back_up(&db).await.unwrap();
        for chunk in store.full_chunks(&first.id).await {
            store.rot(&chunk).await;
        }
        store.set_rule(move |_, request| {
            let is_refused = request.starts_with("put db/damaged") && !may_note
                || request.starts_with("put db/chunks")
                    && request.ends_with(&first.id)
                    && !may_mend;
            is_refused.then_some(Trouble::Refuse)
        });
        let verifier = store.repository();
        let found = verifier.verify().await.unwrap().damage;
        assert_eq!(found[0].reason.contains("could not be noted"), !may_note);
        let repository = if may_note { store.repository() } else { verifier };
        repository.back_up(&db).await.unwrap();
        assert_restores(&repository, Target::Latest, &contents(&db).await).await;
        assert_eq!(repository.verify().await.unwrap().damage.is_empty(), may_mend);
    }
}

#[tokio::test]
async fn a_damaged_database_is_not_backed_up() {
    for is_encrypted in [false, true] {
        let (repository, fs) = (Hostile::default().repository(), ebbdb::SimFs::new(0));
        let keyed = |options: ebbdb::Options| {
            if is_encrypted { options.encryption_key([7; 32]) } else { options }
        };
        let db = open(keyed(options_on(&fs))).await;
        fill(&db, 0..100, 0).await;
        db.put("large", vec![1; 100_000]).await.unwrap();
        let (sound, expected) = (repository.back_up(&db).await.unwrap(), contents(&db).await);
        db.close().await.unwrap();
        for path in fs
            .files()
            .iter()
            .filter(|path| path.extension().is_some_and(|end| end == "ebt" || end == "ebv"))
        {
            let fs = fs.fork(1);
            fs.flip_bit(path, 50, 0).unwrap();
            let refused = repository.back_up(&open(keyed(options_on(&fs))).await).await;
            assert_fails!(refused, Error::Db(ebbdb::Error::Corruption { file, .. }) if file == *path);
        }
        repository.prune(Retention::default()).await.unwrap();
        assert_eq!(repository.list().await.unwrap(), [sound]);
        assert!(
            restore_with(&repository, Target::Latest, keyed(options())).await.unwrap() == expected
        );
    }
}
