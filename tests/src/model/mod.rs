//! A `BTreeMap` that says what a database should hold, and a seeded run that compares the two.

mod cursor;
mod generate;
mod session;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;

use ebbdb::{Operation, WriteBatch};

pub use cursor::{ModelCursor, Move};
pub use generate::Generator;
pub use session::check_against_model;

use crate::Pair;

/// An owned key range.
pub type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// The order of a database's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Bytewise,
    /// That of [`Reverse`](crate::Reverse).
    Reverse,
}

impl Order {
    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Bytewise => a.cmp(b),
            Self::Reverse => b.cmp(a),
        }
    }

    fn contains(self, start: Bound<&[u8]>, end: Bound<&[u8]>, key: &[u8]) -> bool {
        let within = |bound, inside| match bound {
            Bound::Included(limit) => [inside, Ordering::Equal].contains(&self.compare(key, limit)),
            Bound::Excluded(limit) => self.compare(key, limit) == inside,
            Bound::Unbounded => true,
        };
        within(start, Ordering::Greater) && within(end, Ordering::Less)
    }
}

/// The expected contents of a database at one moment.
#[derive(Clone, Debug)]
pub struct Model {
    order: Order,
    map: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Model {
    pub fn new(order: Order) -> Self {
        Self { order, map: BTreeMap::new() }
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.map.insert(key.to_vec(), value.to_vec());
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.map.remove(key);
    }

    pub fn delete_range(&mut self, bounds: &Bounds) {
        let (start, end) = borrow(bounds);
        self.map.retain(|key, _| !self.order.contains(start, end, key));
    }

    /// Applies a batch as the batch itself describes it.
    pub fn apply(&mut self, batch: &WriteBatch) {
        for operation in batch.iter() {
            match operation {
                Operation::Put { key, value, .. } => self.put(key, value),
                Operation::Delete { key, .. } => self.delete(key),
                Operation::DeleteRange { start, end, .. } => {
                    self.map.retain(|key, _| !self.order.contains(start, end, key));
                }
                _ => panic!("the model lacks an operation"),
            }
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.map.get(key).map(Vec::as_slice)
    }

    pub fn pairs(&self) -> Vec<Pair> {
        self.select(|_| true)
    }

    pub fn range(&self, bounds: &Bounds) -> Vec<Pair> {
        let (start, end) = borrow(bounds);
        self.select(|key| self.order.contains(start, end, key))
    }

    pub fn prefix(&self, prefix: &[u8]) -> Vec<Pair> {
        self.select(|key| key.starts_with(prefix))
    }

    pub fn cursor(&self) -> ModelCursor {
        ModelCursor::new(self.order, self.pairs())
    }

    fn select(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<Pair> {
        let selected = self.map.iter().filter(|(key, _)| wanted(key));
        let mut pairs: Vec<_> = selected.map(|(key, value)| (key.clone(), value.clone())).collect();
        if self.order == Order::Reverse {
            pairs.reverse();
        }
        pairs
    }
}

fn borrow((start, end): &Bounds) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice))
}
