//! The public options. Setters only store; `Options::check` validates them all into a [`Config`].

mod check;
mod compression;
mod config;
mod durability;
mod filter;
mod keyspace;
mod settings;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use ebbdb_io::{FileSystem, Mount, OsFs, Work};
use tokio::runtime::Handle;

pub use self::compression::Compression;
pub(crate) use self::config::{Config, RetentionChoice};
pub use self::durability::{Durability, WriteOptions};
pub use self::filter::{CompactionFilter, Decision, FilterEntry};
pub(crate) use self::filter::{Filter, StoredValue};
pub use self::keyspace::KeyspaceOptions;
pub(crate) use self::keyspace::{Bindings, OperatorNames};
use self::settings::Choice;
pub(crate) use self::settings::Settings;
use self::storage::Stated;
pub(crate) use self::storage::{Layout, Storage};
use crate::cache::MemoryBudget;
use crate::clock::{Clock, ClockChoice};
use crate::encoding::operator::{MergeOperator, Operator};
use crate::encoding::order::{Comparator, Order};
use crate::encryption::UserKeys;
use crate::error::{Error, Result};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Settings for [`Db::open_with`](crate::Db::open_with), which refuses a value that cannot work
/// with [`Error::InvalidOption`]. All but the comparator and the encryption key may change from one
/// open to the next.
///
/// Those that decide how data is kept are stored, and hold for later opens that do not state them: the
/// compression and its level, the sizes of blocks, Bloom filters and large values, the default times to
/// live, and the names of the merge operators. Their defaults are those of a new database.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) file_system: Arc<dyn Mount>,
    runtime: Option<Handle>,
    create_if_missing: bool,
    error_if_exists: bool,
    read_only: bool,
    replica: bool,
    order: Order,
    stated: Stated,
    standby: bool,
    require_merge_operator: bool,
    clock: ClockChoice,
    durability: Durability,
    inline_io: bool,
    pub(crate) inline_jobs: fn(Work) -> bool,
    memory_budget: usize,
    shared_memory_budget: Option<MemoryBudget>,
    retention: RetentionChoice,
    write_buffer_size: Option<usize>,
    filter: Option<Filter>,
    keys: UserKeys,
    pub(crate) is_restoring: bool,
    max_open_files: usize,
    table_size: Option<usize>,
    max_compaction_jobs: Option<usize>,
    compaction_bytes_per_second: Option<u64>,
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
            replica: false,
            order: Order::default(),
            stated: Stated::default(),
            standby: false,
            require_merge_operator: true,
            clock: ClockChoice::default(),
            durability: Durability::default(),
            inline_io: true,
            inline_jobs: |_| false,
            memory_budget: 256 * MIB,
            shared_memory_budget: None,
            retention: RetentionChoice::default(),
            write_buffer_size: None,
            filter: None,
            keys: UserKeys::default(),
            is_restoring: false,
            max_open_files: 1000,
            table_size: None,
            max_compaction_jobs: None,
            compaction_bytes_per_second: None,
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
        Self { order: Order::new(Arc::new(comparator)), ..self }
    }

    /// Opens an existing database without changing a byte of it. Default: `false`.
    ///
    /// It works on a read-only directory, and beside a writer in this or another process. It sees the
    /// database as it was at opening, and the writer deletes no file, until it is
    /// [refreshed](crate::Db::refresh) or closed. Writes fail with [`Error::ReadOnly`].
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Makes a checkpoint or a restored copy a standby: it [applies](crate::Db::apply) its primary's commits,
    /// has their positions, and refuses writes of its own with [`Error::Standby`]. The role is stored, and
    /// only [`Db::promote`](crate::Db::promote) ends it. Until then version 0.1 cannot open the database.
    pub fn standby(self, standby: bool) -> Self {
        Self { standby, ..self }
    }

    /// Says that the database will [apply](crate::Db::apply) another's commits beside its own. Default:
    /// `false`.
    ///
    /// An expired value then stays on disk until the applied commits have passed its deadline, since one
    /// of them may extend it or merge into it. Without this, that begins only at the first `apply`, and
    /// a commit that comes too late for its value is refused.
    pub fn replica(self, replica: bool) -> Self {
        Self { replica, ..self }
    }

    /// What gives `merge` its meaning, in every keyspace that has none of its own. Default: none.
    pub fn merge_operator(mut self, operator: impl MergeOperator) -> Self {
        self.stated.operator = Operator::new(operator);
        self
    }

    /// Whether a database whose operands need an operator that is not given refuses to open for writing.
    /// Default: `true`. With `false`, for tools that cannot have the operator, the operands are kept and
    /// reading their keys fails with [`Error::Merge`]. [`Counter`](crate::Counter) and
    /// [`Append`](crate::Append) are always found by their stored names.
    pub fn require_merge_operator(self, require_merge_operator: bool) -> Self {
        Self { require_merge_operator, ..self }
    }

    /// The time by which keys expire. Default: the wall clock, which `tokio::time::pause` and `advance`
    /// also stop and move.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: ClockChoice(Some(Arc::new(clock))), ..self }
    }

    /// The size in bytes from which a value is kept out of the tree, so that compaction does not
    /// rewrite it. Default: 8 KiB. At least 32; `usize::MAX` keeps every value in the tree.
    pub fn large_value_size(self, bytes: usize) -> Self {
        self.choose(Choice::LargeValueBytes, bytes as u64)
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

    /// The kinds of work that run in the task which needs them, and not on the blocking pool. Default: none.
    ///
    /// That saves two wake-ups of a thread, and blocks the caller or a worker for as long as the disk takes. It
    /// suits callers that have threads of their own, with a [`runtime`](Self::runtime) that serves nothing else.
    pub fn inline_jobs(self, inline_jobs: fn(Work) -> bool) -> Self {
        Self { inline_jobs, ..self }
    }

    /// The ceiling in bytes for memtables, cache, indexes, filters and queued writes together.
    /// Default: 256 MiB. At least 1 MiB.
    ///
    /// A batch that is mostly values of 4 KiB or more without a deadline is held once, and any other twice while
    /// it is inserted. A very large one is flushed before the next write gets in.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: bytes, shared_memory_budget: None, ..self }
    }

    /// Takes memory from a budget that other databases use too, instead of one of its own. Busy
    /// databases get most of it: idle ones are flushed and lose their cached blocks. Each has smaller queues and
    /// buffers, and no row cache.
    pub fn shared_memory_budget(self, budget: &MemoryBudget) -> Self {
        Self { memory_budget: budget.bytes(), shared_memory_budget: Some(budget.clone()), ..self }
    }

    /// Keeps at least the last `bytes` of commits on disk, for
    /// [`Db::changes_since`](crate::Db::changes_since). Off in a new database.
    ///
    /// The setting is stored, so that a tool which opens the database without it loses no change. 0 turns
    /// it off and deletes the history. While it is on, a build that knows only format 1 cannot open the database.
    pub fn retain_changes(mut self, bytes: u64) -> Self {
        self.retention.bytes = Some(bytes);
        self
    }

    /// Lets commits go once they are flushed and older than `age`, even within
    /// [`retain_changes`](Self::retain_changes), which must be given too. Default: no limit.
    ///
    /// No timer runs: writes, `stats` and `health` notice the age.
    pub fn retain_changes_for(mut self, age: Duration) -> Self {
        self.retention.age = Some(age);
        self
    }

    /// The size in bytes at which a memtable is flushed; there are two at most. Default: an eighth
    /// of the budget, up to 256 MiB. From 1 KiB to a third of the budget.
    pub fn write_buffer_size(self, bytes: usize) -> Self {
        Self { write_buffer_size: Some(bytes), ..self }
    }

    /// The size in bytes of a table block before compression. Default: 4 KiB. From 64 to 16 MiB.
    pub fn block_size(self, bytes: usize) -> Self {
        self.choose(Choice::BlockBytes, bytes as u64)
    }

    /// How new blocks are stored. Default: [`Compression::Lz4`].
    pub fn compression(self, compression: Compression) -> Self {
        self.choose(Choice::Compression, compression.code())
    }

    /// How hard [`Compression::Zstd`] works. Default: 3. From 1 to 19. Reads take as long at any level.
    #[cfg(feature = "zstd")]
    pub fn zstd_level(self, zstd_level: i32) -> Self {
        self.choose(Choice::ZstdLevel, zstd_level as u64)
    }

    /// Whether [`Compression::Zstd`] is used above the last level too, which saves a little more disk and
    /// slows writes. Default: `false`.
    #[cfg(feature = "zstd")]
    pub fn zstd_on_all_levels(self, zstd_on_all_levels: bool) -> Self {
        self.choose(Choice::ZstdOnAllLevels, zstd_on_all_levels.into())
    }

    /// Encrypts a new database, or opens an encrypted one. The key must be 32 random bytes, not a
    /// password. A wrong, missing or needless key gives [`Error::EncryptionKey`].
    ///
    /// The options and the database zero their copy once they and all handles are dropped. Pass a
    /// reference to leave no other.
    #[cfg(feature = "encryption")]
    pub fn encryption_key(mut self, key: impl std::borrow::Borrow<[u8; 32]>) -> Self {
        self.keys.current = Some(crate::encryption::Key::new(key.borrow()));
        self
    }

    /// Changes the key: a database that still has this one gets [`encryption_key`](Self::encryption_key)
    /// as it is opened for writing. After a crash in between, open with both again.
    ///
    /// This key opens nothing that is written from then on. Compaction rewrites the rest in time, and
    /// [`Db::finish_key_change`](crate::Db::finish_key_change) does so now.
    #[cfg(feature = "encryption")]
    pub fn previous_encryption_key(mut self, key: impl std::borrow::Borrow<[u8; 32]>) -> Self {
        self.keys.previous = Some(crate::encryption::Key::new(key.borrow()));
        self
    }

    /// What may drop or replace values during compaction, in every keyspace that has no filter of its
    /// own. Default: none. [`compact_range`](crate::Keyspace::compact_range) applies it now.
    ///
    /// In a database with any filter, a snapshot or a transaction holds on to the files and memtables of
    /// its moment, as a scan does.
    pub fn compaction_filter(self, filter: impl CompactionFilter) -> Self {
        Self { filter: Some(Filter(Arc::new(filter))), ..self }
    }

    /// Settings for the keyspace that has this name, now or later. The default keyspace's is empty. A
    /// second call for one name replaces the first.
    pub fn keyspace(mut self, name: &str, options: KeyspaceOptions) -> Self {
        self.stated.keyspaces.insert(name.to_owned(), options);
        self
    }

    /// The size of the Bloom filters. Default: 10, for about 1% false hits. Up to 64; 0 for none.
    /// Tables that lie above others get half as many again.
    pub fn bloom_bits_per_key(self, bits: u32) -> Self {
        self.choose(Choice::BloomBitsPerKey, bits.into())
    }

    /// Adds the first `bytes` of each key to the Bloom filters of new tables. A scan whose keys all share so many, as
    /// a `prefix` scan does, then passes by the tables that have none of them. Default: 0, for none.
    ///
    /// It is for the bytewise order. Version 0.1 reads such tables without their filters.
    pub fn prefix_filter(self, bytes: u8) -> Self {
        self.choose(Choice::FilterPrefixBytes, bytes.into())
    }

    /// The most files to keep open. Default: 1,000. At least 16. All databases of a process
    /// together also stay within half of its limit.
    pub fn max_open_files(self, files: usize) -> Self {
        Self { max_open_files: files, ..self }
    }

    /// How many key ranges compaction may work on at once, each on a thread of the blocking pool.
    /// Default: half of the cores, and all of them while writers are held back, but at most 8. On a
    /// [`SimFs`](crate::SimFs) it is 1. From 1 to 64. A small
    /// [`memory_budget`](Self::memory_budget) or [`max_open_files`](Self::max_open_files) lowers it.
    pub fn max_compaction_jobs(self, jobs: usize) -> Self {
        Self { max_compaction_jobs: Some(jobs), ..self }
    }

    /// The most bytes that compaction writes in a second, to leave the disk to others. Default: no
    /// limit. At least 1 KiB. If it is too low for the load, writers stall. The log and flushes are
    /// not limited, and a close lifts the limit. The runtime must have its timers enabled.
    pub fn compaction_bytes_per_second(self, bytes: u64) -> Self {
        Self { compaction_bytes_per_second: Some(bytes), ..self }
    }

    /// The size in bytes at which compaction starts a new table. Default: half of the write buffer,
    /// and at least 64 KiB; it grows with the database, since each table keeps a little in memory.
    /// From 1 KiB to 1 GiB.
    pub fn table_size(self, bytes: usize) -> Self {
        Self { table_size: Some(bytes), ..self }
    }

    /// The number of level-0 tables that starts a compaction. From 1 to 100,000. Default: 16, and
    /// reads have tables merged sooner. Setting it turns those merges off.
    ///
    /// The three triggers must not descend. Those left unset move to fit the others.
    pub fn level0_compaction_trigger(self, tables: usize) -> Self {
        Self { level0_compaction_trigger: Some(tables), ..self }
    }

    /// The number of level-0 tables from which writes keep pace with compaction. Default: 20. The tables of one
    /// ingest count as one.
    pub fn level0_slowdown_trigger(self, tables: usize) -> Self {
        Self { level0_slowdown_trigger: Some(tables), ..self }
    }

    /// The number of level-0 tables at which writes and ingests wait. Default: 24.
    pub fn level0_stop_trigger(self, tables: usize) -> Self {
        Self { level0_stop_trigger: Some(tables), ..self }
    }

    fn choose(mut self, choice: Choice, value: u64) -> Self {
        self.stated.choices.set(choice, value);
        self
    }

    pub(crate) fn runtime_or_current(&self) -> Result<Handle> {
        self.runtime.clone().or_else(|| Handle::try_current().ok()).ok_or(Error::NoRuntime)
    }
}
