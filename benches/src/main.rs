//! Measures ebbdb side by side with LevelDB, RocksDB, fjall and SurrealKV, on Linux.
//!
//! ```sh
//! benches/install-peers
//! cargo run --release -p ebbdb-bench --features peers -- run
//! ```

mod data;
mod engines;
mod moving;
mod report;
mod results;
mod runner;
mod system;
mod workloads;
#[cfg(feature = "at-rest")]
mod zstd;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::{Args, Parser};

use crate::{
    engines::Engine,
    report::table::Columns,
    results::Results,
    runner::Setup,
    workloads::catalog::{self, Workload},
};

const TABLE_MARK: &str = "<!-- results -->\n";

/// Measures ebbdb side by side with LevelDB, RocksDB, fjall and SurrealKV
#[derive(Debug, Parser)]
enum Command {
    /// Run workloads on engines, interleaved, then write the table and the chart
    Run {
        /// Names, prefixes such as 'get*', or the groups standard, shared, steady, large and all
        #[arg(default_value = "standard", value_delimiter = ',')]
        workloads: Vec<String>,
        /// Separated by commas [default: all that are present]
        #[arg(long, value_delimiter = ',')]
        engines: Vec<Engine>,
        /// How many times to run everything; the report shows medians
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        files: Files,
    },
    /// Write the table and the chart from the results so far
    Render(Files),
    /// List the workloads
    List,
    /// Run one workload on one engine in this very process, for a profiler
    ///
    /// The loaded directory that reads need is kept from one call to the next, and is made first
    /// if it is absent. `one load ENGINE` makes it anew.
    One(Single),
    /// Time the move of a LevelDB directory that `one` has loaded into a new database, then delete that
    Move { source: PathBuf, target: PathBuf, engine: Engine },
    /// Compare zstd with RocksDB's on Debian package indexes (files) and LevelDB databases (directories)
    #[cfg(feature = "at-rest")]
    Zstd {
        #[arg(required = true)]
        sources: Vec<PathBuf>,
        /// A directory to create and delete
        #[arg(long, default_value = "target/bench/zstd")]
        scratch: PathBuf,
    },
    #[command(hide = true)]
    Child(Single),
    #[command(hide = true)]
    Probe { engine: Engine },
}

#[derive(Debug, Args)]
struct Single {
    #[arg(value_parser = catalog::find)]
    workload: &'static Workload,
    engine: Engine,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Debug, Args)]
struct Files {
    /// Every round's figures; a run replaces only those that it measures again
    #[arg(long, default_value = "target/bench/results.json")]
    results: PathBuf,
    /// The Markdown table, or a page with two `<!-- results -->` lines around it [default: beside the results]
    #[arg(long)]
    table: Option<PathBuf>,
    /// The SVG chart [default: beside the results]
    #[arg(long)]
    chart: Option<PathBuf>,
    /// A smaller SVG chart of the main rates [default: none]
    #[arg(long)]
    headline: Option<PathBuf>,
}

impl Files {
    fn render(self) -> Result<()> {
        let results = Results::read(&self.results)?;
        print!("{}", report::table::render(&results, Columns::WithTargets));
        let table = report::table::render(&results, Columns::Figures);
        let path = self.table.unwrap_or(self.results.with_extension("md"));
        let page = fs::read_to_string(&path).unwrap_or_default();
        fs::write(
            path,
            match page.split(TABLE_MARK).collect::<Vec<_>>()[..] {
                [before, _, after] => [before, &table, after].join(TABLE_MARK),
                _ => table,
            },
        )?;
        if let Some(path) = self.headline {
            fs::write(path, report::chart::render_headline(&results))?;
        }
        let chart = report::chart::render(&results);
        Ok(fs::write(self.chart.unwrap_or(self.results.with_extension("svg")), chart)?)
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { workloads, engines, rounds, setup, files } => {
            let workloads = catalog::select(&workloads)?;
            let engines = if engines.is_empty() { &Engine::ALL[..] } else { &engines };
            let engines = engines.iter().copied().collect();
            let failures = setup.run_rounds(&workloads, &engines, rounds, &files.results)?;
            files.render()?;
            ensure!(failures == 0, "{failures} measurements failed");
        }
        Command::Render(files) => files.render()?,
        Command::List => {
            for Workload { name, seconds, .. } in &*catalog::WORKLOADS {
                writeln!(io::stdout(), "{name:28} time limit {seconds} s")?;
            }
        }
        Command::One(Single { workload, engine, setup }) => {
            let run = || setup.run_prepared(workload, engine);
            let sample = setup.with_directory(workload, engine, run)?;
            println!("{}", serde_json::to_string_pretty(&sample)?);
        }
        Command::Child(Single { workload, engine, setup }) => {
            println!("{}", serde_json::to_string(&setup.run_prepared(workload, engine)?)?);
        }
        Command::Move { source, target, engine } => moving::run(&source, &target, engine)?,
        #[cfg(feature = "at-rest")]
        Command::Zstd { sources, scratch } => zstd::run(&sources, &scratch)?,
        Command::Probe { engine } => {
            let version = engine.version().map_err(|error| format!("{error:#}"));
            println!("{}", serde_json::to_string(&version)?);
        }
    }
    Ok(())
}
