//! Opening with the wrong key order.

use ebbdb::Error;
use ebbdb_tests::*;

#[test]
fn the_wrong_order_is_refused_by_both_names_and_the_right_one_then_opens() {
    run(async || {
        let live = Disk::new();
        let db = live.open_with(small().comparator(Reverse)).await;
        fill(&db, 0..20, 100).await;
        db.flush().await.unwrap();
        fill(&db, 20..40, 100).await;
        let crashed = live.copy();
        db.close().await.unwrap();

        for disk in [live, crashed] {
            let before = dir_image(disk.path());
            let error = disk.try_open(small()).await.map(drop).unwrap_err();
            assert!(matches!(error, Error::Incompatible { .. }), "{error:?}");
            let message = error.to_string();
            assert!(message.contains("tests.reverse") && message.contains("bytewise"), "{message}");
            assert_unchanged(disk.path(), &before);

            let db = disk.open_with(small().comparator(Reverse)).await;
            assert_holds(&db, &Vec::from_iter(pairs(0..40, 100).into_iter().rev())).await;
        }
    });
}
