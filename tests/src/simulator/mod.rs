//! Deterministic simulation. One seed decides the options, the clients' calls, the faults and the
//! order in which everything runs, so it replays exactly.
//!
//! A run is a few sessions on one simulated disk. Each opens the database, lets the clients loose,
//! and ends in a close or a crash. Every call is recorded, and the record is checked once the next
//! open has shown what survived. A broken rule is a panic, which [`run_seed`] catches.

mod audit;
mod callbacks;
mod campaign;
mod check;
mod client;
mod coverage;
mod disk;
mod ending;
mod keys;
mod repair;
mod replica;
mod session;
mod storage;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ebbdb::{SimFs, TraceEntry};
use ebbdb_io::panic_message;
use fastrand::Rng;
use tokio::runtime::Builder;

pub use self::campaign::{Campaign, Subject, Summary};
pub use self::coverage::Coverage;
pub(crate) use self::coverage::events;
use self::world::World;

/// Paused time gets this far only if every task waits for ever.
const HANG: Duration = Duration::from_secs(3600);

/// A seed whose run broke a rule.
#[derive(Clone, Debug)]
pub struct Failure {
    pub subject: Subject,
    pub seed: u64,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subject, seed, message } = self;
        let flag = match subject {
            Subject::Engine => "",
            Subject::Operations => " --operations",
            Subject::Typed => " --typed",
        };
        writeln!(f, "seed {seed} failed: {message}")?;
        write!(
            f,
            "replay it with: cargo run -p ebbdb-tests{} --bin simulate -- {seed}{flag}",
            crate::FEATURE_FLAGS
        )
    }
}

/// Runs one seed, and adds what it exercised to `coverage`.
pub fn run_seed(seed: u64, coverage: &Arc<Coverage>) -> Result<(), Failure> {
    run_on(SimFs::new(seed), seed, coverage)
}

/// Runs one seed, and returns every file operation. Encryption takes its salts from the system, so
/// the hashes of the bytes are left out of a run that uses it.
pub fn trace_seed(seed: u64) -> Result<Vec<TraceEntry>, Failure> {
    let fs = SimFs::new(seed);
    fs.start_trace();
    run_on(fs.clone(), seed, &Coverage::new(coverage::LABELS).into())?;
    let mut trace = fs.trace();
    if trace.iter().flat_map(|entry| &entry.target).any(|target| target.ends_with(crate::SPARE_KEY))
    {
        trace.iter_mut().for_each(|entry| entry.hash = 0);
    }
    Ok(trace)
}

fn run_on(fs: SimFs, seed: u64, coverage: &Arc<Coverage>) -> Result<(), Failure> {
    let run = || {
        let mut rng = Rng::with_seed(seed);
        let mut runtime = Builder::new_current_thread();
        runtime.enable_time().start_paused(true).event_interval(rng.u32(1..64));
        let world = World::new(fs, &mut rng, Arc::clone(coverage));
        runtime.build().unwrap().block_on(async {
            // A task of its own: polling it again when the time is up would hide a lost wake-up.
            let life = tokio::spawn(Arc::clone(&world).live(rng));
            match tokio::time::timeout(HANG, life).await {
                Ok(ended) => ended.map_err(|error| panic_message(error.into_panic())),
                Err(_) => Err(format!("progress: nothing can run{}", world.describe_waits())),
            }
        })
    };
    let outcome = catch_unwind(AssertUnwindSafe(run));
    outcome.map_err(panic_message).flatten().map_err(|message| Failure {
        subject: Subject::Engine,
        seed,
        message,
    })
}

/// Goes to the back of the run queue `turns` times. `yield_now` would wait until it is empty.
async fn pass(mut turns: u32) {
    std::future::poll_fn(|context| {
        let Some(left) = turns.checked_sub(1) else { return std::task::Poll::Ready(()) };
        turns = left;
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}

/// Chance, in the forms that the simulator needs.
pub(crate) trait Dice {
    fn one_in(&mut self, n: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
}

impl Dice for Rng {
    fn one_in(&mut self, n: u32) -> bool {
        self.u32(..n) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }
}
