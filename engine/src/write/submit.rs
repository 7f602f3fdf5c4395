//! The caller's side of a write.

use std::sync::Arc;

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::encoding::entry::SeqNo;
use crate::error::Result;
use crate::options::Durability;
use crate::read::conflict::ReadSet;
use crate::shared::Shared;
use crate::shared::request::{Batch, Chore, Reply, Request, Write};

/// Commits a batch of `bytes`, if `reads` still hold. `encode` is called only once it is admitted.
#[inline]
pub(crate) async fn submit(
    shared: &Shared,
    bytes: usize,
    reads: Option<Arc<ReadSet>>,
    durability: Durability,
    encode: impl FnOnce() -> Batch,
) -> Result<SeqNo> {
    shared.queue.0.admit(bytes, &shared.lifecycle).await?;
    let batch = encode();
    debug_assert_eq!(batch.operations.len(), bytes);
    let is_quick = durability < Durability::Sync && bytes <= 4096;
    let spin = shared
        .spin
        .as_ref()
        .filter(|spin| is_quick && tokio::task::try_id().is_none() && spin.0.pays());
    let (reply, mut answer) = oneshot::channel();
    if !shared.queue.0.send(Request::Write(Write {
        batch,
        reads,
        durability,
        spins: spin.is_some(),
        reply,
    })) {
        return Err(Box::pin(shared.lifecycle.refusal()).await);
    }
    let spun = spin.and_then(|spin| {
        spin.0.wait(|| match answer.try_recv() {
            Err(TryRecvError::Empty) => None,
            answered => Some(answered.ok()),
        })
    });
    let answered = match spun {
        Some(answered) => {
            // A loop of puts that never waits must still let the futures beside it run.
            tokio::task::coop::consume_budget().await;
            answered
        }
        None => answer.await.ok(),
    };
    match answered {
        Some(result) => result,
        None => Err(Box::pin(shared.lifecycle.stop_cause()).await.into_unknown_outcome()),
    }
}

/// Has the leader do a chore.
pub(crate) async fn ask<T>(shared: &Shared, chore: impl FnOnce(Reply<T>) -> Chore) -> Result<T> {
    shared.lifecycle.check_open()?;
    let (reply, answer) = oneshot::channel();
    if !shared.queue.0.send(Request::Chore(chore(reply))) {
        return Err(shared.lifecycle.refusal().await);
    }
    match answer.await {
        Ok(result) => result,
        Err(_) => Err(shared.lifecycle.stop_cause().await.into_unknown_outcome()),
    }
}
