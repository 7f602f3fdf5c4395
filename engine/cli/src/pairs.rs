//! `put`, `get`, `delete` and `delete-range`.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use ebbdb::Keyspace;

use crate::arguments::{Bounds, Key, Pairs};
use crate::formats::{NEVER, timestamp};
use crate::keys::{KeyRange, bytes_of, if_escaped};
use crate::session::{Access, Outcome, Session};
use crate::typed;

const EVERY_KEY: &str =
    "that would remove every key; give a --prefix, --from or --to that is not empty, or else --all";
const NO_KEY: &str = "no key can be within these bounds; --from is included, and --to is not";

pub async fn put(session: &mut Session, Key { pairs, key }: &Key, value: &OsStr) -> Result<()> {
    let bytes = bytes_of("key", key, pairs.spelling())?;
    let value_bytes = bytes_of("value", value, pairs.spelling())?;
    let keyspace = session.open_keyspace(&pairs.place, Access::Create).await?;
    if let Some(typed) = typed::for_writing(&keyspace, pairs).await? {
        return Ok(typed.put(typed::text(key)?, typed::text(value)?).await?);
    }
    warn_if_pasted(session, &keyspace, pairs, key).await;
    Ok(keyspace.put(bytes, value_bytes).await?)
}

pub async fn delete(session: &mut Session, Key { pairs, key }: &Key) -> Result<()> {
    let bytes = bytes_of("key", key, pairs.spelling())?;
    let keyspace = session.open_keyspace(&pairs.place, Access::Write).await?;
    if let Some(typed) = typed::for_writing(&keyspace, pairs).await? {
        let key = typed.key(typed::text(key)?)?;
        return Ok(typed.delete_range(key.clone()..[&key[..], &[0]].concat()).await?);
    }
    warn_if_pasted(session, &keyspace, pairs, key).await;
    Ok(keyspace.delete(bytes).await?)
}

pub async fn get(
    session: &mut Session,
    Key { pairs, key }: &Key,
    shows_deadline: bool,
) -> Result<Outcome> {
    let mut spelling = pairs.spelling();
    let bytes = bytes_of("key", key, spelling)?;
    let keyspace = session.open_keyspace(&pairs.place, Access::Read).await?;
    let typed = typed::for_reading(&keyspace, pairs).await?;
    let bytes = match &typed {
        Some(typed) => typed.key(typed::text(key)?)?,
        None => bytes,
    };
    let found = keyspace.get_with_deadline(&bytes).await?;
    if found.is_none() {
        session.tell(format!("there is no key {key:?}"));
    }
    warn_if_pasted(session, &keyspace, pairs, key).await;
    let Some((value, deadline)) = found else {
        return session.warn_of_other_keyspaces(&pairs.place).await.map(|()| Outcome::Negative);
    };
    if shows_deadline || io::stdout().is_terminal() {
        spelling = spelling.or_escaped();
    }
    match typed {
        Some(typed) => session.output.extend(typed::value(&typed, &bytes, &value)?.bytes()),
        None => spelling.write(&value, &mut session.output),
    }
    if shows_deadline {
        let deadline = deadline.map_or(NEVER.to_owned(), timestamp);
        session.output.extend_from_slice(format!("\t{deadline}").as_bytes());
    }
    session.output.push(b'\n');
    session.flush().await.map(|()| Outcome::Done)
}

/// Points to `--escaped` if `key` is how `dump` prints a stored key. To act on that key unasked
/// would change what scripts with backslashes in their keys read and delete.
async fn warn_if_pasted(session: &Session, keyspace: &Keyspace, pairs: &Pairs, key: &OsStr) {
    if let Some(other) = if_escaped(key, pairs.spelling())
        && let Ok(Some(_)) | Err(ebbdb::Error::Merge { .. }) = keyspace.get(other).await
    {
        session.tell(format!(
            "warning: the key was taken as it is; for the stored key that is printed as {}, add --escaped",
            key.display()
        ));
    }
}

pub async fn delete_range(
    session: &mut Session,
    pairs: &Pairs,
    bounds: &Bounds,
    all: bool,
) -> Result<()> {
    let range = KeyRange::new(bounds, pairs.spelling())?;
    // An unset shell variable gives an empty bound.
    ensure!(all || !range.start.is_empty() || range.end.is_some(), EVERY_KEY);
    let keyspace = session.open_keyspace(&pairs.place, Access::Write).await?;
    if let Some(typed) = typed::for_writing(&keyspace, pairs).await? {
        let range = typed::range(&typed, bounds)?;
        ensure!(all || range != typed::range(&typed, &Bounds::default())?, EVERY_KEY);
        ensure!(!range.is_empty(), NO_KEY);
        return Ok(typed.delete_range(range).await?);
    }
    ensure!(
        !range.looks_escaped,
        "a bound has a backslash that may begin an escape; add --escaped, and write a backslash as \\\\"
    );
    ensure!(range.end.as_ref().is_none_or(|end| range.start < *end), NO_KEY);
    keyspace.delete_range(range.bounds()).await?;
    session.warn_of_other_keyspaces(&pairs.place).await
}
