//! Opens a database: takes its directory, recovers, builds the stages and starts their tasks.
//!
//! The work is done in the supervisor's task, so a caller that drops its future cannot leave it half done.

use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::closer::Closer;
use super::recovery::{Recovered, Writable, bind_keyspaces, recover};
use super::stages::{Contents, Stages, Tasks};
use super::supervisor::Supervisor;
use super::{DirLock, Engine, Refresher, Session};
use crate::clock::{DbClock, StoredTime};
use crate::encoding::entry::Time;
use crate::error::{Error, Result};
use crate::files::Env;
use crate::files::dir_state::{self, DirState};
use crate::keyspace::StoredCatalog;
use crate::memtable::{ChunkPool, Memtable};
use crate::options::{Config, Options};
use crate::status::{PhaseOwner, Status};
use crate::version::change_log::ChangeLog;
use crate::version::manifest::ManifestState;
use crate::version::set::VersionSet;
use crate::version::super_version::SuperVersion;

/// Closes what an `open` has opened so far, if its future is dropped.
struct Opening(Option<Closer>);

impl Drop for Opening {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|closer| closer.abandon());
    }
}

pub(crate) async fn open(path: &Path, options: &Options) -> Result<Engine> {
    let (config, phase) = (options.check()?, PhaseOwner::default());
    let session = Session::new(path, options, Some(Arc::clone(&phase.0)))?;
    let (grace_sender, grace_periods) = mpsc::unbounded_channel();
    let closer = Closer {
        phase: phase.clone(),
        cancel: CancellationToken::new(),
        grace_periods: grace_sender,
        released: session.lock.released(),
        supervisor: Arc::default(),
        runner: session.runner.clone(),
    };
    let ((opened, engine), (adopt, adopted)) = (oneshot::channel(), oneshot::channel());
    let mut supervisor = Supervisor {
        phase,
        cancel: closer.cancel.clone(),
        watchers: Arc::default(),
        tasks: JoinSet::new(),
        committer: None,
        writer: None,
        adopted: Some(adopted),
        jobs: Some(session.jobs()),
    };
    let (runtime, engine_closer) = (session.runtime.clone(), closer.clone());
    let task = runtime.spawn(async move {
        let path = session.path.display().to_string();
        let started = start(&mut supervisor, session, config, engine_closer);
        match started.instrument(tracing::info_span!("open", path)).await {
            Ok(engine) => drop(opened.send(engine)),
            Err(error) => return supervisor.end(Err(error)),
        }
        supervisor.run(path, grace_periods).await;
    });
    closer.supervisor.get_or_init(|| task.abort_handle());

    let mut opening = Opening(Some(closer.clone()));
    let Ok(engine) = engine.await else {
        return Err(closer.ended().await.err().unwrap_or(Error::Closed));
    };
    opening.0 = None;
    let _ = adopt.send(());
    Ok(engine)
}

async fn start(
    supervisor: &mut Supervisor,
    session: Session,
    config: Config,
    closer: Closer,
) -> Result<Engine> {
    crate::compaction::check_timers(&config)?;
    let status = Arc::clone(&supervisor.phase.0);
    let Loaded { contents, writable, refresher } =
        take_and_recover(&session, config, &status).await?;
    let (watchers, jobs) = (Arc::clone(&supervisor.watchers), session.jobs());
    let (stages, inbox) = Stages::new(contents, status, watchers, &jobs);
    let engine = Engine {
        closer,
        path: session.path.clone(),
        stages,
        refresher,
        lag: Default::default(),
        is_detached: false,
    };
    let Some(writable) = writable else {
        engine.status.make_read_only();
        return Ok(engine);
    };
    supervisor.adopted.take_if(|_| !writable.created);
    let cancel = supervisor.cancel.clone();
    let Tasks { leader, flusher, compactor, cleaner, writer } =
        engine.tasks(inbox, writable, jobs, &cancel);
    supervisor.tasks.spawn(async { leader.run().await.map(Some) });
    supervisor.tasks.spawn(async { flusher.run(cancel).await.map(|()| None) });
    supervisor.tasks.spawn(async { compactor.run().await.map(|()| None) });
    supervisor.tasks.spawn(async { cleaner.run().await.map(|()| None) });
    supervisor.writer = Some(writer);
    Ok(engine)
}

pub(super) struct Loaded {
    pub contents: Contents,
    pub writable: Option<Writable>,
    refresher: Weak<Mutex<Refresher>>,
}

/// Finds or creates the directory, locks it, and reads its files.
pub(super) async fn take_and_recover(
    session: &Session,
    config: Config,
    status: &Arc<Status>,
) -> Result<Loaded> {
    status.check_open()?;
    let found = session.find_directory(config.create_if_missing).await?;
    let directory = match found.map(|(directory, state)| (directory, state.seen_with(&config))) {
        Some((directory, DirState::Database)) => directory,
        Some((directory, DirState::Free)) if config.create_if_missing => directory,
        Some((directory, DirState::Remains)) => {
            return Err(dir_state::missing_manifest(&directory));
        }
        Some((directory, DirState::Unfinished | DirState::Restoring)) => {
            return Err(dir_state::unfinished(&directory));
        }
        Some((_, DirState::Free)) | None => {
            return Err(Error::NotFound { path: session.path.clone() });
        }
    };
    status.check_open()?;
    if !config.read_only {
        session.lock.claim(&directory).await?;
    }
    let (runtime, status) = (session.runtime.clone(), Arc::clone(status));
    let recovery = session.run(move |lock: &DirLock| {
        let refresher = match config.read_only {
            true => lock.hold_refresher(Refresher::new(directory.lock_for_reading()?)),
            false => lock.lock(&directory).map(|()| Weak::new())?,
        };
        let env = lock.hold_files(Env::new(directory, config, Arc::clone(&status.counters)));
        #[cfg(feature = "metrics")]
        crate::counters::export::register(&env.counters, &env.directory.path);
        let new_clock =
            |stored| DbClock::new(&env.config.clock, stored, &env.directory.volume, &runtime);
        let wall_time = || new_clock(StoredTime::default()).wall_time();
        let Recovered {
            version,
            memtable,
            last_seq,
            time,
            is_standby,
            mut writable,
            lineage,
            history,
            wals,
            durable_seq,
        } = recover(&env, wall_time)?;
        let is_shared = env.config.shared_budget.is_some();
        let chunks = ChunkPool::new(if is_shared { 0 } else { 2 * env.config.write_buffer_bytes });
        let active = memtable.unwrap_or_else(|| Memtable::new(last_seq, &env.config, &chunks));
        let current = Arc::new(SuperVersion::new(&env, active, version));
        if writable.is_some() {
            current.resize_reserve(0);
        }
        let catalog = StoredCatalog::load(&current, &status)?;
        bind_keyspaces(
            &current,
            &catalog,
            writable.as_mut().map(|writable| &mut writable.manifest),
        )?;
        let clock = new_clock(StoredTime { skew: time.skew.max(catalog.clock_skew), ..time });
        // If the wall clock has stepped back meanwhile, the time from now to the next open must count.
        clock.now_or_latest();
        if let Some(Writable { manifest, .. }) =
            writable.as_mut().filter(|_| clock.stored().skew > time.skew)
        {
            manifest
                .replace(&env, ManifestState { time: clock.stored(), ..manifest.state.clone() })?;
        }
        status.set_standby(is_standby);
        if current.env.config.replica || catalog.is_replica || is_standby {
            // How far it had got is not stored. The next commit that it applies tells.
            clock.set_replica_time(Time(1));
        }
        tracing::info!(
            created = writable.as_ref().is_some_and(|writable| writable.created),
            "opened"
        );
        let versions = lock.hold_tree(VersionSet::new(current, last_seq, chunks));
        versions.balance_memory(0);
        let changes = Arc::new(ChangeLog::default());
        changes.replace(lineage, history, wals);
        changes.note_durable(durable_seq);
        let contents = Contents { versions, changes, clock: Arc::new(clock), catalog };
        Ok(Loaded { contents, writable, refresher })
    });
    recovery.await
}
