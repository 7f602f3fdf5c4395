//! Stores a directory's files from many tasks, closes the database while they still write,
//! reopens it and checks that it holds exactly the writes that were acknowledged.
//!
//! ```sh
//! cargo run --release --example load_and_verify                # this checkout's sources
//! cargo run --release --example load_and_verify -- /usr/include
//! ```

use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use ebbdb::Db;
use tokio::{sync::Notify, task::JoinSet};

const WRITERS: usize = 64;
/// The files are held in memory for the comparison; those that do not fit are left out.
const INPUT_BYTES_MAX: u64 = 512 << 20;
/// A small directory is stored several times over, so that there is something to flush.
const STORED_BYTES_WANTED: usize = 128 << 20;
const COPIES_MAX: usize = 500;

#[derive(Default)]
struct Input {
    files: Vec<(PathBuf, Vec<u8>)>,
    bytes: usize,
    left_out: usize,
}

impl Input {
    /// Reads the regular files under `directory`, but for hidden ones and build output.
    fn add_directory(&mut self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            let wanted = name != "target" && !name.as_encoded_bytes().starts_with(b".");
            if wanted && self.add_entry(&entry).is_err() {
                self.left_out += 1;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &fs::DirEntry) -> io::Result<()> {
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            self.add_directory(&entry.path())?;
        } else if metadata.is_file() {
            if self.bytes as u64 + metadata.len() > INPUT_BYTES_MAX {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let contents = fs::read(entry.path())?;
            self.bytes += contents.len();
            self.files.push((entry.path(), contents));
        }
        Ok(())
    }

    /// The key and the value of the `nth` write. The files repeat for ever, under new keys.
    fn write(&self, nth: usize) -> (Vec<u8>, &[u8]) {
        let (path, contents) = &self.files[nth % self.files.len()];
        let copy = format!("{}:", nth / self.files.len());
        ([copy.as_bytes(), path.as_os_str().as_encoded_bytes()].concat(), contents)
    }
}

/// What the writers share.
struct Load {
    input: Input,
    next_write: AtomicUsize,
    last_wanted: usize,
    enough: Notify,
}

/// Which writes were acknowledged, and which were refused.
#[derive(Default)]
struct Outcome {
    acknowledged: Vec<usize>,
    refused: Vec<usize>,
}

/// Returns the acknowledged writes, and the one that was refused.
async fn write_until_closed(db: Db, load: Arc<Load>) -> ebbdb::Result<(Vec<usize>, usize)> {
    let mut acknowledged = Vec::new();
    loop {
        let nth = load.next_write.fetch_add(1, Ordering::Relaxed);
        let (key, value) = load.input.write(nth);
        match db.put(key, value).await {
            Ok(()) => acknowledged.push(nth),
            Err(ebbdb::Error::Closed) => return Ok((acknowledged, nth)),
            Err(error) => {
                load.enough.notify_one();
                return Err(error);
            }
        }
        if nth == load.last_wanted {
            load.enough.notify_one();
        }
    }
}

async fn store(directory: &Path, load: &Arc<Load>) -> Result<Outcome, Box<dyn Error>> {
    let db = Db::open(directory).await?;
    let began = Instant::now();
    let writers: JoinSet<_> =
        (0..WRITERS).map(|_| write_until_closed(db.clone(), Arc::clone(load))).collect();
    load.enough.notified().await;
    let writing = began.elapsed();
    db.close().await?;
    let closing = began.elapsed() - writing;

    let mut outcome = Outcome::default();
    for writer in writers.join_all().await {
        let (acknowledged, refused) = writer?;
        outcome.acknowledged.extend(acknowledged);
        outcome.refused.push(refused);
    }
    let (acknowledged, refused) = (outcome.acknowledged.len(), outcome.refused.len());
    let bytes = outcome.acknowledged.iter().map(|&nth| load.input.write(nth).1.len()).sum();
    println!(
        "wrote     {acknowledged} values, {}, from {WRITERS} tasks in {writing:.0?}",
        mib(bytes)
    );
    println!("closed    under load in {closing:.0?}; {refused} writes got Error::Closed");
    Ok(outcome)
}

async fn verify(directory: &Path, input: &Input, outcome: &Outcome) -> Result<(), Box<dyn Error>> {
    let began = Instant::now();
    let db = Db::open(directory).await?;
    println!("reopened  in {:.0?}", began.elapsed());

    for (writes, present) in [(&outcome.acknowledged, true), (&outcome.refused, false)] {
        for &nth in writes {
            let (key, value) = input.write(nth);
            if db.get(&key).await?.as_deref() != present.then_some(value) {
                return Err(format!("wrong answer for {}", key.escape_ascii()).into());
            }
        }
    }
    let (mut entries, mut count) = (db.iter(), 0);
    while entries.try_next().await?.is_some() {
        count += 1;
    }
    if count != outcome.acknowledged.len() {
        return Err(format!("found {count} keys for {} writes", outcome.acknowledged.len()).into());
    }
    println!("verified  {count} values byte for byte; no refused write is there");
    Ok(db.close().await?)
}

fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

async fn run() -> Result<(), Box<dyn Error>> {
    let checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let source = env::args_os().nth(1).map_or_else(checkout, PathBuf::from);
    let mut input = Input::default();
    input.add_directory(&source).map_err(|error| format!("{}: {error}", source.display()))?;
    if input.files.is_empty() {
        return Err(format!("{}: no files to store", source.display()).into());
    }
    println!(
        "read      {} files, {}, in {}",
        input.files.len(),
        mib(input.bytes),
        source.display()
    );
    if input.left_out > 0 {
        println!("left out  {} that are unreadable or too large", input.left_out);
    }

    let copies = (STORED_BYTES_WANTED / input.bytes.max(1)).clamp(1, COPIES_MAX);
    let last_wanted = copies * input.files.len() - 1;
    let load = Arc::new(Load { input, next_write: 0.into(), last_wanted, enough: Notify::new() });
    let directory = tempfile::tempdir()?;
    let outcome = store(directory.path(), &load).await?;
    verify(directory.path(), &load.input, &outcome).await
}

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
