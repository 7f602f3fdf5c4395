//! A comparator that calls different bytes equal.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use ebbdb::{Append, Comparator, Db, Error, Options, SimFs, Snapshot};
use ebbdb_tests::*;

#[derive(Default)]
struct CaseBlind {
    /// Makes the engine store what version 0.1 did.
    claims_to_be_exact: bool,
}

impl Comparator for CaseBlind {
    fn name(&self) -> &str {
        "tests.case-blind"
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        a.to_ascii_lowercase().cmp(&b.to_ascii_lowercase())
    }

    fn equal_keys_are_identical(&self) -> bool {
        self.claims_to_be_exact
    }
}

fn case_blind() -> Options {
    small().comparator(CaseBlind::default()).merge_operator(Append)
}

/// By the key in lower case.
type Model = BTreeMap<Vec<u8>, Pair>;

fn spell(number: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let letters = [number / 26, number % 26, 0].map(|letter| letter as u8);
    letters.map(|letter| letter + if rng.bool() { b'a' } else { b'A' }).into()
}

async fn assert_agrees(view: &Snapshot, model: &Model, keys: usize, rng: &mut fastrand::Rng) {
    assert_both_ways(|| view.iter(), &Vec::from_iter(model.values().cloned())).await;
    for key in (0..keys).map(|number| spell(number, rng)).collect::<Vec<_>>() {
        let expected = model.get(&key.to_ascii_lowercase()).map(|(_, value)| &value[..]);
        assert_eq!(view.get(&key).await.unwrap().as_deref(), expected, "{}", key.escape_ascii());
    }
}

#[test]
fn every_spelling_is_one_key_wherever_its_versions_lie() {
    for seed in seeds(16) {
        run(async move || {
            let (sim, rng) = (Sim::new(seed), &mut fastrand::Rng::with_seed(seed));
            let (mut db, mut model) = (sim.open_with(case_blind()).await, Model::new());
            // With few keys, each has more versions than a scan steps over.
            let (keys, mut held) = ([4, 60][seed as usize % 2], Vec::new());
            for step in 0..600 {
                let (key, other) = (spell(rng.usize(..keys), rng), spell(rng.usize(..keys), rng));
                let [lower, other_lower] = [&key, &other].map(|key| key.to_ascii_lowercase());
                match rng.u8(..100) {
                    0..55 => {
                        db.put(&key, value(step, 150)).await.unwrap();
                        model.insert(lower, (key, value(step, 150)));
                    }
                    55..70 => {
                        db.merge(&key, "+").await.unwrap();
                        let before = model.remove(&lower).unwrap_or_default().1;
                        model.insert(lower, (key, [&before[..], b"+"].concat()));
                    }
                    70..82 => {
                        db.delete(&key).await.unwrap();
                        model.remove(&lower);
                    }
                    82..87 => {
                        db.delete_range(key..other).await.unwrap();
                        model.retain(|found, _| !(&lower..&other_lower).contains(&found));
                    }
                    87..92 => held.push((db.snapshot(), model.clone())),
                    92..96 => db.flush().await.unwrap(),
                    96..99 => db.compact_range(..).await.unwrap(),
                    _ => {
                        for (snapshot, model) in std::mem::take(&mut held) {
                            assert_agrees(&snapshot, &model, keys, rng).await;
                        }
                        db.close().await.unwrap();
                        db = sim.open_with(case_blind()).await;
                    }
                }
                if step % 20 == 0 {
                    assert_agrees(&db.snapshot(), &model, keys, rng).await;
                }
            }
            db.close().await.unwrap();
            assert_eq!(Db::verify_with(Sim::PATH, sim.on(case_blind())).await.unwrap().damage, []);
        });
    }
}

#[test]
fn a_memtable_of_many_keys_finds_another_spelling() {
    run(async || {
        let db = Sim::new(0).open_with(Options::default().comparator(CaseBlind::default())).await;
        let pairs = Vec::from_iter((0..2000).map(|n| (format!("key {n}").into(), b"v".into())));
        db.write(batch_of(&pairs)).await.unwrap();
        for number in 0..2000 {
            assert!(db.contains_key(format!("KEY {number}")).await.unwrap(), "{number}");
        }
    });
}

#[test]
fn a_write_of_another_spelling_conflicts_with_a_read() {
    run(async || {
        let db = Sim::new(0).open_with(case_blind()).await;
        for flushes in [false, true] {
            let txn = db.transaction();
            txn.get("ada").await.unwrap();
            txn.put("other", "").await.unwrap();
            db.put("ADA", "").await.unwrap();
            if flushes {
                db.flush().await.unwrap();
            }
            assert_fails!(txn.commit().await, Error::Conflict);
        }
    });
}

#[test]
fn a_database_that_has_stored_two_spellings_keeps_both_also_through_a_repair() {
    run(async || {
        let (sim, both) = (Sim::new(0), text_pairs(&[("ADA", "2"), ("ada", "1")]));
        let db = sim.open_with(small().comparator(CaseBlind { claims_to_be_exact: true })).await;
        db.write(batch_of(&both)).await.unwrap();
        db.close().await.unwrap();

        for loses_manifest in [false, true] {
            if loses_manifest {
                sim.fs.remove(Sim::manifest()).unwrap();
                Db::repair_with(Sim::PATH, sim.on(case_blind())).await.unwrap();
            }
            let db = sim.open_with(case_blind()).await;
            db.compact_range(..).await.unwrap();
            assert_holds(&db, &both).await;
            db.close().await.unwrap();
        }
    });
}

async fn check_sample(sample: &SimFs) {
    let options = || case_blind().file_system(sample.fork(0));
    assert_eq!(Db::verify_with(Sim::PATH, options()).await.unwrap().damage, []);
    let db = Db::open_with(Sim::PATH, options()).await.unwrap();
    assert_holds(&db, &text_pairs(&[("ADA", "12"), ("cy", "5")])).await;
    assert_eq!(db.get("Ada").await.unwrap().unwrap(), "12");
}

#[test]
fn the_stored_sample_of_version_0_2_opens_whole() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/spellings-0.2");
    run(async move || check_sample(&load_fixture(&directory)).await);
}

#[test]
fn a_sample_with_spellings_in_tables_and_the_log_opens_the_same() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(case_blind()).await;
        db.write(batch_of(&text_pairs(&[("ada", "1"), ("Bo", "3"), ("CY", "4")]))).await.unwrap();
        db.flush().await.unwrap();
        db.merge("ADA", "2").await.unwrap();
        db.delete("bO").await.unwrap();
        db.flush().await.unwrap();
        db.put("cy", "5").await.unwrap();
        db.close().await.unwrap();
        check_sample(&sim.fs).await;
        store_fixture_if_asked(&sim.fs);
    });
}
