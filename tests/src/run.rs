//! Running a test body: under a deadline, on a chosen runtime, or in a process of its own.

use std::panic::resume_unwind;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use tokio::runtime::{Builder, Runtime};

/// How long a test may take before it counts as hung. `EBBDB_TEST_DEADLINE` sets it, in seconds.
pub fn deadline() -> Duration {
    let seconds = env::var("EBBDB_TEST_DEADLINE").map_or(300, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

/// Fails if `body` outlasts the [`deadline`].
///
/// The watch is kept from another thread. A Tokio timeout would not see a blocked worker, would
/// fire at once under paused time, and would hide a lost wake-up by polling once more.
pub fn with_deadline(body: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let runner = thread::Builder::new().name(name).spawn(move || {
        let _alive = alive;
        body();
    });
    let hung = ended.recv_timeout(deadline()) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "the test hangs");
    if let Err(panic) = runner.unwrap().join() {
        resume_unwind(panic);
    }
}

pub fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

pub fn multi_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap()
}

pub fn paused() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs `body` on a runtime made by `runtime`, under the deadline.
pub fn run_on(runtime: fn() -> Runtime, body: impl AsyncFnOnce() + Send + 'static) {
    with_deadline(move || runtime().block_on(body()));
}

/// Runs `body` on a `current_thread` runtime, under the deadline.
pub fn run(body: impl AsyncFnOnce() + Send + 'static) {
    run_on(current_thread, body);
}

/// Runs `body` under paused time, where [`until_quiet`](crate::until_quiet) works.
pub fn run_paused(body: impl AsyncFnOnce() + Send + 'static) {
    run_on(paused, body);
}

/// Runs `body` on a `current_thread` runtime, then on a multi-thread one.
pub fn run_on_both(body: impl AsyncFnOnce() + Clone + Send + 'static) {
    println!("on a current_thread runtime");
    run_on(current_thread, body.clone());
    println!("on a multi-thread runtime");
    run_on(multi_thread, body);
}

/// Runs `body` in a process where no other test does: for thread and descriptor counts, the
/// working directory and the global subscriber. `test` is the calling test's full name.
pub fn alone(test: &str, body: impl FnOnce()) {
    const MARK: &str = "EBBDB_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([test, "--exact", "--include-ignored"])
        .env(MARK, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let passed = output.status.success() && stdout.contains("ok. 1 passed");
    assert!(passed, "{stdout}{}", String::from_utf8_lossy(&output.stderr));
}

/// The seed in `EBBDB_SEED`.
pub fn chosen_seed() -> Option<u64> {
    env::var("EBBDB_SEED").ok().map(|text| text.parse().unwrap())
}

/// The depth at which a test runs as many seeds as it asks for.
pub const FULL_DEPTH: u64 = 4;

/// How many seeds the seeded tests run: `EBBDB_DEPTH`, or 1.
pub fn depth() -> u64 {
    env::var("EBBDB_DEPTH").map_or(1, |text| text.parse().unwrap())
}

/// The number of seeds at this [`depth`], for a test that runs `count` at [`FULL_DEPTH`].
pub fn seed_count(count: u64) -> u64 {
    // A test with few seeds may give each a case of its own.
    (count * depth()).div_ceil(FULL_DEPTH).max(count.min(4))
}

/// The seeds for a seeded test: the first [`seed_count`], or just the [`chosen_seed`]. Prints each.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let range = chosen_seed().map_or(0..seed_count(count), |seed| seed..seed + 1);
    range.inspect(|seed| println!("EBBDB_SEED={seed}"))
}
