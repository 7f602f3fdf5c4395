//! Many seeds on several threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::Mutex;

use super::{Coverage, Failure};
use crate::{deadline, operations, typed};

/// What a seed simulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The engine, under faults and crashes.
    Engine,
    /// A year of [`operations`].
    Operations,
    /// A [`typed`] keyspace through the releases of its program.
    Typed,
}

/// Which seeds to run, and how.
#[derive(Clone, Debug)]
pub struct Campaign {
    pub subject: Subject,
    pub seeds: Range<u64>,
    /// No seed starts after this long.
    pub time: Option<Duration>,
    pub threads: usize,
}

/// What a campaign without a failure did.
#[derive(Debug)]
pub struct Summary {
    pub seeds: u64,
    pub elapsed: Duration,
    pub coverage: Arc<Coverage>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} seeds passed in {:.1?}", self.coverage, self.seeds, self.elapsed)
    }
}

/// The seeds that are left, and since when each of the running ones runs.
struct Board {
    left: Range<u64>,
    running: Vec<(u64, Instant)>,
}

impl Campaign {
    /// Stops at the first failure. A seed that outlasts the [`deadline`] is one, since paused time
    /// cannot reveal a task that spins.
    pub fn run(&self) -> Result<Summary, Failure> {
        let (start, time, subject) = (Instant::now(), self.time, self.subject);
        let (labels, run_seed): (_, fn(_, &_) -> _) = match subject {
            Subject::Engine => (super::coverage::LABELS, super::run_seed),
            Subject::Operations => (operations::LABELS, operations::run_seed),
            Subject::Typed => (typed::LABELS, typed::run_seed),
        };
        let coverage = Arc::new(Coverage::new(labels));
        let board = Arc::new(Mutex::new(Board { left: self.seeds.clone(), running: Vec::new() }));
        let (sender, outcomes) = mpsc::channel();
        for _ in 0..self.threads {
            let (board, coverage, sender) = (board.clone(), coverage.clone(), sender.clone());
            thread::spawn(move || {
                while time.is_none_or(|time| start.elapsed() < time) {
                    let Some(seed) = board.lock().left.next() else { break };
                    board.lock().running.push((seed, Instant::now()));
                    let outcome = run_seed(seed, &coverage);
                    board.lock().running.retain(|(running, _)| *running != seed);
                    if sender.send(outcome).is_err() {
                        break;
                    }
                }
            });
        }
        drop(sender);

        let (mut seeds, deadline) = (0, deadline());
        loop {
            match outcomes.recv_timeout(Duration::from_secs(1)) {
                Ok(outcome) => seeds += outcome.map(|()| 1)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok(Summary { seeds, elapsed: start.elapsed(), coverage });
                }
            }
            if let Some(&(seed, since)) = board.lock().running.first()
                && since.elapsed() > deadline
            {
                return Err(Failure {
                    subject,
                    seed,
                    message: format!("progress: busy for {deadline:?}"),
                });
            }
        }
    }
}
