//! Lets the targets in `tests/fuzz` decode keys of each type with no keyspace.

use std::cmp::Ordering;
use std::time::{Duration, SystemTime};

use uuid::Uuid;

use crate::key::{Key, decode};
use crate::layout::{is_record, key_bytes};

/// Gives whether two keys decode. It panics unless their encodings then decode again, and sort as
/// their values do.
pub type Check = fn([&[u8]; 2]) -> bool;

/// One for each type of key.
pub const KEY_TYPES: [Check; 22] = [
    ordered::<u8>,
    ordered::<u16>,
    ordered::<u32>,
    ordered::<u64>,
    ordered::<u128>,
    ordered::<usize>,
    ordered::<i8>,
    ordered::<i16>,
    ordered::<i32>,
    ordered::<i64>,
    ordered::<i128>,
    ordered::<isize>,
    |keys| check(keys, f32::total_cmp),
    |keys| check(keys, f64::total_cmp),
    ordered::<char>,
    ordered::<Uuid>,
    ordered::<[u8; 2]>,
    ordered::<Duration>,
    ordered::<SystemTime>,
    ordered::<Option<Option<bool>>>,
    ordered::<(String, i64)>,
    ordered::<(Vec<u8>, Option<String>, (u8, Vec<u8>))>,
];

fn ordered<K: Key + Ord>(keys: [&[u8]; 2]) -> bool {
    check(keys, K::cmp)
}

fn check<K: Key>(keys: [&[u8]; 2], compare: fn(&K, &K) -> Ordering) -> bool {
    let [Some(a), Some(b)] = keys.map(decode::<K>) else { return false };
    let [a_bytes, b_bytes] = [&a, &b].map(|key| {
        let bytes = key_bytes::<K>(key);
        assert!(is_record(&bytes), "{key:?} is taken for an index's entry");
        assert!(decode(&bytes).is_some_and(|again| compare(key, &again).is_eq()), "{key:?}");
        bytes
    });
    assert_eq!(a_bytes.cmp(&b_bytes), compare(&a, &b), "{a:?} and {b:?}");
    true
}
