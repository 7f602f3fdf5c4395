//! Keys, values and batches that are larger than the buffers they pass through.

use ebbdb::Error;
use ebbdb_tests::*;
use futures_util::future::join_all;

async fn survives_replay_and_compaction(mut written: Vec<Pair>) {
    let sim = Sim::new(0);
    let options = small().memory_budget(MIB);
    let db = sim.open_with(options.clone()).await;
    let hold = sim.fs.hold(ebbdb::Work::Flush);
    db.write(batch_of(&written)).await.unwrap();
    written.sort();
    assert_holds(&db, &written).await;
    let sim = sim.fork(0);
    drop((hold, db));

    let db = sim.open_with(options).await;
    assert_holds(&db, &written).await;
    db.write(batch_of(&written)).await.unwrap();
    db.compact_range(..).await.unwrap();
    assert_holds(&db, &written).await;
}

#[test]
fn lengths_around_65_536_are_exact() {
    let lengths = [65_535, 65_536, 65_537];
    let of_length = |(k, v)| (value(k + 7 * v, k), value(k * v, v));
    let written = lengths.iter().flat_map(|&k| lengths.map(|v| (k, v))).map(of_length).collect();
    run(async || survives_replay_and_compaction(written).await);
}

#[test]
fn a_value_above_the_whole_budget_is_exact() {
    run(async || survives_replay_and_compaction(pairs(0..1, 4 * MIB)).await);
}

#[test]
#[ignore = "full size"]
fn a_value_of_64_mib_is_exact() {
    run(async || survives_replay_and_compaction(pairs(0..1, 64 * MIB)).await);
}

#[test]
fn a_batch_of_ten_memtables_is_exact() {
    run(async || survives_replay_and_compaction(pairs(0..6400, 100)).await);
}

#[test]
fn writes_above_the_whole_budget_get_their_turn_among_small_ones() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(small().memory_budget(MIB)).await;
        let writers = Writers::start(&db, 8, 100);
        let large = pairs(0..4, 2 * MIB);
        for put in join_all(large.iter().map(|pair| spawn_put(&db, pair.clone()))).await {
            put.unwrap().unwrap();
        }
        db.close().await.unwrap();
        let mut expected = [writers.join_closed().await, large].concat();
        expected.sort();
        assert_holds(&disk.open().await, &expected).await;
    });
}

#[test]
fn one_byte_too_many_in_the_last_entry_refuses_that_batch_alone() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let mut batches = [0..10, 100..110, 10..20].map(|numbers| batch_of(&pairs(numbers, 10)));
        batches[1].put(vec![0; MIB + 1], "");
        let results = join_all(batches.map(|batch| db.write(batch))).await;
        assert!(results[0].is_ok() && results[2].is_ok());
        assert_fails!(results[1].clone(), Error::TooLarge { .. });
        assert_holds(&db, &pairs(0..20, 10)).await;
        sim.fs.crash();
        assert_holds(&sim.open().await, &pairs(0..20, 10)).await;
    });
}
