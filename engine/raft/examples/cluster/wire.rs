//! What nodes and clients say to each other: MessagePack behind a length, over TCP.
//!
//! It has no authentication and no encryption, so nodes listen on loopback only.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use ebbdb_raft::{Request, Response, SnapshotData};
use openraft::BasicNode;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

openraft::declare_raft_types!(pub Types: D = Request, R = Response);

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Each is answered with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
pub enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    /// The snapshot's bytes follow.
    Snapshot(VoteOf<Types>),
    /// Forms a cluster of these nodes.
    Form(BTreeMap<u64, BasicNode>),
    /// Lets a node catch up, and makes it a voter.
    Join(u64, BasicNode),
    /// Takes a snapshot, and purges the log that it covers.
    Purge,
    Write(Request),
    /// A linearizable read, which only the leader answers.
    Get(Bytes),
    /// All pairs of this node, once it has applied this index.
    List(u64),
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub is_leader: bool,
    pub applied: Option<u64>,
    pub snapshots_received: u64,
}

pub type Socket = BufReader<TcpStream>;

pub fn socket(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true).map(|()| BufReader::new(stream))
}

pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = rmp_serde::to_vec(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u64).to_le_bytes()[..], &body].concat())
}

pub async fn receive<T: DeserializeOwned>(socket: &mut Socket) -> io::Result<T> {
    let (len, mut body) = (socket.read_u64_le().await?, Vec::new());
    socket.take(len).read_to_end(&mut body).await?;
    rmp_serde::from_slice(&body).map_err(io::Error::other)
}

/// The way to one node. It connects when it must.
pub struct Link {
    address: String,
    socket: Option<Socket>,
}

impl Link {
    pub fn new(node: &BasicNode) -> Self {
        Self { address: node.addr.clone(), socket: None }
    }

    pub async fn call<T: DeserializeOwned>(&mut self, call: &Call) -> io::Result<T> {
        tokio::time::timeout(CALL_TIMEOUT, self.call_with(call, None)).await?
    }

    /// A call that fails or is dropped takes its connection along, so none is left half used.
    pub async fn call_with<T: DeserializeOwned>(
        &mut self,
        call: &Call,
        snapshot: Option<&SnapshotData>,
    ) -> io::Result<T> {
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => socket(TcpStream::connect(&self.address).await?)?,
        };
        socket.write_all(&frame(call)?).await?;
        if let Some(snapshot) = snapshot {
            snapshot.send(&mut socket).await?;
        }
        let answer: Result<T, String> = receive(&mut socket).await?;
        self.socket = Some(socket);
        answer.map_err(io::Error::other)
    }
}
