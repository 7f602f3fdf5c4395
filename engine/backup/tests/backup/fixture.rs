//! Layout 1 as it was first stored. `EBBDB_WRITE_FIXTURE=1` writes a fixture that is missing.

use std::path::Path;

use ebbdb::Db;
use ebbdb_backup::{ContinuousOptions, Location, Target};

use crate::support::*;

const KEY: [u8; 32] = [7; 32];

fn options_for(name: &str) -> ebbdb::Options {
    if name == "encrypted" { options().encryption_key(KEY) } else { options() }
}

async fn write(db: &Db, step: u8) {
    db.put([step], "value").await.unwrap();
    db.merge("count", 1i64.to_le_bytes()).await.unwrap();
    db.keyspace("named").await.unwrap().put("step", [step]).await.unwrap();
}

#[tokio::test]
async fn a_repository_of_layout_1_is_listed_verified_and_restored() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/1");
    let is_to_write = !path.exists() && std::env::var_os("EBBDB_WRITE_FIXTURE").is_some();
    let location = Location::from_path(path).unwrap();
    for name in ["encrypted", "plain"] {
        let repository = location.repository(name).unwrap();
        let (db, mut states) = (open(options_for(name).retain_changes(1 << 20)).await, Vec::new());
        for step in 0..3 {
            write(&db, step).await;
            states.push(contents(&db).await);
            if is_to_write {
                let continuous = repository.back_up_continuously(&db, ContinuousOptions::default());
                continuous.await.unwrap().stop().await.unwrap();
            }
        }
        assert_sound(&repository).await;
        let [backup] = &repository.list().await.unwrap()[..] else { panic!("not one backup") };
        for (target, state) in [
            (Target::Position(backup.position.clone()), 0),
            (Target::Time(backup.last_time), 2),
            (Target::Latest, 2),
        ] {
            assert!(
                restore_with(&repository, target, options_for(name)).await.unwrap()
                    == states[state]
            );
        }
    }
}
