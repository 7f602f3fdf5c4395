//! Where the change feed finds each commit: in a segment of the history, or in a WAL that is still live.
//!
//! Invariant: a commit is here before it is visible, and a file leaves before it is deleted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::history::{History, HistoryPoint, Segment};
use super::lineage::Lineage;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, Result};
use crate::files::names::FileName;
use crate::sync::Notify;
use crate::wal::WalPart;

/// Beyond this many, every other bookmark is forgotten.
const BOOKMARKS_MAX: usize = 1024;
const PAGE_ENDS_MAX: usize = 32;

/// The offset of a record in a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bookmark {
    pub file: FileName,
    pub offset: u64,
}

#[derive(Debug, Default)]
struct State {
    lineage: Arc<Lineage>,
    history: Option<Arc<History>>,
    /// Oldest first. They hold only commits that have succeeded.
    live: Vec<WalPart>,
}

#[derive(Debug, Default)]
pub(crate) struct ChangeLog {
    state: Mutex<State>,
    durable: AtomicU64,
    /// By the sequence number before the record. They spare a new feed reading a log from its start.
    bookmarks: Mutex<BTreeMap<SeqNo, Bookmark>>,
    /// Where the last pages ended, for a reader that begins a new feed where its last one stopped.
    page_ends: Mutex<VecDeque<(SeqNo, Bookmark)>>,
    /// Notifies its waiters when more commits are visible.
    pub grown: Notify,
}

impl ChangeLog {
    pub fn history(&self) -> Option<Arc<History>> {
        self.state.lock().history.clone()
    }

    pub fn lineage(&self) -> Arc<Lineage> {
        Arc::clone(&self.state.lock().lineage)
    }

    pub fn retained_history(&self) -> Result<Arc<History>> {
        self.history().ok_or_else(not_retained)
    }

    /// Replaces all, as a read-only open does when it has looked at the files.
    pub fn replace(
        &self,
        lineage: Arc<Lineage>,
        history: Option<Arc<History>>,
        live: Vec<WalPart>,
    ) {
        *self.state.lock() = State { lineage, history, live };
    }

    /// Takes the history of a manifest whose tables end at `last_seq`.
    pub fn set_history(&self, history: Arc<History>, last_seq: SeqNo) {
        let mut state = self.state.lock();
        state.history = Some(history);
        state.live.retain(|part| part.last_seq > last_seq);
    }

    #[inline]
    pub fn note_append(&self, part: WalPart) {
        let live = &mut self.state.lock().live;
        live.pop_if(|last| last.file == part.file);
        live.push(part);
    }

    pub fn live(&self) -> Vec<WalPart> {
        self.state.lock().live.clone()
    }

    pub fn bytes(&self) -> u64 {
        let State { history, live, .. } = &*self.state.lock();
        history
            .as_ref()
            .map_or(0, |history| history.bytes + live.iter().map(|part| part.len).sum::<u64>())
    }

    /// The last commit that is known to survive a power loss.
    pub fn durable(&self) -> SeqNo {
        SeqNo(self.durable.load(SeqCst))
    }

    pub fn note_durable(&self, seq: SeqNo) {
        self.durable.fetch_max(seq.0, SeqCst);
    }

    pub fn point(&self, seq: SeqNo) -> HistoryPoint {
        match &*self.state.lock() {
            State { history: Some(history), .. } => history.point(seq),
            State { lineage, .. } => {
                HistoryPoint { seq, history: 0, epoch: lineage.run_of(seq).id }
            }
        }
    }

    /// The history, and the segment that holds the commit after `point`, if there is one. `visible` must
    /// have been read before this call.
    pub fn locate(
        &self,
        point: HistoryPoint,
        visible: SeqNo,
    ) -> Result<(Arc<History>, Option<Segment>)> {
        let State { history, live, .. } = &*self.state.lock();
        let history = history.as_ref().ok_or_else(not_retained)?;
        history.check_known(point, visible)?;
        if point.seq < history.start {
            let reason = format!(
                "it is after commit {}, but the changes up to commit {} are no longer retained",
                point.seq.0, history.start.0
            );
            return Err(Error::PositionTooOld { reason });
        }
        let passed = history.segments.partition_point(|segment| segment.last_seq <= point.seq);
        let in_live = || {
            live.iter()
                .find(|part| part.last_seq > point.seq)
                .map(|part| Segment::of_log(*part, Time::NEVER))
        };
        Ok((Arc::clone(history), history.segments.get(passed).cloned().or_else(in_live)))
    }

    /// The last bookmark at or before the commit after `seq`.
    pub fn bookmark(&self, seq: SeqNo) -> Option<Bookmark> {
        let lasting =
            self.bookmarks.lock().range(..=seq).next_back().map(|(at, mark)| (*at, *mark));
        let page_ends = self.page_ends.lock();
        let recent = page_ends.iter().copied().filter(|(at, _)| *at <= seq);
        recent.chain(lasting).max_by_key(|(at, _)| *at).map(|(_, bookmark)| bookmark)
    }

    pub fn note_page_end(&self, before: SeqNo, bookmark: Bookmark) {
        let mut page_ends = self.page_ends.lock();
        page_ends.truncate(PAGE_ENDS_MAX - 1);
        page_ends.push_front((before, bookmark));
    }

    pub fn add_bookmark(&self, before: SeqNo, bookmark: Bookmark) {
        let mut bookmarks = self.bookmarks.lock();
        if bookmarks.len() >= BOOKMARKS_MAX {
            let mut index = 0..;
            bookmarks.retain(|_, _| index.next().is_some_and(|index| index % 2 == 1));
        }
        bookmarks.insert(before, bookmark);
    }
}

fn not_retained() -> Error {
    Error::invalid("the database retains no changes; open it with Options::retain_changes")
}
