//! A bit flipped in each byte of each file, and each file cut to each length or deleted.

use std::path::{Path, PathBuf};

use ebbdb::{Db, Durability, Error, Result};
use ebbdb_tests::{LOG, MANIFEST, RESERVE, Sim, has_extension, with_deadline};

use crate::sweeps::case::{case, seed};
use crate::sweeps::client::Client;
use crate::sweeps::state::State;
use crate::sweeps::workload::{Step, Writes, first_life};

/// The disk of a database that has ended with writes in its log.
struct Remains {
    client: Client,
    /// The states after the last flush, and after each later write.
    states: Vec<State>,
    crashed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip(u64),
    Cut(u64),
    Delete,
}

impl Remains {
    fn after(ending: Step) -> Self {
        Self::with_features(ending, false)
    }

    fn with_features(ending: Step, uses_features: bool) -> Self {
        case("the fixture", async {
            let (mut client, mut writes) = (Client::new(), Writes::new(1));
            client.uses_features = uses_features;
            client.run(&[&[Step::Open], first_life(), &[Step::Flush]].concat()).await.unwrap();
            let flushed = client.states.len() - 1;
            for _ in 0..3 {
                client.run(&[writes.one(Durability::Sync)]).await.unwrap();
            }
            ebbdb_tests::until_quiet().await;
            let crashed = matches!(ending, Step::Kill);
            client.run(&[ending]).await.unwrap();
            let states = client.states[flushed..].to_vec();
            client.expect(State::default());
            Self { client, states, crashed }
        })
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.client
            .fs
            .files()
            .into_iter()
            .filter(|path| path.starts_with(Sim::PATH) && !path.ends_with(RESERVE))
    }

    /// Runs `damages` of each file, given its length without the zeros of preallocation.
    fn sweep(&self, chosen: fn(&Path) -> bool, damages: fn(u64) -> Vec<Damage>) {
        let (mut cases, mut reported) = (0, 0);
        for path in self.files().filter(|path| chosen(path)) {
            let bytes = self.client.fs.read(&path).unwrap();
            let len = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            for damage in damages(len as u64) {
                let name = format!("{damage:?} in {} of {len} bytes", path.display());
                reported += usize::from(case(&name, self.suffer(&path, damage)));
                cases += 1;
            }
        }
        println!("{cases} cases, {reported} reported as corruption");
        assert!(reported > 0);
    }

    /// Returns whether the damage was reported as an error.
    async fn suffer(&self, path: &Path, damage: Damage) -> bool {
        let client = self.client.fork(seed());
        let fs = &client.fs;
        match damage {
            Damage::Flip(offset) => fs.flip_bit(path, offset, ((offset + seed()) % 8) as u8),
            Damage::Cut(len) => fs.truncate(path, len),
            Damage::Delete => fs.remove(path),
        }
        .unwrap();
        let opened = Db::open_with(Sim::PATH, client.options()).await;
        let was_refused = opened.is_err();
        match read_all(opened).await {
            Ok((found, dropped_bytes)) => {
                let lost = self.states.iter().rev().position(|state| *state == found);
                let lost = lost.unwrap_or_else(|| panic!("a wrong answer: {found:?}"));
                // Only the end of a crashed log has no later record to attest it.
                let is_torn_tail = self.crashed
                    && has_extension(path, LOG)
                    && match damage {
                        Damage::Flip(_) => lost == 1 && dropped_bytes > 0,
                        Damage::Cut(_) => true,
                        Damage::Delete => false,
                    };
                assert!(lost == 0 || is_torn_tail, "{lost} writes were lost in silence");
                false
            }
            Err(Error::Corruption { file, .. }) => {
                // A crashed manifest that loses its end shows by the files that it then names.
                assert!(file == path || self.crashed && path.ends_with(MANIFEST), "{file:?}");
                if was_refused {
                    // The refusal must have harmed nothing for whoever restores the file.
                    fs.write(path, self.client.fs.read(path).unwrap()).unwrap();
                    let opened = Db::open_with(Sim::PATH, client.options()).await;
                    assert_eq!(Some(&read_all(opened).await.unwrap().0), self.states.last());
                }
                true
            }
            Err(error) => panic!("{error:?}"),
        }
    }
}

async fn read_all(opened: Result<Db>) -> Result<(State, u64)> {
    let db = opened?;
    Ok((State::read(&db).await?, db.stats().dropped_tail_bytes))
}

fn flips(len: u64) -> Vec<Damage> {
    (0..len).map(Damage::Flip).collect()
}

fn cuts(len: u64) -> Vec<Damage> {
    (0..len).map(Damage::Cut).chain([Damage::Delete]).collect()
}

fn flips_and_some_cuts(len: u64) -> Vec<Damage> {
    flips(len).into_iter().chain(cuts(len).into_iter().rev().step_by(7)).collect()
}

/// Other files are the same after a crash as after a close.
fn is_appended_to(path: &Path) -> bool {
    has_extension(path, LOG) || path.ends_with(MANIFEST)
}

#[test]
fn a_flipped_bit_in_a_closed_database_is_reported_or_harmless() {
    with_deadline(|| Remains::after(Step::CloseAtOnce).sweep(|_| true, flips));
}

#[test]
fn a_cut_or_deleted_file_of_a_closed_database_is_reported_or_harmless() {
    with_deadline(|| Remains::after(Step::CloseAtOnce).sweep(|_| true, cuts));
}

#[test]
fn a_flipped_bit_after_a_crash_costs_at_most_the_last_write_and_says_so() {
    with_deadline(|| Remains::after(Step::Kill).sweep(is_appended_to, flips));
}

#[test]
fn a_cut_or_deleted_file_after_a_crash_is_reported_or_a_torn_log() {
    with_deadline(|| Remains::after(Step::Kill).sweep(is_appended_to, cuts));
}

#[test]
fn so_it_is_in_a_closed_database_with_encryption_zstd_and_keyspace_options() {
    with_deadline(|| {
        Remains::with_features(Step::CloseAtOnce, true).sweep(|_| true, flips_and_some_cuts)
    });
}

#[test]
fn so_it_is_after_a_crash_with_encryption_zstd_and_keyspace_options() {
    with_deadline(|| {
        Remains::with_features(Step::Kill, true).sweep(is_appended_to, flips_and_some_cuts)
    });
}
