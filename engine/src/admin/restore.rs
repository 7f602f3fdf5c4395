//! The directory that a restore fills.
//!
//! The `RESTORING` mark is created first and removed last, and is locked in between. So a partial
//! restore is refused by every open but its own, and only the next restore clears it away.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ebbdb_io::Volume;

use super::write_closed_manifest;
use crate::encoding::entry::SeqNo;
use crate::error::{Error, Result};
use crate::files::access::Access;
use crate::files::directory::{Directory, Lock};
use crate::files::names::{
    FileName, IDENTITY, LOCK, MANIFEST, NEW_MANIFEST, READERS, RESERVE, RESTORING, SPARE_KEY,
};
use crate::files::{Env, dir_state};
use crate::options::Config;
use crate::version::history::{Epoch, HistoryEdit, HistoryPoint};
use crate::version::lineage::Lineage;
use crate::version::manifest::{self, ManifestState};

/// The original's commits that have been applied to the restored files.
#[derive(Debug)]
pub(crate) struct Replayed {
    /// Where the original had the state that the copy has now.
    pub point: HistoryPoint,
    /// Those that the original has begun since the files were taken.
    epochs: Vec<Epoch>,
    /// The copy's own last commit.
    pub own_seq: SeqNo,
    /// Whether each commit has got the number that it has in the original.
    is_in_step: bool,
}

impl Replayed {
    pub fn at(point: HistoryPoint) -> Self {
        Self { point, epochs: Vec::new(), own_seq: point.seq, is_in_step: true }
    }

    pub fn has_advanced(&self) -> bool {
        !self.epochs.is_empty()
    }

    pub fn advance(&mut self, point: HistoryPoint, own_seq: SeqNo) {
        if self.epochs.is_empty() || point.epoch != self.point.epoch {
            self.epochs.push(Epoch { id: point.epoch, first_seq: self.point.seq.plus(1) });
        }
        (self.point, self.own_seq) = (point, own_seq);
        self.is_in_step &= own_seq == point.seq;
    }
}

#[derive(Debug)]
pub(crate) struct RestoreTarget {
    pub directory: Directory,
    _mark: Lock,
}

impl RestoreTarget {
    pub fn claim(volume: &Arc<dyn Volume>, path: &Path, access: Access) -> Result<Self> {
        let directory = Directory::find_or_create(volume, path, access)?;
        let names = directory.list()?;
        let was_marked = names.iter().any(|name| name == RESTORING);
        let is_leftover = |name: &OsString| {
            is_restorable(name)
                || [RESTORING, LOCK, READERS, NEW_MANIFEST, RESERVE].iter().any(|own| name == own)
        };
        let taken = || Error::AlreadyExists { path: path.to_owned() };
        // The root of a fresh volume has `lost+found`.
        if !names
            .iter()
            .all(|name| name == "lost+found" || name == LOCK || was_marked && is_leftover(name))
        {
            return Err(taken());
        }
        // Under the writer's lock, so that nobody creates a database here meanwhile.
        let lock = directory.lock(LOCK)?;
        let is_marked = directory.has(RESTORING)?;
        if !is_marked && directory.list()?.iter().any(is_restorable) {
            return Err(taken());
        }
        let mark = directory.lock(RESTORING)?;
        directory.remove_database()?;
        dir_state::sync_ancestors(&**volume, path)?;
        drop(lock);
        Ok(Self { directory, _mark: mark })
    }

    pub fn write(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        if !is_restorable(&name.into()) {
            return Err(Error::invalid(format!("{name:?} is not the name of a database's file")));
        }
        // Only the descriptor that wrote is sure to hear of a failure to write back.
        let file = self.directory.open_or_create(name)?;
        file.write_at(bytes, offset)?;
        file.sync()
    }

    /// Gives the closed copy the original's position, in place of that of its own commits. So what goes
    /// on from there continues the original's history.
    pub fn adopt_position(&self, config: Config, replayed: &Replayed) -> Result<()> {
        let Replayed { point, epochs, own_seq, is_in_step } = replayed;
        self.rewrite(config, |_, state, lineage| {
            // Any other write makes it a state that the original never had.
            if state.last_seq != *own_seq || *own_seq > point.seq {
                return;
            }
            state.last_seq = point.seq;
            epochs.iter().for_each(|epoch| lineage.add(*epoch));
            if let Some(history) = state.history.as_mut().map(Arc::make_mut) {
                let start = if *is_in_step { SeqNo::NONE } else { point.seq };
                history.apply(&HistoryEdit { start, epochs: epochs.clone(), segments: Vec::new() });
            }
        })
    }

    /// Makes the closed copy a database of its own, with no past.
    pub fn detach(&self, config: Config) -> Result<()> {
        self.rewrite(config, |env, state, lineage| {
            *lineage = Lineage::create(env);
            let (start, run) = (state.last_seq, lineage.run_of(state.last_seq));
            state.history = state.history.take().map(|old| old.restarted(env, start, run).into());
        })
    }

    fn rewrite(
        &self,
        config: Config,
        change: impl FnOnce(&Env, &mut ManifestState, &mut Lineage),
    ) -> Result<()> {
        let env = Env::new(self.directory.clone(), config, Arc::default());
        let (mut state, _) = manifest::read(&env)?;
        let files = self.directory.numbered_files()?;
        env.skip_files(&files, state.next_file);
        let mut lineage = Lineage::read(&env, state.history.as_deref())?;
        let mut unused = Vec::from_iter(state.logs());
        change(&env, &mut state, &mut lineage);
        state.wals.clear();
        unused.retain(|name| state.logs().all(|kept| kept != *name));
        write_closed_manifest(&env, state, &lineage)?;
        unused.iter().try_for_each(|name| self.directory.remove(&name.text()))
    }

    /// Call it once the database has been closed.
    pub fn finish(&self) -> Result<()> {
        self.directory.remove(RESTORING)?;
        self.directory.sync()
    }
}

fn is_restorable(name: &OsString) -> bool {
    FileName::parse(name).is_some() || name == MANIFEST || name == SPARE_KEY || name == IDENTITY
}
