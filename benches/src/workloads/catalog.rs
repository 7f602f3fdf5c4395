//! The workloads by name, in the order in which they run.

use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::{
    drive::Callers::{Main, Tasks, Threads},
    read::Read,
    write::{Puts, Syncing},
    ycsb::{self, Mix},
};
use crate::engines::Engine;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Load,
    Batches,
    Put(Puts),
    Latency,
    Queue,
    LongQueue,
    Read(Read),
    ColdGet,
    ContainerGet,
    Ycsb(Mix),
    Http,
}

/// What the engine has of the machine's cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cores {
    All,
    /// All, beside one busy thread for each.
    Busy,
    One,
}

impl Cores {
    /// What a workload's name ends in.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::All => "",
            Self::Busy => "+busy",
            Self::One => "+one-core",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Standard,
    /// The standard rates again, on shared cores.
    Shared,
    /// Long runs of writes, so that compaction has to keep up.
    Steady,
    /// Ten times the pairs, so that reads miss the cache.
    Large,
}

/// The directory that a workload works in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Directory {
    Empty,
    /// Empty at first, and then kept as the loaded one.
    ToLoad,
    /// The loaded one, which all readers of an engine and round share.
    Loaded,
    /// A copy of the loaded one.
    Copy,
    /// A copy of the loaded one, on a container's file system.
    ContainerCopy,
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    /// The most time that the measured part may take.
    pub seconds: f64,
    pub group: Group,
    pub cores: Cores,
    pub current_thread: bool,
    with_peers: bool,
}

impl Workload {
    const fn new(name: &'static str, seconds: f64, kind: Kind) -> Self {
        Self {
            name,
            kind,
            seconds,
            group: Group::Standard,
            cores: Cores::All,
            current_thread: false,
            with_peers: true,
        }
    }

    const fn large(self) -> Self {
        Self { group: Group::Large, ..self }
    }

    const fn steady(self) -> Self {
        Self { group: Group::Steady, ..self }
    }

    /// The same work on shared cores, if its rate says something there.
    fn on_shared(self, cores: Cores) -> Option<Self> {
        let (kind, seconds) = match self.kind {
            _ if self.group != Group::Standard || !self.with_peers => return None,
            Kind::Load => (Kind::Batches, 1.0),
            kind => (kind, self.seconds.min(1.0)),
        };
        let name = format!("{}{}", self.name, cores.suffix()).leak();
        Some(Self { name, kind, seconds, group: Group::Shared, cores, ..self })
    }

    pub fn runs_on(&self, engine: Engine) -> bool {
        match engine {
            Engine::Ebbdb | Engine::Encrypted => true,
            Engine::Lmdb => {
                self.with_peers
                    && self.group == Group::Standard
                    && matches!(self.kind, Kind::Read(_))
            }
            _ => self.with_peers,
        }
    }

    const fn on_current_thread(self) -> Self {
        Self { current_thread: true, ..self }
    }

    const fn without_peers(self) -> Self {
        Self { with_peers: false, ..self }
    }

    pub fn directory(&self) -> Directory {
        match self.kind {
            Kind::Put(_) | Kind::Batches | Kind::Latency | Kind::Queue | Kind::LongQueue => {
                Directory::Empty
            }
            Kind::Load => Directory::ToLoad,
            Kind::Read(_) => Directory::Loaded,
            Kind::ColdGet | Kind::Ycsb(_) | Kind::Http => Directory::Copy,
            Kind::ContainerGet => Directory::ContainerCopy,
        }
    }

    /// The workload that makes this one's loaded directory.
    pub fn loader(&self) -> &'static Self {
        if self.group == Group::Large { &LARGE_LOAD } else { &LOAD }
    }

    /// `pattern` is a name, a prefix followed by `*`, or a [`Group`], or `all`.
    fn matches(&self, pattern: &str) -> bool {
        match pattern {
            "all" => true,
            "standard" => self.group == Group::Standard,
            "shared" => self.group == Group::Shared,
            "steady" => self.group == Group::Steady,
            "large" => self.group == Group::Large,
            _ => match pattern.strip_suffix('*') {
                Some(prefix) => self.name.starts_with(prefix),
                None => self.name == pattern,
            },
        }
    }
}

const fn put(name: &'static str, seconds: f64, puts: Puts) -> Workload {
    Workload::new(name, seconds, Kind::Put(puts))
}

const fn read(name: &'static str, seconds: f64, read: Read) -> Workload {
    Workload::new(name, seconds, Kind::Read(read))
}

// A load always writes every pair; its seconds are for the gets that follow.
const LOAD: Workload = Workload::new("load", 0.5, Kind::Load);
const LARGE_LOAD: Workload = Workload::new("large-load", 5.0, Kind::Load).large();

pub static WORKLOADS: LazyLock<Vec<Workload>> = LazyLock::new(|| {
    let shared = |cores| ON_ALL_CORES.iter().filter_map(move |workload| workload.on_shared(cores));
    ON_ALL_CORES.iter().copied().chain(shared(Cores::Busy)).chain(shared(Cores::One)).collect()
});

const ON_ALL_CORES: &[Workload] = &[
    put("put-1", 2.0, Puts::by(Tasks(1))),
    put("put-main", 1.5, Puts::by(Main)),
    put("put-64", 2.0, Puts::by(Tasks(64))),
    put("put-64-pool", 2.0, Puts { pooled: true, ..Puts::by(Tasks(64)) }),
    put("put-sync-1", 0.5, Puts { synced: true, ..Puts::by(Tasks(1)) }),
    put("put-sync-64", 0.5, Puts { synced: true, ..Puts::by(Threads(64)) }),
    put("put-8", 1.0, Puts::by(Tasks(8))).without_peers(),
    put(
        "put-8-beside-synced",
        1.0,
        Puts { beside: Some(Syncing::SyncedPuts), ..Puts::by(Tasks(8)) },
    ),
    put("put-8-beside-syncs", 1.0, Puts { beside: Some(Syncing::Syncs), ..Puts::by(Tasks(8)) })
        .without_peers(),
    put("put-16k", 1.0, Puts { value_bytes: 16 << 10, ..Puts::by(Tasks(1)) }),
    put("put-sequential", 1.0, Puts { sequential: true, ..Puts::by(Tasks(1)) }),
    put("put-current-thread", 0.5, Puts::by(Main)).on_current_thread(),
    Workload::new("latency", 1.5, Kind::Latency),
    Workload::new("queue", 3.0, Kind::Queue),
    LOAD,
    read("get", 0.8, Read::Get),
    read("get-hot", 0.4, Read::GetHot),
    read("get-missing", 0.4, Read::GetMissing),
    read("get-current-thread", 0.5, Read::Get).on_current_thread(),
    Workload::new("get-container", 0.8, Kind::ContainerGet),
    read("seek", 0.6, Read::Seek),
    read("scan", 0.5, Read::Scan),
    read("scan-stream", 0.5, Read::Stream).without_peers(),
    read("scan-reverse", 0.5, Read::ReverseScan),
    Workload::new("get-cold", 0.2, Kind::ColdGet),
    Workload::new("ycsb-a", 0.5, Kind::Ycsb(ycsb::A)),
    Workload::new("ycsb-b", 0.5, Kind::Ycsb(ycsb::B)),
    Workload::new("ycsb-c", 0.5, Kind::Ycsb(ycsb::C)),
    Workload::new("ycsb-d", 0.5, Kind::Ycsb(ycsb::D)),
    Workload::new("ycsb-e", 0.5, Kind::Ycsb(ycsb::E)),
    Workload::new("ycsb-f", 0.5, Kind::Ycsb(ycsb::F)),
    Workload::new("mixed-2", 0.5, Kind::Ycsb(ycsb::mixed(2))),
    Workload::new("mixed-64", 0.5, Kind::Ycsb(ycsb::mixed(64))),
    Workload::new("http", 1.0, Kind::Http),
    put("steady-put-1", 60.0, Puts::by(Tasks(1))).steady(),
    put("steady-put-64", 60.0, Puts::by(Tasks(64))).steady(),
    Workload::new("queue-long", 60.0, Kind::LongQueue).without_peers().steady(),
    LARGE_LOAD,
    read("large-get", 3.0, Read::Get).large(),
    read("large-get-missing", 2.0, Read::GetMissing).large(),
    read("large-seek", 2.0, Read::Seek).large(),
    read("large-scan", 1.0, Read::Scan).large(),
];

/// The workloads that match any of `patterns`.
pub fn select(patterns: &[String]) -> Result<Vec<&'static Workload>> {
    for pattern in patterns {
        let known = WORKLOADS.iter().any(|workload| workload.matches(pattern));
        ensure!(known, "no workload matches `{pattern}`; `list` shows them");
    }
    let wanted = |workload: &&Workload| patterns.iter().any(|pattern| workload.matches(pattern));
    Ok(WORKLOADS.iter().filter(wanted).collect())
}

pub fn find(name: &str) -> Result<&'static Workload, &'static str> {
    let found = WORKLOADS.iter().find(|workload| workload.name == name);
    found.ok_or("no such workload; `list` shows them")
}
