use std::io::ErrorKind;
use std::pin::pin;

use bytes::Bytes;
use ebbdb::{Db, SimFs};
use ebbdb_raft::Request;
use ebbdb_tests::{TABLE, has_extension, until_quiet};
use futures_util::{FutureExt, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::RaftStateMachine;
use tokio::io::AsyncReadExt;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_install_replaces_everything_while_older_views_and_builders_stay() {
    let (db, _, mut machine) = fresh().await;
    apply(&mut machine, puts(1, 0..50)).await.unwrap();
    let (view, mut builder) = (machine.view().await.unwrap(), machine.get_snapshot_builder().await);

    let sent = [sent_snapshot(puts(2, 40..90)).await, b"more".to_vec()].concat();
    let mut input = &sent[..];
    let Snapshot { meta, snapshot } = machine.receive_snapshot(&mut input).await.unwrap();
    assert_eq!((input, contents(&machine).await), (&b"more"[..], pairs(1, 0..50)));
    machine.install_snapshot(&meta, snapshot).await.unwrap();
    apply(&mut machine, puts(2, 90..95)).await.unwrap();
    assert_eq!(contents(&machine).await, pairs(2, 40..95));
    assert_eq!(view.iter().try_collect::<Pairs>().await.unwrap(), pairs(1, 0..50));

    // Within a process it goes from one database to another without being sent.
    let (Snapshot { meta, snapshot }, (_, _, mut other)) =
        (builder.build_snapshot().await.unwrap(), fresh().await);
    other.install_snapshot(&meta, snapshot).await.unwrap();
    assert_eq!(
        (other.applied_state().await.unwrap().0, contents(&other).await),
        (Some(id(1, 49)), pairs(1, 0..50))
    );

    let mut stored = 0;
    for name in db.keyspaces().await.unwrap().iter().filter(|name| name.starts_with("raft.data")) {
        stored +=
            db.keyspace(name).await.unwrap().iter().try_collect::<Pairs>().await.unwrap().len();
    }
    assert_eq!(stored, 55, "the old pairs are deleted");
    assert_eq!(contents(&Machine::open(&db, GROUP).await.unwrap()).await, pairs(2, 40..95));
    assert_eq!(generations(&db).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_is_stored_while_it_is_still_being_sent() {
    let (_, _, mut source) = fresh().await;
    apply(&mut source, puts(1, 0..9000)).await.unwrap();
    let data = source.get_current_snapshot().await.unwrap().unwrap().snapshot;
    let disk = SimFs::new(0);
    let db = Db::open_with("/db", options(&disk).write_buffer_size(256 << 10)).await.unwrap();
    let machine = Machine::open(&db, GROUP).await.unwrap();

    let (near, far) = tokio::io::duplex(4 << 10);
    let sending = tokio::spawn(async move { data.send(near).await });
    // The input stalls after two thirds.
    let (_writer, stalled) = tokio::io::duplex(1);
    let mut receiving = Box::pin(machine.receive_snapshot(far.take(1 << 20).chain(stalled)));
    tokio::select! { biased; _ = &mut receiving => panic!("it ended early"), () = until_quiet() => {} }
    assert!(!sending.is_finished());
    assert!(disk.files().iter().filter(|path| has_extension(path, TABLE)).count() > 5);

    drop(receiving);
    assert_eq!(sending.await.unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
    until_quiet().await;
    assert_eq!(generations(&db).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_short_snapshot_changes_nothing() {
    let (db, _, mut machine) = fresh().await;
    apply(&mut machine, puts(1, 0..2)).await.unwrap();
    let sent = sent_snapshot(puts(2, 5..7)).await;
    for at in 0..sent.len() {
        assert_refused(
            install(&mut machine, &sent[..at]).await,
            ErrorKind::UnexpectedEof,
            "cut short",
        );
        let mut damaged = sent.clone();
        damaged[at] ^= 1 << (at % 8);
        let kind = install(&mut machine, &damaged).await.unwrap_err().kind();
        assert!(
            matches!(kind, ErrorKind::InvalidData | ErrorKind::UnexpectedEof),
            "{kind} at {at}"
        );
    }
    assert_refused(
        install(&mut machine, b"ebbraft\x02").await,
        ErrorKind::InvalidData,
        "version 2",
    );
    let Snapshot { mut meta, snapshot } = machine.receive_snapshot(&sent[..]).await.unwrap();
    meta.last_log_id = Some(id(2, 7));
    assert_refused(
        machine.install_snapshot(&meta, snapshot).await,
        ErrorKind::InvalidInput,
        "is to be installed as",
    );

    until_quiet().await;
    assert_eq!((contents(&machine).await, generations(&db).await), (pairs(1, 0..2), 1));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_install_happens_whole_or_not_at_all() {
    let (sent, mut outcomes) = (sent_snapshot(puts(2, 5..9)).await, [0, 0]);
    for polls in 0.. {
        let (db, _, mut machine) = fresh().await;
        apply(&mut machine, puts(1, 0..2)).await.unwrap();
        let mut has_finished = false;
        {
            let mut installing = pin!(install(&mut machine, &sent));
            for _ in 0..polls {
                has_finished = has_finished || (&mut installing).now_or_never().is_some();
                until_quiet().await;
            }
        }
        until_quiet().await;
        let is_installed = machine.applied_state().await.unwrap().0 == Some(id(2, 8));
        let expected = if is_installed { pairs(2, 5..9) } else { pairs(1, 0..2) };
        assert_eq!(contents(&machine).await, expected, "after {polls} polls");
        assert_eq!(contents(&Machine::open(&db, GROUP).await.unwrap()).await, expected);
        if has_finished {
            break;
        }
        outcomes[usize::from(is_installed)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn groups_share_a_database_and_nothing_else() {
    let (db, _, mut machine) = fresh().await;
    let mut other = Machine::open(&db, "x/test").await.unwrap();
    apply(&mut machine, puts(1, 0..3)).await.unwrap();
    install(&mut other, &sent_snapshot(puts(2, 7..9)).await).await.unwrap();
    let reopened = Machine::open(&db, GROUP).await.unwrap();
    assert_eq!(
        (contents(&reopened).await, contents(&other).await),
        (pairs(1, 0..3), pairs(2, 7..9))
    );
    assert_refused(
        apply(&mut machine, puts(1, 3..4)).await,
        ErrorKind::Other,
        "has been opened again",
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_keyspace_is_not_taken_for_an_empty_state() {
    let (db, ..) = fresh().await;
    assert!(db.drop_keyspace("raft.data/1.0/test").await.unwrap());
    assert_refused(Machine::open(&db, GROUP).await, ErrorKind::InvalidData, "is missing");
}

#[tokio::test(start_paused = true)]
async fn a_request_over_a_limit_stays_small_however_it_was_made() {
    let half = vec![0; 32 << 20];
    let too_large = Request::new().put("a", &half).put("b", &half).put("c", "");
    assert!(rmp_serde::to_vec(&too_large).unwrap().len() < 20);

    let long_key = Bytes::from(vec![0; ebbdb::MAX_KEY_SIZE + 1]);
    let forged =
        rmp_serde::to_vec(&[std::collections::BTreeMap::from([("Delete", long_key)])]).unwrap();
    assert_eq!(rmp_serde::from_slice::<Request>(&forged).unwrap(), too_large);

    // These take more than one transaction.
    let (_, _, mut machine) = fresh().await;
    let large = |index| entry(1, index, Request::new().put([index as u8], &half[..3 << 20]));
    apply(&mut machine, vec![large(0), large(1), entry(1, 2, too_large), large(3)]).await.unwrap();
    assert_eq!(Vec::from_iter(contents(&machine).await.into_keys()).concat(), [0, 1, 3]);
}
