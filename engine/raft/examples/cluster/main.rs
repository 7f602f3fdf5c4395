//! Three processes on loopback that replicate a key-value store. It starts them, measures writes
//! and reads, and stops them.
//!
//! ```sh
//! cargo run --release -p ebbdb-raft --example cluster [SECONDS]
//! ```
//!
//! `cluster node ID PORT DIRECTORY` is one node.

mod client;
mod network;
mod node;
mod wire;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use ebbdb_raft::{Request, Response};
use tokio::task::JoinSet;

use crate::client::{Client, Process, start_three};
use crate::wire::Call;

const USAGE: &str = "usage: cluster [SECONDS], or cluster node ID PORT DIRECTORY";
const VALUE_BYTES: usize = 100;

#[derive(Clone, Copy, Debug)]
enum Load {
    Puts,
    Gets,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let number =
        |at: usize| arguments[at].to_str().and_then(|text| text.parse::<u16>().ok()).context(USAGE);
    match &arguments[..] {
        [] => demonstrate(Duration::from_secs(3)).await,
        [_] => demonstrate(Duration::from_secs(number(0)?.into())).await,
        [role, _, _, directory] if role == "node" => {
            node::run(number(1)?.into(), directory.as_ref(), number(2)?).await
        }
        _ => bail!(USAGE),
    }
}

async fn demonstrate(duration: Duration) -> Result<()> {
    // Not the system's temporary directory, which may be in memory and make syncs free.
    let program = env::current_exe()?;
    let root = tempfile::tempdir_in(program.parent().context("the program has no directory")?)?;
    let processes = start_three(&program, root.path()).await?;
    processes.iter().for_each(|(id, process)| println!("node {id} listens on {}", process.address));
    Client::new(&processes).call::<Response>(Call::Write(Request::new())).await?;
    for clients in [1, 64, 256] {
        for load in [Load::Puts, Load::Gets] {
            measure(&processes, load, clients, duration).await?;
        }
    }
    for process in processes.into_values() {
        process.stop().await?;
    }
    Ok(())
}

async fn measure(
    processes: &BTreeMap<u64, Process>,
    load: Load,
    clients: u64,
    duration: Duration,
) -> Result<()> {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for number in 0..clients {
        tasks.spawn(repeat(Client::new(processes), number, load, start + duration));
    }
    let mut times = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    times.sort_unstable();
    let (rate, [median, p99]) = (
        times.len() as f64 / start.elapsed().as_secs_f64(),
        [50, 99].map(|part| times[times.len() * part / 100]),
    );
    println!(
        "{load:?}, {clients:3} at once: {rate:6.0} a second, median {median:.2?}, p99 {p99:.2?}"
    );
    Ok(())
}

/// Puts new keys, or gets the first that it has put, at least once. Returns how long each call took.
async fn repeat(
    mut client: Client,
    number: u64,
    load: Load,
    end: Instant,
) -> Result<Vec<Duration>> {
    let pair = |step: u64| {
        let mut rng = fastrand::Rng::with_seed(number << 32 | step);
        let key = Bytes::from(format!("{:016x}", rng.u64(..)));
        (key, Bytes::from_iter((0..VALUE_BYTES).map(|_| rng.u8(..))))
    };
    let mut times = Vec::new();
    while times.is_empty() || Instant::now() < end {
        let start = Instant::now();
        match load {
            Load::Puts => {
                let (key, value) = pair(times.len() as u64);
                let response: Response =
                    client.call(Call::Write(Request::new().put(key, value))).await?;
                ensure!(response == Response::Applied, "a put was answered with {response:?}");
            }
            Load::Gets => {
                let (key, value) = pair(0);
                ensure!(
                    client.call::<Option<Bytes>>(Call::Get(key)).await? == Some(value),
                    "a put is lost"
                );
            }
        }
        times.push(start.elapsed());
    }
    Ok(times)
}
