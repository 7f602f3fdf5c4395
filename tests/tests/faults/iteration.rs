//! Changes of direction, bounds, and empty keys and ranges.

use std::ops::Bound::{Excluded, Included};

use ebbdb::{Db, Work, WriteBatch};
use ebbdb_tests::model::{Model, Move, Order};
use ebbdb_tests::*;

/// Spreads versions and tombstones of a..e over the memtable, two level-0 tables and a deep one.
async fn layered(db: &Db) -> Model {
    let mut model = Model::new(Order::Bytewise);
    for (layer, script) in
        ["+a +b +c +d +e", "-a +b -c -e", "+a -b +c +d", "-a +b -d +e +e"].into_iter().enumerate()
    {
        let mut batch = WriteBatch::new();
        for step in script.split(' ') {
            match step.split_at(1) {
                ("+", key) => batch.put(key, format!("{key}{layer}")),
                (_, key) => batch.delete(key),
            };
        }
        model.apply(&batch);
        db.write(batch).await.unwrap();
        match layer {
            0 => db.compact_range(..).await.unwrap(),
            1 | 2 => db.flush().await.unwrap(),
            _ => {}
        }
    }
    model
}

#[test]
fn every_sequence_of_six_cursor_moves_agrees_with_the_model() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(without_compaction(small())).await;
        let model = layered(&db).await;
        let _hold = sim.fs.hold(Work::Compaction);
        let seek = |key: &str| Move::Seek(key.into());
        let moves = [Move::First, Move::Last, Move::Next, Move::Prev, seek("d"), seek("f")];
        for mut sequence in 0..moves.len().pow(6) {
            let (mut cursor, mut expected) = (db.cursor(), model.cursor());
            for _ in 0..6 {
                expected.check(&mut cursor, &moves[sequence % moves.len()]).await;
                sequence /= moves.len();
            }
        }
    });
}

#[test]
fn prefixes_at_the_ends_of_the_byte_range_match_exactly_their_keys() {
    const KEYS: [&[u8]; 9] =
        [b"", b"\0", b"a", b"a\xff", b"a\xff\0", b"b", b"\xff", b"\xff\xff", b"\xff\xff\0"];
    run(async || {
        let db = Sim::new(0).open().await;
        let all: Vec<Pair> = KEYS.iter().map(|key| (key.to_vec(), key.to_vec())).collect();
        db.write(batch_of(&all)).await.unwrap();
        for _ in ["in the memtable", "in a table"] {
            for prefix in KEYS {
                let matching = all.iter().filter(|(key, _)| key.starts_with(prefix));
                assert_both_ways(|| db.prefix(prefix), &Vec::from_iter(matching.cloned())).await;
            }
            db.flush().await.unwrap();
        }
    });
}

#[test]
fn empty_and_inverted_ranges_select_nothing() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..500, KIB).await;
        let (low, high) = (key(100), key(400));
        let ranges = [
            (Included(&high), Excluded(&low)),
            (Included(&high), Included(&low)),
            (Included(&low), Excluded(&low)),
            (Excluded(&low), Included(&low)),
            (Excluded(&low), Excluded(&low)),
        ];
        for range in ranges {
            assert_both_ways(|| db.range(range), &[]).await;
            db.delete_range(range).await.unwrap();
            db.compact_range(range).await.unwrap();
            assert_eq!(db.approximate_size(range).await.unwrap(), 0);
            assert_holds(&db, &pairs(0..500, KIB)).await;
        }
        db.compact_range(..).await.unwrap();
        db.close().await.unwrap();
        assert_holds(&sim.open().await, &pairs(0..500, KIB)).await;
    });
}

#[test]
fn empty_is_never_read_as_unbounded_or_deleted() {
    run(async || {
        let sim = Sim::new(0);
        let all = text_pairs(&[("", ""), ("a", ""), ("b", "v")]);
        let db = sim.open().await;
        db.write(batch_of(&all)).await.unwrap();
        db.delete_range(.."").await.unwrap();
        db.delete_range("a".."").await.unwrap();
        db.flush().await.unwrap();
        db.close().await.unwrap();

        let db = sim.open().await;
        assert_holds(&db, &all).await;
        assert_both_ways(|| db.range(..=""), &all[..1]).await;
        assert_both_ways(|| db.range(..""), &[]).await;
        db.delete_range(""..="").await.unwrap();
        assert_holds(&db, &all[1..]).await;
        db.delete_range("".."b").await.unwrap();
        db.close().await.unwrap();

        let db = sim.open().await;
        assert_holds(&db, &all[2..]).await;
        assert_eq!(read(&db, "").await, None);
    });
}
