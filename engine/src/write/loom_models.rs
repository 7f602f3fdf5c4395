//! Loom models of admission, the reply and the seat. The leader is reduced to its use of the inbox and the group.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::WriteQueue;
use super::group::Group;
use super::queue::Inbox;
use super::request::{Batch, ControlRequest, Request};
use super::seat::Seat;
use crate::encoding::entry::SeqNo;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::status::PhaseOwner;
use crate::sync::Mutex;
use crate::sync::model::{block_on, check, spawn};

/// A queue that one write fills.
fn open() -> (PhaseOwner, Arc<WriteQueue>, Inbox) {
    let phase = PhaseOwner::default();
    let (queue, inbox) = WriteQueue::new(&phase.0, 1, false);
    phase.0.add_listener(Waker::from(Arc::clone(&queue)));
    (phase, queue, inbox)
}

async fn write(queue: &WriteQueue, name: u8) -> Result<SeqNo> {
    let batch = || Batch { operations: vec![name], count: 1, ..Batch::default() };
    queue.submit(1, None, Durability::Process, batch).await
}

fn spawn_write(queue: &Arc<WriteQueue>, name: u8) -> loom::thread::JoinHandle<Result<SeqNo>> {
    let queue = Arc::clone(queue);
    spawn(move || block_on(write(&queue, name)))
}

/// Polls once, with a waker that does nothing.
fn start(future: std::pin::Pin<&mut impl Future>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

/// Commits writes until there are `count` or the inbox has closed, and returns their names.
fn lead(queue: &WriteQueue, inbox: &mut Inbox, count: usize) -> Vec<u8> {
    let mut committed = Vec::new();
    while committed.len() < count {
        let mut requests = Vec::new();
        block_on(inbox.receive(queue, &mut requests, 1, false));
        match requests.pop() {
            Some(Request::Write(write)) => {
                let (mut group, last_seq) = (Group::default(), SeqNo(committed.len() as u64));
                group.count(&write);
                committed.extend(group.accept(write));
                group.answer(&Ok(()), last_seq, queue);
            }
            Some(_) => {}
            None => break,
        }
    }
    committed
}

fn assert_empty(queue: &WriteQueue) {
    assert_eq!((queue.admission.load().bytes(), queue.admission.waiting()), (0, 0));
}

#[test]
fn writers_that_compete_for_room_are_each_answered_with_their_own_commit() {
    check(1, || {
        let (_phase, queue, mut inbox) = open();
        let writers = [0, 1].map(|name| spawn_write(&queue, name));
        let committed = lead(&queue, &mut inbox, 2);
        for (name, writer) in (0..).zip(writers) {
            assert_eq!(committed[writer.join().unwrap().unwrap().0 as usize - 1], name);
        }
        assert_empty(&queue);
    });
}

#[test]
fn a_waiter_that_is_not_polled_holds_up_nobody() {
    check(3, || {
        let (_phase, queue, mut inbox) = open();
        let (mut queued, mut kept) = (pin!(write(&queue, 0)), pin!(write(&queue, 1)));
        start(queued.as_mut());
        start(kept.as_mut());
        let writer = spawn_write(&queue, 2);
        assert_eq!(lead(&queue, &mut inbox, 2), [0, 2]);
        writer.join().unwrap().unwrap();
    });
}

#[test]
fn a_waiter_that_is_dropped_passes_its_room_on() {
    check(2, || {
        let (_phase, queue, mut inbox) = open();
        let (mut queued, owned) = (pin!(write(&queue, 0)), Arc::clone(&queue));
        let mut dropped = Box::pin(async move { write(&owned, 1).await });
        start(queued.as_mut());
        start(dropped.as_mut());
        let (dropper, writer) = (spawn(move || drop(dropped)), spawn_write(&queue, 2));
        assert_eq!(lead(&queue, &mut inbox, 2), [0, 2]);
        dropper.join().unwrap();
        writer.join().unwrap().unwrap();
        assert_empty(&queue);
    });
}

#[test]
fn a_close_fails_a_waiter_even_if_no_room_comes_free() {
    check(4, || {
        let (phase, queue, _inbox) = open();
        let mut queued = pin!(write(&queue, 0));
        start(queued.as_mut());
        let writer = spawn_write(&queue, 1);
        phase.begin_close();
        assert!(matches!(writer.join().unwrap(), Err(Error::Closed)));
    });
}

#[test]
fn a_write_that_races_a_close_is_committed_or_else_refused() {
    check(2, || {
        let (phase, queue, mut inbox) = open();
        let (writer, closer) = (spawn_write(&queue, 0), spawn(move || phase.begin_close()));
        let committed = lead(&queue, &mut inbox, usize::MAX);
        match writer.join().unwrap() {
            Ok(_) => assert_eq!(committed, [0]),
            Err(error) => assert!(matches!(error, Error::Closed) && committed.is_empty()),
        }
        closer.join().unwrap();
        assert_empty(&queue);
    });
}

#[test]
fn a_request_that_races_the_leaders_death_is_refused_or_reported_lost() {
    check(2, || {
        let (phase, queue, mut inbox) = open();
        let writer = spawn_write(&queue, 0);
        let controller = spawn(move || block_on(queue.control(ControlRequest::Resume)));
        let was_received = matches!(inbox.0.try_recv(), Ok(Request::Write(_)));
        drop(inbox);
        phase.end(Err(Error::RuntimeShutDown));
        let error = writer.join().unwrap().unwrap_err();
        assert!(
            error.outcome_unknown() || !was_received && matches!(error, Error::RuntimeShutDown)
        );
        controller.join().unwrap().unwrap_err();
    });
}

/// The inbox is a counter here: a wake from within Tokio's channel must not take loom's steps.
#[test]
fn a_leader_that_is_lent_misses_no_request_and_ends_with_its_task() {
    check(3, || {
        let (seat, inbox) = (Arc::new(Seat::new(false)), Arc::new(Mutex::new((0, None::<Waker>))));
        let callers = [(); 2].map(|()| {
            let (seat, inbox) = (Arc::clone(&seat), Arc::clone(&inbox));
            let send = move || {
                let waker = {
                    let (sent, waker) = &mut *inbox.lock();
                    *sent += 1;
                    waker.take()
                };
                waker.into_iter().for_each(Waker::wake);
            };
            spawn(move || seat.send(send))
        });
        let own = Arc::clone(&seat);
        let leader = poll_fn(move |cx| {
            own.offer(true);
            let (sent, waker) = &mut *inbox.lock();
            *waker = Some(cx.waker().clone());
            if *sent == 2 { Poll::Ready(()) } else { Poll::Pending }
        });
        block_on(seat.run(Box::pin(leader)));
        callers.into_iter().for_each(|caller| _ = caller.join().unwrap());
    });
}
