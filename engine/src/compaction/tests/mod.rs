//! Runs the text cases in `compaction/testdata`. `REWRITE=1 cargo test -p ebbdb --lib compaction`
//! rewrites their expectations.
//!
//! A case is a command with its input, a line of dashes, and the expected output.
//!
//! | Command | Input | Does |
//! |---|---|---|
//! | `define [buffer=BYTES]` | A table on each line: `L6: entries` | Starts a new tree |
//! | `write` | An entry on each line, without `#seq` | Adds them to the memtable |
//! | `flush` | | Flushes the memtable |
//! | `compact level=N [table-bytes=N]` | | Merges a level into the next that has tables |
//! | `next [read-credit=N] [room=BYTES] [FLAG]` | | Says what the policy would run, and why |
//!
//! The last three take `snapshots=(SEQ,...)` and `now=MILLIS`. The merge operator appends. The flags are
//! `requested`, `over-share`, `outdated`, `manual` and `full`, which makes puts wait for room.
//!
//! | Entry | Is |
//! |---|---|
//! | `a#5=x`, `a#5=x@100` | A put with the sequence number 5, and one that expires at 100 |
//! | `a#5+x`, `a#5:del` | A merge operand, and a delete |
//! | `a-c#5:del` | A range tombstone from `a` to just before `c` |
//! | `k000..k099#5=*500` | An entry for each of 100 keys, with a value of 500 bytes |

mod notation;

use std::path::Path;
use std::sync::Arc;

use datadriven::TestCase;
use ebbdb_io::{Mount, SimFs};

use self::notation::{Item, describe};
use super::garbage::{GarbageAccount, GarbageEstimates};
use super::plan::Planner;
use super::policy::{self, Job, ManualCompaction, MemtableState, TablesState, TreeState};
use super::{CompactionJob, Retention};
use crate::encoding::entry::{ReadPoint, SeqNo, Time};
use crate::encoding::operator::Append;
use crate::encoding::range_tombstones::RangeTombstones;
use crate::encoding::span::Span;
use crate::files::Env;
use crate::files::directory::Directory;
use crate::files::reserve::Room;
use crate::memtable::{ChunkPool, Memtable};
use crate::options::{Compression, Options};
use crate::table::Destination;
use crate::table::{BlobFiles, TableBuilder, TableGarbage};
use crate::version::set::VersionSet;
use crate::version::super_version::SuperVersion;
use crate::version::{Version, VersionEdit};

fn numbers(case: &TestCase, name: &str) -> Vec<u64> {
    case.args.get(name).into_iter().flatten().map(|number| number.parse().unwrap()).collect()
}

fn number(case: &TestCase, name: &str) -> Option<u64> {
    numbers(case, name).pop()
}

fn retention(case: &TestCase) -> Retention {
    let now = Time(number(case, "now").unwrap_or(0));
    let seqs = numbers(case, "snapshots").into_iter().map(SeqNo).chain([SeqNo::MAX]);
    Retention {
        read_points: seqs.map(|seq| ReadPoint::new(seq, now)).collect(),
        oldest_operand: Time::NEVER,
        clock: None,
    }
}

struct Tree {
    versions: Arc<VersionSet>,
    garbage: GarbageAccount,
}

impl Tree {
    fn define(case: &TestCase) -> Self {
        let buffer_bytes = number(case, "buffer").unwrap_or(1 << 20) as usize;
        let options = Options::default().merge_operator(Append).compression(Compression::None);
        let mut config = options.write_buffer_size(buffer_bytes).check().unwrap();
        // Fewer tables keep the cases short.
        config.level0.compaction = 6;
        config.cache_bytes =
            number(case, "cache").map_or(config.cache_bytes, |bytes| bytes as usize);
        let volume = SimFs::new(0).mount();
        let env = Env::new(
            Directory::find_or_create(
                &volume,
                Path::new("/db"),
                crate::files::directory::Access::Shared,
            )
            .unwrap(),
            config,
            Arc::default(),
        );

        let mut edit = VersionEdit::default();
        for line in case.input.lines() {
            let (level, items) = line.strip_prefix('L').unwrap().split_once(':').unwrap();
            let mut builder = TableBuilder::create(&env, Destination::UpperLevel).unwrap();
            let mut tombstones = RangeTombstones::new(env.config.order.clone());
            let mut garbage = TableGarbage::default();
            for item in items.split_whitespace().flat_map(Item::parse) {
                item.add_to_table(&mut builder, &mut tombstones, &mut garbage);
            }
            let new = builder.finish(tombstones, garbage, &BlobFiles::default()).unwrap();
            edit.added.push((level.parse().unwrap(), Arc::new(new.table)));
            edit.blobs.extend(new.blobs);
        }
        let last_seq =
            edit.added.iter().map(|(_, table)| table.properties.max_seq).max().unwrap_or_default();
        let version = Arc::new(Version::default().apply(&edit, last_seq, &env.config.order));
        let chunks = ChunkPool::new(0);
        let current = Arc::new(SuperVersion::new(
            &env,
            Memtable::new(last_seq, &env.config, &chunks),
            version,
        ));
        let versions = VersionSet::new(current, last_seq, chunks);
        Self { garbage: GarbageAccount::new(&versions), versions }
    }

    fn write(&self, case: &TestCase) -> String {
        let (memtable, before) =
            (Arc::clone(&self.versions.current().active), self.versions.visible());
        let mut writer = memtable.writer(before);
        case.input
            .split_whitespace()
            .flat_map(Item::parse)
            .for_each(|item| writer.add(item.op(), &mut |_, _, _| None));
        let (deleted, last_seq) = (std::mem::take(&mut writer.deleted_spans), writer.last_seq);
        drop(writer);
        self.versions.publish(last_seq);
        self.garbage.note_writes(memtable.newer_than(before), &deleted, last_seq);
        format!("memtable: {}\n", notation::describe_memtable(&self.versions.current()))
    }

    fn apply(&self, edit: &VersionEdit, last_seq: SeqNo) -> String {
        let old = Arc::clone(&self.versions.current());
        let version = Arc::new(old.version.apply(edit, last_seq, old.order()));
        assert!(version.has_sorted_runs());
        self.versions.install(None, |current| current.version = version);
        describe(&self.versions.current())
    }

    fn flush(&self, case: &TestCase) -> String {
        let (old, last_seq) = (Arc::clone(&self.versions.current()), self.versions.visible());
        let job = CompactionJob::of_memtable(&old.env, &old.active, &old.version, retention(case))
            .unwrap();
        self.versions.install(None, |current| {
            current.active = self.versions.memory().new_memtable(last_seq)
        });
        self.apply(&VersionEdit::adding(0, job.finish().unwrap()), last_seq)
    }

    fn compact(&self, case: &TestCase) -> String {
        let (old, estimates) = (Arc::clone(&self.versions.current()), GarbageEstimates::default());
        let (level, retention) = (number(case, "level").unwrap() as usize, retention(case));
        let planner = Planner::new(
            &old.version,
            &old.env.config,
            &estimates,
            retention.read_points[0],
            Room::default(),
            0,
        );
        let output_level = old.version.next_filled_level(level);
        let mut compaction = planner.plan((level, output_level), old.version.tables(level));
        compaction.table_bytes = number(case, "table-bytes").unwrap_or(compaction.table_bytes);
        let tables =
            CompactionJob::of_tables(&old.env, (&compaction, None), &old.version, retention, None)
                .unwrap()
                .finish()
                .unwrap();
        let removed = compaction.tables().cloned().collect();
        self.apply(
            &VersionEdit { removed, ..VersionEdit::adding(output_level, tables) },
            old.version.last_seq,
        )
    }

    fn next(&self, case: &TestCase) -> String {
        while self.versions.current().version.all().any(|(_, table)| !table.is_surveyed()) {
            self.garbage.survey();
        }
        let (current, retention) = (self.versions.current(), retention(case));
        let (config, estimates) =
            (&current.env.config, GarbageEstimates::new(&current, &retention.read_points));
        let memtable_bytes = current.active.bytes() as u64;
        let (has, oldest) = (|flag| case.args.contains_key(flag), retention.read_points[0]);
        let bytes = number(case, "room").unwrap_or(u64::MAX);
        let room = Room { bytes, base_bytes: 0, is_short: has("full"), ..Room::default() };
        let mut planner = Planner::new(&current.version, config, &estimates, oldest, room, 0);
        planner.choose_sparse_blobs(policy::is_pressed(&planner));
        let memtable = Some(MemtableState {
            bytes: memtable_bytes,
            bytes_max: config.write_buffer_bytes as u64,
            expired_bytes: current.active.expired_bytes(oldest.now) as u64,
            is_flush_requested: has("requested"),
            is_over_share: has("over-share"),
            may_free_room: has("full") && !current.active.is_empty(),
        });
        let manual = ManualCompaction::new(Span::everything(), &current, oldest.now);
        let (for_readers, read_credit) =
            (policy::for_readers(&planner), number(case, "read-credit").unwrap_or(0));
        let tables = Some(TablesState {
            planner: &planner,
            paid_merge: for_readers.as_ref().filter(|merge| merge.entries() < read_credit),
            memtable_bytes,
            has_outdated_changes: has("outdated"),
            manual: has("manual").then_some(&manual),
        });
        let beside = |level| {
            let running = planner.plan((level, level + 1), current.version.tables(level));
            policy::beside(&planner, &running).map(|(job, reason)| (Job::Compact(job), reason))
        };
        let next = match number(case, "beside") {
            Some(level) => beside(level as usize),
            None => policy::next_job(&TreeState { config, memtable, tables }),
        };
        match next {
            None => "nothing\n".to_owned(),
            Some((Job::Compact(job), reason)) => {
                let verb = if job.is_trivial_move { "move" } else { "compact" };
                let (inputs, overlapped) =
                    (notation::spans(&job.inputs), notation::spans(&job.overlapped));
                let between = job.between.iter().map(|run| notation::spans(&run.tables));
                let inputs = Vec::from_iter([inputs].into_iter().chain(between)).join("] [");
                format!(
                    "{verb} L{} [{inputs}] into L{} [{overlapped}]: {reason:?}\n",
                    job.level, job.output_level
                )
            }
            Some((job, reason)) => format!("{job:?}: {reason:?}\n"),
        }
    }
}

fn run(name: &str) {
    let path = format!("{}/src/compaction/testdata/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let mut tree = None;
    datadriven::walk(&path, |file| {
        file.run(|case| match (&*case.directive, &tree) {
            ("define", _) => describe(&tree.insert(Tree::define(case)).versions.current()),
            ("write", Some(tree)) => tree.write(case),
            ("flush", Some(tree)) => tree.flush(case),
            ("compact", Some(tree)) => tree.compact(case),
            ("next", Some(tree)) => tree.next(case),
            (command, _) => panic!("{command} is unknown, or comes before the first define"),
        })
    });
    assert!(tree.is_some(), "{path} has no case");
}

#[tokio::test]
async fn the_policy_picks_the_next_job() {
    run("policy");
}

#[tokio::test]
async fn a_job_keeps_what_readers_can_see() {
    run("versions");
}

#[tokio::test]
async fn range_tombstones_are_kept_only_where_they_hide_something() {
    run("range_tombstones");
}
