//! Crashes and power loss. Most cases pin the exact set of outcomes over many seeds.

use std::collections::BTreeSet;

use super::{p, sim, sim_with_file};
use crate::LockMode::Exclusive;
use crate::{Fault, Mount, SimFs, Volume};

/// What `observe` sees after a power loss, over many seeds.
fn outcomes<T: Ord>(sim: &SimFs, observe: impl Fn(&SimFs) -> T) -> BTreeSet<T> {
    let outcome = |seed| {
        let fork = sim.fork(seed);
        fork.power_loss();
        let seen = observe(&fork);
        fork.power_loss();
        assert!(observe(&fork) == seen, "seed {seed}: what survived once must be durable");
        seen
    };
    (0..500).map(outcome).collect()
}

fn listing(sim: &SimFs) -> String {
    let show = |path: &std::path::Path| {
        let text = String::from_utf8(sim.read(path).unwrap()).unwrap();
        format!("{}={text}", path.display()).replace('\\', "/")
    };
    sim.files().iter().map(|path| show(path.as_path())).collect::<Vec<_>>().join(" ")
}

fn assert_listings(sim: &SimFs, expected: &[&str]) {
    assert_eq!(outcomes(sim, listing), expected.iter().map(|text| text.to_string()).collect());
}

fn put(volume: &dyn Volume, path: &str, text: &str) {
    let file = volume.create(p(path)).unwrap();
    file.write_at(text.as_bytes(), 0).unwrap();
    file.sync().unwrap();
}

fn read(sim: &SimFs) -> Vec<u8> {
    sim.read("f").unwrap()
}

#[test]
fn a_crash_kills_handles_frees_locks_and_leaves_data_unsynced() {
    let (sim, file) = sim_with_file(0, b"old");
    let volume = sim.mount();
    let lock = volume.try_lock(p("lock"), Exclusive).unwrap();
    file.write_at(b"new", 0).unwrap();
    assert_eq!(volume.identity(), sim.clone().mount().identity());
    sim.crash();

    let operations = sim.operations();
    assert!(volume.list(p("/")).is_err() && volume.rename(p("f"), p("g")).is_err());
    assert!(file.sync().is_err() && file.write_at(b"x", 0).is_err() && file.size().is_err());
    assert!((0..20).all(|_| !file.read_cached_at(&mut [0], 0)));
    assert_eq!((sim.operations(), sim.open_files()), (operations, 0));

    let reborn = sim.mount();
    let others = [sim.fork(0).mount(), SimFs::new(0).mount(), crate::OsFs.mount()];
    let all = [&volume, &reborn].into_iter().chain(&others);
    assert_eq!(all.map(|volume| volume.identity()).collect::<BTreeSet<_>>().len(), 5);
    let _new_lock = reborn.try_lock(p("lock"), Exclusive).unwrap().unwrap();
    drop(lock);
    assert!(reborn.try_lock(p("lock"), Exclusive).unwrap().is_none());
    assert_eq!(read(&sim), b"new");
    assert_eq!(outcomes(&sim, read), [b"old".into(), b"new".into()].into());
}

#[test]
fn any_subset_of_unsynced_sectors_survives_and_each_is_whole() {
    let (sim, file) = sim_with_file(0, &[1; 2048]);
    file.write_at(&[2; 1536], 512).unwrap();
    let sectors = |mask: u8| (0..4).flat_map(|at| [1 + (mask << 1 >> at & 1); 512]).collect();
    assert_eq!(outcomes(&sim, read), (0..8).map(sectors).collect());
    file.sync().unwrap();
    assert_eq!(outcomes(&sim, read), [sectors(7)].into());
}

#[test]
fn an_unsynced_append_is_kept_cut_or_zeroed() {
    let (sim, file) = sim_with_file(0, b"a");
    file.write_at(b"bc", 1).unwrap();
    let expected = [&b"a"[..], b"ab", b"abc", b"a\0", b"a\0\0"];
    assert_eq!(outcomes(&sim, read), expected.map(Vec::from).into());
}

#[test]
fn an_undone_truncation_brings_the_bytes_back() {
    let (sim, file) = sim_with_file(0, &[7; 1300]);
    file.truncate(100).unwrap();
    assert_eq!(outcomes(&sim, read), [vec![7; 100], vec![7; 1300]].into());
}

#[test]
fn unsynced_changes_of_names_are_undone_independently() {
    let (sim, volume) = sim(0);
    sim.write("a", "1").unwrap();
    sim.write("b", "2").unwrap();
    volume.remove(p("a")).unwrap();
    volume.hard_link(p("b"), p("c")).unwrap();
    assert_listings(&sim, &["/a=1 /b=2", "/b=2", "/a=1 /b=2 /c=2", "/b=2 /c=2"]);
    volume.sync_dir(p("/")).unwrap();
    assert_listings(&sim, &["/b=2 /c=2"]);
}

#[test]
fn a_rename_is_atomic() {
    let (sim, volume) = sim(0);
    sim.write("m", "old").unwrap();
    put(&*volume, "t", "new");
    volume.rename(p("t"), p("m")).unwrap();
    assert_listings(&sim, &["/m=old", "/m=old /t=new", "/m=new"]);
}

#[test]
fn a_new_file_never_displaces_one_whose_rename_was_undone() {
    let (sim, volume) = sim(0);
    sim.write("a", "1").unwrap();
    volume.rename(p("a"), p("b")).unwrap();
    put(&*volume, "a", "2");
    assert_listings(&sim, &["/a=1", "/b=1", "/a=2 /b=1"]);
}

#[test]
fn a_directory_needs_its_parent_synced() {
    let (sim, volume) = sim(0);
    volume.create_dir(p("d")).unwrap();
    put(&*volume, "d/f", "1");
    volume.sync_dir(p("d")).unwrap();
    assert_listings(&sim, &["", "/d/f=1"]);
    volume.sync_dir(p("/")).unwrap();
    volume.remove(p("d/f")).unwrap();
    volume.remove_dir(p("d")).unwrap();
    assert_listings(&sim, &["", "/d/f=1"]);
    volume.sync_dir(p("/")).unwrap();
    assert_listings(&sim, &[""]);
}

#[test]
fn moved_directories_never_end_up_inside_each_other() {
    let (sim, volume) = sim(0);
    sim.write("a/b/f", "1").unwrap();
    volume.rename(p("a/b"), p("b")).unwrap();
    volume.rename(p("a"), p("b/a")).unwrap();
    assert_listings(&sim, &["/a/b/f=1", "/b/f=1"]);
}

#[test]
fn pages_lost_by_a_failed_sync_need_rewriting() {
    let mut read_back = BTreeSet::new();
    for seed in 0..10 {
        let (sim, file) = sim_with_file(seed, b"old");
        sim.inject(Fault::lost_sync().nth(1));
        file.write_at(b"new", 0).unwrap();
        file.sync().unwrap_err();
        file.sync().unwrap();
        read_back.insert(read(&sim));
        assert_eq!(outcomes(&sim, read), [b"old".into()].into(), "seed {seed}");
        file.write_at(b"new", 0).unwrap();
        file.sync().unwrap();
        assert_eq!(outcomes(&sim, read), [b"new".into()].into(), "seed {seed}");
    }
    assert_eq!(read_back, [b"old".into(), b"new".into()].into());
}

#[test]
fn a_plain_failed_sync_keeps_its_pages_for_the_next() {
    let (sim, file) = sim_with_file(0, b"old");
    file.write_at(b"new", 0).unwrap();
    sim.inject(Fault::error(std::io::ErrorKind::Other).nth(1));
    file.sync().unwrap_err();
    assert_eq!(outcomes(&sim, read).len(), 2);
    file.sync().unwrap();
    assert_eq!(outcomes(&sim, read), [b"new".into()].into());
}

#[test]
fn damage_from_outside_is_durable_and_syncs_nothing_else() {
    let (sim, file) = sim_with_file(0, b"aaa");
    file.write_at(b"x", 0).unwrap();
    sim.flip_bit("f", 1, 1).unwrap();
    sim.truncate("f", 2).unwrap();
    sim.write("gone", "1").unwrap();
    put(&*sim.mount(), "unsynced", "2");
    sim.remove("gone").unwrap();
    assert_listings(&sim, &["/f=ac", "/f=xc", "/f=ac /unsynced=2", "/f=xc /unsynced=2"]);
}

#[test]
fn random_operations_and_failures_keep_the_accounts_straight() {
    const PATHS: [&str; 7] = ["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"];
    for seed in 0..300u64 {
        println!("seed {seed}");
        let (sim, mut volume) = sim(seed);
        sim.inject(Fault::lost_sync().probability(0.3));
        let mut open = Vec::new();
        for step in 0..300u64 {
            let draw = xxhash_rust::xxh3::xxh3_64_with_seed(&step.to_le_bytes(), seed);
            let [op, x, y, z, ..] = draw.to_le_bytes().map(usize::from);
            let (from, to) = (p(PATHS[x % 7]), p(PATHS[y % 7]));
            let _may_fail = match (op % 24, open.get(z % open.len().max(1))) {
                (0..3, _) => volume.create(from).map(|file| open.push(file)),
                (3..5, _) => volume.create_dir(from),
                (5..9, _) => volume.rename(from, to),
                (9..11, _) => volume.remove(from),
                (11..13, _) => volume.remove_dir(from),
                (13, _) => volume.hard_link(from, to),
                (14, _) => volume.sync_dir(from.parent().unwrap()),
                (15..18, Some(file)) => file.write_at(&vec![9; x * 4], y as u64 * 4),
                (18, Some(file)) => file.truncate(x as u64 * 4),
                (19..21, Some(file)) => file.sync(),
                (21, Some(_)) => open.remove(0).sync(),
                (22, _) if z < 64 => {
                    sim.power_loss();
                    volume = sim.mount();
                    Ok(())
                }
                _ => Ok(()),
            };
        }
        sim.power_loss();
        sim.files().iter().for_each(|path| sim.remove(path).unwrap());
        assert_eq!((sim.used_bytes(), sim.open_files()), (0, 0));
    }
}
