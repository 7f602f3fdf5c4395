//! Small, sound databases that hold every kind of record, entry and file.

use std::cmp::Ordering;
use std::path::PathBuf;
use std::time::Duration;

use ebbdb::{
    Append, Changeset, Clock, Comparator, Compression, Counter, Db, Durability, Error,
    KeyspaceOptions, Options, Result, SimFs, WriteBatch,
};
use futures_util::stream;
use tokio::runtime::Builder;

pub const PATH: &str = "/db";
pub const MANIFEST: &str = "/db/MANIFEST.ebb";
pub const SPARE_KEY: &str = "/db/KEY.ebb";
pub const KEY: [u8; 32] = [7; 32];

fn zstd(options: Options) -> Options {
    #[cfg(feature = "full")]
    let options = options.compression(Compression::Zstd).zstd_on_all_levels(true);
    options
}

pub fn block_on<T>(body: impl Future<Output = T>) -> T {
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        tokio::select! {
            biased;
            // The paused clock moves only when no task can run.
            () = tokio::time::sleep(Duration::from_secs(3600)) => panic!("it hangs"),
            output = body => output,
        }
    })
}

#[derive(Debug)]
struct StoppedClock(u64);

impl Clock for StoppedClock {
    fn unix_millis(&self) -> u64 {
        self.0
    }
}

pub struct Reversed;

impl Comparator for Reversed {
    fn name(&self) -> &str {
        "reversed"
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        b.cmp(a)
    }
}

/// What sets a specimen apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No compression, and no feature of format version 2.
    Plain,
    /// LZ4, a history, changed deadlines and a keyspace's own operator.
    Featured,
    /// As `Featured`.
    Encrypted,
    Zstd,
    Reversed,
    /// One table that is long enough for a zstd dictionary.
    Dictionary,
    /// One table with two partitions.
    Partitions,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Plain,
        Self::Featured,
        Self::Encrypted,
        Self::Zstd,
        Self::Reversed,
        Self::Dictionary,
        Self::Partitions,
    ];

    pub fn has_features(self) -> bool {
        matches!(self, Self::Featured | Self::Encrypted)
    }

    pub fn options(self, disk: &SimFs, seconds: u64) -> Options {
        let mut options = Options::default()
            .file_system(disk.clone())
            .clock(StoppedClock(seconds * 1000))
            .merge_operator(Append)
            .memory_budget(1 << 20)
            .write_buffer_size(16 << 10)
            .block_size(96)
            .large_value_size(48);
        if self.has_features() {
            let counts = KeyspaceOptions::default().merge_operator(Counter);
            options = options.retain_changes(1 << 20).keyspace("counts", counts);
        }
        match self {
            Self::Plain => options.compression(Compression::None),
            Self::Featured => options,
            Self::Encrypted => options.encryption_key(KEY),
            Self::Zstd => zstd(options).block_size(512),
            Self::Reversed => options.compression(Compression::None).comparator(Reversed),
            // Each entry fills a block.
            Self::Dictionary => {
                zstd(options).memory_budget(64 << 20).block_size(64).large_value_size(1 << 10)
            }
            Self::Partitions => options,
        }
    }
}

pub struct Specimen {
    pub kind: Kind,
    pub closed: SimFs,
    /// As it was before the close, with writes in its log.
    pub crashed: SimFs,
    pub changes: Vec<Changeset>,
}

/// The files that have one of `extensions`, each with its number.
pub fn numbered_files(disk: &SimFs, extensions: &[&str]) -> Vec<(PathBuf, u64)> {
    let numbered = |path: PathBuf| {
        let number = path.file_stem()?.to_str()?.parse().ok()?;
        extensions.contains(&path.extension()?.to_str()?).then_some((path, number))
    };
    disk.files().into_iter().filter_map(numbered).collect()
}

pub fn key(number: u8) -> String {
    format!("key{number:02}")
}

async fn write_every_kind(db: &Db, kind: Kind, from: u8) -> Result<()> {
    let other = db.keyspace("other").await?;
    let mut batch = WriteBatch::new();
    for number in (from..24).step_by(12) {
        batch.put(key(number), vec![number; usize::from(number)]);
    }
    batch.put(key(from + 1), [from; 60]).delete(key(from + 2)).merge(key(7), "operand");
    batch.put_with_ttl(key(from + 9), "brief", Duration::from_secs(5));
    batch.put_with_ttl(key(from + 10), [from; 70], Duration::from_secs(500));
    batch.keyspace(&other).put(key(from), "elsewhere");
    db.write_with(batch, Durability::Sync).await?;
    let mut ends = [key(from + 12), key(from + 15)];
    ends.rotate_left(usize::from(kind == Kind::Reversed));
    let [start, end] = ends;
    db.delete_range(start..end).await?;
    if kind.has_features() {
        db.set_ttl(key(from + 1), Some(Duration::from_secs(600))).await?;
    }
    other.delete_range(key(20)..).await
}

async fn fill(db: &Db, kind: Kind) -> Result<()> {
    if matches!(kind, Kind::Dictionary | Kind::Partitions) {
        let mut batch = WriteBatch::new();
        if kind == Kind::Dictionary {
            let value = "each block says this once, so only a dictionary can shorten it";
            (0..74).for_each(|number| _ = batch.put(key(number), value));
        } else {
            // A partition ends where its keys stop sharing a long prefix.
            (0..16).for_each(|number| _ = batch.put("a".repeat(256) + &key(number), ""));
            batch.put(key(7), "value");
        }
        db.write(batch).await?;
        return db.flush().await;
    }
    write_every_kind(db, kind, 0).await?;
    // The snapshot keeps old versions and range tombstones in the tables.
    let _snapshot = db.snapshot();
    write_every_kind(db, kind, 1).await?;
    db.compact_range(..).await?;
    let mut pairs = Vec::from_iter((30..34).map(|number| (key(number), "ingested")));
    if kind == Kind::Reversed {
        pairs.reverse();
    }
    db.ingest(stream::iter(pairs.into_iter().map(Ok::<_, Error>))).await?;
    write_every_kind(db, kind, 2).await?;
    db.flush().await?;
    if kind.has_features() {
        db.keyspace("counts").await?.merge("count", 1i64.to_le_bytes()).await?;
        db.keyspace("old").await?;
        db.rename_keyspace("old", "renamed").await?;
        db.drop_keyspace("renamed").await?;
    }
    write_every_kind(db, kind, 3).await
}

impl Specimen {
    pub fn new(kind: Kind) -> Self {
        block_on(Self::build(kind)).unwrap()
    }

    async fn build(kind: Kind) -> Result<Self> {
        let (disk, mut changes) = (SimFs::new(0), Vec::new());
        let db = Db::open_with(PATH, kind.options(&disk, 100)).await?;
        let mut feed = db.changes_since(&db.position());
        fill(&db, kind).await?;
        while kind.has_features()
            && let Some(changeset) = feed.try_recv().await?
        {
            changes.push(changeset);
        }
        let crashed = disk.fork(0);
        db.close_within(Duration::ZERO).await?;
        Ok(Self { kind, closed: disk, crashed, changes })
    }
}
