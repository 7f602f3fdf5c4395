//! Creating and dropping keyspaces. One client does that, and all use the handles.

use ebbdb::{Db, Durability, Keyspace};

use super::Client;
use crate::simulator::Dice;
use crate::simulator::check::{Kind, Outcome, SPACES, Space, State, Step};
use crate::simulator::coverage::Event;

/// By slot, and sorted.
pub(in crate::simulator) const NAMES: [&str; SPACES] = ["", "jobs", "users"];

/// A keyspace's handle, and what the model calls it.
#[derive(Clone, Debug)]
pub(super) struct Handle {
    pub space: Space,
    pub keyspace: Keyspace,
}

/// A call that fails or is dropped is made again until it succeeds, so that the life behind every
/// handle is known.
#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Absent,
    Creating(Space),
    Present(Space),
}

/// The keyspaces of one session.
#[derive(Debug, Default)]
pub(in crate::simulator) struct Registry {
    stages: [Stage; SPACES],
    handles: Vec<Handle>,
    /// Those that somebody has begun to drop.
    doomed: Vec<Space>,
    dropped: Vec<Handle>,
}

impl Registry {
    pub async fn of(db: &Db, state: &State) -> Self {
        let mut registry = Self::default();
        for (slot, name) in NAMES.iter().enumerate().skip(1) {
            if let Some(space) = state.life(slot).map(|life| Space { slot, life }) {
                let keyspace =
                    db.keyspace(name).await.expect("errors: a listed keyspace did not open");
                registry.stages[slot] = Stage::Present(space);
                registry.handles.push(Handle { space, keyspace });
            }
        }
        registry
    }

    pub(super) fn is_doomed(&self, space: Space, name: &str) -> bool {
        NAMES[space.slot] == name && self.doomed.contains(&space)
    }

    pub(super) fn is_dropped(&self, space: Space) -> bool {
        self.dropped.iter().any(|handle| handle.space == space)
    }
}

impl Client {
    /// Now and then that of a keyspace which has been dropped.
    pub(super) fn any_handle(&mut self) -> Handle {
        let registry = self.registry.lock();
        let handles = if self.rng.one_in(40) { &registry.dropped } else { &registry.handles };
        let default = || Handle { space: Space::DEFAULT, keyspace: Keyspace::clone(&self.db) };
        let handle = handles.get(self.rng.usize(..=handles.len())).cloned().unwrap_or_else(default);
        self.spaces_in_use.push(handle.space);
        handle
    }

    pub(super) async fn manage_keyspaces(&mut self) {
        let slot = self.rng.usize(1..SPACES);
        let stage = self.registry.lock().stages[slot];
        match stage {
            Stage::Absent if self.id == 0 => {
                self.create(Space { slot, life: self.world.serial() }, true).await
            }
            Stage::Creating(space) if self.id == 0 => self.create(space, false).await,
            Stage::Present(space) if self.id == 0 && self.rng.bool() => {
                self.drop_keyspace(space).await
            }
            _ => {
                let (db, call) = (self.db.clone(), self.begin_read("keyspaces"));
                if let Some(names) = self.call("keyspaces", db.keyspaces()).await {
                    self.observe(call, listing(&names));
                }
                self.session.history().end(call);
            }
        }
    }

    async fn create(&mut self, space: Space, is_first_try: bool) {
        self.registry.lock().stages[space.slot] = Stage::Creating(space);
        let (db, call) = (self.db.clone(), self.begin_write("keyspace", vec![Step::Create(space)]));
        // If an earlier try has created it, this one writes nothing.
        self.session.history().calls[call].is_queued = is_first_try;
        let durability = if is_first_try { self.session.durability } else { Durability::Buffered };
        if let Some(keyspace) = self.write(call, durability, db.keyspace(NAMES[space.slot])).await {
            self.session.note(Event::KeyspaceCreated);
            let mut registry = self.registry.lock();
            registry.stages[space.slot] = Stage::Present(space);
            registry.handles.push(Handle { space, keyspace });
        }
    }

    async fn drop_keyspace(&mut self, space: Space) {
        self.registry.lock().doomed.push(space);
        let (db, call) =
            (self.db.clone(), self.begin_write("drop_keyspace", vec![Step::Drop(space.slot)]));
        let dropping = db.drop_keyspace(NAMES[space.slot]);
        let Some(existed) = self.write(call, self.session.durability, dropping).await else {
            return;
        };
        self.session.note(Event::KeyspaceDropped);
        let record = &mut self.session.history().calls[call];
        record.steps.insert(0, Step::Listed(space.slot, existed));
        if !existed {
            record.kind = Kind::Write(Outcome::Acknowledged(Durability::Buffered));
        }
        let Registry { stages, handles, dropped, .. } = &mut *self.registry.lock();
        stages[space.slot] = Stage::Absent;
        dropped.extend(handles.extract_if(.., |handle| handle.space == space));
    }
}

/// What a result of `keyspaces` says.
pub(in crate::simulator) fn listing(names: &[String]) -> impl Iterator<Item = Step> {
    let is_listed = |name: &str| names.iter().any(|listed| listed == name);
    let known: Vec<_> = NAMES[1..].iter().copied().filter(|name| is_listed(name)).collect();
    assert_eq!(names, known, "results: the list of keyspaces is out of order, or has strangers");
    (1..SPACES).map(move |slot| Step::Listed(slot, is_listed(NAMES[slot])))
}
