//! Merges a memtable or tables into new tables, dropping what no reader can see.
//!
//! Snapshots cut the sequence numbers into stripes. Within a stripe, only a key's newest version is
//! ever read. A delete can go too, once it is in the oldest stripe and nothing lies below it.
//!
//! A range tombstone counts as a delete among the versions of each key that it covers. It is written
//! as a range only where it may hide something below the inputs, so the last level holds none.

use std::iter::Peekable;
use std::sync::Arc;

use ebbdb_io::Work;
use tokio_util::sync::CancellationToken;

use super::filtering::Filtering;
use super::output::CompactionOutput;
use super::plan::Compaction;
use super::rate_limit::RateLimit;
use super::retention::Retention;
use super::tombstones::TombstoneMerger;
use crate::cache::Charge;
use crate::encoding::buffer::Buffer;
use crate::encoding::codec::replace;
use crate::encoding::entry::{Content, LookupKey, ReadPoint, SeqNo, Time};
use crate::encoding::operator::{Operand, Value};
use crate::encoding::order::Direction;
use crate::encoding::span::{KeyBound, Span};
use crate::error::{Cancellable, Error, Result};
use crate::files::{Env, ReadError, ReadTier};
use crate::jobs::{TaskJobs, check_cancelled};
use crate::memtable::Memtable;
use crate::read::lookup::{Base, Lookup};
use crate::read::merging_iter::MergingIter;
use crate::table::{Caching, NewTable};
use crate::version::{LAST_LEVEL, SortedRun, Version};

/// About half a millisecond of work. Paced writers and a deadline wait for one slice.
const SLICE_BYTES_MAX: usize = 512 << 10;
/// What an entry costs in time, beside its bytes.
const ENTRY_EFFORT_BYTES: usize = 72;
/// What a fragment of a range tombstone costs in time.
const FRAGMENT_EFFORT_BYTES: usize = 512;
/// What the lookup for an expiry change costs in time.
const EXPIRY_CHANGE_EFFORT_BYTES: usize = 4 << 10;
/// About how many copies of a key the buffers of the output and of each input hold.
const OUTPUT_KEY_COPIES: usize = 12;
const INPUT_KEY_COPIES: usize = 4;
/// So many operands are worth a read from the levels below, to replace them with their value.
const FOLD_OPERANDS_MIN: usize = 4;
/// Each operand pays for rewriting this much of that value.
const FOLDED_BYTES_PER_OPERAND: usize = 4 << 10;

/// How far the job is with the versions of one key, which come newest first.
#[derive(Default)]
struct KeyState {
    /// The stripe that needs no more versions.
    settled_stripe: Option<usize>,
    /// The newest range tombstone over the key that is older than the versions so far.
    next_tombstone: SeqNo,
    /// A range tombstone that becomes a point delete if an older version is kept.
    pending_delete: Option<SeqNo>,
    /// Whether newer operands rest on the next version, which is then not for a filter to change.
    has_kept_operands: bool,
}

impl KeyState {
    #[inline]
    fn keep(
        &self,
        output: &mut CompactionOutput,
        key: &[u8],
        seq: SeqNo,
        content: Content<'_>,
    ) -> Result<usize> {
        match self.settled_stripe.is_some() {
            false if !self.has_kept_operands => output.keep_newest(key, seq, content),
            is_shadowed => output.keep(key, seq, content, is_shadowed),
        }
    }
}

pub(crate) struct CompactionJob {
    iter: MergingIter,
    /// The input of a flush.
    memtable: Option<Arc<Memtable>>,
    /// Where the job's range ends, if it has one.
    end: Option<KeyBound>,
    is_at_end: bool,
    tombstones: Peekable<TombstoneMerger>,
    /// Where the last fragment that was taken from `tombstones` ends.
    covered_to: Option<KeyBound>,
    output: CompactionOutput,
    key: Buffer,
    /// The longest key so far, and the room that the cache has made for copies of one so long.
    longest_key: (usize, Option<Charge>),
    state: KeyState,
    slice_bytes: usize,
    entries_read: u64,
    entries: u64,
}

impl CompactionJob {
    /// Gives one table at most.
    pub fn of_memtable(
        env: &Arc<Env>,
        memtable: &Arc<Memtable>,
        version: &Arc<Version>,
        retention: Retention,
    ) -> Result<Box<Self>> {
        let order = &env.config.order;
        let iter = MergingIter::new(order, [memtable], [], Caching::Bypass);
        let output = CompactionOutput::new(env, version, retention, None);
        let tombstones = TombstoneMerger::of_memtable(memtable, order);
        let mut job = Self::new(iter, tombstones, None, memtable.entries() as u64, output)?;
        job.memtable = Some(Arc::clone(memtable));
        Ok(job)
    }

    /// Of the part of `compaction` that lies in `range`, if there is one.
    pub(super) fn of_tables(
        env: &Arc<Env>,
        (compaction, range): (&Compaction, Option<&Span>),
        version: &Arc<Version>,
        retention: Retention,
        filtering: Option<Filtering>,
    ) -> Result<Box<Self>> {
        let Compaction { level, inputs, between, overlapped, .. } = compaction;
        let order = &env.config.order;
        let mut runs =
            if *level == 0 { SortedRun::of_level0(inputs) } else { vec![SortedRun::new(inputs)] };
        runs.extend_from_slice(between);
        runs.push(SortedRun::new(overlapped));
        if let Some(range) = range {
            runs.retain(|run| !run.overlapping(range, order).is_empty());
        }
        let iter = MergingIter::new(order, [], &runs, Caching::Bypass);
        let entries = compaction.entries();
        let mut output = CompactionOutput::new(env, version, retention, Some(compaction));
        output.filtering = filtering;
        Self::new(iter, TombstoneMerger::of_runs(&runs, range, order), range, entries, output)
    }

    /// Rewrites the part of a whole tree that lies in `range` as the last level of another database, whose
    /// files `target` makes. `memtable` lies on top of the tables.
    pub fn of_tree(
        (source, version): (&Arc<Env>, &Arc<Version>),
        memtable: Option<&Arc<Memtable>>,
        range: &Span,
        target: &Arc<Env>,
    ) -> Result<Box<Self>> {
        let (order, runs) = (&source.config.order, &version.runs);
        let whole = Compaction {
            output_level: LAST_LEVEL,
            table_bytes: target.config.table_bytes(version.data_bytes),
            evacuated: version.blobs.0.keys().copied().collect(),
            ..Compaction::default()
        };
        let mut output =
            CompactionOutput::new(target, version, Retention::timeless(), Some(&whole));
        output.source = Arc::clone(source);
        let tombstones = TombstoneMerger::of_runs(runs, Some(range), order);
        let tombstones =
            tombstones.and(memtable.map(|memtable| TombstoneMerger::of_memtable(memtable, order)));
        let iter = MergingIter::new(order, memtable, runs, Caching::Bypass);
        let mut job = Self::new(iter, tombstones, Some(range), 0, output)?;
        job.memtable = memtable.cloned();
        Ok(job)
    }

    /// As `finish`, unless `check` fails between two slices.
    pub fn finish_while(
        mut self: Box<Self>,
        check: impl Fn() -> Result<()>,
    ) -> Result<Vec<NewTable>> {
        while !self.has_read_all() {
            check()?;
            self.run_slice()?;
        }
        self.output.finish()
    }

    fn new(
        mut iter: MergingIter,
        tombstones: TombstoneMerger,
        range: Option<&Span>,
        entries: u64,
        output: CompactionOutput,
    ) -> Result<Box<Self>> {
        let start = range.map_or(LookupKey::before(&[]), |range| range.start.lookup_key());
        iter.seek(start, Direction::Forward, ReadTier::Disk)?;
        let mut job = Box::new(Self {
            iter,
            end: range.map(|range| range.end.clone()),
            is_at_end: false,
            memtable: None,
            tombstones: tombstones.peekable(),
            covered_to: None,
            slice_bytes: SLICE_BYTES_MAX.min(output.env.config.write_buffer_bytes / 2),
            output,
            key: Buffer::default(),
            longest_key: (0, None),
            state: KeyState::default(),
            entries_read: 0,
            entries,
        });
        job.check_end();
        Ok(job)
    }

    /// Runs the job that `start` makes to its end, a slice at a time. If it is cancelled or fails, the
    /// files that it has written become obsolete.
    pub(super) async fn drive(
        jobs: &TaskJobs,
        work: Work,
        cancel: &CancellationToken,
        start: impl FnOnce() -> Result<Box<Self>> + Send + 'static,
        rate_limit: Option<&RateLimit>,
        note_progress: impl Fn(f64),
    ) -> Cancellable<Vec<NewTable>> {
        check_cancelled(cancel)?;
        let (mut job, mut paid_bytes) = (jobs.run(work, start).await?, 0);
        while !job.has_read_all() {
            check_cancelled(cancel)?;
            job = jobs.run(work, || job.run_slice().map(|()| job)).await?;
            if let Some(rate_limit) = rate_limit {
                let bytes = job.output.written_bytes().saturating_sub(paid_bytes);
                paid_bytes += bytes;
                rate_limit.pay(bytes).await;
            }
            note_progress(job.progress());
        }
        check_cancelled(cancel)?;
        Ok(jobs.run(work, || job.finish()).await?)
    }

    #[inline]
    fn check_end(&mut self) {
        let order = &self.output.env.config.order;
        let is_in_range = |key| self.end.as_ref().is_none_or(|end| order.is_before(key, end));
        self.is_at_end = !self.iter.key().is_some_and(|(key, _)| is_in_range(key));
    }

    fn has_read_all(&mut self) -> bool {
        self.is_at_end && self.tombstones.peek().is_none()
    }

    /// The part of all the inputs that this job has read.
    fn progress(&self) -> f64 {
        self.entries_read as f64 / self.entries.max(1) as f64
    }

    fn run_slice(&mut self) -> Result<()> {
        let mut effort = 0;
        while effort < self.slice_bytes && !self.has_read_all() {
            let is_due = self.tombstones.peek().is_some_and(|(span, _)| {
                let (key, order) = (self.iter.key(), &self.output.env.config.order);
                self.is_at_end || key.is_none_or(|(key, _)| !order.is_before(key, &span.start))
            });
            effort += match is_due.then(|| self.tombstones.next()).flatten() {
                Some((span, seq)) => {
                    self.covered_to = Some(span.end.clone());
                    self.output.add_tombstone(span, seq).map(|()| FRAGMENT_EFFORT_BYTES)?
                }
                None => self.take_entry()?,
            };
        }
        Ok(())
    }

    /// Keeps or drops the next entry. Returns the effort.
    #[inline]
    fn take_entry(&mut self) -> Result<usize> {
        let Self { iter, output, state, memtable, .. } = self;
        let Some(entry) = iter.entry() else { return Ok(0) };
        let mut effort = entry.key.len() + entry.value.len() + ENTRY_EFFORT_BYTES;
        let newest_tombstone =
            |limit| iter.range_deleted(entry.key, ReadPoint::new(limit, Time::UNREAD));
        let is_new_key = !output.env.config.order.is_same(entry.key, &self.key);
        if is_new_key || output.env.config.order.has_spellings() {
            replace(&mut self.key, entry.key);
        }
        if is_new_key {
            if entry.key.len() > self.longest_key.0 {
                let bytes =
                    entry.key.len() * (OUTPUT_KEY_COPIES + INPUT_KEY_COPIES * iter.sources());
                self.longest_key.1 = None;
                self.longest_key =
                    (entry.key.len() + entry.key.len() / 8, Some(output.env.cache.lend(bytes)));
            }
            output.begin_key(entry.key)?;
            *state = KeyState::default();
            self.covered_to.take_if(|end| !output.env.config.order.is_before(entry.key, end));
            if self.covered_to.is_some() {
                state.next_tombstone = newest_tombstone(SeqNo::MAX);
            }
        }
        let (seq, content) = (entry.tag.seq(), entry.content());
        while state.next_tombstone > seq {
            let stripe = output.retention.stripe(state.next_tombstone);
            if state.settled_stripe.replace(stripe) != Some(stripe) {
                state.pending_delete = Some(state.next_tombstone);
            }
            // The others in this stripe change nothing, and each would cost a search of every input.
            let older_stripe = output.retention.read_points[..stripe].last();
            state.next_tombstone =
                older_stripe.map_or(SeqNo::NONE, |point| newest_tombstone(point.seq.max(seq)));
        }
        let stripe = output.retention.stripe(seq);
        if state.settled_stripe != Some(stripe) {
            if let Some(tombstone) = state.pending_delete.take() {
                output.keep_range_delete(entry.key, tombstone)?;
            }
            if matches!(content, Content::Operand { .. }) {
                return Ok(effort + self.fold_operands(stripe)?);
            }
            let base = output.resolve_expiry_change(entry, memtable.as_ref())?;
            let content = base.as_ref().map_or(content, Base::content);
            effort +=
                base.as_ref().map_or(0, |_| EXPIRY_CHANGE_EFFORT_BYTES + content.inline_bytes());
            effort += state.keep(output, entry.key, seq, content)?;
        }
        state.settled_stripe = Some(stripe);
        self.step().map(|()| effort)
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        self.entries_read += 1;
        self.iter.step(ReadTier::Disk)?;
        self.check_end();
        Ok(())
    }

    /// Reads the current key's operands in one stripe, and writes their value if it can be had, or
    /// else them. Returns the effort.
    fn fold_operands(&mut self, stripe: usize) -> Result<usize> {
        let (mut seqs, mut operands, tombstone) =
            (Vec::new(), Vec::new(), self.state.next_tombstone);
        let base = loop {
            let order = &self.output.env.config.order;
            let entry = self.iter.entry().filter(|entry| order.is_same(entry.key, &self.key));
            let Some(entry) = entry.filter(|entry| entry.tag.seq() > tombstone) else {
                break if tombstone == SeqNo::NONE {
                    self.base_below(&mut operands)?
                } else {
                    Some(Base::Absent)
                };
            };
            if self.output.retention.stripe(entry.tag.seq()) != stripe {
                break None;
            }
            match entry.content() {
                Content::Operand { bytes, written, deadline } => {
                    operands.push(Operand { bytes: bytes.to_vec(), written, deadline })
                }
                Content::SetExpiry { .. } => {
                    break self.output.resolve_expiry_change(entry, self.memtable.as_ref())?;
                }
                content => break Base::of(content),
            }
            seqs.push(entry.tag.seq());
            self.step()?;
        };
        let CompactionOutput { source: env, version, retention, .. } = &self.output;
        let now = retention.read_points[stripe].now;
        let base =
            base.map(|base| base.load(now, &version.blobs, env, ReadTier::Disk)).transpose()?;
        let folded = base
            .map(|base| env.config.operator_at(&self.key).fold(&self.key, base, &operands, now));

        let mut effort =
            operands.iter().map(|operand| operand.bytes.len() + ENTRY_EFFORT_BYTES).sum();
        let is_shadowed = self.state.settled_stripe.is_some();
        match folded {
            Some(Ok(Value { bytes, deadline, .. })) => {
                let content = Content::Value { bytes: &bytes, deadline };
                effort +=
                    bytes.len() + self.state.keep(&mut self.output, &self.key, seqs[0], content)?;
                self.state.settled_stripe = Some(stripe);
            }
            // What the operator refuses is kept as it is, base and all, for reads to report.
            None | Some(Err(Error::Merge { .. })) => {
                self.state.has_kept_operands = true;
                for (seq, Operand { bytes, written, deadline }) in seqs.into_iter().zip(&operands) {
                    let content =
                        Content::Operand { bytes, written: *written, deadline: *deadline };
                    self.output.keep(&self.key, seq, content, is_shadowed || stripe > 0)?;
                }
            }
            Some(Err(error)) => return Err(error),
        }
        Ok(effort)
    }

    /// The base of operands that are the key's oldest versions in the inputs, if it is worth reading.
    /// Adds the operands that lie on it below.
    fn base_below(&self, operands: &mut Vec<Operand>) -> Result<Option<Base>> {
        let CompactionOutput { env, below, .. } = &self.output;
        if below.iter().all(|run| run.find(&self.key, &env.config.order).is_none()) {
            return Ok(Some(Base::Absent));
        }
        if operands.len() < FOLD_OPERANDS_MIN {
            return Ok(None);
        }
        let budget =
            operands.iter().map(|operand| operand.bytes.len() + FOLDED_BYTES_PER_OPERAND).sum();
        let mut lookup = Lookup::new(&self.key, ReadTier::Disk, budget);
        match lookup.base_in_runs(below, ReadPoint::new(SeqNo::MAX, Time::UNREAD), env) {
            Err(ReadError::WouldBlock) => Ok(None),
            base => {
                operands.append(&mut lookup.operands);
                Ok(Some(base?))
            }
        }
    }

    pub fn finish(self: Box<Self>) -> Result<Vec<NewTable>> {
        self.finish_while(|| Ok(()))
    }
}
