//! A service that counts the words it is given, and survives the loss of its machine: it restores its
//! database if there is none, backs it up continuously, and stops cleanly on SIGTERM or Ctrl-C.
//!
//! ```sh
//! echo tea | cargo run --example counter_service -- data backups    # or s3://bucket/prefix
//! rm -r data
//! echo tea | cargo run --example counter_service -- data backups    # tea 2
//! ```

use std::{env, error::Error, io, time::Duration};

use ebbdb::{Db, Options};
use ebbdb_backup::{ContinuousOptions, Location, Repository, Retention, Target};
use tokio::{signal, sync::mpsc, time::timeout};

// Keep it below the time that your supervisor allows between SIGTERM and SIGKILL.
const BACKUP_GRACE: Duration = Duration::from_secs(10);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, url] = Vec::from_iter(env::args())
        .try_into()
        .map_err(|_| "usage: counter_service DIRECTORY LOCATION")?;
    let repository = Location::from_url(&url)?.repository("counters")?;
    // The feed must outlast an outage of the store, or a whole new backup is needed.
    let options = Options::default().retain_changes(256 << 20);
    restore_if_missing(&repository, &directory, options.clone()).await?;

    let stop_requested = listen_for_stop()?;
    let db = Db::open_with(&directory, options).await?;
    let schedule = ContinuousOptions::default().prune(Retention::default().keep_for(WEEK));
    let backup = repository.back_up_continuously(&db, schedule).await?;

    // 1. Stop writing.
    let served = tokio::select! {
        served = serve(&db) => served,
        () = stop_requested => Ok(()),
    };
    // 2. Send the last commits, but do not wait for ever on the store. The next start sends what is left.
    match timeout(BACKUP_GRACE, backup.stop()).await {
        Ok(Ok(position)) => eprintln!("backed up to {position}"),
        Ok(Err(error)) => eprintln!("the last commits are not backed up: {error}"),
        Err(_) => eprintln!("the last commits are not backed up: the store is too slow"),
    }
    // 3. Close.
    db.close().await?;
    served
}

async fn restore_if_missing(
    repository: &Repository,
    directory: &str,
    options: Options,
) -> ebbdb_backup::Result<()> {
    // A database that is there must open even while the store is down.
    if let Ok(db) = Db::open_with(directory, options.clone().create_if_missing(false)).await {
        return Ok(db.close().await?);
    }
    match repository.restore(directory, Target::Latest, options).await {
        Ok(restored) => eprintln!("restored to {}", restored.position),
        // The first start of all, or a database whose own open will say what is wrong.
        Err(
            ebbdb_backup::Error::NotFound { .. }
            | ebbdb_backup::Error::Db(ebbdb::Error::AlreadyExists { .. }),
        ) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

async fn serve(db: &Db) -> Result<(), Box<dyn Error>> {
    // On a thread of its own, since the runtime would wait for this read at its end.
    let (sender, mut words) = mpsc::channel(16);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.blocking_send(line)));
    while let Some(word) = words.recv().await.transpose()? {
        let count: u64 = match db.get(&word).await? {
            Some(stored) => str::from_utf8(&stored)?.parse()?,
            None => 0,
        };
        db.put(&word, (count + 1).to_string()).await?;
        println!("{word} {}", count + 1);
    }
    Ok(())
}

/// Listens from this call on.
#[cfg(unix)]
fn listen_for_stop() -> io::Result<impl Future<Output = ()>> {
    use signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn listen_for_stop() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
