//! A rehearsal gives what a restore would.

use ebbdb::{Options, SimFs};
use ebbdb_backup::{Error, Target};

use crate::hostile::Hostile;
use crate::restores::stored;
use crate::support::*;

#[tokio::test]
async fn it_agrees_with_a_restore_whatever_is_damaged_and_writes_nothing() {
    let start = stored(options().encryption_key([7; 32])).await.0;
    let old = Target::Backup(start.repository().list().await.unwrap().remove(0).id);
    for name in start.names("").await {
        let (store, fs) = (start.fork(), SimFs::new(0));
        store.rot(&name).await;
        for target in [Target::Latest, old.clone()] {
            let repository = store.repository();
            let rehearsed =
                repository.rehearse(target.clone(), options_on(&fs).encryption_key([7; 32])).await;
            let restored =
                repository.restore("/db", target, options().encryption_key([7; 32])).await;
            assert_eq!(
                rehearsed.map_err(|error| error.to_string()),
                restored.map_err(|error| error.to_string())
            );
        }
        assert_eq!(fs.operations(), 0);
    }
}

#[test]
fn it_finds_a_wrong_key_and_a_missing_operator_with_one_blocking_thread() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (repository, keyed) =
            (Hostile::default().repository(), Options::default().encryption_key([7; 32]));
        let db =
            open(options().memory_budget(64 << 20).encryption_key([7; 32]).retain_changes(1 << 30))
                .await;
        fill(&db, 0..3000, 0).await;
        let continuous = start(&repository, &db).await;
        db.merge("count", 1i64.to_le_bytes()).await.unwrap();
        let last = continuous.stop().await.unwrap();
        let rehearse = async |options| repository.rehearse(Target::Latest, options).await;
        assert_fails!(
            rehearse(Options::default()).await,
            Error::Db(ebbdb::Error::EncryptionKey { .. })
        );
        assert_fails!(rehearse(keyed.clone()).await, Error::Db(ebbdb::Error::Merge { .. }));
        assert_eq!(rehearse(keyed.merge_operator(ebbdb::Counter)).await.unwrap().position, last);
    });
}
