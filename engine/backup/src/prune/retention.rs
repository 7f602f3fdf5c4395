//! Which backups and changes a prune keeps. No request is made here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::layout::names::{BackupName, Point};
use crate::survey::{Head, Survey};

/// Which backups a prune keeps of each history: those that any of its rules names, and always the newest.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retention {
    count: usize,
    pub(super) age: Option<Duration>,
    pub(super) abandoned_after: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { count: 1, age: None, abandoned_after: Duration::from_secs(6 * 3600) }
    }
}

impl Retention {
    /// Keeps the newest `count` backups that are whole. Default: 1, which is also the least.
    pub fn keep_last(self, count: usize) -> Self {
        Self { count: count.max(1), ..self }
    }

    /// Keeps what a restore to any time within `age` needs: the backups since then, and the one before.
    pub fn keep_for(self, age: Duration) -> Self {
        Self { age: Some(age), ..self }
    }

    /// A backup that has sent nothing for so long counts as crashed, and no longer keeps a prune from
    /// freeing space. If it does go on, it fails with [`Error::Abandoned`](crate::Error::Abandoned).
    /// Default: 6 hours.
    pub fn abandoned_after(self, abandoned_after: Duration) -> Self {
        Self { abandoned_after, ..self }
    }

    /// One for each head.
    pub(super) fn choose(
        &self,
        survey: &Survey,
        ages: &BTreeMap<BackupName, Duration>,
    ) -> Vec<Choice> {
        let is_whole = |name: &BackupName| survey.timeline.backups.binary_search(name).is_ok();
        let is_young = |name: &BackupName| {
            ages.get(name).zip(self.age).is_some_and(|(age, limit)| *age < limit)
        };
        let choose = |(index, head): (usize, &Head)| {
            let mut older = in_order(survey, head, index == 0);
            let whole = Vec::from_iter((0..older.len()).filter(|at| is_whole(&older[*at])));
            // Those that were given up count only while the history has too few of its own.
            let own = whole.iter().rev().filter(|at| head.contains_backup(older[**at]));
            let of_any = whole.iter().nth_back(self.count - 1).copied().unwrap_or(0);
            let by_count = own.take(self.count).fold(of_any, |first, at| first.min(*at));
            // A young backup of an old state stays, but does not keep all those after that state.
            let is_repeat = |at: usize| {
                older[at..].iter().any(|later| *later < older[at] && head.contains_backup(*later))
            };
            let first_young = (0..older.len()).find(|at| is_young(&older[*at]) && !is_repeat(*at));
            let first_young = first_young.unwrap_or(older.len());
            let before_young = whole.iter().rfind(|at| **at < first_young).copied().unwrap_or(0);
            let by_age = self.age.map_or(usize::MAX, |_| before_young);
            let needed = older.iter().position(|name| *name == head.route.backup).unwrap_or(0);
            let kept = older.split_off(by_count.min(by_age).min(needed));
            older.retain(|name| !is_young(name));
            Choice { older, kept }
        };
        survey.heads.iter().enumerate().map(choose).collect()
    }
}

/// The backups of one history, oldest first.
#[derive(Debug)]
pub(super) struct Choice {
    /// They go, unless another history keeps them.
    pub older: Vec<BackupName>,
    /// If there are older ones, the first of these is whole, as far as is known.
    pub kept: Vec<BackupName>,
}

/// The backups in the past of `head`. What has been given up grows old with the first history.
fn in_order(survey: &Survey, head: &Head, is_first: bool) -> Vec<BackupName> {
    let mut order = Vec::<BackupName>::new();
    for name in survey.inventory.all_backups() {
        if head.contains_backup(name) {
            // A new backup of an old state, as a drill makes, is as old as that state.
            let is_later = |other: &BackupName| {
                other.point.seq > name.point.seq && head.contains_backup(*other)
            };
            let at = order
                .last()
                .filter(|last| last.point.seq > name.point.seq || !head.contains_backup(**last));
            let at = at.and_then(|_| order.iter().position(is_later)).unwrap_or(order.len());
            order.insert(at, name);
        } else if is_first && survey.is_given_up(name.point) {
            order.push(name);
        }
    }
    order
}

pub(super) fn removed(choices: &[Choice]) -> BTreeSet<BackupName> {
    let mut removed = BTreeSet::from_iter(choices.iter().flat_map(|choice| &choice.older).copied());
    choices.iter().flat_map(|choice| &choice.kept).for_each(|kept| _ = removed.remove(kept));
    removed
}

/// Tells whether the changes up to a point are of no more use. `reachable` says if a kept backup leads there.
pub(super) fn outdated(survey: &Survey, choices: &[Choice]) -> impl Fn(Point, bool) -> bool {
    let floors =
        Vec::from_iter(survey.heads.iter().zip(choices).map(|(head, Choice { kept, .. })| {
            let own = kept.iter().filter(|name| head.contains_backup(**name));
            (head, own.map(|name| name.point.seq).min().unwrap_or(0))
        }));
    move |point, reachable| {
        let mut holders = floors.iter().filter(|(head, _)| head.contains(point, None)).peekable();
        match holders.peek() {
            Some(_) => holders.all(|(_, floor)| point.seq <= *floor),
            None => survey.is_given_up(point) && !reachable,
        }
    }
}
