//! Typed keyspaces: how the other commands tell one, and `indexes`.

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use ebbdb::Keyspace;
use ebbdb_typed::Inspector;

use crate::arguments::{Bounds, Pairs, Place};
use crate::session::{Access, Outcome, Session};
use crate::spelling::{Spelling, harmless_json};

/// `None` for a keyspace that is not typed, or if its bytes are asked for.
pub async fn for_reading(keyspace: &Keyspace, pairs: &Pairs) -> Result<Option<Inspector>> {
    match pairs.spelling() {
        Spelling::Literal => Ok(Inspector::open(keyspace).await?),
        _ => Ok(None),
    }
}

/// `None` for a keyspace that is not typed. One that is takes no bytes.
pub async fn for_writing(keyspace: &Keyspace, pairs: &Pairs) -> Result<Option<Inspector>> {
    match Inspector::open(keyspace).await? {
        Some(_) if pairs.spelling() != Spelling::Literal => bail!(
            "the keyspace {:?} is typed, and takes no bytes; leave out --hex and --escaped",
            keyspace.name()
        ),
        typed => Ok(typed),
    }
}

pub fn text(argument: &OsStr) -> Result<&str> {
    argument
        .to_str()
        .ok_or_else(|| anyhow!("{argument:?} is not UTF-8, which a typed keyspace needs"))
}

pub fn range(typed: &Inspector, Bounds { prefix, from, to }: &Bounds) -> Result<Range<Vec<u8>>> {
    let [prefix, from, to] =
        [prefix, from, to].map(|bound: &Option<OsString>| bound.as_deref().map(text));
    Ok(typed.bounds(prefix.transpose()?, from.transpose()?, to.transpose()?)?)
}

pub fn value(typed: &Inspector, key: &[u8], value: &[u8]) -> Result<String> {
    let json = typed.show_value(key, value);
    json.map(|json| harmless_json(&json))
        .map_err(|error| anyhow!("{error}; `ebbdb scan --hex` shows the bytes"))
}

pub async fn indexes(session: &mut Session, place: &Place, checks: bool) -> Result<Outcome> {
    let db = session.open(&place.dir, Access::Read).await?;
    let names = match &place.keyspace {
        Some(name) => vec![name.clone()],
        None => db.keyspaces().await?,
    };
    let mut outcome = Outcome::Done;
    for name in names {
        let keyspace = db.existing_keyspace(&name).await?;
        let keyspace = keyspace.ok_or_else(|| crate::session::no_keyspace(&name, &place.dir))?;
        let typed = match Inspector::open(&keyspace).await? {
            Some(typed) => typed,
            None if place.keyspace.is_none() => continue,
            None => bail!("the keyspace {name:?} is not typed, so it has no indexes"),
        };
        for index in typed.indexes().await? {
            let texts = [&name, &index.name, &index.kind];
            let mut cells = Vec::from(texts.map(|text| Spelling::Escaped.text(text.as_bytes())));
            cells.extend([format!("version {}", index.version), index.state.to_owned()]);
            if checks {
                let found = typed.check(&index).await?;
                cells.push(format!(
                    "entries: {}, without a record: {}, with another deadline: {}",
                    found.entries, found.orphaned, found.missing
                ));
                if !found.is_sound() {
                    outcome = Outcome::Negative;
                }
            }
            session.output.extend_from_slice((cells.join("\t") + "\n").as_bytes());
        }
    }
    let printed = session.flush().await;
    // A closed pipe must not turn found damage into success.
    if outcome == Outcome::Done { printed.map(|()| outcome) } else { Ok(outcome) }
}
