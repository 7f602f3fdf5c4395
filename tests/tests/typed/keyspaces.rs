//! Keys, reads and writes.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::time::{Duration, SystemTime};

use ebbdb::{Db, Expiry, Fault, KeyspaceOptions};
use ebbdb_tests::*;
use ebbdb_typed::{Batch, Error, Event, Index, Json, Key, Schema, TypedKeyspace};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    email: String,
    tags: Vec<i32>,
}

fn user(email: &str, tags: &[i32]) -> User {
    User { email: email.to_owned(), tags: tags.to_vec() }
}

fn by_email() -> Index<User, String> {
    Index::unique("email", |user: &User| [user.email.clone()])
}

fn by_tag() -> Index<User, i32> {
    Index::new("tag", |user: &User| user.tags.clone())
}

fn schema() -> Schema<i64, User> {
    Schema::new("users")
}

async fn indexed(db: &Db) -> Result<TypedKeyspace<i64, User>, Error> {
    schema().index(&by_email()).index(&by_tag()).open(db).await
}

async fn keys<K: Key, V>(scan: ebbdb_typed::Iter<K, V>) -> Vec<K>
where
    V: Serialize + serde::de::DeserializeOwned,
{
    scan.map_ok(|(key, _)| key).try_collect().await.unwrap()
}

/// Stores `sorted` backwards, and returns the stored bytes of its keys.
async fn assert_sorts<K: Key>(sorted: Vec<K>) -> Vec<String> {
    let db = Db::open_in_memory().await.unwrap();
    let typed = Schema::<K, ()>::new("keys").open(&db).await.unwrap();
    for key in sorted.iter().rev() {
        typed.put(key, &()).await.unwrap();
    }
    assert_eq!(format!("{:?}", keys(typed.iter()).await), format!("{sorted:?}"));
    collect(typed.raw().range(..[0xFF]))
        .await
        .into_iter()
        .map(|(key, _)| hex::encode(key))
        .collect()
}

#[test]
fn keys_sort_as_their_values_and_their_bytes_never_change() {
    run(async || {
        let around_powers = (0..127).flat_map(|bit| [-1, 0, 1].map(|step| (1i128 << bit) + step));
        let mut numbers = Vec::from_iter(
            around_powers.flat_map(|number| [number, -number]).chain([i128::MIN, i128::MAX]),
        );
        numbers.sort();
        numbers.dedup();
        assert_sorts(numbers.iter().filter_map(|number| i64::try_from(*number).ok()).collect())
            .await;
        assert_sorts(numbers.iter().filter_map(|number| u64::try_from(*number).ok()).collect())
            .await;
        assert_sorts(numbers.iter().filter_map(|number| i8::try_from(*number).ok()).collect())
            .await;
        assert_sorts(numbers).await;
        assert_sorts(vec![0, u64::MAX.into(), 1 << 64, u128::MAX]).await;
        assert_sorts(vec![
            f64::NEG_INFINITY,
            -1.5,
            -0.0,
            0.0,
            1e-300,
            2.0,
            f64::INFINITY,
            f64::NAN,
        ])
        .await;
        assert_sorts(vec![vec![], vec![0], vec![0, 0], vec![0, 255], vec![1], vec![255u8, 255]])
            .await;
        assert_sorts(vec![None, Some(None), Some(Some('a')), Some(Some('é'))]).await;
        let (epoch, step) = (SystemTime::UNIX_EPOCH, Duration::from_millis(700));
        assert_sorts(vec![epoch - 2 * step, epoch - step, epoch, epoch + step]).await;

        let tuples = [("", 9), ("a", -256), ("a", 1), ("a\0", 0), ("b", 0)]
            .map(|(text, number)| (text.to_owned(), number));
        assert_eq!(
            assert_sorts(tuples.into()).await,
            ["02001509", "02610012feff", "0261001501", "026100ff0014", "02620014"]
        );
        assert_eq!(
            assert_sorts(vec![(None, 1.0f32), (Some(epoch - step), -1.0)]).await,
            ["2620bf800000", "2713fe1811e1a30020407fffff"]
        );
    });
}

#[test]
fn ranges_and_watches_go_by_the_first_parts_of_a_tuple() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let typed = Schema::<(String, u8), ()>::new("pairs").open(&db).await.unwrap();
        let mut watch = typed.watch_prefix(("a",));
        for key in [("a\0", 0), ("ab", 1), ("b", 2), ("a", 3), ("a", 4)] {
            typed.put(key, &()).await.unwrap();
        }
        let numbers = async |scan| {
            Vec::from_iter(keys::<(String, u8), ()>(scan).await.into_iter().map(|key| key.1))
        };
        assert_eq!(numbers(typed.prefix(("a",))).await, [3, 4]);
        assert_eq!(numbers(typed.prefix_range(("a",)..=("ab",)).rev()).await, [1, 0, 4, 3]);
        assert_eq!(numbers(typed.range(("a", 4)..)).await, [4, 0, 1, 2]);
        assert!(matches!(watch.recv().await.unwrap().1, Event::Put { key: (_, 3), .. }));
    });
}

#[test]
fn other_types_and_bad_values_are_named() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let users = schema().open(&db).await.unwrap();
        users.put(-7, &user("a", &[])).await.unwrap();
        let message = Schema::<String, Vec<User>, Json>::new("users")
            .open(&db)
            .await
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("i64 keys and values in messagepack")
                && message.contains("String keys and Vec<User> values in json"),
            "{message}"
        );
        db.keyspace("bytes").await.unwrap().put("k", "v").await.unwrap();
        assert_fails!(Schema::<i64, User>::new("bytes").open(&db).await, Error::Mismatch { found, .. } if found == "untyped data");

        let (key, _) = users.raw().first().await.unwrap().unwrap();
        assert_fails!(users.raw().put(&key, [0xFF]).await, ebbdb::Error::KeyspaceOwned { .. });
        users.raw().claim("ebbdb-typed").await.unwrap().put(key, [0xFF]).await.unwrap();
        assert_fails!(users.get(-7).await, Error::Decode { key, .. } if key == "-7");
        assert_fails!(users.get_by(&by_email(), "a").await, Error::UnknownIndex { .. });
    });
}

#[test]
fn an_index_is_built_for_existing_data_and_is_emptied_when_left_out() {
    run_paused(async || {
        let db = Db::open_in_memory().await.unwrap();
        let users = schema().open(&db).await.unwrap();
        for id in 0..600 {
            users
                .put_with_expiry(id, &user(&(id % 599).to_string(), &[id as i32 % 3]), MINUTE)
                .await
                .unwrap();
        }
        assert_fails!(indexed(&db).await, Error::Mismatch { found, .. } if found.contains("open handle"));
        drop(users);
        assert_fails!(indexed(&db).await, Error::NotUnique { key, holder, .. } if key == "599" && holder == "0");
        schema().open(&db).await.unwrap().delete(599).await.unwrap();
        let users = indexed(&db).await.unwrap();
        assert_eq!(keys(users.find_by(&by_tag(), 1)).await.len(), 200);

        // Entries expire with their records, and follow a new deadline.
        users.set_ttl(5, None).await.unwrap();
        users.put_keeping_deadline(6, &user("six", &[])).await.unwrap();
        tokio::time::advance(MINUTE).await;
        assert_eq!(keys(users.iter_by(&by_email())).await, [5]);
        assert_eq!(users.raw().count(..).await.unwrap(), 3 + 3);
        users.put(9, &user("six", &[])).await.unwrap();
        drop(users);

        let users = schema().index(&by_tag()).open(&db).await.unwrap();
        assert_eq!(users.raw().count(..).await.unwrap(), 2 + 3 + 1);
        drop(users);
        let users = schema().drop_index("email").drop_index("tag").open(&db).await.unwrap();
        assert_eq!(users.raw().count(..).await.unwrap(), 2 + 1);
    });
}

#[test]
fn batches_watches_and_the_feed_are_typed() {
    run(async || {
        let db = Sim::new(0).open_with(small().retain_changes(1 << 20)).await;
        let (users, notes) = (
            indexed(&db).await.unwrap(),
            Schema::<u8, String, Json>::new("notes").open(&db).await.unwrap(),
        );
        let (before, mut watch) = users.snapshot_and_watch();
        let (ada, note) = (user("ada", &[1]), "note".to_owned());
        let refused = Batch::new()
            .put(&notes, 1, &note)
            .put(&users, 1, &ada)
            .put(&users, 2, &ada)
            .commit(&db)
            .await;
        assert_fails!(refused, Error::NotUnique { .. });
        assert_eq!(notes.count().await.unwrap(), 0);
        Batch::new()
            .put(&notes, 1, &note)
            .put(&users, 1, &ada)
            .delete_range(&users, 5..)
            .commit(&db)
            .await
            .unwrap();
        assert!(users.compare_and_swap(1, Some(&ada), None).await.unwrap());

        let mut feed = users.changes_since(&db.oldest_position());
        let events = [feed.recv().await.unwrap().1, feed.recv().await.unwrap().1].concat();
        assert!(
            matches!(&events[..], [Event::Put { key: 1, value, .. }, Event::DeleteRange(Included(5), Unbounded), Event::Delete(1)] if *value == ada)
        );
        for event in events {
            assert_eq!(watch.try_next().await.unwrap().unwrap().1, event);
        }
        assert_eq!(
            (before.count().await.unwrap(), notes.get_many([1, 2]).await.unwrap()),
            (0, vec![Some(note), None])
        );
    });
}

async fn write_at_random(
    users: TypedKeyspace<i64, User>,
    mut rng: fastrand::Rng,
) -> Result<(), Error> {
    loop {
        let (id, new) =
            (rng.i64(-10..10), user(&rng.u8(..15).to_string(), &[rng.i32(-2..2), rng.i32(-2..2)]));
        let written = match rng.u8(..8) {
            0 => users.delete(id).await,
            1 => users.delete_range(id..id + 3).await,
            2 => users.set_ttl(id, Some(Duration::from_millis(rng.u64(..9)))).await.map(drop),
            3 => users.put_with_expiry(id, &new, Duration::from_millis(rng.u64(..9))).await,
            4 => drop_after(rng.usize(..6), users.put(id, &new)).await.unwrap_or(Ok(())),
            _ => users.put(id, &new).await,
        };
        if !matches!(written, Err(Error::NotUnique { .. })) {
            written?;
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..2))).await;
    }
}

#[test]
fn indexes_stay_exact_through_contention_expiry_and_power_losses() {
    run_paused(async || {
        for seed in seeds(20) {
            let (sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
            for _ in 0..4 {
                let db = sim.open_with(small().write_buffer_size(4 * KIB)).await;
                let users = indexed(&db).await.unwrap();
                let snapshot = users.raw().snapshot();
                let (view, stored) =
                    (users.at(&snapshot), snapshot.count([0xFF, 2]..).await.unwrap());
                let all: BTreeMap<_, _> = view.iter().try_collect().await.unwrap();
                let emails = BTreeMap::from_iter(all.iter().map(|(id, user)| (&user.email, *id)));
                let tags = std::collections::BTreeSet::from_iter(
                    all.iter().flat_map(|(id, user)| user.tags.iter().map(|tag| (*tag, *id))),
                );
                assert_eq!((emails.len(), stored as usize), (all.len(), all.len() + tags.len()));
                assert!(keys(view.iter_by(&by_email())).await.into_iter().eq(emails.into_values()));
                assert!(
                    keys(view.iter_by(&by_tag()))
                        .await
                        .into_iter()
                        .eq(tags.into_iter().map(|(_, id)| id))
                );

                sim.fs.inject(Fault::power_loss().nth(rng.u64(50..400)));
                let writers = (0..3).map(|_| write_at_random(users.clone(), rng.fork()));
                futures_util::future::try_join_all(Vec::from_iter(writers)).await.unwrap_err();
                db.close().await.unwrap_err();
            }
        }
    });
}

#[test]
fn records_and_their_index_entries_take_the_default_time_to_live() {
    run_paused(async || {
        let db = Sim::new(0)
            .open_with(small().keyspace("users", KeyspaceOptions::default().default_ttl(MINUTE)))
            .await;
        let users = indexed(&db).await.unwrap();
        users.put(1, &user("a", &[])).await.unwrap();
        users.put_keeping_deadline(2, &user("b", &[])).await.unwrap();
        Batch::new().put(&users, 3, &user("c", &[])).commit(&db).await.unwrap();
        users.put_with_expiry(4, &user("d", &[]), Expiry::Never).await.unwrap();
        tokio::time::advance(2 * MINUTE).await;

        drop(users);
        assert!(
            Schema::<String, User>::new("users").open(&db).await.is_err(),
            "its types have expired"
        );
        let users = indexed(&db).await.unwrap();
        assert_eq!(keys(users.iter()).await, [4]);
        users.put(5, &user("a", &[])).await.unwrap();
    });
}
