//! The phases of a move backward, which meets the oldest version of each key first.

use super::{Newest, Phase, STEPS_BEFORE_SEEK, Scan, classify};
use crate::encoding::codec::replace;
use crate::encoding::entry::{Content, Probe};
use crate::encoding::order::compare_bytes;
use crate::store::{Access, Step};

impl Scan {
    #[inline]
    pub(super) fn enter(&mut self, access: Access) -> Step<Phase> {
        let Some((key, _)) =
            self.merge.key().filter(|(key, _)| !self.view.order().is_before(key, &self.span.start))
        else {
            return Ok(Phase::Landed { found: false });
        };
        replace(&mut self.key, key);
        (self.repeats, self.value_is_copied) = (0, true);
        Ok(if self.skip_deleted_extent(access)? {
            Phase::Enter
        } else {
            Phase::Gather { newest: Newest::Dead }
        })
    }

    #[inline]
    pub(super) fn gather(&mut self, mut newest: Newest, access: Access) -> Step<Phase> {
        let entry = self.merge.entry().filter(|entry| compare_bytes(entry.key, &self.key).is_eq());
        let Some(entry) = entry else {
            let live = self.resolve(newest, access)?;
            self.skipped += u64::from(self.repeats) - u64::from(live);
            return Ok(if live { Phase::Landed { found: true } } else { Phase::Enter });
        };
        if self.repeats >= STEPS_BEFORE_SEEK {
            return Ok(Phase::Leap);
        }
        let seq = entry.tag.seq();
        if seq <= self.moment.limit_like(seq) {
            let content = if seq > self.merge.range_deleted(entry.key, self.moment) {
                entry.content()
            } else {
                Content::Delete
            };
            newest = classify(content, self.moment, self.wants_values, &mut self.value);
        }
        self.merge.step(access)?;
        self.repeats += 1;
        Ok(Phase::Gather { newest })
    }

    pub(super) fn leap(&mut self, access: Access) -> Step<Phase> {
        let live = self.resolve(Newest::Indirect, access)?;
        while self.merge.key().is_some_and(|(key, _)| key == self.key) {
            self.merge.skip_to(Probe::before(&self.key), access)?;
        }
        self.skipped += u64::from(self.repeats);
        Ok(if live { Phase::Landed { found: true } } else { Phase::Enter })
    }
}
