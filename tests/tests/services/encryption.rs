//! Encryption at rest.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use ebbdb::{Append, Compression, Db, Error, KeyspaceOptions, Options};
use ebbdb_tests::*;
use ebbdb_typed::{Index, Schema};

use crate::services::support::{MINUTE, stream_of, text};

const KEY: [u8; 32] = [0xA7; 32];
const OTHER_KEY: [u8; 32] = [0x5C; 32];
const PLANTED: &str = "planted";

fn plain() -> Options {
    small().compression(Compression::None).large_value_size(300).block_size(256)
}

fn encrypted() -> Options {
    plain().encryption_key(KEY)
}

/// Plants text in every kind of file, through a crash, a checkpoint and a repair. Gives the kinds of file
/// in which it was written as it is.
async fn files_with_planted_text(options: Options) -> HashSet<String> {
    let (sim, name) = (Sim::new(0), format!("{PLANTED} keyspace"));
    let options = options
        .retain_changes(1 << 20)
        .keyspace(&name, KeyspaceOptions::default().merge_operator(Append));
    sim.spy.take_writes();
    for round in 0..2 {
        let db = sim.open_with(options.clone()).await;
        let keyspace = db.keyspace(&name).await.unwrap();
        keyspace.merge(PLANTED, PLANTED).await.unwrap();
        db.put(PLANTED, PLANTED.repeat(100)).await.unwrap();
        db.put("huge", PLANTED.repeat(MIB / 4)).await.unwrap();
        db.set_ttl(PLANTED, Some(MINUTE)).await.unwrap();
        db.delete_range(format!("{PLANTED} a")..format!("{PLANTED} b")).await.unwrap();
        let index = Index::new("by name", |name: &String| [name.clone()]);
        let typed = Schema::<u32, String>::new("typed").index(&index).open(&db).await.unwrap();
        typed.put(1, &PLANTED.to_owned()).await.unwrap();
        let many = (0..2000).map(|number| (format!("{PLANTED}{number:04}").into(), PLANTED.into()));
        keyspace.ingest(stream_of(many.collect())).await.unwrap();
        db.compact_range(..).await.unwrap();
        db.checkpoint(format!("/copy-{round}")).await.unwrap();
        db.put(PLANTED, PLANTED).await.unwrap();
        sim.fs.crash();
    }
    sim.fs.remove(Sim::manifest()).unwrap();
    Db::repair_with(Sim::PATH, options.file_system(sim.spy.over(sim.fs.clone()))).await.unwrap();

    let has_text =
        |(_, bytes): &FileWrite| bytes.windows(PLANTED.len()).any(|at| at == PLANTED.as_bytes());
    let kind = |(path, _): FileWrite| path.extension().unwrap().to_string_lossy().into_owned();
    sim.spy.take_writes().into_iter().filter(has_text).map(kind).collect()
}

#[test]
fn no_byte_that_is_ever_written_shows_planted_text() {
    run(async || {
        let found = files_with_planted_text(plain()).await;
        assert!(
            [LOG, HISTORY, TABLE, VALUES, "ebb-new"].iter().all(|kind| found.contains(*kind)),
            "{found:?}"
        );
        assert_eq!(files_with_planted_text(encrypted()).await, HashSet::new());
    });
}

#[test]
fn the_report_of_a_repair_names_no_key() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(encrypted()).await;
        let keyspace = db.keyspace(PLANTED).await.unwrap();
        for number in 0..100 {
            keyspace.put(format!("{PLANTED}{number}"), "value").await.unwrap();
        }
        db.close().await.unwrap();
        sim.fs.flip_bit(&sim.files(TABLE)[0], 600, 0).unwrap();
        let repair = Db::repair_with(Sim::PATH, sim.on(encrypted())).await.unwrap();
        assert!(repair.to_string().contains(PLANTED), "{repair}");
        for (path, bytes) in sim.image() {
            assert!(!bytes.windows(PLANTED.len()).any(|at| at == PLANTED.as_bytes()), "{path:?}");
        }
    });
}

/// A nonce that came again would give the same bytes for the same plain ones.
#[test]
fn copies_that_go_on_alike_write_nothing_alike() {
    run(async || {
        let origin = Sim::new(0);
        let db = origin.open_with(encrypted()).await;
        db.put("k", [1; 200]).await.unwrap();
        db.checkpoint("/copy").await.unwrap();
        let (mut seen, mut count) = (HashSet::new(), 0);
        for path in [Sim::PATH, Sim::PATH, "/copy", "/copy"] {
            let sim = origin.fork(0);
            sim.spy.take_writes();
            let db = Db::open_with(path, encrypted().file_system(sim.spy.over(sim.fs.clone())))
                .await
                .unwrap();
            for _ in 0..3 {
                db.put("small", [1; 200]).await.unwrap();
                db.put("large", [1; 400]).await.unwrap();
            }
            sim.spy.fail(LOG, Call::is_write);
            db.put("small", [1; 200]).await.unwrap_err();
            sim.spy.clear();
            db.resume().await.unwrap();
            db.put("small", [1; 200]).await.unwrap();
            db.close().await.unwrap();
            let mut writes = sim.spy.take_writes();
            writes.retain(|(path, _)| {
                [LOG, TABLE, VALUES].iter().any(|kind| has_extension(path, kind))
            });
            // The reserve makes room, and a write that has failed is then tried again as it is.
            writes.dedup();
            for window in
                writes.iter().flat_map(|(_, bytes)| bytes.windows(64)).filter(|at| **at != [0; 64])
            {
                assert!(seen.insert(window.to_vec()), "in {path}: {window:?}");
                count += 1;
            }
        }
        assert!(count > 4000, "{count}");
    });
}

async fn closed(options: Options) -> Sim {
    let sim = Sim::new(0);
    let db = sim.open_with(options).await;
    fill(&db, 0..100, 400).await;
    db.flush().await.unwrap();
    fill(&db, 0..10, 400).await;
    db.close_within(Duration::ZERO).await.unwrap();
    sim
}

#[test]
fn a_wrong_missing_or_needless_key_has_its_own_error_and_changes_nothing() {
    run(async || {
        let cases = [
            (encrypted(), plain().encryption_key(OTHER_KEY), "another key"),
            (encrypted(), plain(), "no key is given"),
            (plain(), encrypted(), "not encrypted"),
        ];
        for (made_with, given, cause) in cases {
            let sound = closed(made_with).await;
            for lost in [&[][..], &[MANIFEST], &[SPARE_KEY], &[MANIFEST, SPARE_KEY]] {
                let sim = sound.fork(0);
                lost.iter().for_each(|name| _ = sim.fs.remove(Path::new(Sim::PATH).join(name)));
                let (before, options) = (sim.image(), sim.on(given.clone()));
                let mut errors = vec![
                    Db::repair_with(Sim::PATH, options.clone()).await.unwrap_err(),
                    Db::verify_with(Sim::PATH, options.clone()).await.unwrap_err(),
                    Db::inspect_with(&sim.files(TABLE)[0], options.clone()).await.unwrap_err(),
                ];
                if !lost.contains(&MANIFEST) {
                    errors.push(sim.try_open(given.clone()).await.unwrap_err());
                    errors.push(sim.try_open(given.clone().read_only(true)).await.unwrap_err());
                }
                for error in errors {
                    assert!(
                        matches!(error, Error::EncryptionKey { .. }),
                        "without {lost:?}: {error:?}"
                    );
                    assert!(lost.len() == 2 || error.to_string().contains(cause), "{error}");
                }
                assert!(sim.image() == before);
            }
        }
    });
}

#[test]
fn either_copy_of_the_data_key_is_enough() {
    run(async || {
        for lost in [MANIFEST, SPARE_KEY] {
            let (sim, path) = (closed(encrypted()).await, Path::new(Sim::PATH).join(lost));
            sim.fs.flip_bit(&path, 70, 0).unwrap();
            let repair = Db::repair_with(Sim::PATH, sim.on(encrypted())).await.unwrap();
            assert_eq!(repair.damage[0].file, path);
            assert_eq!(Db::verify_with(Sim::PATH, sim.on(encrypted())).await.unwrap().damage, []);
            assert_holds(&sim.open_with(encrypted()).await, &pairs(0..100, 400)).await;
        }
    });
}

#[test]
fn changing_the_key_rewrites_no_table_and_survives_a_crash_at_any_step() {
    run(async || {
        let (old, new) = (closed(encrypted()).await, || plain().encryption_key(OTHER_KEY));
        for failing_call in 0.. {
            let (sim, calls) = (old.fork(failing_call), Tally::default());
            let (fs, counter) = (sim.fs.clone(), calls.clone());
            sim.spy.set(move |_, _| {
                counter.add();
                if counter.get() as u64 == failing_call + 1 {
                    fs.power_loss();
                }
                Ok(())
            });
            let first = sim.try_open(new().previous_encryption_key(KEY)).await;
            let is_last = calls.get() as u64 <= failing_call;
            sim.spy.clear();
            if let Ok(db) = first {
                let _ = db.close_within(Duration::ZERO).await;
            }
            if !is_last {
                sim.open_with(new().previous_encryption_key(KEY)).await.close().await.unwrap();
            }
            let image = sim.image();
            assert!(old.files(TABLE).iter().all(|path| image[path] == old.fs.read(path).unwrap()));
            assert_fails!(sim.try_open(encrypted()).await, Error::EncryptionKey { .. });
            assert_holds(&sim.fork(0).open_with(new()).await, &pairs(0..100, 400)).await;
            sim.fs.remove(Sim::manifest()).unwrap();
            assert_fails!(
                Db::repair_with(Sim::PATH, sim.on(encrypted())).await,
                Error::EncryptionKey { .. }
            );
            if is_last {
                break;
            }
        }
    });
}

#[test]
fn a_change_that_mends_its_checksum_is_still_found() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(encrypted()).await;
        db.put("k", [1; 400]).await.unwrap();
        db.close().await.unwrap();
        let path = &sim.files(VALUES)[0];
        let mut frame = sim.fs.read(path).unwrap();
        // Flipping the bits of CRC-32's polynomial leaves that checksum as it is.
        frame
            .iter_mut()
            .zip([0x41, 0x06, 0x71, 0xDB, 0x01])
            .for_each(|(byte, flips)| *byte ^= flips);
        sim.fs.write(path, frame).unwrap();
        let db = sim.open_with(encrypted()).await;
        assert_fails!(db.get("k").await, Error::Corruption { reason, .. } if reason.contains("authentication"));
    });
}

#[test]
fn a_cursor_turns_back_over_blocks_that_it_has_read_ahead() {
    run(async || {
        let (sim, expected) = (Sim::new(0), pairs(0..3000, 20));
        let db = sim.open_with(encrypted().write_buffer_size(MIB)).await;
        fill(&db, 0..3000, 20).await;
        db.flush().await.unwrap();
        let mut cursor = db.cursor();
        for (at, pair) in expected.iter().enumerate() {
            assert!(cursor.next().await.unwrap());
            if at % 700 == 699 {
                for _ in 0..50 {
                    assert!(cursor.prev().await.unwrap());
                }
                for _ in 0..50 {
                    assert!(cursor.next().await.unwrap());
                }
            }
            assert_eq!(entry_of(&cursor).as_ref(), Some(pair));
        }
    });
}

#[test]
fn only_the_database_and_its_copies_decrypt_what_it_has_encrypted() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(encrypted()).await;
        db.put("k", "v").await.unwrap();
        db.checkpoint("/copy").await.unwrap();
        let sealed = db.encrypt(PLANTED.into(), b"here").unwrap();
        assert!(
            !sealed.starts_with(PLANTED.as_bytes())
                && sealed != db.encrypt(PLANTED.into(), b"here").unwrap()
        );
        let copy = Db::open_with("/copy", sim.on(encrypted())).await.unwrap();
        assert_eq!(text(&copy, "k").await.unwrap(), "v");
        assert_eq!(copy.decrypt(sealed.clone(), b"here").unwrap(), PLANTED.as_bytes());
        assert_fails!(copy.decrypt(sealed.clone(), b"there"), Error::InvalidArgument { .. });
        let stranger = Sim::new(1).open_with(encrypted()).await;
        assert_fails!(stranger.decrypt(sealed, b"here"), Error::InvalidArgument { .. });
    });
}

#[test]
fn keys_stay_out_of_debug_output_and_traces() {
    alone("services::encryption::keys_stay_out_of_debug_output_and_traces", || {
        let tracer = Tracer::install();
        run(async move || {
            let options = encrypted().previous_encryption_key(OTHER_KEY);
            let db = closed(options.clone()).await.open_with(options.clone()).await;
            let files = db.live_files().await.unwrap();
            let shown =
                format!("{options:?} {db:?} {files:?} {}", tracer.traced().text).to_lowercase();
            assert!(shown.contains("recovered"));
            for form in ["167, 167", "a7a7", "a7, a7", "92, 92", "5c5c"] {
                assert!(!shown.contains(form), "{shown}");
            }
        });
    });
}

#[test]
fn a_previous_key_needs_a_new_one() {
    run(async || {
        let opened = Sim::new(0).try_open(plain().previous_encryption_key(KEY)).await;
        assert_fails!(opened, Error::InvalidOption { name: "previous_encryption_key", .. });
    });
}
