//! `load`. A thread reads and parses, while the command writes what that has parsed so far.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use ebbdb::{Expiry, WriteBatch};
use ebbdb_typed::Inspector;
use tokio::sync::mpsc;

use crate::advice::explain;
use crate::arguments::Pairs;
use crate::formats::{Dialect, ReadError, Sink};
use crate::session::{Access, Session};

const CHUNK_BYTES: usize = 256 << 10;

/// What was parsed between two reads of the input.
#[derive(Default)]
struct Portion {
    batch: WriteBatch,
    /// The line on which the batch's last pair ends.
    last_line: u64,
    warnings: Vec<String>,
    /// How reading ended, in the last portion.
    end: Option<Result<(), ReadError>>,
}

pub async fn load(
    session: &mut Session,
    pairs: &Pairs,
    dialect: Dialect,
    file: Option<PathBuf>,
) -> Result<()> {
    let file = file.filter(|path| path.as_os_str() != "-");
    let name = file.as_ref().map_or("standard input".into(), |path| path.display().to_string());
    let mut portions = read_in_thread(file, dialect);
    let interrupted = session.interrupted.clone();
    let mut next = async || {
        let portion = interrupted.run_until_cancelled(portions.recv()).await.flatten();
        // Ctrl-C ends the writer of a pipe too, and its last line may be cut short.
        portion.filter(|_| !interrupted.is_cancelled())
    };
    // Before the database is opened, so that a mistyped file creates none.
    let mut portion = match next().await {
        None => bail!("interrupted; nothing was stored"),
        Some(Portion { end: Some(Err(ReadError::Io(error))), .. }) => {
            bail!("cannot read {name}: {error}")
        }
        Some(portion) => portion,
    };

    let keyspace = session.open_keyspace(&pairs.place, Access::Create).await?;
    if Inspector::open(&keyspace).await?.is_some() {
        bail!("the keyspace {:?} is typed; a dump loads only into a new one", keyspace.name());
    }
    let progress = session.show_progress("loading", "pairs");
    let (mut lines, mut pairs, mut warnings) = (0, 0, Vec::new());
    let loaded = loop {
        let added = portion.batch.len() as u64;
        if let Err(error) = keyspace.write(portion.batch).await {
            break Err(error.into());
        }
        (lines, pairs) = (portion.last_line.max(lines), pairs + added);
        progress.set_position(pairs);
        warnings.append(&mut portion.warnings);
        match portion.end {
            None => {}
            Some(Ok(())) => break Ok(()),
            Some(Err(ReadError::Io(error))) => break Err(anyhow!("cannot read {name}: {error}")),
            Some(Err(ReadError::Line { number, reason })) => {
                lines = number - 1;
                break Err(anyhow!("line {number} of {name} {reason}"));
            }
        }
        let Some(more) = next().await else { break Err(anyhow!("interrupted")) };
        portion = more;
    };
    if let (Ok(()), Some(typed)) = (&loaded, Inspector::open(&keyspace).await.ok().flatten()) {
        typed.claim().await?;
    }
    warnings.iter().for_each(|warning| session.tell(format!("warning: {warning}")));
    match loaded.map_err(|error| explain(&error)) {
        Ok(()) => session.tell(format!("pairs stored: {pairs}")),
        Err(error) if pairs == 0 => bail!("{error}; nothing was stored"),
        Err(error) => bail!("{error}; pairs stored: {pairs}, from lines 1 to {lines}"),
    }
    Ok(())
}

/// A read of a pipe or a terminal cannot be cancelled, so it gets a thread that nobody waits for.
fn read_in_thread(file: Option<PathBuf>, dialect: Dialect) -> mpsc::Receiver<Portion> {
    let (sender, portions) = mpsc::channel(2);
    std::thread::spawn(move || {
        let outbox = Outbox { portion: RefCell::default(), sender };
        let read_all = || {
            let source: Box<dyn Read> = match file {
                Some(path) => Box::new(File::open(path).map_err(ReadError::Io)?),
                None => Box::new(io::stdin()),
            };
            let input = Input { source, outbox: &outbox, last_len: None };
            dialect.read(BufReader::with_capacity(CHUNK_BYTES, input), &mut &outbox)
        };
        let end = read_all();
        outbox.portion.borrow_mut().end = Some(end);
        outbox.send().is_ok()
    });
    portions
}

/// The portion that the parser fills and the input sends.
struct Outbox {
    portion: RefCell<Portion>,
    sender: mpsc::Sender<Portion>,
}

impl Outbox {
    fn send(&self) -> io::Result<()> {
        self.sender.blocking_send(self.portion.take()).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

impl Sink for &Outbox {
    fn pair(&mut self, key: &[u8], value: &[u8], expiry: Expiry, last_line: u64) {
        let mut portion = self.portion.borrow_mut();
        portion.batch.put_with_expiry(key, value, expiry);
        portion.last_line = last_line;
    }

    fn warning(&mut self, text: String) {
        self.portion.borrow_mut().warnings.push(text);
    }
}

/// Sends what has been parsed before it reads on, so that a slow pipe holds back no whole row.
struct Input<'a> {
    source: Box<dyn Read>,
    outbox: &'a Outbox,
    /// What the previous read returned.
    last_len: Option<usize>,
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.last_len {
            None => {}
            // A terminal would wait for a second Ctrl-D.
            Some(0) => return Ok(0),
            Some(_) => self.outbox.send()?,
        }
        loop {
            match self.source.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return read.inspect(|len| self.last_len = Some(*len)),
            }
        }
    }
}
