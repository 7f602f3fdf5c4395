//! What a user can set, and the checked values that the engine runs on.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ebbdb_io::{FileSystem, Mount, OsFs};
use tokio::runtime::Handle;

use crate::clock::{Clock, ClockChoice};
use crate::encoding::key::{Comparator, Order};
use crate::encoding::operator::{MergeOperator, Operator};
use crate::error::{Error, Result};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What an acknowledged write survives. After any crash, the state is a prefix of the commit order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// A close. The write is answered first and handed to the operating system right behind.
    Buffered,
    /// The death of the process too, as by `kill -9`.
    #[default]
    Process,
    /// Power loss too. Writes that wait together share one sync.
    Sync,
}

/// How table blocks are stored. A database can hold a mix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    None,
    /// With LZ4, wherever that saves an eighth or more.
    #[default]
    Lz4,
}

/// Settings for one write. A [`Durability`] converts into it.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    pub(crate) durability: Option<Durability>,
}

impl WriteOptions {
    /// Overrides [`Options::durability`].
    #[must_use]
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = Some(durability);
        self
    }
}

impl From<Durability> for WriteOptions {
    fn from(durability: Durability) -> Self {
        Self::default().durability(durability)
    }
}

/// Settings for [`Db::open_with`](crate::Db::open_with), which refuses a value that cannot work
/// with [`Error::InvalidOption`]. All but the comparator may change from one open to the next.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) file_system: Arc<dyn Mount>,
    runtime: Option<Handle>,
    create_if_missing: bool,
    error_if_exists: bool,
    read_only: bool,
    order: Order,
    operator: Operator,
    clock: ClockChoice,
    large_value_size: usize,
    durability: Durability,
    inline_io: bool,
    memory_budget: usize,
    write_buffer_size: Option<usize>,
    block_size: usize,
    compression: Compression,
    bloom_bits_per_key: u32,
    max_open_files: usize,
    table_size: Option<usize>,
    level0_compaction_trigger: Option<usize>,
    level0_slowdown_trigger: Option<usize>,
    level0_stop_trigger: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            file_system: Arc::new(OsFs),
            runtime: None,
            create_if_missing: true,
            error_if_exists: false,
            read_only: false,
            order: Order::default(),
            operator: Operator::default(),
            clock: ClockChoice::default(),
            large_value_size: 8 * KIB,
            durability: Durability::default(),
            inline_io: true,
            memory_budget: 256 * MIB,
            write_buffer_size: None,
            block_size: 4 * KIB,
            compression: Compression::default(),
            bloom_bits_per_key: 10,
            max_open_files: 1000,
            table_size: None,
            level0_compaction_trigger: None,
            level0_slowdown_trigger: None,
            level0_stop_trigger: None,
        }
    }
}

impl Options {
    /// Where the files live. Default: [`OsFs`].
    pub fn file_system(self, file_system: impl FileSystem) -> Self {
        Self { file_system: Arc::new(file_system), ..self }
    }

    /// The runtime for the engine's tasks. Default: the one that opens the database.
    ///
    /// It must be driven for writes and closing to make progress. Handles work from any runtime.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Whether to create the database, and its directory, if there is none. Default: `true`.
    pub fn create_if_missing(self, create_if_missing: bool) -> Self {
        Self { create_if_missing, ..self }
    }

    /// Whether to refuse a database that already exists. Default: `false`.
    pub fn error_if_exists(self, error_if_exists: bool) -> Self {
        Self { error_if_exists, ..self }
    }

    /// A custom order of keys. Default: bytewise, which is faster and allows `prefix` scans.
    pub fn comparator(self, comparator: impl Comparator) -> Self {
        Self { order: Order(Some(Arc::new(comparator))), ..self }
    }

    /// Opens an existing database without changing a byte of it. Default: `false`.
    ///
    /// It works on a read-only directory, and beside a writer in this or another process. It sees the
    /// database as it was at opening, and the writer deletes no file until it has closed. Writes
    /// fail with [`Error::ReadOnly`].
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// What gives `merge` its meaning, in every keyspace. Default: none.
    pub fn merge_operator(self, operator: impl MergeOperator) -> Self {
        Self { operator: Operator(Some(Arc::new(operator))), ..self }
    }

    /// The time by which keys expire. Default: the wall clock at opening, carried on by the runtime's
    /// clock, so that `tokio::time::advance` moves it.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: ClockChoice(Some(Arc::new(clock))), ..self }
    }

    /// The size in bytes from which a value is kept out of the tree, so that compaction does not
    /// rewrite it. Default: 8 KiB. At least 32; `usize::MAX` keeps every value in the tree.
    pub fn large_value_size(self, bytes: usize) -> Self {
        Self { large_value_size: bytes, ..self }
    }

    /// What writes survive unless they say otherwise. Default: [`Durability::Process`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Whether small log appends, and reads that the page cache can answer, run on the runtime's
    /// workers. Default: `true`. With `false` all I/O goes to the blocking pool, which is slower
    /// but suits file systems where any call can hang.
    pub fn inline_io(self, inline_io: bool) -> Self {
        Self { inline_io, ..self }
    }

    /// The ceiling in bytes for memtables, cache, indexes, filters and queued writes together.
    /// Default: 256 MiB. At least 1 MiB.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: bytes, ..self }
    }

    /// The size in bytes at which a memtable is flushed; there are two at most. Default: an eighth
    /// of the budget, up to 256 MiB. From 1 KiB to a third of the budget.
    pub fn write_buffer_size(self, bytes: usize) -> Self {
        Self { write_buffer_size: Some(bytes), ..self }
    }

    /// The size in bytes of a table block before compression. Default: 4 KiB. From 64 to 16 MiB.
    pub fn block_size(self, bytes: usize) -> Self {
        Self { block_size: bytes, ..self }
    }

    /// How new blocks are stored. Default: [`Compression::Lz4`].
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// The size of the Bloom filters. Default: 10, for about 1% false hits. Up to 64; 0 for none.
    pub fn bloom_bits_per_key(self, bits: u32) -> Self {
        Self { bloom_bits_per_key: bits, ..self }
    }

    /// The most files to keep open. Default: 1,000. At least 16. The database also stays under
    /// half of the process's limit.
    pub fn max_open_files(self, files: usize) -> Self {
        Self { max_open_files: files, ..self }
    }

    /// The size in bytes at which compaction starts a new table. Default: half of the write buffer,
    /// and at least 64 KiB; it grows with the database, since each table keeps a little in memory.
    /// From 1 KiB to 1 GiB.
    pub fn table_size(self, bytes: usize) -> Self {
        Self { table_size: Some(bytes), ..self }
    }

    /// The number of level-0 tables that starts a compaction. From 1 to 100,000. Default: 6, or
    /// fewer once the database has been read for a while and not written.
    ///
    /// The three triggers must not descend. Those left unset move to fit the others.
    pub fn level0_compaction_trigger(self, tables: usize) -> Self {
        Self { level0_compaction_trigger: Some(tables), ..self }
    }

    /// The number of level-0 tables from which writes keep pace with compaction. Default: 12.
    pub fn level0_slowdown_trigger(self, tables: usize) -> Self {
        Self { level0_slowdown_trigger: Some(tables), ..self }
    }

    /// The number of level-0 tables at which writes wait. Default: 24.
    pub fn level0_stop_trigger(self, tables: usize) -> Self {
        Self { level0_stop_trigger: Some(tables), ..self }
    }

    pub(crate) fn runtime_or_current(&self) -> Result<Handle> {
        self.runtime.clone().or_else(|| Handle::try_current().ok()).ok_or(Error::NoRuntime)
    }

    pub(crate) fn check(&self) -> Result<Config> {
        let budget = within("memory_budget", self.memory_budget, MIB..=usize::MAX)?;
        let write_buffer = self.write_buffer_size.unwrap_or((budget / 8).min(256 * MIB));
        let write_buffer = within("write_buffer_size", write_buffer, KIB..=budget / 3)?;
        let table_size = self.table_size.unwrap_or((write_buffer / 2).clamp(64 * KIB, 1024 * MIB));
        let queue_bytes = (budget / 64).min(4 * MIB);
        // For the buffers of flush and compaction, and for what the allocator keeps.
        let working_bytes = budget / 32;
        let cache_bytes = budget - 2 * write_buffer - queue_bytes - working_bytes;
        if let Some(comparator) = &self.order.0 {
            check_name("comparator", comparator.name())?;
            if comparator.name() == Order::BYTEWISE_NAME {
                return Err(invalid("comparator", "its name is that of the built-in order"));
            }
        }
        if let Some(operator) = &self.operator.0 {
            check_name("merge_operator", operator.name())?;
        }
        if self.error_if_exists && self.read_only {
            return Err(invalid("error_if_exists", "no open can succeed with read_only on"));
        }
        if self.error_if_exists && !self.create_if_missing {
            return Err(invalid(
                "error_if_exists",
                "no open can succeed with create_if_missing off",
            ));
        }
        Ok(Config {
            create_if_missing: self.create_if_missing && !self.read_only,
            read_only: self.read_only,
            operator: self.operator.clone(),
            clock: self.clock.clone(),
            large_value_bytes: within("large_value_size", self.large_value_size, 32..=usize::MAX)?,
            error_if_exists: self.error_if_exists,
            order: self.order.clone(),
            durability: self.durability,
            inline_io: self.inline_io,
            write_buffer_bytes: write_buffer,
            queue_bytes,
            cache_bytes,
            block_bytes: within("block_size", self.block_size, 64..=16 * MIB)?,
            compression: self.compression,
            bloom_bits_per_key: within(
                "bloom_bits_per_key",
                self.bloom_bits_per_key as usize,
                0..=64,
            )?,
            open_files_max: within("max_open_files", self.max_open_files, 16..=usize::MAX)?,
            table_bytes: within("table_size", table_size, KIB..=1024 * MIB)? as u64,
            tables_wanted: self
                .table_size
                .is_none()
                .then(|| (cache_bytes as u64 >> 15).clamp(8, 512)),
            level0: self.level0_triggers()?,
        })
    }

    fn level0_triggers(&self) -> Result<Level0Triggers> {
        let mut least = 1;
        for (name, tables) in [
            ("level0_compaction_trigger", self.level0_compaction_trigger),
            ("level0_slowdown_trigger", self.level0_slowdown_trigger),
            ("level0_stop_trigger", self.level0_stop_trigger),
        ] {
            let Some(tables) = tables else { continue };
            if within(name, tables, 1..=100_000)? < least {
                let rule =
                    "level0_compaction_trigger <= level0_slowdown_trigger <= level0_stop_trigger";
                return Err(invalid(
                    name,
                    format!("{tables} is below {least}, but {rule} must hold"),
                ));
            }
            least = tables;
        }
        let stop = self.level0_stop_trigger;
        let most = self.level0_slowdown_trigger.or(stop).unwrap_or(usize::MAX);
        let compaction = self.level0_compaction_trigger.unwrap_or(most.min(6));
        let slowdown = self.level0_slowdown_trigger.unwrap_or((2 * compaction).max(8).min(most));
        Ok(Level0Triggers {
            compaction,
            slowdown,
            stop: stop.unwrap_or((2 * slowdown).max(16)),
            follows_reads: self.level0_compaction_trigger.is_none(),
        })
    }
}

fn invalid(name: &'static str, reason: impl Into<String>) -> Error {
    Error::InvalidOption { name, reason: reason.into() }
}

fn within(name: &'static str, value: usize, range: RangeInclusive<usize>) -> Result<usize> {
    let (least, most) = range.into_inner();
    match value {
        _ if value < least => {
            Err(invalid(name, format!("{value} is below the minimum of {least}")))
        }
        _ if value > most => Err(invalid(name, format!("{value} is above the maximum of {most}"))),
        _ => Ok(value),
    }
}

fn check_name(option: &'static str, name: &str) -> Result<()> {
    match name.len() {
        1..=255 => Ok(()),
        len => Err(invalid(option, format!("its name has {len} bytes, but must have 1 to 255"))),
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Level0Triggers {
    pub compaction: usize,
    pub slowdown: usize,
    pub stop: usize,
    /// Whether reads alone can start a compaction.
    pub follows_reads: bool,
}

/// Checked options, with everything derived.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub create_if_missing: bool,
    pub error_if_exists: bool,
    pub read_only: bool,
    pub order: Order,
    pub operator: Operator,
    pub clock: ClockChoice,
    pub large_value_bytes: usize,
    pub durability: Durability,
    pub inline_io: bool,
    pub write_buffer_bytes: usize,
    pub queue_bytes: usize,
    pub cache_bytes: usize,
    pub block_bytes: usize,
    pub compression: Compression,
    pub bloom_bits_per_key: usize,
    pub open_files_max: usize,
    table_bytes: u64,
    /// If the table size is not set, it grows to keep a database at about this many full tables.
    tables_wanted: Option<u64>,
    pub level0: Level0Triggers,
}

impl Config {
    /// The size of a full table in a tree of `tree_bytes`.
    pub fn table_bytes(&self, tree_bytes: u64) -> u64 {
        self.tables_wanted
            .map_or(0, |tables| (tree_bytes / tables).min(1 << 30))
            .max(self.table_bytes)
    }
}
