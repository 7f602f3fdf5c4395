//! Seeded random operations agree with a `BTreeMap`. `EBBDB_SEED` replays one seed.

use std::path::Path;

use ebbdb::{OsFs, SimFs};
use ebbdb_tests::model::{Order, check_against_model};
use ebbdb_tests::*;

fn on_the_simulator(order: Order, seed_count: u64) {
    for seed in seeds(seed_count) {
        run(async move || {
            check_against_model(SimFs::new(seed), Path::new(Sim::PATH), order, seed, 1500).await;
        });
    }
}

#[test]
fn agrees_in_bytewise_order() {
    on_the_simulator(Order::Bytewise, 24);
}

#[test]
fn agrees_in_reverse_order() {
    on_the_simulator(Order::Reverse, 12);
}

#[test]
fn agrees_on_the_real_file_system() {
    for seed in seeds(2) {
        run_on_both(async move || {
            let order = [Order::Bytewise, Order::Reverse][seed as usize % 2];
            check_against_model(OsFs, Disk::new().path(), order, seed, 1500).await;
        });
    }
}

#[test]
#[ignore = "takes about a minute"]
fn agrees_over_many_seeds() {
    on_the_simulator(Order::Bytewise, 300);
    on_the_simulator(Order::Reverse, 150);
}
