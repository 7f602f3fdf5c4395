//! Goes through records as bytes: in the order of their keys, or of an index.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, ready};

use ebbdb::{Bytes, Keyspace, Snapshot, Transaction};
use parking_lot::Mutex;

use crate::catalog::State;
use crate::error::Result;
use crate::layout::{self, Bounds};
use crate::records::Records;
use crate::upkeep;

/// How many bytes of entries one search of the records may find, in place of an index.
const SEARCH_BYTES_MAX: usize = 8 << 20;
/// What an entry takes in memory beside its bytes.
const ENTRY_BYTES: usize = 100;

/// What a view reads.
#[derive(Clone)]
pub(crate) enum Source {
    Latest(Keyspace),
    Snapshot(Snapshot),
    Transaction(Transaction),
}

/// Makes a call that all three have.
macro_rules! read {
    ($source:expr, $($call:tt)+) => {
        match $source {
            Source::Latest(source) => source.$($call)+,
            Source::Snapshot(source) => source.$($call)+,
            Source::Transaction(source) => source.$($call)+,
        }
    };
}

pub(crate) use read;

pub(crate) struct Row {
    /// The key of the entry that has led here, which the record need not call for any more.
    pub entry: Option<Bytes>,
    pub key: Bytes,
    pub value: Bytes,
}

/// What a scan goes through.
#[derive(Clone)]
pub(crate) struct Course {
    pub records: Arc<Records>,
    /// With an index it is of one moment.
    pub source: Source,
    pub index: Option<usize>,
    pub bounds: Bounds,
    pub is_reversed: bool,
}

type Pending<T> = Mutex<Option<Pin<Box<dyn Future<Output = T> + Send>>>>;

/// The mutexes only make it `Sync`.
pub(crate) struct Scan {
    pub course: Course,
    /// The key of the last record or entry that it has given.
    pub last: Option<Bytes>,
    has_settled: bool,
    settling: Pending<Result<()>>,
    way: Way,
}

enum Way {
    Records(ebbdb::Iter),
    Keys(ebbdb::Keys),
    /// The future owns the walk while it takes a step, so dropping a caller's future loses nothing.
    Index(Option<Box<Walk>>, Pending<Result<(Box<Walk>, Option<Row>)>>),
}

impl Course {
    fn range(&self) -> ebbdb::Iter {
        let scan = read!(&self.source, range(self.bounds.clone()));
        if self.is_reversed { scan.rev() } else { scan }
    }

    fn start(&self) -> Way {
        let Some(index) = self.index else { return Way::Records(self.range()) };
        let walk = Walk { course: self.clone(), index, entries: Entries::Unchecked(self.range()) };
        Way::Index(Some(walk.into()), Mutex::default())
    }

    /// Leaves out `position` and all before it. It never widens the bounds.
    fn pass(&mut self, position: &[u8]) {
        let is_within = layout::contains(&self.bounds, position);
        let (start, end) = &mut self.bounds;
        let is_before_start = match &*start {
            Included(start) => position < &start[..],
            Excluded(start) => position <= &start[..],
            _ => false,
        };
        match self.is_reversed {
            false if !is_before_start => *start = Excluded(position.to_vec()),
            true if is_within || is_before_start => *end = Excluded(position.to_vec()),
            _ => {}
        }
    }
}

impl Scan {
    pub fn new(course: Course) -> Self {
        Self {
            way: course.start(),
            course,
            last: None,
            has_settled: false,
            settling: Mutex::default(),
        }
    }

    /// The course of what it has not given yet.
    fn rest(&self) -> Course {
        let mut course = self.course.clone();
        self.last.iter().for_each(|last| course.pass(last));
        course
    }

    pub fn rev(self) -> Self {
        let course = Course { is_reversed: !self.course.is_reversed, ..self.rest() };
        let way = match self.way {
            Way::Records(scan) => Way::Records(scan.rev()),
            Way::Keys(scan) => Way::Keys(scan.rev()),
            Way::Index(..) => course.start(),
        };
        Self { course, last: None, way, ..self }
    }

    pub fn after(self, position: &[u8]) -> Self {
        let mut course = self.rest();
        course.pass(position);
        Self { last: Some(Bytes::copy_from_slice(position)), ..Self::new(course) }
    }

    /// Its rows then have no value, unless an entry must be checked against that.
    pub fn without_values(self) -> Self {
        match self.way {
            Way::Records(scan) => Self { way: Way::Keys(scan.keys()), ..self },
            _ => self,
        }
    }

    pub fn poll_row(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Row>>> {
        if !self.has_settled {
            let (records, settling) = (Arc::clone(&self.course.records), self.settling.get_mut());
            let future =
                settling.get_or_insert_with(|| Box::pin(async move { records.settle().await }));
            let settled = ready!(future.as_mut().poll(cx));
            *settling = None;
            settled?;
            self.has_settled = true;
        }
        let own = |(key, value)| Row { entry: None, key, value };
        let row = match &mut self.way {
            Way::Records(scan) => ready!(pin!(scan.try_next()).poll(cx))?.map(own),
            Way::Keys(scan) => {
                ready!(pin!(scan.try_next()).poll(cx))?.map(|key| own((key, Bytes::new())))
            }
            Way::Index(idle, stepping) => {
                let stepping = stepping.get_mut();
                let step = stepping
                    .get_or_insert_with(|| Box::pin(idle.take().expect("it is idle").step()));
                let stepped = ready!(step.as_mut().poll(cx));
                *stepping = None;
                match stepped {
                    Ok((walk, row)) => {
                        *idle = Some(walk);
                        row
                    }
                    Err(error) => {
                        self.way = self.rest().start();
                        return Poll::Ready(Err(error));
                    }
                }
            }
        };
        if let Some(row) = &row {
            self.last = Some(row.entry.as_ref().unwrap_or(&row.key).clone());
        }
        Poll::Ready(Ok(row))
    }
}

struct Walk {
    course: Course,
    index: usize,
    entries: Entries,
}

enum Entries {
    /// The index's listing has yet to be read.
    Unchecked(ebbdb::Iter),
    Stored(ebbdb::Iter),
    /// What a search of the records has found, and whether another may find more.
    Found(VecDeque<(Bytes, Bytes)>, bool),
}

impl Walk {
    async fn step(mut self: Box<Self>) -> Result<(Box<Self>, Option<Row>)> {
        if let Entries::Unchecked(_) = self.entries {
            self.check().await?;
        }
        while let Some((entry, key)) = self.next_entry().await? {
            if let Some(value) = read!(&self.course.source, get(&key).await)? {
                return Ok((self, Some(Row { entry: Some(entry), key, value })));
            }
        }
        Ok((self, None))
    }

    async fn check(&mut self) -> Result<()> {
        let Course { records, source, .. } = &self.course;
        let index = &records.indexes()[self.index];
        let stored = read!(source, get(&index.listing_key).await)?;
        let state = || index.state(&records.keyspace, stored.as_deref());
        let followed = records.keyspace.followed_commits();
        if index.checked_at.load(SeqCst) != followed && state() == State::Complete {
            index.is_doubted.fetch_or(!self.has_ends().await?, SeqCst);
            index.checked_at.store(followed, SeqCst);
        }
        let unchecked = std::mem::replace(&mut self.entries, Entries::Found(VecDeque::new(), true));
        match (state(), unchecked) {
            (State::Complete, Entries::Unchecked(scan)) => self.entries = Entries::Stored(scan),
            _ => upkeep::rebuild_in_background(records),
        }
        Ok(())
    }

    /// Whether the first record and the last have their entries. A primary may have got another function
    /// under the same version since the open took its sample.
    fn has_ends(&self) -> impl Future<Output = Result<bool>> + Send + use<> {
        let (Course { records, source, .. }, index) = (self.course.clone(), self.index);
        async move {
            let all = || read!(&source, range(layout::all_under(&[])));
            for mut scan in [all(), all().rev()] {
                let Some((key, value)) = scan.try_next().await? else { break };
                for (entry, of) in records.entries(&key, &value).unwrap_or_default() {
                    if of == index && read!(&source, get(entry).await)?.as_ref() != Some(&key) {
                        return Ok(false);
                    }
                }
            }
            Ok(true)
        }
    }

    async fn next_entry(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        if matches!(&self.entries, Entries::Found(found, true) if found.is_empty()) {
            self.entries = self.search().await?;
        }
        match &mut self.entries {
            Entries::Unchecked(scan) | Entries::Stored(scan) => Ok(scan.try_next().await?),
            Entries::Found(found, _) => Ok(found.pop_front()),
        }
    }

    /// The next entries that the index would have. A stale unique one may have several records for one key.
    async fn search(&mut self) -> Result<Entries> {
        let Course { records, source, bounds, is_reversed, .. } = &self.course;
        let mut all = read!(source, range(layout::all_under(&[]))).fill_cache(false);
        let (mut found, mut bytes, mut rest) =
            (BTreeMap::<_, Vec<Bytes>>::new(), 0, bounds.clone());
        let size = |entry: &[u8], key: &Bytes| entry.len() + key.len() + ENTRY_BYTES;
        while let Some((key, value)) = all.try_next().await? {
            for (entry, _) in records.entries(&key, &value)? {
                if layout::contains(&rest, &entry) {
                    bytes += size(&entry, &key);
                    found.entry(entry).or_default().push(key.clone());
                }
            }
            while bytes > SEARCH_BYTES_MAX && found.len() > 1 {
                let furthest = if *is_reversed { found.pop_first() } else { found.pop_last() };
                let (entry, keys) = furthest.expect("there are two");
                bytes -= keys.iter().map(|key| size(&entry, key)).sum::<usize>();
                *(if *is_reversed { &mut rest.0 } else { &mut rest.1 }) = Excluded(entry);
            }
        }
        let has_more = rest != *bounds;
        let pairs = found.into_iter().flat_map(|(entry, keys)| {
            let entry = Bytes::from(entry);
            keys.into_iter().map(move |key| (entry.clone(), key))
        });
        let found: VecDeque<_> = if *is_reversed { pairs.rev().collect() } else { pairs.collect() };
        found.back().inspect(|(last, _)| self.course.pass(last));
        Ok(Entries::Found(found, has_more))
    }
}
