//! Counts of what the runs exercised, so that a path which is never reached shows.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! events {
    ($($event:ident $label:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Event { $($event,)* }

        impl From<Event> for usize {
            fn from(event: Event) -> Self {
                event as Self
            }
        }

        pub(crate) const LABELS: &[&str] = &[$($label,)*];
    };
}
pub(crate) use events;

events! {
    FileOperation "file operations",
    Session "sessions",
    Write "writes acknowledged",
    DenseBatch "batches too dense for a memtable",
    InlineAppend "appends in line while jobs on the log were held",
    Get "gets",
    ScanStep "scan steps",
    CursorMove "cursor moves",
    Snapshot "snapshots",
    Flush "flushes",
    Compaction "compactions",
    ManualCompaction "calls of compact_range",
    DeepTree "sessions with three levels or more",
    ManifestRoll "sessions that rolled the manifest",
    Stall "sessions with a write stall",
    AdmissionWait "writes begun while others awaited admission",
    DroppedFuture "futures dropped",
    UnpolledFuture "futures kept unpolled",
    UnpolledThroughClose "futures kept unpolled through a close",
    Fault "faults fired",
    CallbackFailure "failures of a comparator, an operator or a clock",
    UnreadableKey "keys refused by the comparator",
    Move "moves of the open directory",
    DeleteOnFullDisk "deletes taken while a full disk refused puts",
    DiskFull "errors from a full disk",
    EnginePanic "errors from an injected panic",
    OutcomeUnknown "writes with an unknown outcome",
    Resume "resumes after a failure",
    Close "calls of close",
    CloseWithin "calls of close_within",
    CloseByDrop "closes by dropping the last handle",
    OpenDuringClose "opens during a close",
    RefusedAsClosed "calls refused as closed",
    Crash "process crashes",
    PowerLoss "power losses",
    CrashInOpen "crashes and power losses during open",
    FailedOpen "opens that failed",
    DroppedOpen "opens dropped",
    TornTail "torn tails dropped",
    Destroy "databases destroyed",
    KeyspaceCreated "keyspaces created",
    KeyspaceDropped "keyspaces dropped",
    RefusedAsDropped "calls refused for a dropped keyspace",
    Transaction "transactions committed",
    Conflict "conflicts",
    Rerun "calls of transact that committed after a conflict",
    OutOfAttempts "calls of transact that ran out of attempts",
    Exclusive "exclusive transactions committed",
    ExclusiveThroughClose "exclusive transactions kept unpolled through a close",
    LargeReadSet "transactions with more scans than the leader checks itself",
    Swap "swaps made",
    RefusedSwap "swaps refused",
    Merge "merges begun",
    Expiring "puts with a time to live begun",
    Tick "moves of the clock",
    Change "changes watched",
    Lag "watches that lagged",
    Checkpoint "checkpoints read back",
    Backup "backups restored",
    ContinuousBackup "continuous backups restored with changes",
    CrashInRestore "crashes and power losses during a restore",
    ReadOnlyBesideWriter "read-only opens beside the writer",
    ReadOnlyAfterEnd "read-only opens before recovery",
    VerifyBesideWriter "verifications beside the writer",
    VerifyAfterEnd "verifications and needless repairs before recovery",
    Repair "repairs of damage",
    RepairWithLoss "repairs that lost keys",
    Ingest "ingests",
    UnsortedIngest "unsorted ingests refused",
    GetMany "calls of get_many",
    EndPair "calls of first and last",
    KeyScanStep "steps of key-only scans",
    LargeValues "sessions with value files",
    Count "calls of count and contains_key",
    NewDeadline "deadlines changed",
    Touch "deadlines of large values that the feed gave",
    Refresh "refreshes beside the writer",
    Tailed "commits that a live feed gave",
    Replayed "commits that the feed gave after recovery",
    EqualReplica "replicas that ended equal by the feed alone",
    EqualStandby "standbys that ended equal",
    CatchUp "standbys that caught up without the feed",
    KeyChange "changes of key that were finished",
    TooOld "positions refused as too old",
    LostPosition "positions refused because a crash lost their commit",
    RestoredPosition "positions refused by an older copy",
}

/// How often each kind of event happened.
#[derive(Debug)]
pub struct Coverage(Vec<(&'static str, AtomicU64)>);

impl Coverage {
    pub(crate) fn new(labels: &[&'static str]) -> Self {
        Self(labels.iter().map(|label| (*label, AtomicU64::new(0))).collect())
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(label, count)| (*label, count.load(Relaxed)))
    }

    pub(crate) fn add(&self, event: impl Into<usize>, times: impl Into<u64>) {
        self.0[event.into()].1.fetch_add(times.into(), Relaxed);
    }

    pub(crate) fn note(&self, event: impl Into<usize>) {
        self.add(event, 1u64);
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts().try_for_each(|(label, count)| writeln!(f, "{count:>12}  {label}"))
    }
}
