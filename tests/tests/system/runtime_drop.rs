//! The engine's runtime is dropped while it compacts, under writers that run on another.

use std::time::Duration;

use ebbdb::{Error, Work};
use ebbdb_tests::*;

#[test]
fn a_runtime_dropped_mid_compaction_fails_every_writer_and_loses_nothing() {
    run_on(multi_thread, async || {
        for round in 0..12 {
            let (disk, engine) = (Disk::new(), multi_thread());
            let db = disk.open_with(small().runtime(engine.handle().clone())).await;
            let hold = disk.gate.hold(Work::Compaction);
            let writers = Writers::start(&db, 8, KIB);
            hold.reached().await;
            hold.release();
            let shut_down = move || {
                // Not a wait: it moves the moment through the compaction.
                std::thread::sleep(Duration::from_micros(round * round * 40));
                if round % 2 == 0 { drop(engine) } else { engine.shutdown_background() }
            };
            tokio::task::spawn_blocking(shut_down).await.unwrap();

            let written = writers.join().await;
            for error in &written.errors {
                assert!(matches!(root_cause(error), Error::RuntimeShutDown), "{error:?}");
            }
            assert_fails!(db.close().await, Error::RuntimeShutDown);
            written.assert_survived_in(&disk.open().await).await;
        }
    });
}
