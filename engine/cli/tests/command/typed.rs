//! Typed keyspaces.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ebbdb::Options;
use ebbdb_typed::{Codec, Index, Json, MessagePack, Postcard, Schema};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Role {
    Member,
    Guest { days: u8 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    role: Role,
    credit: Option<i128>,
    #[serde(default)]
    scores: BTreeMap<u8, f32>,
}

const ADA: &str = r#"{"name":"A\"da","role":{"Guest":{"days":3}},"credit":-5,"scores":{"1":0.1}}"#;

fn ada() -> User {
    User {
        name: "A\"da".into(),
        role: Role::Guest { days: 3 },
        credit: Some(-5),
        scores: [(1, 0.1)].into(),
    }
}

fn by_name() -> Index<User, String> {
    Index::new("name", |user: &User| [user.name.clone()])
}

async fn with_users<C: Codec<User>>(schema: Schema<(String, i32), User, C>) -> Shell {
    let shell = Shell::new();
    let db = shell.open(Options::default()).await;
    let users = schema.open(&db).await.unwrap();
    for key in [("eu", -1), ("eu", 7), ("eu,west", 1), ("us", 2)] {
        users.put(key, &ada()).await.unwrap();
    }
    db.close().await.unwrap();
    shell
}

fn keys(shell: &Shell, flags: &str) -> String {
    let out = shell.ok(&format!("scan db --keyspace=users {flags}"));
    Vec::from_iter(out.lines().map(|line| line.split('\t').next().unwrap())).join(" ")
}

async fn shows<C: Codec<User>>() {
    let shell = with_users(Schema::<_, _, C>::new("users").index(&by_name())).await;
    for key in [r#"("eu",7)"#, r#"["eu",7]"#, "eu,7", r#"("eu,west",1)"#] {
        assert_eq!(shell.ok(&format!("get db --keyspace users {key}")), format!("{ADA}\n"));
    }
    assert_eq!(keys(&shell, "--reverse"), r#"("us", 2) ("eu,west", 1) ("eu", 7) ("eu", -1)"#);
    assert_eq!(keys(&shell, "--prefix eu --from eu,0"), r#"("eu", 7)"#);
    assert_eq!(shell.ok("scan db --keyspace users --from us"), format!("(\"us\", 2)\t{ADA}\n"));
    let line = shell.ok("scan db --keyspace users --from us --format jsonl");
    assert_eq!(line, format!("{{\"key\":\"(\\\"us\\\", 2)\",\"value\":{ADA}}}\n"));
    shell.fails("get db --keyspace users eu,8", 1, "no key");
    shell.fails("get db --keyspace users eu", 2, "(String, i32) keys");
    shell.fails("get db --keyspace users eu,x", 2, "x is no i32");
}

#[tokio::test]
async fn keys_are_tuples_and_values_json_in_each_codec() {
    shows::<MessagePack>().await;
    shows::<Postcard>().await;
    shows::<Json>().await;
}

async fn puts<C: Codec<User>>() {
    let shell = with_users(Schema::<_, _, C>::new("users")).await;
    shell.ok(&format!("put db --keyspace users new,1 {ADA}"));
    shell.ok(r#"put db --keyspace users new,2 {"name":"","role":"Member"}"#);
    for (value, cause) in [
        ("ada", "not JSON"),
        (r#"{"name":""}"#, "`role`"),
        (r#"{"name":1,"role":"Member"}"#, "`name` must be a string"),
        (r#"{"name":"","role":"Admin"}"#, "`Admin`"),
        (r#"{"name":"","role":"Guest"}"#, "`role`"),
        (r#"{"name":"","role":{"Guest":{"days":256}}}"#, "`days` must be a u8"),
        (r#"{"name":"","role":"Member","age":1}"#, "`age`"),
    ] {
        shell.fails(&format!("put db --keyspace users new,3 {value}"), 2, cause);
    }
    let db = shell.open(Options::default()).await;
    let users = Schema::<(String, i32), User, C>::new("users").open(&db).await.unwrap();
    assert_eq!(users.get(("new", 1)).await.unwrap(), Some(ada()));
    let found = users.verify().await.unwrap();
    assert!(found.is_sound() && found.records == 6);
}

#[tokio::test]
async fn a_put_takes_only_what_the_program_can_read() {
    puts::<MessagePack>().await;
    puts::<Json>().await;

    let shell = with_users(Schema::<_, _>::new("users").index(&by_name())).await;
    let db = shell.open(Options::default()).await;
    Schema::<String, Option<IpAddr>>::new("hosts").open(&db).await.unwrap();
    Schema::<String, u8, Postcard>::new("small").open(&db).await.unwrap();
    Schema::<char, u8>::new("letters").open(&db).await.unwrap();
    db.close().await.unwrap();
    shell.fails(&format!("put db --keyspace users eu,1 {ADA}"), 2, "the index \"name\"");
    shell.fails("put db --keyspace hosts a \"nowhere\"", 2, "checks");
    shell.fails("put db --keyspace small a 1", 2, "postcard");
    shell.fails("put db --keyspace letters 97 1", 2, "char");
    shell.fails("put db --keyspace small 00 00 --hex", 2, "takes no bytes");
    shell.fails("delete db --keyspace small ff00 --hex", 2, "takes no bytes");
    assert!(shell.feed("load db --keyspace small", "a\t1\n").err.contains("is typed"));
}

#[tokio::test]
async fn deletes_keep_the_indexes_and_a_dump_is_a_whole_copy() {
    let shell = with_users(Schema::<_, _>::new("users").index(&by_name())).await;
    shell.ok("delete db --keyspace users us,2");
    shell.ok("delete-range db --keyspace users --prefix eu");
    assert_eq!(keys(&shell, "--limit 9"), r#"("eu,west", 1)"#);
    assert_eq!(shell.ok("indexes db"), "users\tname\tby String\tversion 0\tcomplete\n");
    assert!(
        shell
            .ok("indexes db --check")
            .ends_with("entries: 1, without a record: 0, with another deadline: 0\n")
    );

    let dump = shell.warns("dump db --keyspace users", "ebbdb scan");
    assert_eq!(shell.feed("load db --keyspace copy", dump).status, 0);
    shell.ok("delete-range db --keyspace users --all");
    let db = shell.open(Options::default()).await;
    assert_eq!(db.keyspace("copy").await.unwrap().owner(), Some("ebbdb-typed"));
    for (name, records) in [("users", 0), ("copy", 1)] {
        let users =
            Schema::<(String, i32), User>::new(name).index(&by_name()).open(&db).await.unwrap();
        let found = users.verify().await.unwrap();
        assert!(found.is_sound() && found.records == records);
    }
    let copy = db.keyspace("copy").await.unwrap().claim("ebbdb-typed").await.unwrap();
    copy.delete_range(..[0xFF]).await.unwrap();
    db.close().await.unwrap();
    let ran = shell.feed("indexes db --keyspace copy --check", "");
    assert!(ran.status == 1 && ran.out.contains("without a record: 1"), "{ran:?}");
}
