//! Runs one case of a sweep on a runtime of its own.

use std::thread;
use std::time::Duration;

use ebbdb_tests::{chosen_seed, task_count, until_quiet};
use tokio::runtime::Builder;

pub fn seed() -> u64 {
    chosen_seed().unwrap_or(0)
}

struct NameOnFailure<'a>(&'a str);

impl Drop for NameOnFailure<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("failed with EBBDB_SEED={}: {}", seed(), self.0);
        }
    }
}

/// Fails if `body` hangs or leaves a task behind. Each `yield_now` in it lets other tasks make
/// exactly one poll, which is what the sweeps call a step.
pub fn case<T>(name: &str, body: impl Future<Output = T>) -> T {
    let _name = NameOnFailure(name);
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).event_interval(1).build().unwrap().block_on(async {
        let output = tokio::select! {
            // The clock gets this far only when no task can run. It is looked at first, because
            // one more poll of `body` would hide a lost wake-up.
            biased;
            () = tokio::time::sleep(Duration::from_secs(3600)) => panic!("it hangs"),
            output = body => output,
        };
        until_quiet().await;
        assert_eq!(task_count(), 0, "tasks are left");
        output
    })
}
