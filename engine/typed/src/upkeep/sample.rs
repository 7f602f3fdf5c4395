//! A few pairs from all over a range: its first, its last, and some from in between.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound::Included;

use ebbdb::{Bytes, Iter, Snapshot};

use crate::error::Result;
use crate::layout::Bounds;

const PAIRS_AT_EACH_END: usize = 64;
const SEEKS: usize = 32;
const PAIRS_PER_SEEK: usize = 4;

/// A small range is given whole, and a pair may be given more than once.
pub(super) struct Sample {
    snapshot: Snapshot,
    bounds: Bounds,
    scan: Iter,
    /// Of the present scan.
    pairs_left: usize,
    scans: usize,
    /// The lowest key and the highest.
    ends: Vec<Bytes>,
}

impl Sample {
    pub fn new(snapshot: &Snapshot, bounds: Bounds) -> Self {
        let (scan, snapshot) = (snapshot.range(bounds.clone()), snapshot.clone());
        Self { snapshot, bounds, scan, pairs_left: PAIRS_AT_EACH_END, scans: 1, ends: Vec::new() }
    }

    pub async fn try_next(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        loop {
            if self.pairs_left > 0 {
                match self.scan.try_next().await? {
                    Some(pair) => {
                        self.ends
                            .extend((self.pairs_left == PAIRS_AT_EACH_END).then(|| pair.0.clone()));
                        self.pairs_left -= 1;
                        return Ok(Some(pair));
                    }
                    None if self.scans == 1 => return Ok(None),
                    None => {}
                }
            }
            (self.scan, self.pairs_left) = match &self.ends[..] {
                [_] if self.scans == 1 => {
                    (self.snapshot.range(self.bounds.clone()).rev(), PAIRS_AT_EACH_END)
                }
                [low, high] if self.scans < 2 + SEEKS => {
                    let bounds = (Included(self.key_between(low, high)), self.bounds.1.clone());
                    (self.snapshot.range(bounds), PAIRS_PER_SEEK)
                }
                _ => return Ok(None),
            };
            self.scans += 1;
        }
    }

    /// Another for each scan and each state of the database, so that each start looks elsewhere.
    fn key_between(&self, low: &[u8], high: &[u8]) -> Vec<u8> {
        let common = low.iter().zip(high).take_while(|(a, b)| a == b).count();
        let [from, to] = [low, high].map(|key| {
            u64::from_be_bytes(std::array::from_fn(|at| key.get(common + at).copied().unwrap_or(0)))
        });
        let mut hasher = DefaultHasher::new();
        (self.snapshot.commit(), self.scans).hash(&mut hasher);
        let point = from + hasher.finish() % (to - from).max(1);
        [&low[..common], &point.to_be_bytes()].concat()
    }
}
