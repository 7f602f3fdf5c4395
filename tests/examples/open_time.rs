//! Measures `Db::open_in_memory()`: `cargo run --release -p ebbdb-tests --example open_time`.

use std::time::Instant;

use ebbdb::{Db, Result};

const OPENS: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (mut databases, mut times) = (Vec::new(), Vec::new());
    for _ in 0..OPENS {
        let start = Instant::now();
        databases.push(Db::open_in_memory().await?);
        times.push(start.elapsed());
    }
    let first = times[0];
    times.sort();
    let (median, p99) = (times[OPENS / 2], times[OPENS * 99 / 100]);
    println!("{OPENS} opens: first {first:?}, median {median:?}, 99th percentile {p99:?}");
    Ok(())
}
