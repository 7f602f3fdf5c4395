//! Fits the transfers that run at once to the speed of the link, in one direction.
//!
//! A store's client may limit the time of a whole request. Many transfers that share a slow link then all
//! fail, where each alone would pass. So the bytes in flight are those that the link has been seen to carry
//! in a few seconds, and at least one object.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::OBJECT_BYTES_MAX;
use crate::layout::names::{ChunkName, Name};

/// Smaller transfers do not wait, so that a few commits are not held up by a backup.
const SMALL_BYTES: u64 = 128 << 10;
const WINDOW_BYTES_MIN: u64 = OBJECT_BYTES_MAX as u64;
const WINDOW_BYTES_MAX: u64 = 16 * WINDOW_BYTES_MIN;
/// How long a full window should take. The link can then slow down fivefold within a limit of 30 s.
const TARGET: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
struct Flow {
    window_bytes: u64,
    flying_bytes: u64,
}

pub(super) struct Link {
    flow: watch::Sender<Flow>,
    /// Chunks queue here first, so that a segment waits behind one of them at most.
    bulk_queue: Mutex<()>,
    queue: Mutex<()>,
}

impl Default for Link {
    fn default() -> Self {
        let flow = watch::Sender::new(Flow { window_bytes: WINDOW_BYTES_MIN, flying_bytes: 0 });
        Self { flow, bulk_queue: Mutex::default(), queue: Mutex::default() }
    }
}

struct Flight<'a> {
    link: &'a Link,
    bytes: u64,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.link.flow.send_modify(|flow| flow.flying_bytes -= self.bytes);
    }
}

impl Link {
    /// `request` gives the bytes that it has carried. They are at most about `bytes`.
    pub async fn transfer<N: Name, F: Future<Output = object_store::Result<Bytes>>>(
        &self,
        bytes: u64,
        _: N,
        request: impl Fn() -> F,
    ) -> object_store::Result<Bytes> {
        if bytes <= SMALL_BYTES {
            return request().await;
        }
        loop {
            let _flight = self.take_off(bytes, N::FOLDER == ChunkName::FOLDER).await;
            let (start, at_start) = (Instant::now(), self.flow.borrow().flying_bytes);
            let answer = request().await;
            let (took, shared_bytes) =
                (start.elapsed(), at_start.max(self.flow.borrow().flying_bytes));
            // The others have got on as fast as this one.
            let own_bytes = answer.as_ref().map_or(0, Bytes::len) as f64;
            let carried =
                own_bytes * shared_bytes as f64 / bytes as f64 * TARGET.div_duration_f64(took);
            self.flow.send_modify(|flow| {
                let wanted = (carried as u64).min(2 * flow.window_bytes);
                flow.window_bytes = wanted.clamp(WINDOW_BYTES_MIN, WINDOW_BYTES_MAX);
            });
            // If the link has suddenly slowed down, it may yet pass alone.
            if answer.is_ok() || took < 2 * TARGET || shared_bytes <= bytes.max(WINDOW_BYTES_MIN) {
                return answer;
            }
        }
    }

    async fn take_off(&self, bytes: u64, is_bulk: bool) -> Flight<'_> {
        let _bulk_turn = if is_bulk { Some(self.bulk_queue.lock().await) } else { None };
        let _turn = self.queue.lock().await;
        let fits =
            |flow: &Flow| flow.flying_bytes == 0 || flow.flying_bytes + bytes <= flow.window_bytes;
        drop(self.flow.subscribe().wait_for(fits).await);
        self.flow.send_modify(|flow| flow.flying_bytes += bytes);
        Flight { link: self, bytes }
    }
}
