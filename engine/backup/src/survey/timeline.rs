//! Which states the backups and segments of a repository lead to, worked out from their names.
//!
//! A segment follows a point that is its start, or that lies inside it in the epoch of its end. So any
//! backup joins the changes that pass through it, segments may overlap, and the changes of another
//! database, or of a restored copy that went its own way, follow nothing of ours.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::Result;
use crate::layout::names::{BackupName, Millis, Point, SegmentName};
use crate::pool::compute;
use crate::store::Entry;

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
    /// When the database was seen at this point, by its own clock.
    pub time: Millis,
    /// The index of the last segment, and the point that it follows.
    via: Option<(usize, Point)>,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Oldest first.
    pub backups: Vec<BackupName>,
    segments: Vec<Entry<SegmentName>>,
    pub routes: BTreeMap<Point, Route>,
    /// The segments that no backup leads to.
    pub orphans: Vec<SegmentName>,
}

impl Timeline {
    pub async fn build(
        backups: Vec<BackupName>,
        segments: Vec<Entry<SegmentName>>,
    ) -> Result<Self> {
        compute(size_of_val(&segments[..]), move || Self::new(backups, segments)).await
    }

    fn new(backups: Vec<BackupName>, mut segments: Vec<Entry<SegmentName>>) -> Self {
        let (mut routes, mut orphans) = (BTreeMap::new(), Vec::new());
        for &backup in &backups {
            routes.insert(backup.point, Route { backup, time: backup.time, via: None });
        }
        segments.sort_by_key(|segment| (segment.name.end.seq, segment.name));
        for (index, segment) in segments.iter().enumerate() {
            let SegmentName { start, end, last_time, .. } = segment.name;
            let inside = routes.range(Point { seq: start.seq, ..end }..end);
            let followed = routes.get_key_value(&start).into_iter().chain(inside);
            let best = followed.max_by_key(|(point, route)| (route.rank(), point.seq));
            let Some((&from, &Route { backup, .. })) = best else {
                orphans.push(segment.name);
                continue;
            };
            let route = Route { backup, time: last_time, via: Some((index, from)) };
            let known = routes.entry(end).or_insert(route);
            if route.rank() > known.rank() {
                *known = route;
            }
        }
        Self { backups, segments, routes, orphans }
    }

    /// `point` must have a route.
    pub fn plan(&self, mut point: Point) -> Plan {
        let mut segments = Vec::new();
        while let Some((index, from)) = self.routes[&point].via {
            segments.push(self.segments[index]);
            point = from;
        }
        segments.reverse();
        Plan { backup: self.routes[&point].backup, segments }
    }

    /// For each backup that changes follow, how far they lead before the next backup takes over.
    pub fn last_points(&self) -> BTreeMap<BackupName, (Point, Millis)> {
        let mut lasts = BTreeMap::new();
        for (point, route) in self.routes.iter().filter(|(_, route)| route.via.is_some()) {
            let last = lasts.entry(route.backup).or_insert((*point, route.time));
            if point.seq > last.0.seq {
                *last = (*point, route.time);
            }
        }
        lasts
    }

    /// The segments before which another has gone missing. Those that a prune has yet to delete are not
    /// among them, nor are those that wait for a running backup. `leads_to` says whether the changes after a
    /// backup are meant to reach a point.
    pub fn gaps(&self, leads_to: impl Fn(BackupName, Point) -> bool) -> Vec<SegmentName> {
        let ends = BTreeSet::from_iter(self.orphans.iter().map(|name| name.end));
        let is_gap = |&SegmentName { start, end, is_first, .. }: &SegmentName| {
            let is_before = |backup: &BackupName| {
                backup.point.history == start.history
                    && backup.point.seq < start.seq
                    && leads_to(*backup, end)
            };
            !is_first
                && !ends.contains(&start)
                && ends.range(Point { seq: start.seq, ..end }..end).next().is_none()
                && self.backups.iter().any(is_before)
        };
        self.orphans.iter().copied().filter(is_gap).collect()
    }
}

impl Route {
    /// The later its backup, the less there is to replay.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.backup.point.seq, self.backup)
    }
}
