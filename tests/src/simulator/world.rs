//! One run from start to end: open, recover, check the last session, and start the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ebbdb::{Append, Compression, Db, Durability, Options, SimFs};
use fastrand::Rng;
use parking_lot::Mutex;

use super::audit::{Contents, read_checkpoints, read_remains};
use super::check::{Kind, State, explain};
use super::client::Client;
use super::coverage::{Coverage, Event};
use super::disk::Disk;
use super::ending::{Ended, run_clients, until_idle};
use super::keys::Keys;
use super::session::Session;
use super::{Dice, pass};
use crate::model::Order;
use crate::{ManualClock, Reverse, poll_once};

pub(super) const PATH: &str = "/data/db";
pub(super) const DURABILITIES: &[Durability] =
    &[Durability::Buffered, Durability::Process, Durability::Sync];
/// The client number of the simulator's own calls.
pub(super) const DIRECTOR: usize = 99;

#[derive(Debug)]
pub(super) struct World {
    pub disk: Disk,
    pub keys: Keys,
    /// The time by which keys expire. Only the clients move it.
    pub clock: ManualClock,
    pub coverage: Arc<Coverage>,
    /// What values are cut from: stretches that compress, and stretches that do not.
    pub filler: Vec<u8>,
    serial: AtomicU64,
    /// Read-only opens of the database that have yet to close.
    pub readers: AtomicUsize,
    /// The call that each client is in.
    pub waits: Mutex<BTreeMap<usize, &'static str>>,
}

impl World {
    pub fn new(fs: SimFs, rng: &mut Rng, coverage: Arc<Coverage>) -> Arc<Self> {
        let mut filler = vec![b'.'; 20_000];
        filler.chunks_mut(300).step_by(2).for_each(|stretch| rng.fill(stretch));
        Arc::new(Self {
            disk: Disk::new(fs),
            keys: Keys::new(rng),
            clock: ManualClock::at(Duration::from_secs(1000)),
            coverage,
            filler,
            serial: AtomicU64::new(1),
            readers: AtomicUsize::new(0),
            waits: Mutex::default(),
        })
    }

    /// A number that nothing else in the run has.
    pub fn serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed) as u32
    }

    pub fn note_wait(&self, call: &'static str) {
        self.waits.lock().insert(DIRECTOR, call);
    }

    pub fn describe_waits(&self) -> String {
        self.waits
            .lock()
            .iter()
            .map(|(client, call)| format!("\n  client {client} waits in {call}"))
            .collect()
    }

    /// Any options that can open this run's database. Small sizes make a short run go deep.
    pub fn options(&self, rng: &mut Rng) -> Options {
        let compaction = rng.usize(1..=4);
        let slowdown = compaction + rng.usize(..3);
        let options = Options::default()
            .file_system(self.disk.fs.clone())
            .memory_budget(rng.pick(&[1 << 20, 1 << 20, 16 << 20]))
            .write_buffer_size(rng.pick(&[1 << 10, 1 << 10, 2 << 10, 4 << 10, 16 << 10]))
            .table_size(rng.pick(&[1 << 10, 1 << 10, 2 << 10, 16 << 10]))
            .block_size(rng.pick(&[64, 256, 4096]))
            .compression(rng.pick(&[Compression::None, Compression::Lz4]))
            .bloom_bits_per_key(rng.pick(&[0, 1, 10]))
            .max_open_files(rng.pick(&[16, 24, 1000]))
            .inline_io(rng.bool())
            .merge_operator(Append)
            .clock(self.clock.clone())
            .large_value_size(rng.pick(&[32, 200, 8192, 8192]))
            .level0_compaction_trigger(compaction)
            .level0_slowdown_trigger(slowdown)
            .level0_stop_trigger(slowdown + rng.usize(..3));
        match self.keys.order {
            Order::Bytewise => options,
            Order::Reverse => options.comparator(Reverse),
        }
    }

    pub async fn live(self: Arc<Self>, mut rng: Rng) {
        let (mut state, mut previous) = (State::new(self.keys.all().len()), None::<Ended>);
        for sessions_left in (0..=rng.u32(2..=4)).rev() {
            if let Some(ended) = previous.as_ref().filter(|_| rng.one_in(6)) {
                read_remains(&ended.session, &mut rng).await;
            }
            let (db, session) = self.open(&mut rng).await;
            if let Some(ended) = previous.take() {
                state = self.check(ended, &db, &state, &mut rng).await;
            }
            if sessions_left > 0 {
                self.coverage.note(Event::Session);
                previous = Some(run_clients(db, session, &state, &mut rng).await);
            } else {
                self.finish(db, session, &mut rng).await;
            }
        }
        self.coverage.add(Event::FileOperation, self.disk.fs.operations());
        self.coverage.add(Event::Fault, self.disk.fs.faults_fired());
    }

    /// Opens the database, often after attempts that crash, fail or are dropped.
    async fn open(self: &Arc<Self>, rng: &mut Rng) -> (Db, Session) {
        self.note_wait("open");
        loop {
            self.disk.mend();
            let durability = rng.pick(DURABILITIES);
            let session = Session::new(self, durability, self.disk.damage(), !rng.one_in(3));
            let mut opening =
                Box::pin(Db::open_with(PATH, self.options(rng).durability(durability)));
            match rng.u32(..10) {
                0..3 => self.disk.arm_crash(rng, 60),
                3 => self.disk.arm_failure(rng),
                4 => {
                    assert!(poll_once(&mut opening).await.is_pending());
                    pass(rng.u32(..16)).await;
                    self.coverage.note(Event::DroppedOpen);
                    continue;
                }
                _ => {}
            }
            let opened = opening.await;
            self.disk.mend();
            self.coverage.add(Event::CrashInOpen, session.has_crashed());
            match opened {
                // What is left of a fault in the background would fail the audit.
                Ok(_) if session.is_troubled() => {}
                Ok(db) => {
                    self.coverage.add(Event::TornTail, db.stats().dropped_tail_bytes > 0);
                    return (db, session);
                }
                Err(error) => {
                    session.judge("open", &error);
                    self.coverage.note(Event::FailedOpen);
                }
            }
        }
    }

    /// Checks a session against what `db` has recovered, and returns that as a state of the model.
    async fn check(&self, ended: Ended, db: &Db, initial: &State, rng: &mut Rng) -> State {
        let needed = ended.session.durability_needed(Durability::Buffered);
        let session = ended.join().await;
        self.note_wait("the audit");
        read_checkpoints(&session, rng).await;
        let found = Contents::of(db, self).await;
        let found =
            found.unwrap_or_else(|error| panic!("errors: a read after recovery failed: {error:?}"));
        let mut history = session.history();
        let call = history.begin("recovery", DIRECTOR, Kind::Prefix(needed), Vec::new());
        found.record_in(history.end(call));
        if std::env::var_os("EBBDB_HISTORY").is_some() {
            println!("session {}:\n{history}", session.number);
        }
        explain(&history, initial).unwrap_or_else(|message| panic!("{message}"))
    }

    async fn finish(&self, db: Db, session: Session, rng: &mut Rng) {
        self.note_wait("the last close");
        Client::new(DIRECTOR, &db, &Arc::new(session), &Arc::default(), rng).check_refusals().await;
        db.close().await.expect("errors: close failed without cause");
        if rng.one_in(4) {
            until_idle().await;
            Db::destroy_with(PATH, self.options(rng))
                .await
                .expect("errors: destroy failed without cause");
            let mut left = self.disk.fs.files();
            left.retain(|file| file.starts_with(PATH));
            assert!(left.is_empty(), "files: destroy left {left:?}");
            self.coverage.note(Event::Destroy);
        }
    }
}
