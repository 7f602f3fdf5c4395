//! Runs the example's nodes as processes. Cargo builds it for `cargo test`, but not with `--test`.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use ebbdb_raft::{Request, Response};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::client::{Client, Process, start_three};
use crate::support::Pairs;
use crate::wire::{Call, Link, Status};

const DEADLINE: Duration = Duration::from_secs(180);
const WRITERS: u64 = 8;

fn example() -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join("cluster")
}

async fn ask<T: serde::de::DeserializeOwned>(process: &Process, call: Call) -> T {
    Link::new(&process.node()).call(&call).await.unwrap()
}

/// The leader's number and its applied index, which covers every write acknowledged before.
async fn leader(processes: &BTreeMap<u64, Process>) -> (u64, u64) {
    loop {
        for _ in 0..2 {
            // Once the second is answered, the metrics have the first.
            Client::new(processes).call::<Response>(Call::Write(Request::new())).await.unwrap();
        }
        for (id, process) in processes {
            if let Status { is_leader: true, applied: Some(applied), .. } =
                ask(process, Call::Status).await
            {
                return (*id, applied);
            }
        }
    }
}

async fn lose_the_leader_and_add_a_node() {
    let root = tempfile::tempdir().unwrap();
    let mut processes = start_three(&example(), root.path()).await.unwrap();
    let (acknowledged, (stop, stopped), mut writers) =
        (watch::Sender::new(Pairs::new()), watch::channel(false), JoinSet::new());
    let write = |writer: u64, mut client: Client| {
        let (acknowledged, stopped) = (acknowledged.clone(), stopped.clone());
        async move {
            for step in (0..).take_while(|_| !*stopped.borrow()) {
                let (key, value) = (format!("{writer}/{step}"), format!("{step} ").repeat(20));
                let response: Response =
                    client.call(Call::Write(Request::new().put(&key, &value))).await.unwrap();
                assert_eq!(response, Response::Applied);
                acknowledged.send_modify(|pairs| drop(pairs.insert(key.into(), value.into())));
            }
        }
    };
    (0..WRITERS).for_each(|writer| drop(writers.spawn(write(writer, Client::new(&processes)))));
    let more_writes = async || {
        let wanted = acknowledged.borrow().len() + 300;
        drop(acknowledged.subscribe().wait_for(|pairs| pairs.len() >= wanted).await.unwrap());
    };

    more_writes().await;
    let (id, _) = leader(&processes).await;
    let mut victim = processes.remove(&id).unwrap();
    victim.child.kill().await.unwrap();
    more_writes().await;
    processes.insert(
        id,
        Process::start(&example(), root.path(), id, victim.address.port()).await.unwrap(),
    );
    more_writes().await;

    // Whichever node leads, it no longer has the log that a new one needs.
    let (_, applied) = leader(&processes).await;
    for process in processes.values() {
        ask::<Vec<(Bytes, Bytes)>>(process, Call::List(applied)).await;
        ask::<()>(process, Call::Purge).await;
    }
    let newcomer = Process::start(&example(), root.path(), 4, 0).await.unwrap();
    Client::new(&processes).call::<()>(Call::Join(4, newcomer.node())).await.unwrap();
    more_writes().await;
    stop.send(true).unwrap();
    writers.join_all().await;
    processes.insert(4, newcomer);

    let ((_, applied), expected) = (leader(&processes).await, acknowledged.borrow().clone());
    for (id, process) in &processes {
        let found = Pairs::from_iter(ask::<Vec<_>>(process, Call::List(applied)).await);
        assert!(found == expected, "node {id} has {} of {} pairs", found.len(), expected.len());
    }
    assert!(ask::<Status>(&processes[&4], Call::Status).await.snapshots_received > 0);

    let mut client = Client::new(&processes);
    for (request, response) in crate::suites::requests() {
        assert_eq!(client.call::<Response>(Call::Write(request)).await.unwrap(), response);
    }
    assert_eq!(client.call::<Option<Bytes>>(Call::Get("x".into())).await.unwrap().unwrap(), "2");
    join_all(processes.into_values().map(Process::stop)).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test]
async fn no_acknowledged_write_is_lost_with_the_leader_and_a_new_node_gets_them_all() {
    timeout(DEADLINE, lose_the_leader_and_add_a_node()).await.expect("the cluster hangs");
}

#[tokio::test]
async fn the_example_runs_with_one_command() {
    let run = tokio::process::Command::new(example()).arg("0").kill_on_drop(true).output();
    let output = timeout(DEADLINE, run).await.expect("the example hangs").unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8(output.stdout).unwrap().matches("a second").count(), 6);
}
