//! The cost simulator, on as many seeds as a test run can afford. The `costs` binary runs more.

use ebbdb_tests::cost::{Campaign, CountingAllocator, run_seed, shape_names};
use ebbdb_tests::{depth, seeds, with_deadline};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn every_shape_keeps_within_every_bound() {
    let seeds = depth() * shape_names().count() as u64;
    let campaign = Campaign { seeds: 0..seeds, shape: None, time: None, threads: 2 };
    let summary = campaign.run(|outcome| {
        if !outcome.failures().is_empty() {
            println!("{outcome}");
        }
    });
    assert_eq!((summary.seeds, summary.failed_seeds), (seeds, 0), "{summary}");
}

#[test]
fn the_same_seed_gives_the_same_counts() {
    with_deadline(|| {
        for seed in seeds(8) {
            let [first, second] = [(); 2].map(|()| run_seed(seed).readings.unwrap());
            for (first, second) in first.iter().zip(&second) {
                // Which run makes the allocations that the whole process shares is left to chance.
                let is_of_heap =
                    ["alloc", "heap", "effort"].iter().any(|it| first.name.contains(it));
                let tolerance = if is_of_heap { 0.02 } else { 0.0 };
                let difference = (first.counts[1] - second.counts[1]).abs();
                assert!(difference <= tolerance * first.counts[1], "{first:?}, then {second:?}");
            }
        }
    });
}
