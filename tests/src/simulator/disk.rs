//! Trouble for the disk, and the account of it that says which errors and losses are fair.

use std::io::ErrorKind;
use std::time::Duration;

use ebbdb::{Durability, Fault, FileOp, SimFs, Work};
use ebbdb_io::Mount;
use fastrand::Rng;
use parking_lot::Mutex;

use super::{Dice, pass};

const WORKS: &[Work] = &[
    Work::Log,
    Work::Read,
    Work::Flush,
    Work::Flush,
    Work::Compaction,
    Work::Compaction,
    Work::Manifest,
    Work::Cleanup,
    Work::Close,
    Work::Checkpoint,
    Work::Ingest,
];

/// Totals that only grow. Two of them tell what happened in between.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Damage {
    /// Faults, crashes and limits on room.
    troubles: u64,
    /// Those that may have taken unsynced data.
    pub losses: u64,
    process: u64,
}

#[derive(Debug, Default)]
struct Account {
    damage: Damage,
    faults_seen: u64,
    /// Whether an armed fault can take unsynced data.
    is_lossy: bool,
}

#[derive(Debug)]
pub(super) struct Disk {
    pub fs: SimFs,
    account: Mutex<Account>,
}

impl Disk {
    pub fn new(fs: SimFs) -> Self {
        Self { fs, account: Mutex::default() }
    }

    pub fn damage(&self) -> Damage {
        let (account, fired) = (&mut *self.account.lock(), self.fs.faults_fired());
        let new = fired - std::mem::replace(&mut account.faults_seen, fired);
        account.damage.troubles += new;
        account.damage.losses += if account.is_lossy { new } else { 0 };
        Damage { process: self.fs.mount().identity(), ..account.damage }
    }

    pub fn is_troubled_since(&self, then: Damage) -> bool {
        self.damage().troubles > then.troubles
    }

    pub fn has_crashed_since(&self, then: Damage) -> bool {
        self.damage().process != then.process
    }

    /// The least durability that must have survived all that has happened since `then`.
    pub fn durability_needed_since(&self, then: Damage) -> Durability {
        match self.damage() {
            now if now.losses > then.losses => Durability::Sync,
            now if now.troubles > then.troubles => Durability::Process,
            _ => Durability::Buffered,
        }
    }

    pub fn crash(&self) {
        self.account.lock().damage.troubles += 1;
        self.fs.crash();
    }

    pub fn lose_power(&self) {
        self.crash();
        self.account.lock().damage.losses += 1;
        self.fs.power_loss();
    }

    /// Arms a crash or a power loss at one of the next `within` operations.
    pub fn arm_crash(&self, rng: &mut Rng, within: u64) {
        let is_lossy = !rng.one_in(3);
        let fault = if is_lossy { Fault::power_loss() } else { Fault::crash() };
        // The moment before a sync is the one at which the most is at stake.
        let fault = match rng.u32(..4) {
            0 => fault.on(FileOp::Sync).on(FileOp::SyncDir).nth(rng.u64(1..=within.div_ceil(5))),
            _ => fault.nth(rng.u64(1..=within)),
        };
        self.arm(fault, is_lossy);
    }

    /// Arms a fault that the process lives through, or leaves the disk little room.
    pub fn arm_failure(&self, rng: &mut Rng) {
        use FileOp::{Create, HardLink, Open, Read, Remove, Rename, Sync, SyncDir, Write};
        let error = Fault::error(rng.pick(&[ErrorKind::Other, ErrorKind::StorageFull]));
        let (fault, is_lossy) = match rng.u32(..16) {
            0..2 => {
                self.account.lock().damage.troubles += 1;
                return self.fs.set_capacity(Some(self.fs.used_bytes() + rng.u64(..8000)));
            }
            2..4 => (Fault::short_write(), false),
            4..7 => (Fault::lost_sync(), true),
            7 => (Fault::panic().on(rng.pick(&[Write, Sync, Create, Read])), false),
            8..10 => (error, false),
            10..12 => (error.on(Write).on(Sync).path_suffix(rng.pick(&[".ebl", ".ebb"])), false),
            _ => (
                error.on(rng.pick(&[Create, HardLink, Open, Read, Remove, Rename, Sync, SyncDir])),
                false,
            ),
        };
        let nth = rng.u64(1..8);
        let fault = match rng.u32(..4) {
            0 => fault.from_nth(nth),
            1 => fault.probability(0.2),
            _ => fault.nth(nth),
        };
        self.arm(fault, is_lossy);
    }

    fn arm(&self, fault: Fault, is_lossy: bool) {
        self.damage();
        self.account.lock().is_lossy |= is_lossy;
        self.fs.inject(fault);
    }

    /// Takes away every cause of failure.
    pub fn mend(&self) {
        self.damage();
        self.account.lock().is_lossy = false;
        self.fs.clear_faults();
        self.fs.set_capacity(None);
    }

    /// Holds back one kind of work, for some turns or until everything else waits.
    pub fn hold_work(&self, rng: &mut Rng) {
        let hold = self.fs.hold(rng.pick(WORKS));
        let (turns, millis) = (rng.u32(..200), rng.pick(&[0, 0, 1, 3]));
        tokio::spawn(async move {
            pass(turns).await;
            if millis > 0 {
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            hold.release();
        });
    }

    /// Makes a few kinds of work slow, and the others instant.
    pub fn shuffle_latencies(&self, rng: &mut Rng) {
        for work in WORKS {
            let millis = if rng.one_in(10) { rng.u64(1..4) } else { 0 };
            self.fs.set_latency(*work, Duration::from_millis(millis));
        }
    }
}
