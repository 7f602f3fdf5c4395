//! Random operations on a database and on the model, with every answer compared.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use ebbdb::{Cursor, Db, FileSystem, Iter, Snapshot};

use super::{Generator, Model, ModelCursor, Order};
use crate::{Pair, assert_both_ways, assert_holds};

/// How many snapshots, cursors and streams are each kept alive across other operations.
const READERS_MAX: usize = 4;

/// Runs `steps` random operations on a new database, reopening it now and then with new options.
pub async fn check_against_model(
    file_system: impl FileSystem + Clone,
    path: &Path,
    order: Order,
    seed: u64,
    steps: usize,
) {
    let mut random = Generator::new(seed, order);
    let mut model = Model::new(order);
    let mut steps_left = steps;
    loop {
        let options = random.options().file_system(file_system.clone());
        let db = Db::open_with(path, options).await.unwrap();
        assert_holds(&db, &model.pairs()).await;
        if steps_left == 0 {
            return db.close().await.unwrap();
        }
        let length = random.rng.usize(1..600).min(steps_left);
        steps_left -= length;
        let mut session = Session {
            db,
            order,
            random: &mut random,
            model: &mut model,
            snapshots: Vec::new(),
            cursors: Vec::new(),
            streams: Vec::new(),
        };
        for _ in 0..length {
            session.step().await;
        }
        session.end().await;
    }
}

/// The time from one open to the next.
struct Session<'a> {
    db: Db,
    order: Order,
    random: &'a mut Generator,
    model: &'a mut Model,
    snapshots: Vec<(Snapshot, Model)>,
    cursors: Vec<(Cursor, ModelCursor)>,
    streams: Vec<(Iter, VecDeque<Pair>)>,
}

impl Session<'_> {
    async fn step(&mut self) {
        match self.random.rng.u8(..100) {
            0..50 => self.write().await,
            50..68 => self.get().await,
            68..74 => self.start_stream().await,
            74..80 => self.advance_stream().await,
            80..83 => self.start_cursor(),
            83..92 => self.move_cursor().await,
            92..95 => {
                let snapshot = (self.db.snapshot(), self.model.clone());
                keep(&mut self.snapshots, snapshot, self.random);
            }
            95 => drop((self.snapshots.pop(), self.cursors.pop(), self.streams.pop())),
            96 => self.db.sync().await.unwrap(),
            97..99 => self.db.flush().await.unwrap(),
            _ => self.db.compact_range(self.random.bounds()).await.unwrap(),
        }
    }

    async fn write(&mut self) {
        match self.random.rng.u8(..50) {
            0..25 => {
                let (key, value) = (self.random.key(), self.random.value());
                self.model.put(&key, &value);
                self.db.put(key, value).await.unwrap();
            }
            25..35 => {
                let key = self.random.key();
                self.model.delete(&key);
                self.db.delete(key).await.unwrap();
            }
            35..37 => {
                let bounds = self.random.bounds();
                self.model.delete_range(&bounds);
                self.db.delete_range(bounds).await.unwrap();
            }
            _ => {
                let batch = self.random.batch(self.model);
                self.db.write_with(batch, self.random.durability()).await.unwrap();
            }
        }
    }

    /// The index of a snapshot to read from, or `None` for the live database.
    fn source(&mut self) -> Option<usize> {
        let index = self.random.rng.usize(..=2 * self.snapshots.len());
        (index < self.snapshots.len()).then_some(index)
    }

    async fn get(&mut self) {
        let key = self.random.key();
        let (found, model) = match self.source().map(|index| &self.snapshots[index]) {
            Some((snapshot, model)) => (snapshot.get(&key).await, model),
            None => (self.db.get(&key).await, &*self.model),
        };
        assert_eq!(found.unwrap().as_deref(), model.get(&key), "get {}", key.escape_ascii());
    }

    async fn start_stream(&mut self) {
        let source = self.source().map(|index| &self.snapshots[index]);
        let model = source.map_or(&*self.model, |(_, model)| model);
        let (bounds, prefix) = (self.random.bounds(), self.random.key());
        let form = self.random.rng.u8(..if self.order == Order::Bytewise { 8 } else { 5 });
        let fill_cache = self.random.rng.bool();
        let mut expected = match form {
            0 => model.pairs(),
            1..5 => model.range(&bounds),
            _ => model.prefix(&prefix),
        };
        let scan = || {
            let scan = match (form, source) {
                (0, None) => self.db.iter(),
                (0, Some((snapshot, _))) => snapshot.iter(),
                (1..5, None) => self.db.range(bounds.clone()),
                (1..5, Some((snapshot, _))) => snapshot.range(bounds.clone()),
                (_, None) => self.db.prefix(&prefix),
                (_, Some((snapshot, _))) => snapshot.prefix(&prefix),
            };
            scan.fill_cache(fill_cache)
        };
        assert_both_ways(scan, &expected).await;

        let mut stream = scan();
        if self.random.rng.bool() {
            stream = stream.rev();
            expected.reverse();
        }
        keep(&mut self.streams, (stream, expected.into()), self.random);
    }

    async fn advance_stream(&mut self) {
        let Some((stream, expected)) = self.random.rng.choice(&mut self.streams) else { return };
        for _ in 0..self.random.rng.usize(1..20) {
            let found = stream.try_next().await.unwrap();
            let found = found.map(|(key, value)| (key.to_vec(), value.to_vec()));
            assert_eq!(found, expected.pop_front());
        }
    }

    fn start_cursor(&mut self) {
        let cursor = match self.source().map(|index| &self.snapshots[index]) {
            Some((snapshot, model)) => (snapshot.cursor(), model.cursor()),
            None => (self.db.cursor(), self.model.cursor()),
        };
        keep(&mut self.cursors, cursor, self.random);
    }

    async fn move_cursor(&mut self) {
        let Some((cursor, expected)) = self.random.rng.choice(&mut self.cursors) else { return };
        for _ in 0..self.random.rng.usize(1..20) {
            expected.check(cursor, &self.random.cursor_move()).await;
        }
    }

    async fn end(self) {
        for (snapshot, model) in &self.snapshots {
            assert_both_ways(|| snapshot.iter(), &model.pairs()).await;
        }
        match self.random.rng.u8(..3) {
            0 => self.db.close().await.unwrap(),
            1 => self.db.close_within(Duration::ZERO).await.unwrap(),
            _ => drop(self),
        }
    }
}

/// Adds a reader, and drops a random one if that makes too many.
fn keep<T>(readers: &mut Vec<T>, reader: T, random: &mut Generator) {
    readers.push(reader);
    if readers.len() > READERS_MAX {
        readers.swap_remove(random.rng.usize(..READERS_MAX));
    }
}
