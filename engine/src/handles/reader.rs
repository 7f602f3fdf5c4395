//! The reads that every handle offers.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::Engine;
use super::driver::Driver;
use crate::encoding::entry::SeqNo;
use crate::encoding::key::{KeyspaceId, UserBounds, with_key};
use crate::error::{Error, Result};
use crate::read::scan::Scan;
use crate::store::Stop;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub engine: &'a Arc<Engine>,
    pub keyspace: KeyspaceId,
    /// `None` reads the latest state.
    pub snapshot: Option<SeqNo>,
}

impl Reader<'_> {
    #[inline]
    pub async fn get(self, key: &[u8]) -> Result<Option<Bytes>> {
        // A loop of cache hits never waits, and must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let (view, seq) = {
            let (view, seq) = self.engine.read_point(self.snapshot)?;
            let access = self.engine.store.inline_access();
            match with_key(self.keyspace, key, |key| {
                view.get(key, seq, access, Bytes::copy_from_slice)
            }) {
                Ok(value) => return Ok(value),
                Err(Stop::Failed(error)) => return Err(self.engine.read_error(*error)),
                Err(Stop::WouldBlock) => (Arc::clone(&view), seq),
            }
        };
        let key = self.keyspace.key(key);
        Box::pin(
            self.engine
                .read_from_disk(move |access| view.get(&key, seq, access, Bytes::copy_from_slice)),
        )
        .await
    }

    pub fn range(self, bounds: UserBounds<'_>) -> Driver {
        let point = self.engine.read_point(self.snapshot);
        let scan =
            point.map(|(view, seq)| Scan::new(Arc::clone(&view), seq, self.keyspace.span(bounds)));
        Driver::new(self.engine, self.keyspace, scan)
    }

    pub fn prefix(self, prefix: &[u8]) -> Driver {
        if !self.engine.config().order.is_bytewise() {
            let reason = "prefix scans need the bytewise order, and this database has a custom comparator; use range";
            return Driver::new(self.engine, self.keyspace, Err(Error::invalid(reason)));
        }
        let end = prefix
            .iter()
            .rposition(|byte| *byte < 0xFF)
            .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        self.range((
            Bound::Included(prefix),
            end.as_deref().map_or(Bound::Unbounded, Bound::Excluded),
        ))
    }
}
