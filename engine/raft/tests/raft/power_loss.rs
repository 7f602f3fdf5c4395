//! Cuts the power before each file operation of a node's life, and looks at what is left.

use std::io;

use ebbdb::{Fault, SimFs};
use ebbdb_tests::until_quiet;
use futures_util::FutureExt;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{RaftLogReader, RaftSnapshotBuilder, StorageHelper};

use crate::support::*;

#[derive(Clone, Debug)]
enum Step {
    Vote(u64),
    Append(Vec<Entry>),
    Truncate(u64),
    Purge(u64, u64),
    Apply(Vec<Entry>),
    Install,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct LogModel {
    vote: Option<Vote>,
    purged: Option<u64>,
    entries: Vec<Entry>,
}

/// The index that was applied last, and the pairs.
type MachineModel = (Option<u64>, Pairs);

fn life() -> Vec<Step> {
    use Step::*;
    vec![
        Vote(1),
        Append(puts(1, 0..10)),
        Append(puts(1, 10..20)),
        Append(puts(1, 20..30)),
        Apply(puts(1, 0..15)),
        Vote(2),
        Truncate(24),
        Append(puts(2, 25..40)),
        Apply(puts(1, 15..25)),
        Append(puts(2, 40..45)),
        Purge(1, 19),
        Append(puts(2, 45..60)),
        Vote(3),
        Install,
        Purge(3, 99),
        Append(puts(3, 100..110)),
        Apply(puts(3, 100..105)),
        Vote(4),
    ]
}

/// The state after each number of steps.
fn models() -> Vec<(LogModel, MachineModel)> {
    let mut models = vec![<(LogModel, MachineModel)>::default()];
    for step in life() {
        let (mut log, mut machine) = models.last().unwrap().clone();
        match step {
            Step::Vote(term) => log.vote = Some(Vote::new(term, 1)),
            Step::Append(entries) => log.entries.extend(entries),
            Step::Truncate(last) => log.entries.retain(|entry| entry.log_id.index <= last),
            Step::Purge(_, last) => {
                log.entries.retain(|entry| entry.log_id.index > last);
                log.purged = Some(last);
            }
            Step::Apply(entries) => {
                for id in entries.iter().map(|entry| entry.log_id) {
                    machine.0 = Some(id.index);
                    machine.1.extend([pair(id.leader_id.term, id.index)]);
                }
            }
            Step::Install => machine = (Some(99), pairs(3, 50..100)),
        }
        models.push((log, machine));
    }
    models
}

/// How many steps the log and the state machine have each acknowledged.
#[derive(Default)]
struct Acknowledged {
    log: usize,
    machine: usize,
}

async fn live(disk: &SimFs, sent: &[u8], acknowledged: &mut Acknowledged) -> io::Result<()> {
    let (_db, mut log, mut machine) = open(disk).await?;
    let mut reports = Vec::new();
    for (count, step) in (1..).zip(life()) {
        let done = async {
            match step {
                // As in openraft, the next step does not wait for the report.
                Step::Append(entries) => {
                    reports.push((count, append(&mut log, entries).await?));
                    return Ok(());
                }
                Step::Vote(term) => log.save_vote(&Vote::new(term, 1)).await?,
                Step::Truncate(last) => log.truncate_after(Some(id(1, last))).await?,
                Step::Purge(term, last) => {
                    machine.get_snapshot_builder().await.build_snapshot().await?;
                    log.purge(id(term, last)).await?
                }
                Step::Apply(entries) => {
                    log.save_committed(entries.last().map(|entry| entry.log_id)).await?;
                    return apply(&mut machine, entries)
                        .await
                        .map(|()| acknowledged.machine = count);
                }
                Step::Install => {
                    return install(&mut machine, sent)
                        .await
                        .map(|()| acknowledged.machine = count);
                }
            }
            acknowledged.log = count;
            Ok(())
        };
        let done: io::Result<()> = done.await;
        if done.is_err() {
            until_quiet().await;
        }
        reports.retain_mut(|(count, report)| {
            let report = report.now_or_never();
            if let Some(Ok(())) = report {
                acknowledged.log = acknowledged.log.max(*count);
            }
            report.is_none()
        });
        done?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_vote_no_reported_entry_and_no_applied_one_is_forgotten() {
    let (models, sent, mut cuts) = (models(), sent_snapshot(puts(3, 50..100)).await, 0);
    for seed in 0..4 {
        for nth in 1.. {
            let (disk, mut acknowledged) = (SimFs::new(seed), Acknowledged::default());
            disk.inject(Fault::crash().nth(nth));
            let lived = live(&disk, &sent, &mut acknowledged).await;
            if disk.faults_fired() == 0 {
                lived.unwrap();
                break;
            }
            // Each copy loses another part of what was not synced.
            for copy in 0..3 {
                println!("seed {seed}, operation {nth}, copy {copy}");
                let disk = disk.fork(3 * nth + copy);
                disk.power_loss();
                check(&disk, &models, &acknowledged).await;
                cuts += 1;
            }
        }
    }
    println!("{cuts} power losses");
    assert!(cuts > 1000);
}

async fn check(disk: &SimFs, models: &[(LogModel, MachineModel)], acknowledged: &Acknowledged) {
    let (db, mut log, mut machine) = open(disk).await.unwrap();
    let found = LogModel {
        vote: log.get_log_reader().await.read_vote().await.unwrap(),
        purged: log.get_log_state().await.unwrap().last_purged_log_id.map(|id| id.index),
        entries: entries(&mut log).await,
    };
    assert!(models[acknowledged.log..].iter().any(|(log, _)| *log == found), "{found:?}");
    let found =
        (machine.applied_state().await.unwrap().0.map(|id| id.index), contents(&machine).await);
    assert!(
        models[acknowledged.machine..].iter().any(|(_, machine)| *machine == found),
        "{found:?}"
    );
    assert_eq!(generations(&db).await, 1);
    // openraft has rules of its own for what a node may start from.
    StorageHelper::new(&mut log, &mut machine).with_id(1).get_initial_state().await.unwrap();
    db.close_within(std::time::Duration::ZERO).await.unwrap();
}
