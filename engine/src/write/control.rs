//! The leader's rare requests: editing the catalog, trimming the history, and committing an ingest.

use std::ops::Bound::Unbounded;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::encoding::commits::KeyspaceEdit;
use crate::read::bindings::rebind;
use ebbdb_io::Work;

use super::Leader;
use super::request::{
    Batch, ControlRequest, Edited, Extents, KeyspaceWrite, Rank, Reply, Request, Write,
};
use super::room::Need;
use super::watchers::bytewise_cover;
use crate::callback::catch_comparator;
use crate::encoding::batch::{Action, Op, Ttl};
use crate::encoding::claim;
use crate::encoding::codec::put_varint;
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::key::KeyspaceId;
use crate::encoding::span::Span;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::read::catalog::{
    CLOCK_SKEW_KEY, KeyspaceState, NEXT_ID_KEY, NameChange, REPLICA_KEY, name_key, owner_key,
};
use crate::read::key_set::Extent;
use crate::sync::oneshot;
use crate::table::NewTable;
use crate::version::VersionEdit;
use crate::version::writer::Cause;

/// Each new keyspace with options costs as much as all that have some, so dropped ones must not pile up.
const DROPS_PER_FLUSH: usize = 64;

/// Replies, unless the error must end the engine. That is returned instead.
fn answer<T>(reply: Reply<T>, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if error.is_fatal() => Err(error),
        result => {
            let _ = reply.send(result);
            Ok(())
        }
    }
}

impl Batch {
    /// Sets an entry of the catalog to `numbers`.
    fn put_entry(&mut self, key: &[u8], numbers: &[u64]) {
        let mut value = Vec::new();
        numbers.iter().for_each(|number| put_varint(&mut value, *number));
        self.push(Op {
            keyspace: Some(KeyspaceId::CATALOG),
            action: Action::put(key, &value, Ttl::None),
        });
    }

    fn remove_entry(&mut self, key: &[u8]) {
        self.push(Op { keyspace: Some(KeyspaceId::CATALOG), action: Action::Delete { key } });
    }
}

impl Leader {
    pub(super) async fn serve_control(&mut self, request: ControlRequest) -> Result<()> {
        self.finish_syncs().await?;
        match request {
            ControlRequest::Resume(reply) => {
                let result = self.resume().await;
                // Each write that a full disk has refused asks for this. One try serves all that wait.
                while let Some(request) = self.requests.pop_front() {
                    match request {
                        Request::Control(ControlRequest::Resume(reply), _) => {
                            answer(reply, result.clone())?
                        }
                        Request::Wake => {}
                        other => {
                            self.requests.push_front(other);
                            break;
                        }
                    }
                }
                answer(reply, result)
            }
            ControlRequest::RealignClock(reply) => answer(reply, self.realign_clock().await),
            ControlRequest::Claim(space, owner, reply) => {
                answer(reply, self.claim(&space, owner).await)
            }
            ControlRequest::MarkReplica(reply) => answer(reply, self.mark_replica().await),
            ControlRequest::TrimChanges(up_to, reply) => {
                answer(reply, self.trim_changes(up_to).await)
            }
            ControlRequest::EditKeyspaces(write, reply) => {
                answer(reply, self.edit_keyspaces(*write).await)
            }
            ControlRequest::Ingest(new_tables, space, reply) => {
                answer(reply, self.ingest(new_tables, &space).await)
            }
        }
    }

    /// Commits the engine's own operations as a group.
    async fn write_own(&mut self, batch: Batch, durability: Durability) -> Result<SeqNo> {
        let (reply, answer) = oneshot::channel();
        self.validations.note_write(Extents::of_batch(&batch, &self.parts.reads)).await;
        let rank = Rank::default();
        self.accept(Write { batch, reads: None, durability, rank, reply });
        self.commit_group().await?;
        answer.await.expect("a group is answered")
    }

    /// Durably sets an entry of the catalog that format 1 does not know.
    async fn write_setting(&mut self, key: &[u8], numbers: &[u64]) -> Result<()> {
        let mut batch = Batch::default();
        batch.put_entry(key, numbers);
        batch.put_entry(NEXT_ID_KEY, &[self.parts.reads.catalog.next_id.load(SeqCst)]);
        self.write_own(batch, Durability::Sync).await.map(drop)
    }

    async fn realign_clock(&mut self) -> Result<()> {
        let skew = self.versions.clock.skew_to_realign()?;
        // Synced before it takes effect, or a crash could keep times that include the skew and lose the skew.
        self.write_setting(CLOCK_SKEW_KEY, &[0, skew]).await?;
        self.versions.clock.set_skew(skew);
        Ok(())
    }

    async fn mark_replica(&mut self) -> Result<()> {
        if !self.parts.reads.catalog.is_replica.load(SeqCst) {
            self.versions.clock.set_replica_time(Time(1));
            self.write_setting(REPLICA_KEY, &[0]).await?;
            self.parts.reads.catalog.is_replica.store(true, SeqCst);
        }
        Ok(())
    }

    async fn claim(&mut self, space: &Arc<KeyspaceState>, owner: String) -> Result<()> {
        match space.owner.get() {
            Some(other) if *other != owner => return Err(space.owned_by(other)),
            Some(_) => return Ok(()),
            None => {}
        }
        let (mut batch, value) = (Batch::default(), [&[0], owner.as_bytes()].concat());
        batch.try_push(Some(space), claim::action(&claim::key(&owner)))?;
        batch.push(Op {
            keyspace: Some(KeyspaceId::CATALOG),
            action: Action::put(&owner_key(space.id), &value, Ttl::None),
        });
        batch.put_entry(NEXT_ID_KEY, &[self.parts.reads.catalog.next_id.load(SeqCst)]);
        self.secure_room(Need::of(&batch)).await?;
        self.check(&batch)?;
        self.write_own(batch, self.versions.env.config.durability).await?;
        space.owner.get_or_init(|| owner);
        Ok(())
    }

    /// Lists the feature for touches in the manifest, unless it is there.
    pub(super) async fn allow_touches(&mut self) -> Result<()> {
        if !self.may_touch {
            self.parts.writer.amend(|state| state.has_touches = true).await?;
            self.may_touch = true;
        }
        Ok(())
    }

    async fn trim_changes(&mut self, up_to: SeqNo) -> Result<()> {
        // The history can begin only among the commits that the tables hold.
        let up_to = up_to.min(self.versions.current().version.last_seq);
        self.parts.writer.trim_changes(up_to).await?;
        self.parts.cleaner.tidy(Work::Cleanup, 0).await.map(drop)
    }

    /// Adds the operations of `edit` to `batch`, and returns what they do to the names.
    fn plan_edit(&self, edit: &KeyspaceEdit, batch: &mut Batch) -> Result<NameChange> {
        let (reads, mut change) = (&self.parts.reads, NameChange::default());
        let dropped = edit.dropped().and_then(|name| reads.find_keyspace(name));
        let renamed = match edit {
            KeyspaceEdit::Rename { from, to, replaces } => {
                let not_found = || Error::KeyspaceNotFound { name: from.clone() };
                let space = reads.find_keyspace(from).ok_or_else(not_found)?;
                if !replaces && reads.find_keyspace(to).is_some() {
                    return Err(Error::KeyspaceExists { name: to.clone() });
                } else if from == to {
                    return Ok(change);
                }
                let config = &reads.versions.env.config;
                // A tool leaves a keyspace the operator that it has, whatever its name.
                let own = config.operator_of(space.id);
                let own =
                    if config.requires_operator() { &own } else { config.operator_given_to(from) };
                if own.name() != config.operator_given_to(to).name() {
                    return Err(Error::invalid(format!(
                        "the keyspaces {from:?} and {to:?} have different merge operators; give both names the same"
                    )));
                }
                Some((space, to))
            }
            _ => None,
        };
        if let Some(space) = dropped {
            batch.remove_entry(&name_key(&space.name));
            if space.owner.get().is_some() {
                batch.remove_entry(&owner_key(space.id));
            }
            batch.push(Op {
                keyspace: Some(space.id),
                action: Action::DeleteRange((Unbounded, Unbounded)),
            });
            change.removed.push(space);
        }
        if let Some((space, to)) = renamed {
            batch.remove_entry(&name_key(&space.name));
            batch.put_entry(&name_key(to), &[space.id.0]);
            change.added = Some(space.renamed(to));
            change.removed.push(space);
        }
        if let KeyspaceEdit::Create(name) = edit
            && reads.find_keyspace(name).is_none()
        {
            let id = reads.catalog.next_id.fetch_add(1, SeqCst);
            batch.put_entry(&name_key(name), &[id]);
            batch.put_entry(NEXT_ID_KEY, &[id + 1]);
            change.added = Some(KeyspaceState::new(KeyspaceId(id), name, &self.status));
        }
        Ok(change)
    }

    /// Gives a keyspace that is about to be created its options, and has the manifest name its operator.
    async fn bind_new(&mut self, space: &KeyspaceState) -> Result<()> {
        let config = &self.versions.env.config;
        rebind(config, space.id, Some(&space.name));
        if config.keyspaces.get(space.id).is_none_or(|own| own.operator.is_none()) {
            return Ok(());
        }
        let names = config.keyspaces.operator_names();
        let amended = self.parts.writer.amend(|state| state.keyspace_operators = names).await;
        amended.inspect_err(|_| rebind(config, space.id, None))
    }

    /// A dropped keyspace keeps its operator until the drop is flushed. Until then a copy or a power loss
    /// can bring it back, with its operands.
    fn unbind_later(&mut self, id: KeyspaceId, seq: SeqNo) {
        let (config, flushed) =
            (&self.versions.env.config, self.versions.current().version.last_seq);
        self.dropped.extend(config.keyspaces.get(id).map(|_| (id, seq)));
        for (id, _) in self.dropped.extract_if(.., |(_, seq)| *seq <= flushed) {
            rebind(config, id, None);
        }
        if self.dropped.len() % DROPS_PER_FLUSH == DROPS_PER_FLUSH - 1 {
            self.parts.controller.scheduler.request_flush();
        }
    }

    async fn edit_keyspaces(&mut self, write: KeyspaceWrite) -> Result<Edited> {
        let (KeyspaceWrite { mut batch, mut edit, durability }, reads) =
            (write, Arc::clone(&self.parts.reads));
        let dropped = edit.dropped().and_then(|name| reads.find_keyspace(name));
        let change = self.plan_edit(&edit, &mut batch)?;
        let is_change = change.added.is_some() || !change.removed.is_empty();
        let dropped = dropped.filter(|_| is_change);
        if let KeyspaceEdit::Rename { replaces, .. } = &mut edit {
            *replaces = dropped.is_some();
        }
        let last_name = edit.names().last().unwrap_or_default().to_owned();
        if batch.count == 0 {
            return Ok((self.versions.visible(), reads.find_keyspace(&last_name)));
        }
        self.secure_room(Need::of(&batch)).await?;
        if batch.contents.touches {
            self.allow_touches().await?;
        }
        self.check(&batch)?;
        let (config, renamed) = (&reads.versions.env.config, change.added.clone());
        let created = renamed.as_ref().filter(|_| change.removed.is_empty());
        if let Some(space) = created {
            self.bind_new(space).await?;
        }

        // Readers see the new names, and the end of a dropped keyspace, together with the commit.
        let seq = self.state.lock().last_seq.plus(batch.count as u64);
        dropped.as_ref().inspect(|space| space.drop_at(Some(seq)));
        reads.keyspaces().pending = Some((seq, change));
        if let Some(list) = &mut self.state.lock().commits {
            list.edit = is_change.then_some(edit);
        }
        let written = self.write_own(batch, durability).await;
        reads.keyspaces().pending = None;
        match &written {
            Ok(_) => renamed.iter().for_each(|space| rebind(config, space.id, Some(&space.name))),
            Err(_) => created.into_iter().for_each(|space| rebind(config, space.id, None)),
        }
        match (&written, &dropped) {
            (Ok(_), Some(space)) => {
                self.unbind_later(space.id, seq);
                self.parts.watchers.end(&space.dropped(), &space.id.everything())
            }
            (Err(_), Some(space)) => space.drop_at(None),
            (_, None) => {}
        }
        Ok((written?, reads.find_keyspace(&last_name).or(dropped)))
    }

    /// The tables go on top of level 0, so the memtables must be empty first.
    async fn ingest(&mut self, new_tables: Vec<NewTable>, space: &KeyspaceState) -> Result<SeqNo> {
        self.status.check_writable()?;
        self.parts.reads.check_keyspace(space)?;
        space.check_writer()?;
        self.flush_or_suspend().await?;
        self.status.check_writable()?;

        let (before, order) = (self.state.lock().last_seq, &self.versions.env.config.order);
        let place = move || {
            new_tables.iter().try_for_each(|new| new.table.place_after(before)).map(|()| new_tables)
        };
        let new_tables = self.parts.writer.jobs.run(Work::Ingest, place).await?;
        let seq = before.plus(1);
        let renumber = |new: NewTable| NewTable { table: new.table.renumbered(before), ..new };
        let edit = VersionEdit::adding(0, new_tables.into_iter().map(renumber).collect());
        let hull = catch_comparator(|| {
            Span::hull(edit.added.iter().map(|(_, table)| table.span()), order)
        })?;
        if let Some(hull) = hull.clone() {
            self.validations.note_ingest(&Extent::span(hull, order));
        }
        let active = self.versions.new_memtable(seq);
        self.versions.current().dead_runs.clear(seq, order);
        let keyspace = self.parts.reads.keyspaces().name_of(space.id).unwrap_or_default().into();
        let committed = self
            .parts
            .writer
            .log_and_apply(edit, Cause::Ingest { active: Arc::clone(&active), keyspace })
            .await;
        self.state.lock().last_seq = seq;
        if let Err(error) = committed {
            // The manifest may or may not count this number, so the WAL cannot go on from either.
            self.note_broken_wal(&error)?;
            return Err(error.into_unknown_outcome());
        }
        self.state.lock().start_memtable(active);
        self.versions.changes.grown.notify_waiters();
        self.parts.cleaner.scheduler.garbage.note_new_tables(&self.versions, true);
        self.parts.cleaner.scheduler.note_new_version();
        if let Some(hull) = hull {
            self.parts.watchers.end(&Error::Lagged, &bytewise_cover(space.id, hull, order));
        }
        Ok(seq)
    }
}
