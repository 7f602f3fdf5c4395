//! openraft's own suites.

use bytes::Bytes;
use ebbdb::Db;
use ebbdb_raft::{Request, Response};
use openraft::StorageError;
use openraft::entry::RaftEntry;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::support::*;

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::open(dir.path()).await.unwrap();
        Ok((dir, Log::open(&db, GROUP).await.unwrap(), Machine::open(&db, GROUP).await.unwrap()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_storage_suite_passes() {
    Suite::test_all(OnDisk).await.unwrap();
}

/// Requests whose answers depend on those before them.
pub fn requests() -> Vec<(Request, Response)> {
    let unmet = |key: &'static str, found: Option<&'static str>| Response::Unmet {
        key: key.into(),
        found: found.map(Bytes::from),
    };
    let new = Request::new;
    vec![
        (new().require("lock", None).put("lock", "a"), Response::Applied),
        (new().require("lock", None).put("lock", "b").put("never", ""), unmet("lock", Some("a"))),
        (
            new().require("lock", Some(b"a")).delete("lock").put("", "").put("x", "1"),
            Response::Applied,
        ),
        (new().put("lock", "c").require("lock", Some(b"c")), unmet("lock", None)),
        (new().put("m", "1").put("n", "2").put("o", "3").put("z", "4"), Response::Applied),
        (
            new().delete_range("m", Some(b"o")).delete_range("y", None).put("n", "5"),
            Response::Applied,
        ),
        (new().require("m", None).require("z", Some(b"4")), unmet("z", None)),
        (
            new().delete("x").put(vec![0; ebbdb::MAX_KEY_SIZE + 1], "").put("never", ""),
            Response::TooLarge,
        ),
        (
            new().delete_range("z", Some(b"a")).require("n", Some(b"5")).put("x", "2"),
            Response::Applied,
        ),
    ]
}

fn workload() -> Vec<Entry> {
    let requests = (2..).zip(requests()).map(|(index, (request, _))| entry(1, index, request));
    [members(0, &[1, 2, 3]), Entry::new_blank(id(1, 1))].into_iter().chain(requests).collect()
}

fn final_pairs() -> Pairs {
    [("", ""), ("n", "5"), ("o", "3"), ("x", "2")]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

#[cfg(openraft_release)]
#[tokio::test]
async fn the_application_suite_passes() {
    use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite};

    #[allow(non_local_definitions)]
    impl ApplicationStoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
        type State = Pairs;

        fn entries(&self) -> Vec<Entry> {
            workload()
        }

        fn expected_responses(&self) -> Vec<Response> {
            let answers = requests().into_iter().map(|(_, response)| response);
            [Response::Applied, Response::Applied].into_iter().chain(answers).collect()
        }

        fn expected_state(&self) -> Pairs {
            final_pairs()
        }

        async fn read_state(&self, machine: &mut Machine) -> std::io::Result<Pairs> {
            Ok(contents(machine).await)
        }
    }
    ApplicationSuite::test_all(&OnDisk).await.unwrap();
}

#[tokio::test]
async fn the_state_does_not_depend_on_how_entries_are_grouped() {
    for size in 1..=workload().len() {
        let (_, _, mut machine) = fresh().await;
        for group in workload().chunks(size) {
            apply(&mut machine, group.to_vec()).await.unwrap();
        }
        assert_eq!(contents(&machine).await, final_pairs(), "in groups of {size}");
        let (applied, membership) = machine.applied_state().await.unwrap();
        assert_eq!((applied, membership.log_id()), (Some(id(1, 10)), &Some(id(1, 0))));
    }
}
