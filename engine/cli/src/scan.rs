//! `scan` and `dump`.

use std::io::{self, IsTerminal};
use std::ops::Bound::Excluded;
use std::ops::Range;

use anyhow::{Result, bail};
use ebbdb::Error;
use indicatif::ProgressBar;

use crate::advice::explain;
use crate::arguments::{Listing, Selection};
use crate::formats::{Dialect, Printer};
use crate::keys::KeyRange;
use crate::session::{Access, Session};
use crate::spelling::harmless;
use crate::typed;

pub async fn dump(session: &mut Session, listing: &Listing) -> Result<()> {
    list(session, listing, None).await?;
    session.warn_of_other_keyspaces(&listing.pairs.place).await
}

pub async fn scan(session: &mut Session, listing: &Listing, selection: &Selection) -> Result<()> {
    if list(session, listing, Some(selection)).await? == 0 && selection.limit != Some(0) {
        session.warn_of_other_keyspaces(&listing.pairs.place).await?;
    }
    Ok(())
}

/// Returns how many pairs it printed. Without a selection it is a dump, which `load` makes a copy of.
async fn list(
    session: &mut Session,
    listing: &Listing,
    selection: Option<&Selection>,
) -> Result<u64> {
    let (Listing { pairs, layout, deadlines }, all) = (listing, Selection::default());
    let (is_dump, selection) = (selection.is_none(), selection.unwrap_or(&all));
    let mut range = KeyRange::new(&selection.bounds, pairs.spelling())?;
    let mut dialect = Dialect::new(pairs, layout, *deadlines)?;
    let keyspace = session.open_keyspace(&pairs.place, Access::Read).await?;
    let (snapshot, mut typed) = (keyspace.snapshot(), typed::for_reading(&keyspace, pairs).await?);
    if typed.take_if(|_| is_dump).is_some() {
        session.tell("these are the bytes of a typed keyspace, for `ebbdb load`; `ebbdb scan` shows its records");
    }
    if let Some(typed) = &typed {
        let Range { start, end } = typed::range(typed, &selection.bounds)?;
        range = KeyRange { start, end: Some(end), looks_escaped: false };
    }
    if range.looks_escaped {
        session
            .tell("warning: the bounds are taken as they are; if they have escapes, add --escaped");
    }
    let scan_within = |bounds| {
        let scan = snapshot.range(bounds).fill_cache(false);
        if selection.reverse { scan.rev() } else { scan }
    };
    let mut scan = scan_within(range.bounds());
    // On a terminal the lines are the progress, and no byte of theirs may drive it.
    let progress = if io::stdout().is_terminal() {
        dialect = dialect.escaped();
        ProgressBar::hidden()
    } else {
        session.show_progress("reading", "pairs")
    };
    let dialect = if typed.is_some() { dialect.of_json() } else { dialect };
    let mut printer = Printer::start(dialect, &mut session.output)?;
    let (mut count, mut left_out, mut first_left_out) = (0, 0, None);
    let printed = async {
        while count < selection.limit.unwrap_or(u64::MAX) {
            let (key, value) = match scan.try_next().await {
                Ok(Some(pair)) => pair,
                Ok(None) => break,
                // One key that cannot be merged must not hide those after it.
                Err(ref error @ Error::Merge { ref key, .. }) => {
                    let ((start, end), past) = (range.bounds(), Excluded(key.to_vec()));
                    scan = scan_within(if selection.reverse { (start, past) } else { (past, end) });
                    first_left_out.get_or_insert((key.clone(), error.clone()));
                    left_out += 1;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let deadline = match deadlines {
                true => snapshot.get_with_deadline(&key).await?.and_then(|(_, deadline)| deadline),
                false => None,
            };
            let (key, value) = match &typed {
                Some(typed) => (
                    harmless(&typed.show_key(&key)).into(),
                    typed::value(typed, &key, &value)?.into(),
                ),
                None => (key, value),
            };
            printer.write((&key, &value), deadline, &mut session.output)?;
            session.flush_if_full().await?;
            count += 1;
            if count % 1024 == 0 {
                progress.set_position(count);
            }
        }
        anyhow::Ok(())
    };
    let printed = printed.await;
    // The pairs before a failure are printed too.
    session.flush().await?;
    progress.finish_and_clear();
    printed?;
    let Some((key, error)) = first_left_out else { return Ok(count) };
    let key = pairs.spelling().or_escaped().text(&key);
    bail!("{}; keys left out: {left_out}, of which the first is \"{key}\"", explain(&error.into()))
}
