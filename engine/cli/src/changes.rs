//! `changes`.

use std::ops::Bound;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use ebbdb::{Changes, Changeset, Db, Operation};
use serde_json::{Value, json};

use crate::arguments::Feed;
use crate::formats::timestamp;
use crate::keys::bytes_of;
use crate::session::{Access, Session};
use crate::spelling::{Spelling, harmless};

/// Nothing tells a read-only open when the writer has committed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn show(session: &mut Session, arguments: &Feed) -> Result<()> {
    let spelling = if arguments.hex { Spelling::Hex } else { Spelling::Escaped };
    let db = session.open(&arguments.dir, Access::Read).await?;
    let start = match arguments.since.as_deref() {
        None => db.oldest_position(),
        Some("now") => db.position(),
        Some(text) => text.parse()?,
    };
    let mut feed = db.changes_since(&start).durable_only(!arguments.unsynced);
    if let Some(name) = &arguments.keyspace {
        if !name.is_empty() && !db.keyspaces().await?.contains(name) {
            session.tell(format!("warning: there is no keyspace {name:?} now"));
        }
        feed = feed.keyspace(name);
    }
    if let Some(prefix) = &arguments.prefix {
        feed = feed.prefix(bytes_of("prefix", prefix, spelling)?);
    }
    let interrupted = session.interrupted.clone();
    let printing = print(session, &db, feed, spelling, arguments.follow);
    match interrupted.run_until_cancelled(printing).await {
        None if arguments.follow => {
            // A part of it may have been written.
            session.output.clear();
            Ok(())
        }
        None => bail!("interrupted"),
        // The commits before a failure are printed too.
        Some(printed) => printed.and(session.flush().await),
    }
}

async fn print(
    session: &mut Session,
    db: &Db,
    mut feed: Changes,
    spelling: Spelling,
    follows: bool,
) -> Result<()> {
    loop {
        // This also lets the writer delete the files that are no longer needed here.
        db.refresh().await?;
        while let Some(commit) = feed.try_recv().await? {
            serde_json::to_writer(&mut session.output, &describe(&commit, spelling))?;
            session.output.push(b'\n');
            session.flush_if_full().await?;
        }
        session.flush().await?;
        if !follows {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe(commit: &Changeset, spelling: Spelling) -> Value {
    let operations = commit.operations().map(|operation| describe_operation(operation, spelling));
    json!({ "position": commit.position().to_string(), "operations": Vec::from_iter(operations) })
}

fn describe_operation(operation: Operation<'_>, spelling: Spelling) -> Value {
    let (text, name) =
        (|bytes| spelling.text(bytes), |name: Option<&str>| harmless(name.unwrap_or_default()));
    let time = |deadline: Option<SystemTime>| deadline.map(timestamp);
    let bound = |bound| match bound {
        Bound::Included(key) => json!({ "included": text(key) }),
        Bound::Excluded(key) => json!({ "excluded": text(key) }),
        Bound::Unbounded => Value::Null,
    };
    let (kind, keyspace, mut fields) = match operation {
        Operation::Put { keyspace, key, value, deadline, .. } => (
            "put",
            keyspace,
            json!({ "key": text(key), "value": text(value), "deadline": time(deadline) }),
        ),
        Operation::SetExpiry { keyspace, key, deadline, .. } => {
            ("set-expiry", keyspace, json!({ "key": text(key), "deadline": time(deadline) }))
        }
        Operation::Delete { keyspace, key, .. } => {
            ("delete", keyspace, json!({ "key": text(key) }))
        }
        Operation::DeleteRange { keyspace, start, end, .. } => {
            ("delete-range", keyspace, json!({ "start": bound(start), "end": bound(end) }))
        }
        Operation::Merge { keyspace, key, operand, .. } => {
            ("merge", keyspace, json!({ "key": text(key), "operand": text(operand) }))
        }
        Operation::CreateKeyspace { name, .. } => ("create-keyspace", Some(name), json!({})),
        Operation::DropKeyspace { name, .. } => ("drop-keyspace", Some(name), json!({})),
        Operation::RenameKeyspace { from, to, .. } => {
            ("rename-keyspace", Some(from), json!({ "to": name(Some(to)) }))
        }
        Operation::ClaimKeyspace { name: keyspace, owner, .. } => {
            ("claim-keyspace", Some(keyspace), json!({ "owner": name(Some(owner)) }))
        }
        other => ("unknown", None, json!({ "description": format!("{other:?}") })),
    };
    (fields["op"], fields["keyspace"]) = (kind.into(), name(keyspace).into());
    fields
}
