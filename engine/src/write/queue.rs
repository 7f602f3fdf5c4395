//! The channel from callers to the write leader.

use std::sync::Arc;
use std::task::Wake;

use crossbeam_utils::CachePadded;

use super::admission::{Admission, Load};
use super::request::Request;
use super::seat::Seat;
use crate::counters::Gauge;
use crate::status::Status;
use crate::sync::mpsc;

#[derive(Debug)]
pub(crate) struct WriteQueue {
    pub(super) status: Arc<Status>,
    pub admission: CachePadded<Admission>,
    pub(super) seat: CachePadded<Seat>,
    /// Unbounded, since admission sets the bound.
    sender: mpsc::UnboundedSender<Request>,
}

impl WriteQueue {
    pub fn new(status: &Arc<Status>, capacity_bytes: usize, may_spin: bool) -> (Arc<Self>, Inbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let admission = CachePadded::new(Admission::new(capacity_bytes));
        let seat = CachePadded::new(Seat::new(may_spin));
        (Arc::new(Self { status: Arc::clone(status), admission, seat, sender }), Inbox(receiver))
    }

    #[inline]
    pub fn report_gauge(&self) {
        self.status.counters.report(Gauge::QueuedBytes, || self.admission.load().bytes() as u64);
    }

    /// Returns whether the request is accepted, and so will be answered.
    #[inline]
    pub(super) fn send(&self, request: Request) -> bool {
        let refused = self.sender.send(request).err();
        if let Some(mpsc::error::SendError(Request::Write(write))) = &refused {
            self.admission.release(Load::of_write(write.batch.operations.len()));
        }
        refused.is_none()
    }
}

/// Makes an idle leader look at the database's state again, and fails the writers that wait for
/// admission if writes are now refused.
impl Wake for WriteQueue {
    fn wake(self: Arc<Self>) {
        self.send(Request::Wake);
        if !self.status.is_writable() {
            self.admission.dismiss_waiters();
        }
    }
}

/// The leader's end of the channel.
#[derive(Debug)]
pub(crate) struct Inbox(pub mpsc::UnboundedReceiver<Request>);

impl Inbox {
    /// Waits for requests, and moves up to `limit` to `requests`. Moves none once the database is closing
    /// and every accepted request has been received. If it `may_lend`, the leader is on offer meanwhile.
    #[inline]
    pub async fn receive(
        &mut self,
        queue: &WriteQueue,
        requests: &mut Vec<Request>,
        limit: usize,
        may_lend: bool,
    ) {
        while queue.admission.waiting() > 0 && self.0.is_empty() && queue.admission.awaits_claims()
        {
            tokio::task::yield_now().await;
        }
        if !queue.status.is_open() {
            self.0.close();
        }
        queue.seat.offer(may_lend);
        self.0.recv_many(requests, limit).await;
    }
}

impl Drop for Inbox {
    /// Drops every accepted request, which tells its caller that it is lost. Tokio's own drop can miss a
    /// send that races with it, and that caller would wait for as long as any sender lives.
    fn drop(&mut self) {
        self.0.close();
        while !matches!(self.0.try_recv(), Err(mpsc::error::TryRecvError::Disconnected)) {}
    }
}
