//! A service is killed under load, and comes back from a real S3 server. Run it with
//! `tests/with-s3 cargo test --all-features s3:: -- --ignored`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use ebbdb::{Commit, Compression, Db, Options, Position, WriteBatch};
use ebbdb_backup::{ContinuousOptions, Location};

use crate::{Shell, finish};

const SEED: &str = "EBBDB_SEED";
const IS_SERVICE: &str = "EBBDB_TEST_IS_SERVICE";
const KEY: [u8; 32] = [42; 32];
const WRITERS: usize = 4;
/// Enough for many flushes and compactions.
const STEPS_MIN: usize = 400;

type Model = BTreeMap<String, String>;

fn url(seed: u64) -> String {
    format!("s3://backups/killed-{seed}-{}", env::var("EBBDB_S3_PORT").unwrap())
}

/// Leaves the process no other server or credentials than those of `tests/with-s3`.
fn with_test_server(command: &mut Command) -> &mut Command {
    let port = env::var("EBBDB_S3_PORT").expect("run this under tests/with-s3");
    command.env_clear().envs([
        ("EBBDB_S3_PORT", &*port),
        ("AWS_ENDPOINT", &format!("http://127.0.0.1:{port}")),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "test-key"),
        ("AWS_SECRET_ACCESS_KEY", "test-secret"),
    ])
}

fn options() -> Options {
    let options = Options::default().encryption_key(KEY).retain_changes(1 << 30);
    options.compression(Compression::Zstd).zstd_on_all_levels(true).write_buffer_size(128 << 10)
}

/// One writer's batch: values and deletes among its own keys, and the number of its steps.
fn step(seed: u64, writer: usize, step: usize) -> Vec<(String, Option<String>)> {
    let mut rng = fastrand::Rng::with_seed(seed ^ (step * WRITERS + writer) as u64);
    let mut change = |_| {
        let value = format!("{} ", rng.u32(..)).repeat([1, 30, 30, 30, 30, 1000][rng.usize(..6)]);
        (format!("{writer}/{}", rng.u32(..2000)), (rng.u8(..5) > 0).then_some(value))
    };
    let mut changes = Vec::from_iter((0..3).map(&mut change));
    changes.push((format!("{writer}/steps"), Some((step + 1).to_string())));
    changes
}

fn model(seed: u64, steps: [usize; WRITERS]) -> Model {
    let mut model = Model::new();
    for (writer, steps) in steps.into_iter().enumerate() {
        for (key, value) in (0..steps).flat_map(|number| step(seed, writer, number)) {
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
    }
    model
}

/// Prints each commit, and how far the backup has got. It ends only if it is killed, or nobody listens.
async fn serve(seed: u64) {
    let db = Db::open_with("db", options()).await.unwrap();
    let repository = Location::from_url(&url(seed)).unwrap().repository("service").unwrap();
    let schedule = ContinuousOptions::default().backup_interval(Duration::from_secs(1));
    let continuous = repository.back_up_continuously(&db, schedule).await.unwrap();
    for writer in 0..WRITERS {
        let db = db.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let mut batch = WriteBatch::new();
                for (key, value) in step(seed, writer, number) {
                    match value {
                        Some(value) => batch.put(key, value),
                        None => batch.delete(key),
                    };
                }
                println!("\nwrote {writer} {}", db.write(batch).await.unwrap());
                // A load that an unoptimized S3 client keeps up with.
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
    }
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let status = continuous.status();
        assert!(status.error.is_none(), "{status:?}");
        if let Some(position) = status.position {
            println!("\nstored {position} {}", repository.list().await.unwrap().len());
        }
    }
}

async fn contents(path: &Path) -> Model {
    let (db, mut found) = (Db::open_with(path, options()).await.unwrap(), Model::new());
    let mut pairs = db.iter();
    while let Some((key, value)) = pairs.try_next().await.unwrap() {
        found.insert(
            String::from_utf8(key.into()).unwrap(),
            String::from_utf8(value.into()).unwrap(),
        );
    }
    db.close().await.unwrap();
    found
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an S3 server"]
async fn an_encrypted_zstd_database_that_is_killed_under_load_is_restored_to_a_chosen_commit() {
    let seed = env::var(SEED).map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    if env::var_os(IS_SERVICE).is_some() {
        return serve(seed).await;
    }
    println!("{SEED}={seed}");
    let (shell, test) = (Shell::new(), thread::current().name().unwrap().to_owned());
    let mut service = with_test_server(&mut Command::new(env::current_exe().unwrap()))
        .args([&test, "--exact", "--ignored", "--nocapture"])
        .envs([(SEED, &*seed.to_string()), (IS_SERVICE, "1")])
        .current_dir(shell.path(""))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    // Each writer's commits, and the first and the last commit that were reported as stored.
    let (mut commits, mut stored) = ([const { Vec::<Commit>::new() }; WRITERS], None);
    let mut lines = BufReader::new(service.stdout.take().unwrap()).lines();
    for line in lines.by_ref().map(Result::unwrap) {
        match Vec::from_iter(line.split(' '))[..] {
            ["wrote", writer, commit] => {
                commits[writer.parse::<usize>().unwrap()].push(commit.parse().unwrap())
            }
            ["stored", position, backups] => {
                let last = position.parse::<Position>().unwrap().commit();
                stored = Some((stored.map_or(last, |(first, _)| first), last));
                let is_past = |own: &Vec<Commit>| {
                    own.get(STEPS_MIN).is_some_and(|at| *at < last) && own.last() > Some(&last)
                };
                if commits.iter().all(is_past) && backups.parse::<u32>().unwrap() > 1 {
                    break;
                }
            }
            _ => {}
        }
    }
    service.kill().unwrap();
    assert_eq!(service.wait().unwrap().signal(), Some(9), "the service has ended by itself");
    fs::remove_dir_all(shell.path("db")).unwrap();

    let run = |line: String| {
        let mut command = shell.command(&line);
        let ran = finish(
            with_test_server(&mut command).env("EBBDB_KEY", hex::encode(KEY)).spawn().unwrap(),
        );
        assert_eq!(ran.status, 0, "{line}: {ran:?}");
        ran.out
    };
    let ((first, last), url) = (stored.unwrap(), url(seed));
    let steps_at = |chosen: Commit| {
        commits.each_ref().map(|own| own.partition_point(|commit| *commit <= chosen))
    };
    let choices = commits.iter().flatten().filter(|commit| (first..=last).contains(commit));
    let chosen = *fastrand::Rng::with_seed(seed).choice(Vec::from_iter(choices)).unwrap();
    for commit in [chosen, last] {
        fs::create_dir(shell.path(&commit.to_string())).unwrap();
        run(format!("restore {url} {commit} --commit {commit}"));
        let found = contents(&shell.path(&commit.to_string())).await;
        assert!(found == model(seed, steps_at(commit)), "commit {commit} differs from the model");
    }

    run(format!("verify-backups {url}"));
    run(format!("prune-backups {url} --keep-last 1 --abandoned-after 0s"));
    run(format!("restore {url} latest"));
    let found = contents(&shell.path("latest")).await;
    let steps = std::array::from_fn(|writer| found[&format!("{writer}/steps")].parse().unwrap());
    assert!(steps.iter().zip(steps_at(last)).all(|(restored, stored)| *restored >= stored));
    assert!(found == model(seed, steps), "the latest state differs from the model");
    let manifest = run("inspect latest/MANIFEST.ebb".to_owned());
    assert!(manifest.contains("zstd") && manifest.contains("encryption"), "{manifest}");
}
