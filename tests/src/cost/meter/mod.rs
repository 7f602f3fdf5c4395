//! Counts what the engine does on this thread, and in which poll or blocking job it does it.
//!
//! A run has its thread to itself, so the counts are thread-local. Whatever runs there is the
//! engine's work, except inside [`unmetered`] and [`unmetered_task`]: the workload and the disk.

mod allocator;
mod callbacks;
mod disk;
mod jobs;
mod polls;

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::{AddAssign, Sub};
use std::pin::pin;

pub use self::allocator::CountingAllocator;
pub(super) use self::callbacks::{CountingClock, CountingOperator, CountingOrder};
pub(super) use self::disk::MeteredFs;
pub(super) use self::polls::run_metered;

/// Totals of the engine's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub comparisons: u64,
    pub operator_calls: u64,
    pub clock_reads: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Counts {
    /// The counts as one figure, by about the nanoseconds that each takes in a release build.
    pub fn effort(self) -> u64 {
        25 * self.comparisons
            + 40 * (self.operator_calls + self.allocations)
            + (self.allocated_bytes + self.read_bytes + self.written_bytes) / 8
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            comparisons: self.comparisons - earlier.comparisons,
            operator_calls: self.operator_calls - earlier.operator_calls,
            clock_reads: self.clock_reads - earlier.clock_reads,
            allocations: self.allocations - earlier.allocations,
            allocated_bytes: self.allocated_bytes - earlier.allocated_bytes,
            read_bytes: self.read_bytes - earlier.read_bytes,
            written_bytes: self.written_bytes - earlier.written_bytes,
        }
    }
}

/// The highest values since [`restart`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Peaks {
    pub heap_bytes: u64,
    /// In one poll of one task, without its blocking jobs.
    pub poll_effort: u64,
    /// In one blocking job.
    pub job_effort: u64,
    /// In the jobs of the task that writes the log, from one append to the next.
    pub leader_effort: u64,
}

struct Total(Cell<u64>);

impl Total {
    const fn new() -> Self {
        Self(Cell::new(0))
    }

    fn add(&self, amount: u64) {
        self.0.set(self.0.get() + amount);
    }

    fn raise_to(&self, value: u64) {
        if value > self.0.get() {
            self.0.set(value);
        }
    }
}

/// It has no destructor, so the allocator can use it at any time.
struct Meter {
    is_engine_running: Cell<bool>,
    comparisons: Total,
    operator_calls: Total,
    clock_reads: Total,
    allocations: Total,
    allocated_bytes: Total,
    read_bytes: Total,
    written_bytes: Total,
    heap_bytes: Cell<u64>,
    /// What was on the heap when the run began.
    heap_base_bytes: Cell<u64>,
    heap_peak_bytes: Total,
    polls: polls::PollMeter,
    jobs: jobs::JobMeter,
}

thread_local! {
    static METER: Meter = const {
        Meter {
            is_engine_running: Cell::new(false),
            comparisons: Total::new(),
            operator_calls: Total::new(),
            clock_reads: Total::new(),
            allocations: Total::new(),
            allocated_bytes: Total::new(),
            read_bytes: Total::new(),
            written_bytes: Total::new(),
            heap_bytes: Cell::new(0),
            heap_base_bytes: Cell::new(0),
            heap_peak_bytes: Total::new(),
            polls: polls::PollMeter::new(),
            jobs: jobs::JobMeter::new(),
        }
    };
}

impl Meter {
    fn counts(&self) -> Counts {
        Counts {
            comparisons: self.comparisons.0.get(),
            operator_calls: self.operator_calls.0.get(),
            clock_reads: self.clock_reads.0.get(),
            allocations: self.allocations.0.get(),
            allocated_bytes: self.allocated_bytes.0.get(),
            read_bytes: self.read_bytes.0.get(),
            written_bytes: self.written_bytes.0.get(),
        }
    }

    fn count(&self, total: &Total, amount: u64) {
        total.add(amount);
        self.polls.note_work();
    }
}

pub(super) fn counts() -> Counts {
    METER.with(Meter::counts)
}

pub(super) fn peaks() -> Peaks {
    METER.with(|meter| Peaks {
        heap_bytes: meter.heap_peak_bytes.0.get().saturating_sub(meter.heap_base_bytes.get()),
        poll_effort: meter.polls.peak.0.get(),
        job_effort: meter.jobs.peak.0.get(),
        leader_effort: meter.jobs.leader_peak.0.get(),
    })
}

/// Forgets the peaks so far.
pub(super) fn restart() {
    METER.with(|meter| {
        meter.heap_peak_bytes.0.set(meter.heap_bytes.get());
        for peak in [&meter.polls.peak, &meter.jobs.peak, &meter.jobs.leader_peak] {
            peak.0.set(0);
        }
    });
}

fn with_engine_running<T>(is_running: bool, body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            METER.with(|meter| meter.is_engine_running.set(self.0));
        }
    }
    let _restore = Restore(METER.with(|meter| meter.is_engine_running.replace(is_running)));
    body()
}

/// Runs code that is not the engine's.
pub(super) fn unmetered<T>(body: impl FnOnce() -> T) -> T {
    with_engine_running(false, body)
}

/// Makes a synchronous call of the engine from unmetered code.
pub(super) fn metered<T>(body: impl FnOnce() -> T) -> T {
    with_engine_running(true, body)
}

pub(super) async fn unmetered_task<F: Future>(task: F) -> F::Output {
    let mut task = pin!(task);
    poll_fn(|context| unmetered(|| task.as_mut().poll(context))).await
}

/// What ran in the caller's own task during some calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CallCost {
    pub calls: u64,
    pub polls: u64,
    pub comparisons: u64,
    pub operator_calls: u64,
    pub clock_reads: u64,
}

impl AddAssign for CallCost {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.polls += other.polls;
        self.comparisons += other.comparisons;
        self.operator_calls += other.operator_calls;
        self.clock_reads += other.clock_reads;
    }
}

/// Awaits a call of the engine from an unmetered task.
pub(super) async fn metered_call<F: Future>(call: F) -> (F::Output, CallCost) {
    let (mut call, mut cost) = (pin!(call), CallCost { calls: 1, ..CallCost::default() });
    let read = || {
        METER.with(|meter| {
            [&meter.comparisons, &meter.operator_calls, &meter.clock_reads]
                .map(|total| total.0.get())
        })
    };
    let output = poll_fn(|context| {
        let before = read();
        METER.with(|meter| meter.jobs.is_in_call.set(true));
        let poll = metered(|| call.as_mut().poll(context));
        METER.with(|meter| meter.jobs.is_in_call.set(false));
        let after = read();
        cost.polls += 1;
        cost.comparisons += after[0] - before[0];
        cost.operator_calls += after[1] - before[1];
        cost.clock_reads += after[2] - before[2];
        poll
    })
    .await;
    jobs::end_call();
    (output, cost)
}
