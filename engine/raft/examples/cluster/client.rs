//! Starts nodes as processes, and calls whichever of them leads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use openraft::BasicNode;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::wire::{Call, Link};

const LEADER_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// A running node, which is killed if this is dropped.
pub struct Process {
    pub child: Child,
    pub address: SocketAddr,
}

impl Process {
    /// With the port 0 it takes a free one.
    pub async fn start(program: &Path, root: &Path, id: u64, port: u16) -> Result<Self> {
        let mut child = Command::new(program)
            .args(["node", &id.to_string(), &port.to_string()])
            .arg(root.join(format!("node-{id}")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let mut lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        let address = lines.next_line().await?.context("a node did not start")?.parse()?;
        Ok(Self { child, address })
    }

    pub fn node(&self) -> BasicNode {
        BasicNode::new(self.address)
    }

    /// Waiting closes its standard input, which asks it to stop.
    pub async fn stop(mut self) -> Result<()> {
        let status = self.child.wait().await?;
        ensure!(status.success(), "a node ended with {status}");
        Ok(())
    }
}

/// Starts the nodes 1 to 3 in new directories under `root`, as one cluster.
pub async fn start_three(program: &Path, root: &Path) -> Result<BTreeMap<u64, Process>> {
    let mut processes = BTreeMap::new();
    for id in 1..=3 {
        processes.insert(id, Process::start(program, root, id, 0).await?);
    }
    let nodes = processes.iter().map(|(id, process)| (*id, process.node())).collect();
    Link::new(&processes[&1].node()).call::<()>(&Call::Form(nodes)).await?;
    Ok(processes)
}

pub struct Client {
    links: Vec<Link>,
}

impl Client {
    pub fn new(processes: &BTreeMap<u64, Process>) -> Self {
        Self { links: processes.values().map(|process| Link::new(&process.node())).collect() }
    }

    /// Tries one node after another. A write whose answer was lost is sent again, so it must be one
    /// that can be repeated.
    pub async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T> {
        let start = Instant::now();
        loop {
            match self.links[0].call(&call).await {
                Err(_) if start.elapsed() < LEADER_PATIENCE => self.links.rotate_left(1),
                answer => return answer.context("no node leads"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
