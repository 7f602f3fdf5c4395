//! The leader's lock table, which lets a transaction that has lost a conflict win the next time.
//!
//! Losers wait in one [`WaitQueue`] for each key or scan that they fight over. The oldest is given a
//! lock on what it has read, and runs again. A write that touches a lock is set aside until that lock
//! ends, while other writes go past it. Losers that only read what they lost over run side by side.
//!
//! The holder's future may never be polled again, so an ordinary lock is a lease: it lapses once its
//! holder has been idle for some ticks. Only an exclusive transaction's does not. Ticks pass only
//! while somebody waits for a lease, and need no timer.
//!
//! Invariants:
//! - A lock holds back only younger requests. So there is no deadlock, the oldest
//!   transaction commits, and a write waits for finitely many.
//! - Locks are granted between groups, so the holder's snapshot has every write that got past.
//! - Writes to one key keep their order, and one that is dropped while set aside is never applied.
//! - A close ends every lock.
//!
//! With no lock, a write costs nothing here. Otherwise each operation costs a lookup in the
//! [`LockIndex`], and one in each lock that is exclusive, has a span or has many keys.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use super::key_set::{KeyOrSpan, KeySet};
use super::lock_index::{LockId, LockIndex};
use super::read_lock::{LockRequest, ReadLock};
use super::waiter::{Priority, Role, TxnAge, Waiter};
use crate::callback::catch_comparator;
use crate::encoding::order::Order;
use crate::encoding::span::Span;
use crate::jobs::TaskJobs;
use crate::keyspace::Catalog;

/// Bounds the locks that one queue adds to those which every write is looked up in.
const SHARED_LEASES_MAX: usize = 256;
/// How many lookups in a lock count as one unit of the leader's cooperative budget.
const LOOKUPS_PER_BUDGET: usize = 16;

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

enum Holder {
    Exclusive(Arc<ReadLock>),
    Lease(Lease),
    /// The job that checks a commit's reads. It holds back that commit, and so the later writes to
    /// the keys that it writes.
    Validation(Task),
    Ended,
}

struct Lease {
    reads: Arc<ReadLock>,
    queue: TxnAge,
    is_shared: bool,
    idle_ticks: u32,
    idle_ticks_max: u32,
    steps_seen: u64,
    steps_max: u64,
}

struct Lock<W> {
    holder: Holder,
    /// `None` for a validation.
    reads: Option<Arc<ReadLock>>,
    /// The scan that a lease's holder is about to change. It may get further this time, as a queue's
    /// consumer does, so the commits of others that have scanned there wait too.
    contested_scan: Option<KeyOrSpan>,
    held: Vec<W>,
    /// What `held` writes.
    held_keys: KeySet,
    /// How many of `held` were alive when the abandoned ones were last cleared out.
    held_alive: usize,
}

impl<W> Lock<W> {
    fn new(holder: Holder) -> Self {
        let reads = match &holder {
            Holder::Exclusive(reads) | Holder::Lease(Lease { reads, .. }) => Some(reads.clone()),
            Holder::Validation(_) | Holder::Ended => None,
        };
        let (held, held_keys) = Default::default();
        Self { holder, reads, contested_scan: None, held, held_keys, held_alive: 0 }
    }

    /// A holder's own writes go past those that are set aside, which may be waiting for it.
    fn stops(&self, keys: &KeyOrSpan, role: Role) -> bool {
        self.reads.as_ref().is_some_and(|reads| reads.overlaps(keys))
            || role == Role::Plain && self.held_keys.find(keys).is_some()
    }
}

struct WaitQueue {
    /// A loser joins the queue if what it read starts or ends where this does. So scans from the
    /// same edge share one, however far they got.
    span: Span,
    waiting: BTreeMap<TxnAge, LockRequest>,
    shared_leases: usize,
    /// The other leases.
    leases: usize,
    /// Doubles when a lease lapses unused, so that `n` futures which nobody polls cost `log n` waits.
    leases_max: usize,
}

pub(super) struct LockTable<W> {
    locks: BTreeMap<LockId, Lock<W>>,
    index: LockIndex,
    queues: BTreeMap<TxnAge, WaitQueue>,
    queue_by_start: HashMap<Vec<u8>, TxnAge>,
    queue_by_end: HashMap<Vec<u8>, TxnAge>,
    /// The queues that may have a lock to grant.
    changed_queues: Vec<TxnAge>,
    /// The requests of exclusive transactions that need not queue.
    immediate: Vec<LockRequest>,
    tick: Option<Task>,
    catalog: Arc<Catalog>,
    order: Order,
}

impl<W: Waiter> LockTable<W> {
    pub fn new(catalog: Arc<Catalog>, order: Order) -> Self {
        let (locks, index, queues, queue_by_start, queue_by_end) = Default::default();
        let (changed_queues, immediate, tick) = Default::default();
        Self {
            locks,
            index,
            queues,
            queue_by_start,
            queue_by_end,
            changed_queues,
            immediate,
            tick,
            catalog,
            order,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.locks.is_empty() && self.queues.is_empty() && self.immediate.is_empty()
    }

    pub fn enqueue(&mut self, request: LockRequest) {
        let age = request.reads.age;
        if !request.is_exclusive {
            self.end((age, age));
        }
        let Some(span) = request.contested.clone() else { return self.immediate.push(request) };
        let known = self.queue_by_start.get(&*span.start.key);
        let id = known.or(self.queue_by_end.get(&*span.end.key)).copied().unwrap_or_else(|| {
            let id = TxnAge::next();
            self.queue_by_start.insert(span.start.key.to_vec(), id);
            self.queue_by_end.insert(span.end.key.to_vec(), id);
            id
        });
        let new = || WaitQueue {
            span,
            waiting: BTreeMap::new(),
            shared_leases: 0,
            leases: 0,
            leases_max: 1,
        };
        self.queues.entry(id).or_insert_with(new).waiting.insert(age, request);
        self.changed_queues.push(id);
    }

    /// Notes how the commit of a lock's holder has fared, unless it is being validated.
    pub fn note_commit(&mut self, priority: Priority, is_accepted: bool) {
        let (Role::Commit, Some(age)) = (priority.role, priority.age) else { return };
        if is_accepted {
            self.end((age, age));
        } else if let Some(Lock { reads: Some(reads), .. }) = self.locks.get(&(age, age)) {
            reads.is_committing.store(false, SeqCst);
        }
    }

    /// The lock goes on holding writes back until [`advance`](Self::advance) has released the earlier ones.
    fn end(&mut self, id: LockId) {
        let Some(lock) = self.locks.get_mut(&id) else { return };
        if let Holder::Lease(lease) = std::mem::replace(&mut lock.holder, Holder::Ended)
            && let Some(queue) = self.queues.get_mut(&lease.queue)
        {
            if lease.is_shared {
                queue.shared_leases -= 1;
            } else {
                let is_unused = lease.reads.steps.load(SeqCst) == 0;
                queue.leases_max = if is_unused { queue.leases + queue.leases_max } else { 1 };
                queue.leases -= 1;
            }
            self.changed_queues.push(lease.queue);
        }
    }

    /// Sets `request` aside if a lock stops it, and otherwise gives it back.
    pub async fn hold(&mut self, request: W) -> Option<W> {
        let (priority, mut lookups, mut stopper) = (request.priority(), 0, None);
        if let Some(reads) = request.reads()
            && reads.keys.span_count() > 0
        {
            stopper = self.find(self.index.wide(priority.age), &mut lookups, |lock| {
                lock.contested_scan.as_ref().is_some_and(|scan| reads.keys.find(scan).is_some())
            });
        }
        let mut written = request.written(&self.catalog, &self.order);
        while stopper.is_none()
            && let Some(keys) = written.next().await
        {
            let stops = |lock: &Lock<W>| lock.stops(&keys, priority.role);
            stopper = self.find(self.index.candidates(&keys, priority.age), &mut lookups, stops);
            for _ in 0..std::mem::take(&mut lookups) / LOOKUPS_PER_BUDGET {
                tokio::task::coop::consume_budget().await;
            }
        }
        drop(written);
        let Some(id) = stopper else { return Some(request) };
        self.note_commit(priority, false);
        self.set_aside(id, request).await;
        None
    }

    /// The first of `ids` whose lock `stops` a request. A comparator's panic only costs its holder a run.
    fn find(
        &self,
        ids: impl Iterator<Item = LockId>,
        lookups: &mut usize,
        stops: impl Fn(&Lock<W>) -> bool,
    ) -> Option<LockId> {
        let mut ids = ids.inspect(|_| *lookups += 1);
        ids.find(|id| catch_comparator(|| stops(&self.locks[id])).unwrap_or(false))
    }

    /// Sets a commit aside until `validation` is over.
    pub async fn hold_during(&mut self, validation: Task, mut commit: W) {
        let id =
            (commit.priority_mut().map_or_else(TxnAge::next, Priority::note_held), TxnAge::next());
        self.locks.insert(id, Lock::new(Holder::Validation(validation)));
        self.set_aside(id, commit).await;
    }

    async fn set_aside(&mut self, id: LockId, mut request: W) {
        let Lock { held, held_keys, held_alive, .. } =
            self.locks.get_mut(&id).expect("the lock was just found");
        request.priority_mut().map(Priority::note_held);
        let mut indexed = held.len();
        // Bounds the memory of writes that time out again and again.
        if held.len() > 2 * *held_alive {
            held.retain(|request| !request.is_abandoned());
            (*held_alive, *held_keys, indexed) = (held.len(), KeySet::default(), 0);
        }
        held.push(request);
        for request in &held[indexed..] {
            let mut written = request.written(&self.catalog, &self.order);
            while let Some(keys) = written.next().await {
                self.index.insert(id, &keys);
                let _ = catch_comparator(|| held_keys.insert(keys));
            }
        }
    }

    /// Ready when a validation has finished or a tick has passed.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut event = Poll::Pending;
        for Lock { holder, .. } in self.locks.values_mut() {
            if let Holder::Validation(job) = holder
                && job.as_mut().poll(cx).is_ready()
            {
                (*holder, event) = (Holder::Ended, Poll::Ready(()));
            }
        }
        if self.tick.take_if(|tick| tick.as_mut().poll(cx).is_ready()).is_some() {
            for lock in self.locks.values_mut() {
                if let Holder::Lease(lease) = &mut lock.holder {
                    let steps = lease.reads.steps.load(SeqCst).min(lease.steps_max);
                    let has_worked = std::mem::replace(&mut lease.steps_seen, steps) != steps
                        || lease.reads.is_committing.load(SeqCst);
                    lease.idle_ticks = if has_worked { 0 } else { lease.idle_ticks + 1 };
                }
            }
            event = Poll::Ready(());
        }
        event
    }

    /// See [`Arbiter::advance`](super::Arbiter::advance).
    pub fn advance(&mut self, requests: &mut VecDeque<W>, is_open: bool) {
        let is_due = |lock: &Lock<W>| match &lock.holder {
            Holder::Exclusive(reads) => !is_open || reads.is_released.load(SeqCst),
            Holder::Lease(Lease { reads, idle_ticks, idle_ticks_max, .. }) => {
                !is_open || reads.is_released.load(SeqCst) || idle_ticks > idle_ticks_max
            }
            Holder::Validation(_) => false,
            Holder::Ended => true,
        };
        // What an earlier call has released is older, and must not be overtaken.
        if requests.front().is_some_and(|request| request.priority().was_held) {
            return;
        }
        let due =
            Vec::from_iter(self.locks.iter().filter(|(_, lock)| is_due(lock)).map(|due| *due.0));
        let mut released = Vec::new();
        for id in due {
            self.end(id);
            self.index.remove(id);
            released.extend(self.locks.remove(&id).into_iter().flat_map(|lock| lock.held));
        }
        if !released.is_empty() {
            released.sort_by_key(|request| request.priority().age);
            return released.into_iter().rev().for_each(|request| requests.push_front(request));
        }
        if !is_open {
            // Dropping a request wakes its caller, whose next run finds the database closed.
            let (locks, index) = (std::mem::take(&mut self.locks), std::mem::take(&mut self.index));
            *self =
                Self { locks, index, ..Self::new(Arc::clone(&self.catalog), self.order.clone()) };
        }
        for request in std::mem::take(&mut self.immediate) {
            self.grant_exclusive(request);
        }
        for id in std::mem::take(&mut self.changed_queues) {
            self.grant_from(id);
        }
        if self.is_empty() {
            self.tick = None;
        }
    }

    fn grant_exclusive(&mut self, LockRequest { reads, reply, .. }: LockRequest) {
        if reply.send(()).is_ok() {
            let id = (reads.age, reads.age);
            self.index.insert_wide(id);
            self.locks.entry(id).or_insert_with(|| Lock::new(Holder::Exclusive(reads)));
        }
    }

    fn grant_from(&mut self, id: TxnAge) {
        while let Some(queue) = self.queues.get_mut(&id)
            && queue.leases < queue.leases_max
            && queue.shared_leases < SHARED_LEASES_MAX
        {
            let Some((age, request)) = queue.waiting.pop_first() else {
                if queue.leases + queue.shared_leases == 0 {
                    self.queue_by_start.remove(&*queue.span.start.key);
                    self.queue_by_end.remove(&*queue.span.end.key);
                    self.queues.remove(&id);
                }
                return;
            };
            // It does not count as a lease, since those behind it may not conflict with it.
            if request.is_exclusive {
                self.grant_exclusive(request);
                continue;
            }
            let LockRequest { reads, contested, is_shared, idle_ticks_max, steps_max, .. } =
                request;
            if request.reply.send(()).is_err() {
                continue;
            }
            *(if is_shared { &mut queue.shared_leases } else { &mut queue.leases }) += 1;
            // What the run reads beyond this may go unprotected. That at most costs it another run.
            self.index.insert_all((age, age), &reads.keys.lock());
            let lease = Lease {
                reads,
                queue: id,
                is_shared,
                idle_ticks: 0,
                idle_ticks_max,
                steps_seen: 0,
                steps_max,
            };
            let scan = contested.filter(|span| !is_shared && span.start.key != span.end.key);
            let contested_scan = scan.map(|span| KeyOrSpan::span(span, &self.order));
            let lock = Lock { contested_scan, ..Lock::new(Holder::Lease(lease)) };
            self.locks.insert((age, age), lock);
        }
    }

    /// Starts a tick, if none is under way and somebody waits for a lease.
    pub fn start_tick(&mut self, jobs: &TaskJobs) {
        let is_awaited = |lock: &Lock<W>| match &lock.holder {
            // The leader will hear of a commit. Ticks meanwhile would keep paused time from moving.
            Holder::Lease(lease) if !lease.reads.is_committing.load(SeqCst) => {
                !lock.held.is_empty()
                    || self.queues.get(&lease.queue).is_some_and(|queue| !queue.waiting.is_empty())
            }
            _ => false,
        };
        if self.tick.is_some() || !self.locks.values().any(is_awaited) {
            return;
        }
        self.tick = Some(Box::pin(jobs.runner.tick()));
    }
}
