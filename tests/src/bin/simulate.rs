//! Runs the simulator.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, panic, thread};

use ebbdb_tests::simulator::{Campaign, Subject};

const USAGE: &str = "\
usage: simulate [SEED | FIRST..END] [--operations | --typed] [--seconds N] [--threads N]

  SEED         replay one seed
  FIRST..END   run these seeds, without END
  --operations simulate a year of backups, and not the engine
  --typed      simulate a typed keyspace through the releases of its program
  --seconds N  stop after this long; without seeds, start from a random one
  --threads N  the default is one for each core

With EBBDB_HISTORY=1 it prints every call and what it saw.";

fn main() -> ExitCode {
    let Some(campaign) = parse(env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    // Most panics are injected. A replay shows them all, with their places.
    if campaign.seeds.end - campaign.seeds.start > 1 {
        panic::set_hook(Box::new(|_| {}));
    }
    println!("starting at seed {}", campaign.seeds.start);
    match campaign.run() {
        Ok(summary) => {
            println!("{summary}");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
    }
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Option<Campaign> {
    let (mut seeds, mut time, mut subject) = (None, None, Subject::Engine);
    let mut threads = thread::available_parallelism().map_or(1, usize::from);
    while let Some(argument) = arguments.next() {
        match (argument.as_str(), argument.split_once("..")) {
            ("--seconds", _) => time = Some(Duration::from_secs(arguments.next()?.parse().ok()?)),
            ("--operations", _) => subject = Subject::Operations,
            ("--typed", _) => subject = Subject::Typed,
            ("--threads", _) => threads = arguments.next()?.parse().ok()?,
            (_, Some((first, end))) => seeds = Some(first.parse().ok()?..end.parse().ok()?),
            (seed, None) => {
                let seed: u64 = seed.parse().ok()?;
                seeds = Some(seed..seed.checked_add(1)?);
            }
        }
    }
    let seeds = seeds.or(time.map(|_| fastrand::u64(..1 << 48)..u64::MAX))?;
    (!seeds.is_empty() && threads > 0).then_some(Campaign { subject, seeds, time, threads })
}
