//! The process's descriptors: few for many tables, and none for databases in memory.

use std::fs;

use ebbdb::Db;
use ebbdb_tests::*;
use futures_util::future::join_all;

use crate::system::process::under;

#[test]
fn two_thousand_tables_fit_in_256_descriptors() {
    const COUNT: usize = 4400;
    under(&["sh", "-c", "ulimit -n 256 && exec \"$@\"", "sh"], |directory| {
        run_on(multi_thread, async move || {
            let options = small().write_buffer_size(8 * MIB).table_size(KIB).block_size(256);
            let db = Db::open_with(&directory, options.clone()).await.unwrap();
            fill_overlapping(&db, COUNT, 600, 2).await;
            db.compact_range(..).await.unwrap();
            assert!(table_count(&db) >= 2000, "{} tables", table_count(&db));
            db.close().await.unwrap();

            let db = Db::open_with(&directory, options.memory_budget(24 * MIB)).await.unwrap();
            let mut scans = Vec::new();
            for start in (0..COUNT).step_by(COUNT / 100) {
                let mut scan = db.range(key(start)..key(start + 40)).fill_cache(false);
                scan.try_next().await.unwrap().unwrap();
                scans.push((start, scan));
            }
            let scans = scans.into_iter().map(|(start, scan)| {
                tokio::spawn(async move {
                    assert_same(&collect(scan).await, &pairs(start + 1..start + 40, 600));
                })
            });
            let compaction = async {
                fill(&db, 0..COUNT / 8, 600).await;
                db.compact_range(..).await.unwrap();
            };
            let all = pairs(0..COUNT, 600);
            let (scans, ..) = tokio::join!(join_all(scans), compaction, assert_holds(&db, &all));
            scans.into_iter().for_each(Result::unwrap);
            db.close().await.unwrap();
        });
    });
}

#[test]
fn a_thousand_databases_in_memory_use_no_descriptor_or_thread() {
    under(&[], |_| {
        run(async || {
            let counts = || (fs::read_dir("/proc/self/fd").unwrap().count(), thread_count());
            let (before, mut databases) = (counts(), Vec::new());
            for number in 0..1000 {
                let db = Db::open_in_memory().await.unwrap();
                fill(&db, number..number + 1, 10).await;
                db.flush().await.unwrap();
                databases.push(db);
            }
            for (number, db) in databases.iter().enumerate() {
                assert_holds(db, &pairs(number..number + 1, 10)).await;
            }
            assert_eq!(counts(), before);
        });
    });
}
