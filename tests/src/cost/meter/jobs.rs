//! Tells the work of blocking jobs from that of the tasks, in whose polls `SimFs` runs them.
//!
//! A job begins when its turn has come. Nothing announces its end, but the runner holds a handle on
//! the volume for each job, and lets go of it just before it frees the job's future. So the job is
//! over at the first deallocation that finds fewer handles.

use std::cell::{Cell, RefCell};
use std::sync::Weak;

use ebbdb_io::Volume;
use tokio::task;

use super::{METER, Meter, Total};

thread_local! {
    static VOLUME: RefCell<Option<Weak<dyn Volume>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
struct Running {
    volume_handles: usize,
    effort_before: u64,
    task: Option<task::Id>,
}

pub(super) struct JobMeter {
    running: Cell<Option<Running>>,
    /// The effort of all jobs that have ended.
    pub total: Total,
    pub peak: Total,
    /// The engine's task that last appended to a log. Every writer waits for its jobs.
    leader: Cell<Option<task::Id>>,
    /// The caller that last did so in the leader's place, until that call ends.
    borrower: Cell<Option<task::Id>>,
    pub is_in_call: Cell<bool>,
    has_appended: Cell<bool>,
    leader_effort: Total,
    pub leader_peak: Total,
}

impl JobMeter {
    pub const fn new() -> Self {
        Self {
            running: Cell::new(None),
            total: Total::new(),
            peak: Total::new(),
            leader: Cell::new(None),
            borrower: Cell::new(None),
            is_in_call: Cell::new(false),
            has_appended: Cell::new(false),
            leader_effort: Total::new(),
            leader_peak: Total::new(),
        }
    }
}

pub(super) fn begin_job(volume: Weak<dyn Volume>) {
    METER.with(|meter| {
        meter.end_job();
        let (volume_handles, effort_before) = (volume.strong_count(), meter.counts().effort());
        VOLUME.set(Some(volume));
        let running = Running { volume_handles, effort_before, task: task::try_id() };
        meter.jobs.running.set(Some(running));
    });
}

pub(super) fn note_log_append() {
    METER.with(|meter| {
        let jobs = &meter.jobs;
        let appender = if jobs.is_in_call.get() { &jobs.borrower } else { &jobs.leader };
        appender.set(task::try_id());
        match jobs.running.get() {
            Some(_) => jobs.has_appended.set(true),
            None => jobs.leader_effort.0.set(0),
        }
    });
}

pub(super) fn end_call() {
    METER
        .with(|meter| meter.jobs.borrower.update(|id| id.filter(|id| Some(*id) != task::try_id())));
}

impl Meter {
    pub(super) fn end_job_if_over(&self) {
        if let Some(job) = self.jobs.running.get()
            && VOLUME.with_borrow(|volume| volume.as_ref().map_or(0, Weak::strong_count))
                < job.volume_handles
        {
            self.end_job();
        }
    }

    pub(super) fn end_job(&self) {
        let jobs = &self.jobs;
        let Some(job) = jobs.running.take() else { return };
        let effort = self.counts().effort() - job.effort_before;
        jobs.total.add(effort);
        jobs.peak.raise_to(effort);
        if job.task == jobs.leader.get() || job.task == jobs.borrower.get() {
            jobs.leader_effort.add(effort);
            jobs.leader_peak.raise_to(jobs.leader_effort.0.get());
        }
        if jobs.has_appended.take() {
            jobs.leader_effort.0.set(0);
        }
    }
}
