//! How openraft reaches other nodes.

use std::io;

use ebbdb_raft::SnapshotData;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
#[cfg(openraft_release)]
use openraft::raft::AppendResult;
#[cfg(not(openraft_release))]
use openraft::raft::StreamAppendResult as AppendResult;
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory};

use crate::wire::{Call, Link, Types};

type Rpc<T> = Result<T, RPCError<Types>>;

pub struct Network;

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, _: u64, node: &BasicNode) -> Link {
        Link::new(node)
    }
}

fn unreachable<E: From<Unreachable<Types>>>(error: io::Error) -> E {
    Unreachable::new(&error).into()
}

impl NetStreamAppend<Types> for Link {
    #[allow(clippy::useless_conversion, reason = "openraft's releases have two error types here")]
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let answers = stream::unfold(Some((self, requests)), |state| async {
            let (link, mut requests) = state?;
            let call = Call::Append(requests.next().await?);
            let answer = link.call::<StreamAppendResult<Types>>(&call).await;
            let state = matches!(answer, Ok(Ok(_))).then_some((link, requests));
            Some((answer.map(|answer| answer.map_err(Into::into)).map_err(unreachable), state))
        });
        std::future::ready(Ok(answers.boxed())).boxed()
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(&Call::Vote(request)).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = Call::Snapshot(vote);
        tokio::select! {
            answer = self.call_with(&call, Some(&snapshot.snapshot)) => answer.map_err(unreachable),
            closed = cancel => Err(closed.into()),
        }
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        _: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        Err(unreachable(io::Error::other("these nodes leave that to an election")))
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
