//! Injected faults and limits.

use std::collections::BTreeSet;
use std::io::ErrorKind::*;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{contents, failure, p, sim, sim_with_file};
use crate::{Fault, FileOp, LockMode, Mount, panic_message};

/// Which of `count` writes fail, each with a sync after it.
fn failed_writes(seed: u64, fault: Fault, count: u64) -> Vec<u64> {
    let (sim, file) = sim_with_file(seed, b"");
    sim.inject(fault.on(FileOp::Write));
    let fails = |_: &u64| {
        let failed = file.write_at(b"x", 0).is_err();
        file.sync().unwrap();
        failed
    };
    let failed: Vec<_> = (1..=count).filter(fails).collect();
    assert_eq!(sim.faults_fired(), failed.len() as u64);
    sim.clear_faults();
    file.write_at(b"x", 0).unwrap();
    failed
}

#[test]
fn a_fault_fires_always_once_for_good_or_by_chance() {
    let fault = || Fault::error(Other);
    assert_eq!(failed_writes(0, fault(), 4), [1, 2, 3, 4]);
    assert_eq!(failed_writes(0, fault().nth(2), 4), [2]);
    assert_eq!(failed_writes(0, fault().nth(0), 4), []);
    assert_eq!(failed_writes(0, fault().from_nth(3), 4), [3, 4]);
    let by_chance = |seed| failed_writes(seed, fault().probability(0.25), 1000);
    assert!((200..300).contains(&by_chance(1).len()));
    assert_eq!(by_chance(1), by_chance(1));
    assert_ne!(by_chance(1), by_chance(2));
}

#[test]
fn a_suffix_matches_either_path_and_follows_renames() {
    let (sim, volume) = sim(0);
    let file = volume.create(p("1.new")).unwrap();
    sim.inject(Fault::error(TimedOut).on(FileOp::Write).on(FileOp::Sync).path_suffix(".log"));
    sim.inject(Fault::error(CrossesDevices).on(FileOp::HardLink).path_suffix("copy"));
    file.write_at(b"a", 0).unwrap();
    volume.rename(p("1.new"), p("1.log")).unwrap();
    assert_eq!(failure(file.write_at(b"b", 0)), Some(TimedOut));
    assert_eq!(failure(file.sync()), Some(TimedOut));
    assert_eq!(contents(&*file), b"a");
    assert_eq!(failure(volume.hard_link(p("1.log"), p("copy"))), Some(CrossesDevices));
    assert_eq!(sim.files(), [p("/1.log")]);
}

#[test]
fn a_short_write_stores_a_proper_prefix() {
    let stored = |seed| {
        let (sim, file) = sim_with_file(seed, b"");
        sim.inject(Fault::short_write());
        assert_eq!(failure(file.write_at(b"abc", 0)), Some(WriteZero), "seed {seed}");
        contents(&*file)
    };
    assert_eq!((0..50).map(stored).collect::<BTreeSet<_>>(), ["", "a", "ab"].map(Vec::from).into());
}

#[test]
fn a_crash_or_power_loss_comes_before_its_operation() {
    for (fault, expected) in [(Fault::crash(), vec!["b"]), (Fault::power_loss(), vec!["a", "b"])] {
        let left = |seed| {
            let (sim, file) = sim_with_file(seed, b"a");
            sim.inject(fault.clone().nth(2));
            file.write_at(b"b", 0).unwrap();
            assert!(file.write_at(b"c", 0).is_err() && file.size().is_err(), "seed {seed}");
            contents(&*sim.mount().open(p("f")).unwrap())
        };
        let expected: BTreeSet<_> = expected.into_iter().map(Vec::from).collect();
        assert_eq!((0..50).map(left).collect::<BTreeSet<_>>(), expected);
    }
}

#[test]
fn a_crash_outranks_other_faults_and_otherwise_the_first_wins() {
    let (sim, file) = sim_with_file(0, b"");
    sim.inject(Fault::error(TimedOut));
    sim.inject(Fault::error(StorageFull));
    sim.inject(Fault::crash().nth(2));
    assert_eq!((failure(file.sync()), sim.open_files()), (Some(TimedOut), 1));
    assert_eq!((failure(file.sync()), sim.open_files()), (Some(Other), 0));
}

#[test]
fn a_panic_leaves_the_file_system_usable() {
    let (sim, file) = sim_with_file(0, b"a");
    sim.inject(Fault::panic().nth(1));
    let payload = catch_unwind(AssertUnwindSafe(|| file.write_at(b"b", 0))).unwrap_err();
    assert_eq!(panic_message(payload), "injected panic at Write of /f");
    assert_eq!(contents(&*file), b"a");
}

#[test]
fn the_page_cache_answers_by_seed_and_never_swallows_a_fault() {
    let mut answers = BTreeSet::new();
    for seed in 0..20 {
        let (sim, file) = sim_with_file(seed, b"a");
        answers.insert(file.read_cached_at(&mut [0], 0));
        sim.inject(Fault::error(Other).on(FileOp::Read).nth(3));
        let read = || file.read_cached_at(&mut [0], 0) || file.read_at(&mut [0], 0).is_ok();
        assert_eq!([read(), read(), read(), read()], [true, true, false, true], "seed {seed}");
    }
    assert_eq!(answers.len(), 2);
}

#[test]
fn a_full_disk_takes_the_prefix_that_fits() {
    let (sim, volume) = sim(0);
    sim.set_capacity(Some(10));
    let [a, b] = ["a", "b"].map(|name| volume.create(p(name)).unwrap());
    a.preallocate(6).unwrap();
    assert_eq!(failure(b.preallocate(5)), Some(StorageFull));
    assert_eq!(failure(b.write_at(b"abcdef", 0)), Some(StorageFull));
    assert_eq!(contents(&*b), b"abcd");
    a.write_at(b"123456", 0).unwrap();

    volume.hard_link(p("b"), p("c")).unwrap();
    volume.remove(p("a")).unwrap();
    assert_eq!(sim.used_bytes(), 10);
    drop(a);
    assert_eq!(sim.used_bytes(), 4);
    b.write_at(b"ef", 4).unwrap();
    sim.set_capacity(None);
    b.preallocate(1 << 40).unwrap();
    assert_eq!(sim.used_bytes(), 1 << 40);
}

#[test]
fn files_and_locks_count_against_the_open_file_limit() {
    let (sim, volume) = sim(0);
    sim.set_open_file_limit(Some(2));
    assert_eq!(volume.open_file_limit(), Some(2));
    let file = volume.create(p("a")).unwrap();
    let _lock = volume.try_lock(p("lock"), LockMode::Exclusive).unwrap();
    assert!(volume.open(p("a")).is_err() && volume.create(p("b")).is_err());
    assert_eq!((sim.open_files(), sim.files().len()), (2, 2));
    drop(file);
    volume.create(p("b")).unwrap();
}
