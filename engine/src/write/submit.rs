//! The caller's side of a write.

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::encoding::entry::SeqNo;
use crate::error::Result;
use crate::options::Durability;
use crate::shared::Shared;
use crate::shared::queue::{Request, Write};

/// Commits `count` operations. `encode` gives their `bytes` in log form, and is called only once
/// they are admitted.
#[inline]
pub(crate) async fn submit(
    shared: &Shared,
    (count, bytes): (usize, usize),
    durability: Durability,
    encode: impl FnOnce() -> Vec<u8>,
) -> Result<SeqNo> {
    shared.queue.0.admit(bytes, &shared.lifecycle).await?;
    let operations = encode();
    debug_assert_eq!(operations.len(), bytes);
    let is_quick = durability < Durability::Sync && bytes <= 4096;
    let spin = shared
        .spin
        .as_ref()
        .filter(|spin| is_quick && tokio::task::try_id().is_none() && spin.0.pays());
    let (reply, mut answer) = oneshot::channel();
    if !shared.queue.0.send(Request::Write(Write {
        operations,
        count,
        durability,
        spins: spin.is_some(),
        reply,
    })) {
        return Err(shared.lifecycle.refusal().await);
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

pub(crate) async fn resume(shared: &Shared) -> Result<()> {
    shared.lifecycle.check_open()?;
    if shared.lifecycle.failure().is_none() {
        return Ok(());
    }
    let (reply, answer) = oneshot::channel();
    shared.queue.0.send(Request::Resume(reply));
    match answer.await {
        Ok(result) => result,
        Err(_) => Err(shared.lifecycle.refusal().await),
    }
}
