//! Which states the backups and segments of a repository lead to, worked out from their names.
//!
//! A segment follows a point that is its start, or that lies inside it in the epoch of its end. So any
//! backup joins the changes that pass through it, segments may overlap, and the changes of another
//! database, or of a restored copy that went its own way, follow nothing of ours.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use ebbdb::{Commit, Position};

use crate::error::{Error, Result};
use crate::layout::names::{BackupName, Millis, Point, SegmentName};
use crate::pool::compute;
use crate::store::{Entry, Store};

/// One backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// What [`Target::Backup`] takes.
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
    pub(crate) fn new(name: BackupName, (last_time, last): (Millis, Point)) -> Self {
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

/// The state to restore.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The newest that is stored.
    Latest,
    /// That of the backup with this [id](Backup::id), with no later change.
    Backup(String),
    /// That after this commit. If a restored copy has used its number again, give a position instead.
    Commit(Commit),
    /// That at this position.
    Position(Position),
    /// The newest that is known to be no later than this. It never holds a commit that was made after it.
    Time(SystemTime),
}

impl Target {
    /// Whether a state at `point`, seen at `time`, is not past the target.
    pub(crate) fn admits(&self, point: Point, time: Millis) -> bool {
        match self {
            Self::Latest | Self::Backup(_) => true,
            Self::Commit(commit) => point.commit() <= *commit,
            Self::Position(position) => point.commit() <= position.commit(),
            Self::Time(limit) => time <= Millis::of(*limit),
        }
    }
}

/// A backup, and the segments to apply to it in order.
#[derive(Debug)]
pub(crate) struct Plan {
    pub backup: BackupName,
    pub segments: Vec<Entry<SegmentName>>,
}

/// The shortest way to a point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub backup: BackupName,
    /// When the database was last known to be at this point.
    pub time: Millis,
    /// The index of the last segment, and the point that it follows.
    via: Option<(usize, Point)>,
    has_successor: bool,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Oldest first.
    pub backups: Vec<BackupName>,
    pub segments: Vec<Entry<SegmentName>>,
    routes: BTreeMap<Point, Route>,
    /// The segments that no backup leads to.
    pub orphans: Vec<Entry<SegmentName>>,
}

impl Timeline {
    pub async fn load(store: &Store, target: Target) -> Result<Self> {
        // A list of many pages may miss a segment that is put meanwhile, and still show the one after it.
        // So if there is a gap, a second list supplies what the first has missed.
        let (mut segments, mut is_second) = (store.list::<SegmentName>().await?, false);
        loop {
            let (backups, target) = (store.names().await?, target.clone());
            let timeline = Self::build(backups, segments, target).await?;
            let Some(newest) = timeline.orphans.iter().map(|orphan| orphan.name.last_time).max()
            else {
                return Ok(timeline);
            };
            if std::mem::replace(&mut is_second, true) {
                return Ok(timeline);
            }
            let newest = timeline.tips().first().map_or(newest, |tip| newest.max(tip.1.time));
            segments = store.list().await?;
            segments.retain(|segment| segment.name.last_time <= newest);
        }
    }

    /// Leaves out what lies past `target`.
    pub async fn build(
        mut backups: Vec<BackupName>,
        mut segments: Vec<Entry<SegmentName>>,
        target: Target,
    ) -> Result<Self> {
        compute(size_of_val(&segments[..]), move || {
            backups.retain(|backup| target.admits(backup.point, backup.time));
            segments.retain(|Entry { name, .. }| {
                target.admits(Point { seq: name.start.seq + 1, ..name.end }, name.first_time)
            });
            Self::new(backups, segments)
        })
        .await
    }

    fn new(backups: Vec<BackupName>, mut segments: Vec<Entry<SegmentName>>) -> Self {
        let (mut routes, mut orphans, mut time) = (BTreeMap::new(), Vec::new(), Millis(0));
        for &backup in &backups {
            // A later backup counts as newer, even if the clock has gone back.
            time = time.max(backup.time);
            routes.insert(backup.point, Route { backup, time, via: None, has_successor: false });
        }
        segments.sort_by_key(|segment| segment.name.end.seq);
        for (index, segment) in segments.iter().enumerate() {
            let SegmentName { start, end, last_time, .. } = segment.name;
            let inside = routes.range(Point { seq: start.seq, ..end }..end);
            let followed = routes.get_key_value(&start).into_iter().chain(inside);
            let followed = Vec::from_iter(followed.map(|(point, route)| (*point, *route)));
            let best = followed.iter().max_by_key(|(point, route)| (route.rank(), point.seq));
            let Some(&(from, Route { backup, time, .. })) = best else {
                orphans.push(*segment);
                continue;
            };
            for (point, _) in &followed {
                routes.entry(*point).and_modify(|route| route.has_successor = true);
            }
            let (time, via) = (time.max(last_time), Some((index, from)));
            routes.entry(end).or_insert(Route { backup, time, via, has_successor: false });
        }
        Self { backups, segments, routes, orphans }
    }

    /// The points that nothing follows, newest first.
    pub fn tips(&self) -> Vec<(Point, Route)> {
        let tips = self.routes.iter().filter(|(_, route)| !route.has_successor);
        let mut tips = Vec::from_iter(tips.map(|(point, route)| (*point, *route)));
        tips.sort_by_key(|(point, route)| (route.time, route.backup.id, point.seq));
        tips.reverse();
        tips
    }

    pub fn list(&self) -> Vec<Backup> {
        let mut lasts = BTreeMap::new();
        for (point, route) in self.routes.iter().filter(|(_, route)| route.via.is_some()) {
            let last = lasts.entry(route.backup.id).or_insert((route.time, *point));
            if (route.time, point.seq) > (last.0, last.1.seq) {
                *last = (route.time, *point);
            }
        }
        let last = |name: &BackupName| *lasts.get(&name.id).unwrap_or(&(name.time, name.point));
        self.backups.iter().map(|name| Backup::new(*name, last(name))).collect()
    }

    /// The segments before which another has gone missing. Those that a prune has yet to delete are not
    /// among them, nor are those that wait for a running backup.
    pub fn gaps(&self) -> Vec<SegmentName> {
        let names = || self.orphans.iter().map(|orphan| orphan.name);
        let ends = BTreeSet::from_iter(names().map(|name| name.end));
        let is_gap = |&SegmentName { start, end, last_time, is_first, .. }: &SegmentName| {
            let is_before = |BackupName { point, time, .. }: &BackupName| {
                point.history == start.history && point.seq < start.seq && *time <= last_time
            };
            !is_first
                && !ends.contains(&start)
                && ends.range(Point { seq: start.seq, ..end }..end).next().is_none()
                && self.backups.iter().any(is_before)
        };
        names().filter(is_gap).collect()
    }

    /// The timeline must have been loaded for `target`.
    pub fn plan(&self, store: &Store, target: &Target) -> Result<Plan> {
        let name = store.name();
        let mut point = match target {
            Target::Backup(id) => {
                let found = self.backups.iter().find(|backup| backup.id.to_string() == *id);
                let missing = || Error::not_found(format!("{name} has no backup {id:?}"));
                return Ok(Plan { backup: *found.ok_or_else(missing)?, segments: Vec::new() });
            }
            Target::Latest => self.newest(store, "")?,
            Target::Time(_) => self.newest(store, " from that time or before")?,
            Target::Commit(commit) => self.reaching(store, *commit, None)?,
            Target::Position(position) => {
                self.reaching(store, position.commit(), Some(Point::of(position)))?
            }
        };
        let mut segments = Vec::new();
        while let Some((index, from)) = self.routes[&point].via {
            segments.push(self.segments[index]);
            point = from;
        }
        segments.reverse();
        Ok(Plan { backup: self.routes[&point].backup, segments })
    }

    fn newest(&self, store: &Store, qualifier: &str) -> Result<Point> {
        let Some(&(tip, route)) = self.tips().first() else {
            return Err(Error::not_found(format!("{} has no backup{qualifier}", store.name())));
        };
        // Restoring an older state instead would lose commits in silence.
        let is_newer = |Entry { name, .. }: &Entry<SegmentName>| {
            let is_covered = name.end.history == tip.history && name.end.seq <= tip.seq;
            name.last_time >= route.time && !is_covered
        };
        if self.orphans.iter().any(is_newer) {
            let reason = format!(
                "its newest changes follow a segment or a backup that is missing; the last position that can be restored is {tip}"
            );
            return Err(Error::corruption(store.describe_folder::<SegmentName>(), reason));
        }
        Ok(tip)
    }

    /// A point at `commit`, or at the end of a segment that holds it, in the epoch of `exact` if given.
    fn reaching(&self, store: &Store, commit: Commit, exact: Option<Point>) -> Result<Point> {
        let found = Vec::from_iter(self.routes.iter().filter(|(point, _)| {
            exact.is_none_or(|exact| exact.shares_epoch(**point)) && point.commit() >= commit
        }));
        let Some(&(&best, _)) = found.iter().max_by_key(|(_, route)| route.rank()) else {
            let name = store.name();
            return Err(Error::not_found(format!(
                "no backup of {name} leads to that commit: it was pruned, was never stored, or is another database's"
            )));
        };
        if found.iter().any(|(point, _)| !point.shares_epoch(best)) {
            return Err(Error::invalid(
                "several commits have that number, as after a restore; give a position or a time",
            ));
        }
        Ok(best)
    }
}

impl Route {
    /// The later its backup, the less there is to replay.
    fn rank(&self) -> impl Ord + use<> {
        (self.backup.point.seq, self.backup.id)
    }
}
