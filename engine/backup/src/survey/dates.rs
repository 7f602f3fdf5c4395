//! When things were made, by clocks that may have been wrong.
//!
//! Each object has two dates: its writer's, in its name, and the store's. The order of objects is known without
//! either. A date is doubted if it lies in the future, or before that of an earlier object. Where neither can
//! be believed, an object counts as made at the latest time that the order allows. So a wrong clock can make
//! a prune keep more, and a restore to a time give an earlier state, but not the opposite.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inventory::Inventory;
use crate::layout::names::{BackupName, Millis, Point};
use crate::store::Entry;

/// Clocks that differ by less agree. S3 refuses the requests of one that is further off.
const SLACK_MILLIS: u64 = 15 * 60 * 1000;

fn is_after(later: Millis, earlier: Millis) -> bool {
    later.0 > earlier.0.saturating_add(SLACK_MILLIS)
}

/// The ages of `backups`, which are oldest first. A backup is only as old as both clocks make it.
pub(crate) fn ages(
    backups: &[Entry<BackupName>],
    now: Millis,
    stores_now: Millis,
) -> BTreeMap<BackupName, Duration> {
    let age = |date, floor: &mut Millis, now| {
        let is_believed = !is_after(date, now) && !is_after(*floor, date);
        is_believed.then(|| {
            *floor = date.max(*floor);
            now.since(date)
        })
    };
    let mut floors = [Millis(0); 2];
    let believed = Vec::from_iter(backups.iter().map(|Entry { name, modified, .. }| {
        let ages =
            [age(name.time, &mut floors[0], now), age(*modified, &mut floors[1], stores_now)];
        (*name, ages.into_iter().flatten().min())
    }));
    let mut of_next = Duration::ZERO;
    let bounded = believed.into_iter().rev().map(|(name, age)| {
        of_next = age.unwrap_or(of_next);
        (name, of_next)
    });
    bounded.collect()
}

/// The writer's date if it can be believed, and else the store's.
fn believe(own: Millis, stored: Millis, floor: Millis, now: Millis) -> Option<Millis> {
    [own, stored].into_iter().find(|date| !is_after(*date, now) && !is_after(floor, *date))
}

/// Leaves out all that may have been made after `limit`. Returns the ends of the segments whose own dates
/// are wrong: those hold no later commit, whatever they say.
pub(crate) fn keep_until(inventory: &mut Inventory, limit: Millis, now: Millis) -> Vec<Point> {
    let Inventory { backups, segments, missing_backups, missing_segments, .. } = inventory;
    segments.sort_by_key(|segment| segment.name.end.seq);
    // This machine's clock may be the one that is behind.
    let newest = [
        segments.last().map(|last| (last.name.end.seq, last.modified)),
        backups.last().map(|last| (last.name.point.seq, last.modified)),
    ];
    let now = newest
        .into_iter()
        .flatten()
        .max_by_key(|(seq, _)| *seq)
        .map_or(now, |(_, stored)| now.max(stored));

    let (mut floor, mut floors) = (Millis(0), BTreeMap::new());
    let dates = Vec::from_iter(backups.iter().map(|Entry { name, modified, .. }| {
        let date = believe(name.time, *modified, floor, now);
        floor = date.map_or(floor, |date| floor.max(date));
        floors.entry(name.point).or_insert(floor);
        date
    }));
    let mut of_next = now;
    let mut dates = Vec::from_iter(dates.into_iter().rev().map(|date| {
        of_next = date.unwrap_or(of_next);
        of_next
    }));
    backups.retain(|_| dates.pop().is_some_and(|date| date <= limit));

    let dates = Vec::from_iter(segments.iter().map(|Entry { name, modified, .. }| {
        let floor = floors.get(&name.start).copied().unwrap_or_default();
        let date = believe(name.last_time, *modified, floor, now);
        floors.insert(name.end, date.map_or(floor, |date| floor.max(date)));
        date
    }));
    let (mut ceilings, mut misdated, mut kept) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (segment, date) in segments.drain(..).zip(dates).rev() {
        let (name, is_believed) = (segment.name, date == Some(segment.name.last_time));
        let first = match date {
            _ if is_believed => name.first_time,
            Some(date) => date,
            None => ceilings.get(&name.end).copied().unwrap_or(now),
        };
        ceilings.entry(name.start).and_modify(|other| *other = first.min(*other)).or_insert(first);
        // The commits before one that is early enough are so too.
        if first <= limit || ceilings.get(&name.end).is_some_and(|next| *next <= limit) {
            ceilings.insert(name.start, Millis(0));
            misdated.extend((!is_believed || first > limit).then_some(name.end));
            kept.push(segment);
        }
    }
    *segments = kept;
    missing_backups.retain(|name| name.time <= limit);
    // With no backup before it, it was pruned.
    missing_segments.retain(|name| name.first_time <= limit && !backups.is_empty());
    misdated
}
