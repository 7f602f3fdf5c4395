//! Reads entries from the database and from the tail.

use std::fmt::{self, Debug};
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use ebbdb::Keyspace;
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

    /// Stops after the entry that reaches `bytes_max`.
    async fn read(&self, indexes: Range<u64>, bytes_max: usize) -> io::Result<Vec<C::Entry>> {
        let scan =
            |rest: Range<u64>| (!rest.is_empty()).then(|| self.keyspace.range(keys::entries(rest)));
        let (mut stored, recent) = self.tail.read(indexes, scan);
        let (mut recent, mut entries, mut bytes) = (recent.into_iter(), Vec::<C::Entry>::new(), 0);
        while bytes < bytes_max {
            let pair = match &mut stored {
                Some(scan) => scan.try_next().await?,
                None => None,
            };
            let Some(encoded) = pair.map(|(_, value)| value).or_else(|| recent.next()) else {
                break;
            };
            let entry: C::Entry = decode("a log entry", &encoded)?;
            if let Some(last) = entries.last()
                && last.index().checked_add(1) != Some(entry.index())
            {
                return Err(damaged(format!(
                    "{:?} lacks the entries between {} and {}",
                    self.keyspace.name(),
                    last.index(),
                    entry.index()
                )));
            }
            bytes += encoded.len();
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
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
        self.read(start..end, usize::MAX).await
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
