//! The phases of a move forward, which meets the newest version of each key first.

use super::{Phase, STEPS_BEFORE_SEEK, Scan, classify};
use crate::encoding::codec::replace;
use crate::encoding::entry::{Content, Kind, Probe};
use crate::encoding::order::{Direction, compare_bytes};
use crate::store::{Access, Step};

impl Scan {
    #[inline]
    pub(super) fn find(&mut self, access: Access) -> Step<Phase> {
        let Some((key, tag)) =
            self.merge.key().filter(|(key, _)| self.view.order().is_before(key, &self.span.end))
        else {
            return Ok(Phase::Landed { found: false });
        };
        let repeated = self.repeats > 0 && self.key == key;
        replace(&mut self.key, key);
        let limit = self.moment.limit_like(tag.seq());
        if tag.seq() > limit {
            self.repeats = if repeated { self.repeats + 1 } else { 1 };
            if self.repeats > STEPS_BEFORE_SEEK {
                self.merge.skip_to(Probe { key: &self.key, seq: limit }, access)?;
            } else {
                self.merge.step(access)?;
            }
            self.skipped += 1;
            return Ok(Phase::Find);
        }
        self.repeats = 0;
        if tag.seq() < self.merge.range_deleted(key, self.moment) {
            // The other sources' versions of this key are older still, and go the same way.
            return Ok(if self.skip_deleted_extent(access)? {
                Phase::Find
            } else {
                self.meet_dead_key()
            });
        }
        self.value_is_copied = false;
        let is_live = tag.is(Kind::Put) || !tag.is(Kind::Delete) && self.resolve_current(access)?;
        Ok(if is_live { Phase::Landed { found: true } } else { self.meet_dead_key() })
    }

    #[inline]
    fn meet_dead_key(&mut self) -> Phase {
        self.jump_to = self.trail.extend(&self.key, self.moment, &self.view);
        if self.jump_to.is_some() { Phase::Jump } else { Phase::PassKey }
    }

    pub(super) fn jump(&mut self, access: Access) -> Step<Phase> {
        if let Some(cut) = &self.jump_to {
            self.merge.seek(cut.probe(), Direction::Forward, access)?;
        }
        Ok(Phase::Find)
    }

    /// Whether the merge's entry, which is the newest of `key`, gives a value.
    fn resolve_current(&mut self, access: Access) -> Step<bool> {
        let content = self.merge.entry().map_or(Content::Delete, |entry| entry.content());
        let newest = classify(content, self.moment, self.wants_values, &mut self.value);
        self.resolve(newest, access)
    }

    #[inline]
    pub(super) fn pass(&mut self, access: Access) -> Step<Phase> {
        let returned = self.phase == Phase::PassPosition;
        let passed = if returned { &self.at } else { &self.key };
        if self.repeats < STEPS_BEFORE_SEEK {
            self.merge.step(access)?;
        } else {
            self.merge.skip_to(Probe::after(passed), access)?;
        }
        self.skipped += u64::from(!returned || self.repeats > 0);
        if self.merge.key().is_some_and(|(key, _)| compare_bytes(key, passed).is_eq()) {
            self.repeats += 1;
            return Ok(self.phase);
        }
        self.repeats = 0;
        Ok(Phase::Find)
    }
}
