//! One node: a database, openraft on top, and a server.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use ebbdb::Db;
use ebbdb_raft::{LogStore, StateMachine};
use futures_util::{StreamExt, TryStreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::StreamAppendResult;
use openraft::{ChangeMembers, Config, Raft, ReadPolicy, SnapshotPolicy};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::network::Network;
use crate::wire::{self, Call, Socket, Status, Types};

const GROUP: &str = "example";
const ENTRIES_PER_SNAPSHOT: u64 = 50_000;

struct Node {
    raft: Raft<Types, StateMachine<Types>>,
    machine: StateMachine<Types>,
    snapshots_received: AtomicU64,
}

/// Prints its address, and serves until standard input ends.
pub async fn run(id: u64, directory: &Path, port: u16) -> Result<()> {
    let db = Db::open(directory).await?;
    let (log, machine) = (LogStore::open(&db, GROUP).await?, StateMachine::open(&db, GROUP).await?);
    let config = Config {
        heartbeat_interval: 200,
        election_timeout_min: 1000,
        election_timeout_max: 2000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT,
        ..Config::default()
    };
    let raft = Raft::new(id, Arc::new(config.validate()?), Network, log, machine.clone()).await?;
    let node = Arc::new(Node { raft, machine, snapshots_received: AtomicU64::new(0) });

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("{}", listener.local_addr()?);
    let (stop, stopped) = oneshot::channel();
    std::thread::spawn(|| stop.send(std::io::stdin().lines().count()));
    let served = tokio::select! {
        served = accept(&listener, &node) => served,
        _ = stopped => Ok(()),
    };
    node.raft.shutdown().await?;
    db.close().await?;
    served
}

async fn accept(listener: &TcpListener, node: &Arc<Node>) -> Result<()> {
    loop {
        tokio::spawn(Arc::clone(node).serve(wire::socket(listener.accept().await?.0)?));
    }
}

fn ok(answer: impl serde::Serialize) -> Result<Vec<u8>> {
    Ok(wire::frame(&Ok::<_, String>(answer))?)
}

impl Node {
    async fn serve(self: Arc<Self>, mut socket: Socket) -> Result<()> {
        loop {
            let call = wire::receive(&mut socket).await?;
            let is_snapshot = matches!(call, Call::Snapshot(_));
            let frame = match self.answer(call, &mut socket).await {
                Ok(frame) => frame,
                // The rest of it is still in the socket.
                Err(error) if is_snapshot => return Err(error),
                Err(error) => wire::frame(&Err::<(), _>(error.to_string()))?,
            };
            socket.write_all(&frame).await?;
        }
    }

    #[allow(clippy::useless_conversion, reason = "openraft's releases have two error types here")]
    async fn answer(&self, call: Call, socket: &mut Socket) -> Result<Vec<u8>> {
        let Self { raft, machine, snapshots_received } = self;
        match call {
            Call::Append(request) => {
                let mut answers = raft.stream_append(stream::iter([request])).boxed();
                let answer: StreamAppendResult<Types> =
                    answers.next().await.context("no answer")??.map_err(Into::into);
                ok(answer)
            }
            Call::Vote(request) => ok(raft.vote(request).await?),
            Call::Snapshot(vote) => {
                let snapshot = machine.receive_snapshot(socket).await?;
                snapshots_received.fetch_add(1, Relaxed);
                ok(raft.install_full_snapshot(vote, snapshot).await?)
            }
            Call::Form(nodes) => ok(raft.initialize(nodes).await?),
            Call::Join(id, node) => {
                raft.add_learner(id, node, true).await?;
                raft.change_membership(ChangeMembers::AddVoterIds([id].into()), false).await?;
                ok(())
            }
            Call::Purge => {
                let applied = self.applied().context("nothing is applied")?;
                raft.trigger().snapshot().await?;
                raft.wait(None)
                    .metrics(|now| now.snapshot.is_some_and(|id| id.index >= applied), "snapshot")
                    .await?;
                raft.trigger().purge_log(applied).await?;
                raft.wait(None)
                    .metrics(|now| now.purged.is_some_and(|id| id.index >= applied), "purge")
                    .await?;
                ok(())
            }
            Call::Write(request) => ok(raft.client_write(request).await?.data),
            Call::Get(key) => {
                raft.ensure_linearizable(ReadPolicy::ReadIndex).await?;
                ok(machine.view().await?.get(key).await?)
            }
            Call::List(index) => {
                raft.wait(None).applied_index_at_least(Some(index), "list").await?;
                ok(machine.view().await?.iter().try_collect::<Vec<_>>().await?)
            }
            Call::Status => ok(Status {
                is_leader: raft.is_leader(),
                applied: self.applied(),
                snapshots_received: snapshots_received.load(Relaxed),
            }),
        }
    }

    fn applied(&self) -> Option<u64> {
        self.raft.metrics().borrow_watched().last_applied.map(|id| id.index)
    }
}
