//! `fixtures/typed-1` is what commit a35168d has written for the program below.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use ebbdb::Db;
use ebbdb_tests::*;
use ebbdb_typed::{Index, Inspector, Json, Postcard, Schema};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::assert_names;

type Key = (String, u32);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Role {
    Member,
    Guest { days: u16 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Account {
    email: String,
    balance: u64,
    role: Role,
    limit: Option<Option<u8>>,
}

fn account(id: u32) -> Account {
    Account {
        email: format!("{id}@example.org"),
        balance: 1000 + u64::from(id % 3),
        role: if id.is_multiple_of(2) { Role::Member } else { Role::Guest { days: id as u16 } },
        limit: [None, Some(None), Some(Some(7))][id as usize % 3],
    }
}

fn indexed<C: ebbdb_typed::Codec<Account>>() -> Schema<Key, Account, C> {
    let by_email = Index::unique("email", |account: &Account| [account.email.clone()]);
    Schema::new("accounts").index(&by_email).index(&by_balance())
}

fn by_balance() -> Index<Account, u64> {
    Index::new("balance", |account: &Account| [account.balance])
}

async fn open(is_read_only: bool) -> Db {
    let disk = load_fixture(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/typed-1"));
    let clock = ManualClock::at(Duration::from_secs(2_000_000_000));
    Db::open_with(Sim::PATH, small().file_system(disk).clock(clock).read_only(is_read_only))
        .await
        .unwrap()
}

#[test]
fn an_unchanged_program_finds_all_of_it() {
    run(async || {
        for is_read_only in [true, false] {
            let db = open(is_read_only).await;
            let accounts: ebbdb_typed::TypedKeyspace<Key, Account> =
                indexed().open(&db).await.unwrap();
            let all: Vec<_> = accounts.iter().try_collect().await.unwrap();
            assert!(all.into_iter().eq((0..20).map(|id| (("eu".to_owned(), id), account(id)))));
            let deadline = accounts.get_with_deadline(("eu", 5)).await.unwrap().unwrap().1;
            assert_eq!(deadline, Some(UNIX_EPOCH + Duration::from_secs(32_000_000_000)));
            assert_eq!(accounts.count_by(&by_balance(), 1001).await.unwrap(), 7);
            let found = accounts.verify().await.unwrap();
            assert!(
                found.is_sound() && found.indexes.iter().all(|index| index.entries == 20),
                "{found:?}"
            );
            let notes = Schema::<u32, Vec<String>, Json>::new("notes").open(&db).await.unwrap();
            assert_eq!(notes.get(19).await.unwrap().unwrap(), ["19"]);
            // It is still in postcard, which holds `Some(None)`.
            assert_eq!(accounts.put(("eu", 22), &account(22)).await.is_ok(), !is_read_only);
            assert_eq!(
                indexed::<Postcard>().open(&db).await.unwrap().get(("eu", 1)).await.unwrap(),
                Some(account(1))
            );
        }
    });
}

#[test]
fn its_shape_is_checked_from_the_first_open_on_and_a_migration_frees_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Signed {
        email: String,
        balance: i64,
        role: Role,
        limit: Option<Option<u8>>,
    }
    run(async || {
        let db = open(false).await;
        let edited = || Schema::<Key, Signed>::new("accounts");
        assert_names(edited().open(&db).await, &["Account", "Signed", "value_name"]);
        let unrelated = Schema::<Key, (bool, bool)>::new("accounts").value_name("Account");
        assert_names(unrelated.open(&db).await, &["does not decode"]);

        let raw = indexed::<Postcard>().open(&db).await.unwrap().raw().clone();
        assert_names(edited().value_name("Account").open(&db).await, &["`balance`", "migration"]);
        let typed = Inspector::open(&raw).await.unwrap().unwrap();
        let key = typed.key("(eu, 5)").unwrap();
        assert_eq!(
            typed.show_value(&key, &raw.get(&key).await.unwrap().unwrap()).unwrap(),
            r#"{"email":"5@example.org","balance":1002,"role":{"Guest":{"days":5}},"limit":7}"#
        );

        let sign = |Account { email, balance, role, .. }| Signed {
            email,
            balance: balance as i64,
            role,
            limit: None,
        };
        let accounts = edited().migration(1, sign).open(&db).await.unwrap();
        assert_eq!(accounts.get(("eu", 1)).await.unwrap().unwrap().balance, 1001);
    });
}
