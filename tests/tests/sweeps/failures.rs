//! Each file operation fails: once, or from then on.

use std::io::ErrorKind;

use ebbdb::{Durability, Error, Fault, FileOp, WriteBatch};
use ebbdb_tests::{root_cause, with_deadline};

use crate::sweeps::case::case;
use crate::sweeps::client::{Client, Ending};
use crate::sweeps::state::State;
use crate::sweeps::workload::{Step, WORKLOAD, trace};

/// Runs the workload up to its first error, which must be the injected one.
async fn run_into(fault: Fault) -> Client {
    let mut client = Client::new();
    client.fs.inject(fault);
    for step in WORKLOAD.chunks(1) {
        if let Err(error) = client.run(step).await {
            assert!(matches!(root_cause(&error), Error::Io { .. }), "{error:?}");
            break;
        }
    }
    assert!(client.fs.faults_fired() > 0);
    client
}

/// No failure may have been taken for success, so the power can fail now.
async fn assert_survives_power_loss(client: &Client, seed: u64) {
    let mut fork = client.fork(seed);
    fork.fs.power_loss();
    fork.recover(Ending::PowerLoss).await;
}

async fn fail_once(fault: Fault, nth: u64) {
    let mut client = run_into(fault).await;
    assert_survives_power_loss(&client, nth).await;
    let Some(db) = client.db.clone() else {
        client.recover(Ending::Crash).await;
        return client.prove_sound().await;
    };
    let found = State::read(&db).await.unwrap();
    assert!(found == *client.state() || Some(found) == client.in_doubt, "reads went wrong");
    db.resume().await.unwrap();
    drop(db);
    client.in_doubt = None;
    client.run(&[Step::Read]).await.unwrap();
    client.prove_sound().await;
}

#[test]
fn each_file_operation_fails_once_and_resume_goes_on() {
    with_deadline(|| {
        for (nth, operation) in (1..).zip(trace()) {
            let fault = Fault::error(ErrorKind::Other).nth(nth);
            case(&format!("operation {nth} fails, {operation:?}"), fail_once(fault, nth));
        }
    });
}

#[test]
fn each_write_is_cut_short_and_each_sync_loses_its_pages() {
    with_deadline(|| {
        for (op, fault) in
            [(FileOp::Write, Fault::short_write()), (FileOp::Sync, Fault::lost_sync())]
        {
            for (nth, operation) in (1..).zip(trace().iter().filter(|entry| entry.op == op)) {
                let name = format!("{op:?} {nth} fails badly, {operation:?}");
                case(&name, fail_once(fault.clone().nth(nth), nth));
            }
        }
    });
}

#[test]
fn each_file_operation_fails_for_good_and_close_still_ends() {
    with_deadline(|| {
        for (nth, operation) in (1..).zip(trace()) {
            case(&format!("operations fail from {nth} on, {operation:?}"), async {
                let mut client = run_into(Fault::error(ErrorKind::StorageFull).from_nth(nth)).await;
                if let Some(db) = &client.db {
                    let mut late = WriteBatch::new();
                    late.put("late", "never");
                    db.write_with(late.clone(), Durability::Sync).await.unwrap_err();
                    // With nothing to flush, a resume cannot tell that the disk still fails.
                    if db.resume().await.is_ok() {
                        db.write(late).await.unwrap_err();
                    }
                    client.run(&[Step::Close]).await.unwrap_err();
                }
                assert_eq!(client.fs.open_files(), 0);
                client.fs.clear_faults();
                assert_survives_power_loss(&client, nth).await;
                client.recover(Ending::Crash).await;
            });
        }
    });
}
