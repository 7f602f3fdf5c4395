//! Verifies and repairs a copy of what a session has left: first as it is, then after damage.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::PathBuf;
use std::time::Duration;

use ebbdb::{Bytes, Db, Doubt, Error, Keyspace, Options, Repair, Result, SimFs};
use fastrand::Rng;

use super::Dice;
use super::coverage::Event;
use super::world::World;
use crate::model::Order;
use crate::{HISTORY, LOG, MANIFEST, SPARE_KEY, TABLE, VALUES, has_extension};

/// Values by keyspace and key.
type Pairs = BTreeMap<(String, Bytes), Bytes>;

/// `fs` is a fork of the disk. The clock must stand still meanwhile.
pub(super) async fn check_repair(world: &World, fs: &SimFs, path: &str, rng: &mut Rng) {
    world.note_wait("a repair");
    fs.set_capacity(None);
    if rng.bool() {
        fs.power_loss();
    }
    let options = world.calm_options(rng).file_system(fs.clone()).create_if_missing(false);
    let checking = async {
        check_sound(fs, path, &options).await?;
        world.coverage.note(Event::VerifyAfterEnd);

        // Only after a close can all damage be told from a torn tail.
        let before = read_and_close(path, &options, rng).await?;
        let harm = damage(fs, path, rng);
        let found = Db::verify_with(path, options.clone()).await?.damage;
        let repair = Db::repair_with(path, options.clone()).await?;
        assert_eq!(found, repair.damage, "repair: verify disagrees with it after {harm}");
        check_sound(fs, path, &options).await?;
        let after = read_and_close(path, &options, rng).await?;
        for place @ (keyspace, key) in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let is_doubted = |doubt| covers(doubt, keyspace, key, world.keys.order);
            assert!(
                before.get(place) == after.get(place)
                    || repair.doubts.iter().any(is_doubted)
                    || repair.doubts_keyspaces && !keyspace.is_empty(),
                "repair: after {harm}, {key:?} in {keyspace:?} has changed unreported:\n{repair}"
            );
        }
        world.coverage.add(Event::Repair, !found.is_empty());
        world.coverage.add(Event::RepairWithLoss, before != after);
        Ok::<_, Error>(())
    };
    checking.await.unwrap_or_else(|error| panic!("repair: a call failed: {error:?}"));
}

/// A verification must find nothing, and a repair must change nothing.
async fn check_sound(fs: &SimFs, path: &str, options: &Options) -> Result<()> {
    let image = || {
        Vec::from_iter(data_files(fs, path).into_iter().map(|file| (fs.read(&file).unwrap(), file)))
    };
    let before = image();
    let found = Db::verify_with(path, options.clone()).await?.damage;
    assert_eq!(found, [], "repair: verify found damage in a sound database");
    let repair = Db::repair_with(path, options.clone()).await?;
    assert_eq!(repair, Repair::default(), "repair: it mended a sound database");
    assert!(image() == before, "repair: it changed a sound database");
    Ok(())
}

fn data_files(fs: &SimFs, path: &str) -> Vec<PathBuf> {
    let holds_data = |file: &PathBuf| {
        file.ends_with(MANIFEST)
            || file.ends_with(SPARE_KEY)
            || [LOG, HISTORY, TABLE, VALUES].iter().any(|kind| has_extension(file, kind))
    };
    let files = fs.files().into_iter().filter(|file| file.parent() == Some(path.as_ref()));
    files.filter(holds_data).collect()
}

/// Harms one file, and says how.
fn damage(fs: &SimFs, path: &str, rng: &mut Rng) -> String {
    let file = rng.pick(&data_files(fs, path));
    let len = fs.read(&file).unwrap().len() as u64;
    let offset = rng.u64(..len.max(1));
    let (done, harm) = match rng.u32(..6) {
        _ if len == 0 => (fs.remove(&file), "removing".to_owned()),
        0 => (fs.remove(&file), "removing".to_owned()),
        1 => (fs.truncate(&file, offset), format!("cutting at {offset}")),
        _ => (fs.flip_bit(&file, offset, rng.u8(..8)), format!("a flip at {offset} of")),
    };
    done.unwrap();
    format!("{harm} {}", file.display())
}

async fn read_and_close(path: &str, options: &Options, rng: &mut Rng) -> Result<Pairs> {
    let db = Db::open_with(path, options.clone()).await?;
    let (mut keyspaces, mut pairs) = (vec![Keyspace::clone(&db)], Pairs::new());
    for name in db.keyspaces().await? {
        keyspaces.push(db.keyspace(&name).await?);
    }
    for keyspace in keyspaces {
        let mut scan = keyspace.iter();
        while let Some((key, value)) = scan.try_next().await? {
            pairs.insert((keyspace.name().to_owned(), key), value);
        }
    }
    // A hurried close leaves writes in the log.
    if rng.bool() {
        db.close().await?
    } else {
        db.close_within(Duration::ZERO).await?
    }
    Ok(pairs)
}

fn covers(doubt: &Doubt, keyspace: &str, key: &[u8], order: Order) -> bool {
    let is_within = |bound: &Bound<Bytes>, inside| match bound {
        Bound::Included(bound) => bound == key || order.compare(key, bound) == inside,
        Bound::Excluded(bound) => order.compare(key, bound) == inside,
        Bound::Unbounded => true,
    };
    doubt.keyspace == keyspace
        && is_within(&doubt.start, std::cmp::Ordering::Greater)
        && is_within(&doubt.end, std::cmp::Ordering::Less)
}
