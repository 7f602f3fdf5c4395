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
    let ends = [Target::Latest, Target::Backup(backups[0].id.clone())];
    let before_second = Target::Time(backups[1].time - std::time::Duration::from_millis(1));
    for target in ends.into_iter().chain([before_second]) {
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
            assert_eq!(found[0].backups.is_empty(), name.contains("changes"));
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
            assert!(refusals > 0, "{name}");
        }
    }
}

#[tokio::test]
async fn a_missing_chunk_is_reported_and_the_next_backup_sends_it_again() {
    let (start, db) = (Hostile::default(), open(options()).await);
    rewrite(&db, 0..100, 0).await;
    let first = start.repository().back_up(&db).await.unwrap();
    for name in start.names("db/chunks").await {
        for is_emptied in [false, true] {
            let store = start.fork();
            if is_emptied {
                store.write(&name, Vec::new()).await
            } else {
                store.remove(&name).await
            }
            let repository = store.repository();
            assert_fails!(restore(&repository, Target::Latest).await, Error::Corruption { object, .. } if object == name);
            repository.back_up(&db).await.unwrap();
            assert_restores(&repository, Target::Latest, &contents(&db).await).await;
            let found = repository.verify().await.unwrap().damage;
            assert!(found.len() == 1 && found[0].backups == [first.id.clone()], "{found:?}");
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
async fn without_a_listing_the_backup_before_it_takes_over() {
    let (store, expected) = stored(options()).await;
    let (listing, repository) =
        (store.names("db/backups").await.pop().unwrap(), store.repository());
    store.write(&listing, b"garbage".to_vec()).await;
    let before = store.names("").await;
    assert_fails!(repository.prune(Retention::default()).await, Error::Corruption { object, .. } if object == listing);
    assert_eq!(store.names("").await, before);
    store.remove(&listing).await;
    assert_restores(&repository, Target::Latest, &expected).await;
}

#[tokio::test]
async fn a_newer_layout_is_refused_as_such() {
    let (store, _) = stored(options()).await;
    let (listing, repository) =
        (store.names("db/backups").await.pop().unwrap(), store.repository());
    let mut bytes = b"ebbk\x02".to_vec();
    let name = listing.rsplit_once('/').unwrap().1;
    bytes.extend(crc32fast::hash(&[name.as_bytes(), &bytes].concat()).to_le_bytes());
    store.write(&listing, bytes).await;
    assert_fails!(
        restore(&repository, Target::Latest).await,
        Error::Incompatible { version: 2, .. }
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
