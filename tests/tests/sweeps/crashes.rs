//! A crash, and a power loss, before each file operation.

use ebbdb::Fault;
use ebbdb_tests::with_deadline;

use crate::sweeps::case::{case, seed};
use crate::sweeps::client::{Client, Ending};
use crate::sweeps::workload::{WORKLOAD, trace};

#[test]
fn a_crash_or_power_loss_at_each_file_operation_keeps_what_was_promised() {
    with_deadline(|| {
        for (nth, operation) in (1..).zip(trace()) {
            case(&format!("crash at operation {nth}, {operation:?}"), async {
                let mut client = Client::new();
                client.fs.inject(Fault::crash().nth(nth));
                for step in WORKLOAD.chunks(1) {
                    let result = client.run(step).await;
                    if client.fs.faults_fired() > 0 {
                        break;
                    }
                    result.unwrap();
                }
                assert_eq!(client.fs.faults_fired(), 1);

                // What is unsynced is still so in a fork, and each seed loses other parts of it.
                for variant in 0..2 {
                    let mut fork = client.fork(seed() << 32 | nth << 1 | variant);
                    fork.fs.power_loss();
                    fork.recover(Ending::PowerLoss).await;
                }
                client.recover(Ending::Crash).await;
                client.prove_sound().await;
            });
        }
    });
}
