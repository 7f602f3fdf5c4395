//! Operations on a whole directory: checkpoint, backup and restore, destroy, verify, inspect and repair.
//!
//! An interruption at any step leaves a directory that either opens as a whole database or is
//! refused. For that, a manifest is the last file to be written and the first to be removed.

mod checked_read;
mod checkpoint;
mod destroy;
pub(crate) mod live_files;
pub(crate) mod repair;
pub(crate) mod restore;

use std::sync::Arc;

pub(crate) use self::checkpoint::checkpoint;
pub(crate) use self::destroy::destroy;
use crate::error::Result;
use crate::files::{Env, spare_key};
use crate::version::lineage::Lineage;
use crate::version::manifest::{Manifest, ManifestState};
use crate::wal::WalWriter;

/// Writes an empty WAL, and the manifest of a cleanly closed database with `state`'s tables.
fn write_closed_manifest(env: &Arc<Env>, state: ManifestState, lineage: &Lineage) -> Result<()> {
    let end = WalWriter::create(env)?.finish(state.last_seq)?;
    lineage.up_to(state.last_seq).store(env)?;
    spare_key::store(env)?;
    env.directory.sync()?;
    let state = ManifestState { closed_at: Some(end), wals: vec![end.wal], ..state };
    Manifest::new(ManifestState::default()).replace(env, state)
}
