use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::*;
use crate::Options;
use crate::encoding::batch::Ttl;
use crate::encoding::batch::{Action, Op};
use crate::encoding::key::{KeyspaceId, hash};

fn new_memtable() -> Arc<Memtable> {
    Memtable::new(SeqNo::NONE, &Options::default().check().unwrap(), &ChunkPool::new(0))
}

fn put(memtable: &Memtable, seq: u64, key: &[u8]) {
    let action = Action::Put { key, value: &seq.to_le_bytes(), ttl: Ttl::None };
    memtable.writer(SeqNo(seq - 1)).add(Op { keyspace: None, action }, &mut |_, _, _| None);
}

/// Keys with long shared prefixes, repeats, and tails of zeros that heads cannot tell apart.
fn key_of(seq: u64) -> Vec<u8> {
    let random = hash(&seq.to_le_bytes());
    match random % 4 {
        0 => format!("{:016}", random % 3000).into_bytes(),
        1 => format!("a/long/shared/prefix/{}", random % 500).into_bytes(),
        2 => vec![0; (random >> 8) as usize % 20],
        _ => format!("z{seq:08}").into_bytes(),
    }
}

/// The entries up to `limit`, by sequence number, in the tree's order or its reverse.
fn walk(memtable: &Arc<Memtable>, limit: u64, forward: bool) -> Vec<u64> {
    let mut cursor = MemtableCursor::new(Arc::clone(memtable));
    if forward {
        cursor.seek(LookupKey::before(&[]), Direction::Forward)
    } else {
        cursor.seek(LookupKey::before(&[0xFF]), Direction::Backward)
    }
    let mut seqs = Vec::new();
    while let Some(entry) = cursor.entry() {
        assert_eq!(entry.value, entry.tag.seq().0.to_le_bytes());
        seqs.extend(Some(entry.tag.seq().0).filter(|seq| *seq <= limit));
        cursor.step(if forward { Direction::Forward } else { Direction::Backward });
    }
    seqs
}

fn check(memtable: &Arc<Memtable>, limit: u64) {
    let sorted: BTreeSet<_> =
        (1..=limit).map(|seq| (key_of(seq), std::cmp::Reverse(seq))).collect();
    let mut expected: Vec<_> = sorted.iter().map(|(_, seq)| seq.0).collect();
    assert_eq!(walk(memtable, limit, true), expected);
    expected.reverse();
    assert_eq!(walk(memtable, limit, false), expected);
    for seq in 1..=limit {
        let key = KeyspaceId::DEFAULT.key(&key_of(seq));
        let found = memtable.get(LookupKey { key: &key, seq: SeqNo(seq) }, hash(&key));
        assert_eq!(found.map(|entry| entry.tag.seq()), Some(SeqNo(seq)));
    }
}

const ENTRIES: u64 = if cfg!(miri) { 300 } else { 20_000 };

#[test]
fn entries_come_back_sorted_and_by_version() {
    let memtable = new_memtable();
    check(&memtable, 0);
    (1..=ENTRIES).for_each(|seq| put(&memtable, seq, &key_of(seq)));
    check(&memtable, ENTRIES);
}

#[test]
fn keys_that_lack_a_guessed_prefix_find_their_places() {
    for seed in 0..if cfg!(miri) { 1 } else { 300 } {
        let (memtable, mut random) = (new_memtable(), fastrand::Rng::with_seed(seed));
        let (mut prefix, mut expected) = (Vec::new(), BTreeSet::new());
        for seq in 1..=600 {
            if seq == 1 || random.usize(..60) == 0 {
                prefix.truncate(random.usize(..=prefix.len()));
                prefix.extend((0..random.usize(..12)).map(|_| [0, 7, 0xFF][random.usize(..3)]));
            }
            let tail = if seed % 2 == 0 { seq as u16 } else { random.u16(..) };
            let key = [&prefix[..], &tail.to_be_bytes()[..random.usize(..=2)]].concat();
            put(&memtable, seq, &key);
            expected.insert((key, std::cmp::Reverse(seq)));
        }
        let seqs = Vec::from_iter(expected.iter().map(|(_, seq)| seq.0));
        assert_eq!(walk(&memtable, u64::MAX, true), seqs, "seed {seed}");
        for (key, std::cmp::Reverse(seq)) in expected {
            let (key, seq) = (KeyspaceId::DEFAULT.key(&key), SeqNo(seq));
            let found = memtable.get(LookupKey { key: &key, seq }, hash(&key));
            assert_eq!(found.map(|entry| entry.tag.seq()), Some(seq), "seed {seed}");
        }
    }
}

#[test]
fn readers_see_everything_published_while_the_writer_splits_nodes() {
    for _ in 0..if cfg!(miri) { 1 } else { 20 } {
        let (memtable, published) = (new_memtable(), AtomicU64::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for seq in 1..=ENTRIES / 4 {
                    put(&memtable, seq, &key_of(seq));
                    published.store(seq, Ordering::Release);
                }
            });
            let mut limit = 0;
            while limit < ENTRIES / 4 {
                limit = published.load(Ordering::Acquire);
                check(&memtable, limit);
            }
        });
    }
}
