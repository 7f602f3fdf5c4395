//! `load`.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use ebbdb::{Keyspace, MAX_KEY_SIZE, MAX_VALUE_SIZE, WriteBatch};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::arguments::Pairs;
use crate::lines::Lines;
use crate::session::{Access, Session};
use crate::spelling::Spelling;

const CHUNK_BYTES: usize = 256 << 10;

type Chunks = mpsc::Receiver<io::Result<Vec<u8>>>;

pub async fn load(session: &mut Session, pairs: &Pairs, file: Option<PathBuf>) -> Result<()> {
    let file = file.filter(|path| path.as_os_str() != "-");
    let name = file.as_ref().map_or("standard input".into(), |path| path.display().to_string());
    let mut chunks = read_in_thread(file);
    // Before the database is opened, so that a mistyped file creates none.
    let Some(Some(first)) = session.interrupted.run_until_cancelled(chunks.recv()).await else {
        bail!("interrupted; nothing was stored")
    };
    let first = first.map_err(|error| anyhow!("cannot read {name}: {error}"))?;

    let keyspace = session.open_keyspace(&pairs.place, Access::Create).await?;
    let progress = session.show_progress("loading", "pairs");
    let mut loader = Loader {
        keyspace,
        spelling: Spelling::new(pairs.hex),
        name,
        progress,
        first_empty_key: None,
        lines: 0,
        pairs: 0,
    };
    let loaded = loader.run(first, chunks, &session.interrupted).await;
    let Loader { lines, pairs, .. } = loader;
    if let Some(line) = loader.first_empty_key {
        session
            .tell(format!("warning: line {line} has an empty key, which is stored like any other"));
    }
    match loaded {
        Ok(()) => session.tell(format!("pairs stored: {pairs}")),
        Err(error) if pairs == 0 => bail!("{error}; nothing was stored"),
        Err(error) => bail!("{error}; pairs stored: {pairs}, from lines 1 to {lines}"),
    }
    Ok(())
}

/// A read of a pipe or a terminal cannot be cancelled, so it gets a thread that nobody waits for.
fn read_in_thread(file: Option<PathBuf>) -> Chunks {
    let (sender, chunks) = mpsc::channel(2);
    let read_all = move |sender: &mpsc::Sender<_>| {
        let mut input: Box<dyn Read> = match file {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let len = match input.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read?,
            };
            if sender.blocking_send(Ok(buffer[..len].to_vec())).is_err() || len == 0 {
                return io::Result::Ok(());
            }
        }
    };
    std::thread::spawn(move || {
        read_all(&sender).map_err(|error| sender.blocking_send(Err(error))).is_ok()
    });
    chunks
}

struct Loader {
    keyspace: Keyspace,
    spelling: Spelling,
    name: String,
    progress: ProgressBar,
    /// Spreadsheets save an empty row as one.
    first_empty_key: Option<u64>,
    /// What has been stored.
    lines: u64,
    pairs: u64,
}

impl Loader {
    async fn run(
        &mut self,
        mut chunk: Vec<u8>,
        mut chunks: Chunks,
        interrupted: &CancellationToken,
    ) -> Result<()> {
        let (mut lines, mut fields) = (Lines::default(), Default::default());
        loop {
            let mut batch = WriteBatch::new();
            let mut number = lines.taken;
            let fed = lines.feed(&chunk, &mut |line| {
                number += 1;
                add_line(line, self.spelling, &mut fields, &mut batch)?;
                self.first_empty_key =
                    self.first_empty_key.or(line.starts_with(b"\t").then_some(number));
                Ok(())
            });
            let added = batch.len() as u64;
            self.keyspace.write(batch).await?;
            (self.lines, self.pairs) = (lines.taken, self.pairs + added);
            self.progress.set_position(self.pairs);
            fed.map_err(|reason| anyhow!("line {} of {} {reason}", lines.taken + 1, self.name))?;
            if chunk.is_empty() {
                return Ok(());
            }
            // Ctrl-C ends the writer of a pipe too, and its last line may be cut short.
            let next = interrupted
                .run_until_cancelled(chunks.recv())
                .await
                .flatten()
                .filter(|_| !interrupted.is_cancelled());
            chunk = next
                .ok_or_else(|| anyhow!("interrupted"))?
                .map_err(|error| anyhow!("cannot read {}: {error}", self.name))?;
        }
    }
}

fn add_line(
    line: &[u8],
    spelling: Spelling,
    [key, value]: &mut [Vec<u8>; 2],
    batch: &mut WriteBatch,
) -> Result<(), String> {
    let Some(tab) = line.iter().position(|byte| *byte == b'\t') else {
        return if line.trim_ascii().is_empty() {
            Ok(())
        } else {
            Err("has no tab between its key and its value".to_owned())
        };
    };
    if line[tab + 1..].contains(&b'\t') {
        return Err("has more than one tab; write a tab in a key or a value as \\t".to_owned());
    }
    for (what, text, bytes, limit) in [
        ("key", &line[..tab], &mut *key, MAX_KEY_SIZE),
        ("value", &line[tab + 1..], &mut *value, MAX_VALUE_SIZE),
    ] {
        spelling.read(text, bytes).map_err(|reason| format!("has a {what} that {reason}"))?;
        if bytes.len() > limit {
            return Err(format!(
                "has a {what} of {} bytes, over the limit of {limit}",
                bytes.len()
            ));
        }
    }
    batch.put(key, value);
    Ok(())
}
