//! A repair that is cut short at each step, and run again.

use std::io::ErrorKind;

use ebbdb::{Db, Fault};
use ebbdb_tests::*;

use crate::repair::specimen::*;

async fn damaged(loses_manifest: bool) -> Sim {
    let (sim, _) = build(false).await;
    sim.fs.flip_bit(&sim.files(TABLE)[0], 400, 0).unwrap();
    if loses_manifest {
        sim.fs.remove(Sim::manifest()).unwrap();
    }
    sim
}

#[test]
fn a_crash_a_power_loss_or_an_error_at_any_file_operation_loses_nothing_more() {
    run(async || {
        for loses_manifest in [false, true] {
            let original = damaged(loses_manifest).await;
            let damaged_table = original.fs.read(&original.files(TABLE)[0]).unwrap();
            let undisturbed = original.fork(0);
            repair(&undisturbed).await;
            let (operations, expected) = (undisturbed.fs.operations(), reopen(&undisturbed).await);
            assert!(operations > 100);
            for nth in 1..=operations {
                for fault in
                    [Fault::crash(), Fault::power_loss(), Fault::error(ErrorKind::StorageFull)]
                {
                    let sim = original.fork(nth);
                    sim.fs.inject(fault.nth(nth));
                    let _ = Db::repair_with(Sim::PATH, on(&sim)).await;
                    sim.fs.clear_faults();
                    repair(&sim).await;
                    assert_eq!(reopen(&sim).await, expected, "at operation {nth}");
                    assert!(
                        image(&sim).values().any(|bytes| *bytes == damaged_table),
                        "at operation {nth}"
                    );
                }
            }
        }
    });
}

#[test]
fn a_repair_that_has_returned_survives_power_loss_and_a_dropped_one_blocks_nothing() {
    run(async || {
        let original = damaged(true).await;
        for polls in 0.. {
            let sim = original.fork(polls as u64);
            let repaired = drop_after(polls, Db::repair_with(Sim::PATH, on(&sim))).await;
            match repaired {
                Some(_) => sim.fs.power_loss(),
                None => _ = repair(&sim).await,
            }
            assert!(reopen(&sim).await.len() > 60);
            if repaired.is_some() {
                return assert!(polls > 1);
            }
        }
    });
}
