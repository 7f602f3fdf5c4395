//! Every round's figures, kept as JSON.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    engines::Engine,
    workloads::{Metric, Sample},
};

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Results {
    pub machine: String,
    /// The engines that were present.
    pub versions: BTreeMap<Engine, String>,
    workloads: BTreeMap<String, BTreeMap<Engine, Series>>,
}

/// The rounds of one workload on one engine.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Series {
    /// When the run began, in Unix seconds. Equal for series that were interleaved.
    pub run: u64,
    pub pairs: u64,
    pub time_scale: f64,
    pub rounds: Vec<Sample>,
    pub failure: Option<String>,
}

impl Series {
    pub fn new(run: u64, pairs: u64, time_scale: f64) -> Self {
        Self { run, pairs, time_scale, rounds: Vec::new(), failure: None }
    }

    pub fn record(&mut self, outcome: Result<Sample>) {
        match outcome {
            Ok(sample) => self.rounds.push(sample),
            Err(error) => self.failure = Some(format!("{error:#}")),
        }
    }

    /// One failed round voids the others.
    pub fn median(&self, metric: Metric) -> Option<f64> {
        let mut values: Vec<f64> =
            self.rounds.iter().filter_map(|sample| sample.get(&metric).copied()).collect();
        if values.is_empty() || self.failure.is_some() {
            return None;
        }
        values.sort_by(f64::total_cmp);
        Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
    }
}

impl Results {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(file)?)?);
        read().with_context(|| format!("reading {}", file.display()))
    }

    /// Replaces the file whole, so that an interrupted run leaves it readable.
    pub fn write(&self, file: &Path) -> Result<()> {
        let partial = file.with_extension("partial");
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&partial, serde_json::to_string_pretty(self)? + "\n")?;
        Ok(fs::rename(partial, file)?)
    }

    pub fn set(&mut self, workload: &str, engine: Engine, series: Series) {
        self.workloads.entry(workload.to_owned()).or_default().insert(engine, series);
    }

    /// The workload's series, without those of peers that ran at another size than ebbdb.
    pub fn comparable(&self, workload: &str) -> BTreeMap<Engine, &Series> {
        let Some(all) = self.workloads.get(workload) else { return BTreeMap::new() };
        let size = |series: &Series| (series.pairs, series.time_scale);
        let ours = all.get(&Engine::Ebbdb).map(size);
        let alike = all.iter().filter(|(_, series)| ours.is_none_or(|ours| ours == size(series)));
        alike.map(|(&engine, series)| (engine, series)).collect()
    }
}
