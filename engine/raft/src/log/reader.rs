//! Reads entries from the database and from the tail.

use std::fmt::{self, Debug};
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use ebbdb::Keyspace;
use futures_util::{Stream, stream};
use openraft::entry::RaftEntry;
use openraft::type_config::alias::VoteOf;
use openraft::{RaftLogReader, RaftTypeConfig};

use super::keys;
use super::tail::Tail;
use crate::codec::{damaged, decode, decode_if_any};

/// About how much one request to a follower carries.
const LIMITED_READ_BYTES: usize = 1 << 20;

/// Reads a [`LogStore`](crate::LogStore). Each read sees one moment, and dropping it has no effect.
#[derive(Clone)]
pub struct LogReader<C: RaftTypeConfig> {
    pub(super) keyspace: Keyspace,
    pub(super) tail: Arc<Tail>,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    pub(super) fn new(keyspace: Keyspace) -> Self {
        Self { keyspace, tail: Arc::default(), types: PhantomData }
    }

    /// The entries at this moment, read as they are asked for.
    fn scan(&self, indexes: Range<u64>) -> Scan<C> {
        let scan =
            |rest: Range<u64>| (!rest.is_empty()).then(|| self.keyspace.range(keys::entries(rest)));
        let (stored, recent) = self.tail.read(indexes, scan);
        let keyspace = self.keyspace.clone();
        Scan {
            keyspace,
            stored,
            recent: recent.into_iter(),
            last: None,
            bytes: 0,
            types: PhantomData,
        }
    }

    /// Stops after the entry that reaches `bytes_max`.
    async fn read(&self, indexes: Range<u64>, bytes_max: usize) -> io::Result<Vec<C::Entry>> {
        let (mut scan, mut entries) = (self.scan(indexes), Vec::new());
        while scan.bytes < bytes_max
            && let Some(entry) = scan.next().await?
        {
            entries.push(entry);
        }
        Ok(entries)
    }
}

struct Scan<C> {
    keyspace: Keyspace,
    stored: Option<ebbdb::Iter>,
    recent: vec::IntoIter<Bytes>,
    /// The index of the last entry given, and the bytes of all.
    last: Option<u64>,
    bytes: usize,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> Scan<C> {
    async fn next(&mut self) -> io::Result<Option<C::Entry>> {
        let pair = match &mut self.stored {
            Some(scan) => scan.try_next().await?,
            None => None,
        };
        let Some(encoded) = pair.map(|(_, value)| value).or_else(|| self.recent.next()) else {
            return Ok(None);
        };
        let entry: C::Entry = decode("a log entry", &encoded)?;
        if let Some(last) = self.last.replace(entry.index())
            && last.checked_add(1) != Some(entry.index())
        {
            return Err(damaged(format!(
                "{:?} lacks the entries between {last} and {}",
                self.keyspace.name(),
                entry.index()
            )));
        }
        self.bytes += encoded.len();
        Ok(Some(entry))
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(&range), usize::MAX).await
    }

    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<C::Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::try_unfold(self.scan(half_open(&range)), |mut scan| async move {
            Ok(scan.next().await?.map(|entry| (entry, scan)))
        })
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.read(start..end, LIMITED_READ_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        decode_if_any("the vote", self.keyspace.get(keys::VOTE).await?)
    }
}

impl<C: RaftTypeConfig> Debug for LogReader<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogReader").field(&self.keyspace.name()).finish()
    }
}
