//! The backups of a repository, as users see them.

use std::time::SystemTime;

use ebbdb::Position;

use crate::error::Result;
use crate::layout::names::{BackupName, Millis, Point};
use crate::store::Store;
use crate::survey::{Survey, Timeline};

/// One backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// What [`Target::Backup`](crate::Target::Backup) takes.
    pub id: String,
    /// When it began, by the clock of the machine that made it.
    pub time: SystemTime,
    /// The state that it holds.
    pub position: Position,
    /// The size of its files, which it may share with other backups.
    pub bytes: u64,
    /// How far stored changes lead on from it, before the next backup takes over. Without any, `position`.
    pub last_position: Position,
    /// The time of `last_position`.
    pub last_time: SystemTime,
}

impl Backup {
    /// `last` is where its changes end, if it has any.
    pub(crate) fn new(name: BackupName, last: Option<(Point, Millis)>) -> Self {
        let (last, last_time) = last.unwrap_or((name.point, name.time));
        Self {
            id: name.id.to_string(),
            time: name.time.system_time(),
            position: name.point.position(),
            bytes: name.bytes,
            last_position: last.position(),
            last_time: last_time.system_time(),
        }
    }
}

pub(crate) async fn list(store: &Store) -> Result<Vec<Backup>> {
    let inventory = Survey::inventory(store).await?;
    let timeline = Timeline::build(inventory.backup_names().collect(), inventory.segments).await?;
    let lasts = timeline.last_points();
    Ok(timeline.backups.iter().map(|name| Backup::new(*name, lasts.get(name).copied())).collect())
}
