//! `put`, `get`, `delete`, `scan` and `dump`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::ops::Bound::{Excluded, Included, Unbounded};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use crate::arguments::{Key, Pairs, Selection};
use crate::session::{Access, Outcome, Session};
use crate::spelling::Spelling;

fn bytes_of(what: &str, argument: &OsStr, pairs: &Pairs) -> Result<Vec<u8>> {
    let (text, mut bytes) = (argument.as_encoded_bytes(), Vec::new());
    if !pairs.hex {
        return Ok(text.to_vec());
    }
    Spelling::Hex.read(text, &mut bytes).map_err(|reason| anyhow!("the {what} {reason}"))?;
    Ok(bytes)
}

pub async fn put(session: &mut Session, Key { pairs, key }: &Key, value: &OsStr) -> Result<()> {
    let (key, value) = (bytes_of("key", key, pairs)?, bytes_of("value", value, pairs)?);
    Ok(session.open_keyspace(&pairs.place, Access::Create).await?.put(key, value).await?)
}

pub async fn delete(session: &mut Session, Key { pairs, key }: &Key) -> Result<()> {
    let key = bytes_of("key", key, pairs)?;
    Ok(session.open_keyspace(&pairs.place, Access::Write).await?.delete(key).await?)
}

pub async fn get(session: &mut Session, Key { pairs, key }: &Key) -> Result<Outcome> {
    let bytes = bytes_of("key", key, pairs)?;
    let Some(value) = session.open_keyspace(&pairs.place, Access::Read).await?.get(bytes).await?
    else {
        session.tell(format!("there is no key {key:?}"));
        return Ok(Outcome::Negative);
    };
    if pairs.hex || io::stdout().is_terminal() {
        Spelling::new(pairs.hex).write(&value, &mut session.output);
    } else {
        session.output.extend_from_slice(&value);
    }
    session.output.push(b'\n');
    session.flush().await.map(|()| Outcome::Done)
}

pub async fn scan(session: &mut Session, pairs: &Pairs, selection: &Selection) -> Result<()> {
    let given = |what, argument: &Option<OsString>| {
        argument.as_ref().map(|text| bytes_of(what, text, pairs)).transpose()
    };
    let prefix = given("prefix", &selection.prefix)?.unwrap_or_default();
    let after_prefix = prefix
        .iter()
        .rposition(|byte| *byte < 0xFF)
        .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
    let start = given("--from key", &selection.from)?.unwrap_or_default().max(prefix);
    let end = given("--to key", &selection.to)?.into_iter().chain(after_prefix).min();

    let keyspace = session.open_keyspace(&pairs.place, Access::Read).await?;
    let mut scan =
        keyspace.range((Included(start), end.map_or(Unbounded, Excluded))).fill_cache(false);
    if selection.reverse {
        scan = scan.rev();
    }
    // On a terminal the lines are the progress.
    let progress = if io::stdout().is_terminal() {
        ProgressBar::hidden()
    } else {
        session.show_progress("reading", "pairs")
    };
    let spelling = Spelling::new(pairs.hex);
    for count in 0..selection.limit.unwrap_or(u64::MAX) {
        let pair = scan.try_next().await;
        if pair.is_err() {
            session.flush().await?;
        }
        let Some((key, value)) = pair? else { break };
        for (field, end) in [(key, b'\t'), (value, b'\n')] {
            spelling.write(&field, &mut session.output);
            session.output.push(end);
        }
        session.flush_if_full().await?;
        if count % 1024 == 0 {
            progress.set_position(count);
        }
    }
    session.flush().await?;
    progress.finish_and_clear();
    Ok(())
}
