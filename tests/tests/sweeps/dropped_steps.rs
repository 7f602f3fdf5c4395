//! Each step of a scan, a cursor or a watch is dropped after each number of polls, and made again.

use ebbdb::Operation;
use ebbdb_tests::{drop_after, entry_of, with_deadline};
use futures_util::StreamExt;

use crate::sweeps::polls::{crashed_disk, open, sweep};
use crate::sweeps::state::JOBS;

/// Makes the call with a limit on its polls and, if that was too few, again without one.
macro_rules! retried {
    ($polls:ident, $finished:ident, $call:expr) => {
        match drop_after($polls, $call).await {
            Some(output) => output,
            None => {
                $finished = false;
                $call.await
            }
        }
    };
}

#[test]
fn each_step_of_a_scan_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        for (backwards, as_stream) in [(false, false), (false, true), (true, false), (true, true)] {
            sweep(
                &format!("scan, backwards {backwards}, as a stream {as_stream}"),
                async |polls| {
                    let client = open(&disk).await;
                    let mut expected = Vec::from_iter(client.state().without(JOBS).0);
                    let (mut scan, mut finished) = (client.db().iter(), true);
                    if backwards {
                        scan = scan.rev();
                        expected.reverse();
                    }
                    for expected in expected.into_iter().map(Some).chain([None]) {
                        let found = match as_stream {
                            true => retried!(polls, finished, scan.next()).transpose(),
                            false => retried!(polls, finished, scan.try_next()),
                        };
                        assert_eq!(found.unwrap(), expected);
                    }
                    finished
                },
            );
        }
    });
}

#[test]
fn each_step_over_keys_and_changes_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        sweep("keys and a watch", async |polls| {
            let (client, mut finished) = (open(&disk).await, true);
            let (mut keys, mut watch) = (client.db().iter().keys(), client.db().watch(""));
            for key in client.state().without(JOBS).0.into_keys() {
                assert_eq!(retried!(polls, finished, keys.try_next()).unwrap(), Some(key.clone()));
                let watching = async { retried!(polls, finished, watch.recv()) };
                let (change, deleted) = tokio::join!(biased; watching, client.db().delete(&key));
                deleted.unwrap();
                let change = change.unwrap();
                assert!(
                    matches!(change.operation(), Operation::Delete { key: seen, .. } if seen == key)
                );
            }
            assert_eq!(keys.try_next().await.unwrap(), None);
            finished
        });
    });
}

#[test]
fn each_move_of_a_cursor_may_be_dropped_at_each_poll() {
    with_deadline(|| {
        let disk = crashed_disk();
        sweep("cursor", async |polls| {
            let client = open(&disk).await;
            let pairs = client
                .state()
                .without(JOBS)
                .0
                .into_iter()
                .map(|(key, value)| (key.to_vec(), value.to_vec()));
            let (pairs, mut finished) = (Vec::from_iter(pairs), true);
            let mut cursor = client.db().cursor().fill_cache(false);
            macro_rules! arrives {
                ($call:expr, $at:expr) => {
                    assert!(retried!(polls, finished, $call).unwrap());
                    assert_eq!(entry_of(&cursor).as_ref(), Some(&pairs[$at]));
                };
            }
            arrives!(cursor.seek_to_first(), 0);
            for (at, _) in pairs.iter().enumerate().skip(1) {
                arrives!(cursor.next(), at);
            }
            arrives!(cursor.seek(&pairs[pairs.len() / 2].0), pairs.len() / 2);
            arrives!(cursor.seek_to_last(), pairs.len() - 1);
            for at in (0..pairs.len() - 1).rev() {
                arrives!(cursor.prev(), at);
            }
            finished
        });
    });
}
