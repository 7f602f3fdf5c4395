//! The simulation's only source of chance.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Hashes a counter. XXH3's output is fixed, so a seed means the same on every machine.
#[derive(Debug)]
pub(super) struct Rng {
    seed: u64,
    stream: u8,
    draws: u64,
}

impl Rng {
    /// Streams of one seed are independent: drawing from one does not shift another.
    pub(super) fn new(seed: u64, stream: u8) -> Self {
        Self { seed, stream, draws: 0 }
    }

    fn draw(&mut self) -> u64 {
        self.draws += 1;
        let mut input = [self.stream; 9];
        input[..8].copy_from_slice(&self.draws.to_le_bytes());
        xxh3_64_with_seed(&input, self.seed)
    }

    /// A number in `0..bound`, or 0 if that range is empty.
    pub(super) fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.draw()) * u128::from(bound)) >> 64) as u64
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        const STEPS: u64 = 1 << 53;
        (self.below(STEPS) as f64) < probability * STEPS as f64
    }
}
