//! The simulator, on as many seeds as a test run can afford. The `simulate` binary runs more.

use ebbdb_tests::simulator::{Campaign, Subject, trace_seed};
use ebbdb_tests::{FULL_DEPTH, depth, seed_count, seeds, with_deadline};

#[test]
fn many_seeds_keep_the_contract_and_reach_every_path() {
    run_campaign(Subject::Engine, seed_count(300));
}

#[test]
fn many_years_of_operations_lose_nothing_and_reach_every_path() {
    run_campaign(Subject::Operations, seed_count(100));
}

#[test]
fn typed_keyspaces_equal_their_model_through_many_releases() {
    run_campaign(Subject::Typed, seed_count(60));
}

#[test]
fn the_same_seed_gives_the_same_year() {
    with_deadline(|| {
        for seed in seeds(8) {
            let [first, second] = [(); 2].map(|()| ebbdb_tests::operations::diary(seed));
            assert!(first.len() > 40 && first == second);
        }
    });
}

fn run_campaign(subject: Subject, seeds: u64) {
    let campaign = Campaign { subject, seeds: 0..seeds, time: None, threads: 2 };
    let summary = campaign.run().unwrap_or_else(|failure| panic!("{failure}"));
    println!("{summary}");
    assert_eq!(summary.seeds, seeds);
    for (event, count) in summary.coverage.counts() {
        assert!(count > 0 || depth() < FULL_DEPTH, "there were no {event}");
    }
}

#[test]
fn the_same_seed_gives_the_same_file_operations() {
    with_deadline(|| {
        let trace = |seed| trace_seed(seed).unwrap_or_else(|failure| panic!("{failure}"));
        let mut previous = Vec::new();
        for seed in seeds(20) {
            // On another thread, so that addresses and thread-local state differ.
            let (first, second) =
                (trace(seed), std::thread::spawn(move || trace(seed)).join().unwrap());
            let difference = first.iter().zip(&second).enumerate().find(|(_, (a, b))| a != b);
            assert_eq!(difference, None);
            assert_eq!(first.len(), second.len());
            assert!(first.len() > 100 && first != previous);
            previous = first;
        }
    });
}
