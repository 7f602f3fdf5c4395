//! Building, inspecting and applying a `WriteBatch`.

use std::ops::Bound::{Excluded, Included};

use ebbdb::{Db, Operation, WriteBatch};
use ebbdb_tests::*;

fn describe(batch: &WriteBatch) -> Vec<String> {
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let describe = |operation| match operation {
        Operation::Put { key, value, .. } => format!("put {}={}", text(key), text(value)),
        Operation::Delete { key, .. } => format!("delete {}", text(key)),
        Operation::DeleteRange { start, end, .. } => {
            format!("delete {:?} to {:?}", start.map(text), end.map(text))
        }
        _ => panic!("an unknown operation"),
    };
    batch.iter().map(describe).collect()
}

#[test]
fn iter_gives_the_operations_as_they_were_added() {
    let mut batch = WriteBatch::new();
    batch.put("b", "1").delete("a").put("", "");
    batch.delete_range("a".."c").delete_range(..).delete_range((Excluded("z"), Included("")));
    let expected = [
        "put b=1",
        "delete a",
        "put =",
        r#"delete Included("a") to Excluded("c")"#,
        "delete Unbounded to Unbounded",
        r#"delete Excluded("z") to Included("")"#,
    ];
    assert_eq!(describe(&batch), expected);
    assert_eq!(batch.len(), 6);
}

#[test]
fn len_and_byte_size_follow_the_contents_and_clear_resets_them() {
    let mut batch = WriteBatch::default();
    let empty = batch.byte_size();
    assert!(batch.is_empty());
    batch.put("key", [0; 1000]);
    assert_eq!((batch.len(), batch.is_empty()), (1, false));
    assert!((1003..1050).contains(&(batch.byte_size() - empty)));
    batch.clear();
    assert_eq!((batch.len(), batch.is_empty(), batch.byte_size()), (0, true, empty));
    assert_eq!(batch.iter().count(), 0);
}

#[test]
fn append_adds_a_copy_at_the_end() {
    let (mut first, mut second) = (WriteBatch::new(), WriteBatch::new());
    first.put("a", "1");
    second.delete("a").put("b", "2");
    let before = first.clone();
    first.append(&second);
    first.append(&WriteBatch::new());
    assert_eq!(describe(&first), ["put a=1", "delete a", "put b=2"]);
    assert_eq!((first.len(), second.len(), before.len()), (3, 2, 1));
}

#[test]
fn later_operations_in_a_batch_win() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        let mut batch = WriteBatch::new();
        batch.put("a", "1").put("a", "2").put("b", "1").delete("b").delete("c").put("c", "1");
        batch.put("x", "1").put("y", "1").delete_range("x"..).put("y", "2");
        db.write(batch).await.unwrap();
        let expected = text_pairs(&[("a", "2"), ("c", "1"), ("y", "2")]);
        assert_holds(&db, &expected).await;
        sim.fs.crash();
        let db = sim.open().await;
        assert_holds(&db, &expected).await;
        db.compact_range(..).await.unwrap();
        assert_holds(&db, &expected).await;
    });
}

#[test]
fn an_empty_batch_changes_nothing() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let before = db.write(batch_of(&pairs(0..1, 1))).await.unwrap();
        assert!(db.write(WriteBatch::new()).await.unwrap() >= before);
        assert_holds(&db, &pairs(0..1, 1)).await;
    });
}

#[test]
fn pairs_collect_into_puts() {
    let mut collected = WriteBatch::from_iter([("b", "1"), ("a", "2")]);
    collected.extend([(vec![b'b'], [b'3'])]);
    assert!(
        collected.iter().eq(WriteBatch::new().put("b", "1").put("a", "2").put("b", "3").iter())
    );
}
