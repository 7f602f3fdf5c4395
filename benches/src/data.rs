//! Keys, values and access orders.
//!
//! All of them are functions of a number and cost a few multiplications, so that checking every
//! answer takes neither memory nor noticeable time. Pair `i` has key number `2 * i`; the odd
//! numbers between are the keys that are missing.

use anyhow::{Result, bail, ensure};

pub const KEY_BYTES: usize = 16;
pub const VALUE_BYTES: usize = 100;

pub type Key = [u8; KEY_BYTES];
pub type Pair = (Key, [u8; VALUE_BYTES]);

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline]
fn mix(word: u64) -> u64 {
    let product = u128::from(word) * u128::from(word ^ 0xd6e8_feb8_6659_fd93);
    (product >> 64) as u64 ^ product as u64
}

/// `number` as 16 decimal digits, padded with zeros.
#[inline]
pub fn key(number: u64) -> Key {
    let high = u128::from(eight_digits(number / 100_000_000));
    let low = u128::from(eight_digits(number % 100_000_000));
    (high | low << 64).to_le_bytes()
}

/// Splits all lanes of a word at once: into 4 digits, then 2, then 1. The first digit is lowest.
#[inline]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8 | 0x3030_3030_3030_3030
}

/// The inverse of [`key`].
pub fn key_number(key: &[u8]) -> Result<u64> {
    ensure!(key.len() == KEY_BYTES && key.iter().all(u8::is_ascii_digit), "foreign key {key:?}");
    Ok(key.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

/// Writes the value for `seed`: random bytes, then the same again, so that it compresses to half.
#[inline]
pub fn fill_value(value: &mut [u8], seed: u64) {
    let (first, second) = value.split_at_mut(value.len() / 2);
    let mut random = Random::new(seed);
    let (words, rest) = first.as_chunks_mut::<8>();
    let (copied_words, copied_rest) = second.as_chunks_mut::<8>();
    for (word, copy) in words.iter_mut().zip(copied_words) {
        let bytes = random.word().to_le_bytes();
        (*word, *copy) = (bytes, bytes);
    }
    let bytes = random.word().to_le_bytes();
    rest.copy_from_slice(&bytes[..rest.len()]);
    copied_rest.copy_from_slice(&bytes[..copied_rest.len()]);
}

#[inline]
fn is_value(value: &[u8], length: usize, seed: u64) -> bool {
    if value.len() != length {
        return false;
    }
    let (first, second) = value.split_at(length / 2);
    let mut random = Random::new(seed);
    let (words, rest) = first.as_chunks::<8>();
    let (copied_words, copied_rest) = second.as_chunks::<8>();
    let mut difference = 0;
    for (word, copy) in words.iter().zip(copied_words) {
        let expected = random.word();
        difference |= u64::from_le_bytes(*word) ^ expected;
        difference |= u64::from_le_bytes(*copy) ^ expected;
    }
    let bytes = random.word().to_le_bytes();
    difference == 0 && rest == &bytes[..rest.len()] && copied_rest == rest
}

/// The key for `number` with its ordinary value.
#[inline]
pub fn pair(number: u64) -> Pair {
    let mut value = [0; VALUE_BYTES];
    fill_value(&mut value, number);
    (key(number), value)
}

/// Fails unless `found` is the `length`-byte value for `seed`.
#[inline]
pub fn check_value(found: Option<&[u8]>, length: usize, seed: u64) -> Result<()> {
    match found {
        Some(value) if is_value(value, length, seed) => Ok(()),
        Some(_) => bail!("wrong answer: value {seed} differs from what was stored"),
        None => bail!("wrong answer: value {seed} is missing"),
    }
}

/// Fails unless the entry is [`pair`]`(number)`.
#[inline]
pub fn check_pair(found_key: &[u8], found_value: &[u8], number: u64) -> Result<()> {
    if found_key != key(number) {
        bail!("wrong answer: expected key {number}, found {}", found_key.escape_ascii());
    }
    check_value(Some(found_value), VALUE_BYTES, number)
}

/// A seeded stream of random numbers.
#[derive(Debug)]
pub struct Random(u64);

impl Random {
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self(mix(seed.wrapping_add(GOLDEN_RATIO)))
    }

    #[inline]
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_RATIO);
        mix(self.0)
    }

    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.word()) * u128::from(bound)) >> 64) as u64
    }
}

/// A fixed random permutation of `0..count` that needs no table.
#[derive(Clone, Copy, Debug)]
pub struct Shuffle {
    count: u64,
    bits: u32,
}

impl Shuffle {
    pub fn new(count: u64) -> Self {
        Self { count, bits: count.next_power_of_two().ilog2().max(2) }
    }

    /// Every step permutes the `bits`-bit numbers; repeating until the result is in range
    /// narrows that to a permutation of the range.
    #[inline]
    pub fn at(self, mut position: u64) -> u64 {
        debug_assert!(position < self.count);
        let mask = (1 << self.bits) - 1;
        loop {
            for odd in [GOLDEN_RATIO, 0xd6e8_feb8_6659_fd93, 0xa076_1d64_78bd_642f] {
                position = position.wrapping_add(1).wrapping_mul(odd) & mask;
                position ^= position >> (self.bits / 2);
            }
            if position < self.count {
                return position;
            }
        }
    }
}

/// Ranks in `0..count` with YCSB's skew (Zipf, exponent 0.99), by inverting the continuous law.
#[derive(Clone, Copy, Debug)]
pub struct Zipf {
    count: u64,
    low: f64,
    span: f64,
}

impl Zipf {
    pub fn new(count: u64) -> Self {
        let low = 0.5_f64.powf(0.01);
        Self { count, low, span: (count as f64 + 0.5).powf(0.01) - low }
    }

    #[inline]
    pub fn rank(self, random: &mut Random) -> u64 {
        let uniform = (random.word() >> 11) as f64 / (1_u64 << 53) as f64;
        (((self.low + uniform * self.span).powi(100) - 0.5) as u64).min(self.count - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_padded_decimals() {
        let mut random = Random::new(1);
        let large = (0..100_000).map(|_| random.below(10_u64.pow(16)));
        for number in (0..20_000).chain(large) {
            assert_eq!(key(number), format!("{number:016}").as_bytes());
            assert_eq!(key_number(&key(number)).unwrap(), number);
        }
    }

    #[test]
    fn the_check_notices_any_wrong_byte() {
        let (key, value) = pair(42);
        check_pair(&key, &value, 42).unwrap();
        assert!(check_pair(&key, &pair(44).1, 42).is_err());
        assert!(check_pair(&pair(44).0, &value, 42).is_err());
        assert!(check_pair(&key, &value[1..], 42).is_err());
        assert!(check_value(None, VALUE_BYTES, 42).is_err());
        for position in 0..VALUE_BYTES {
            let mut damaged = value;
            damaged[position] ^= 1;
            assert!(check_pair(&key, &damaged, 42).is_err(), "byte {position}");
        }
    }

    #[test]
    fn values_compress_to_about_half() {
        let block: Vec<u8> = (0..40).flat_map(|index| pair(2 * index).1).collect();
        let mut output = vec![0; 2 * block.len()];
        let compressed = lz4_flex::block::compress_into(&block, &mut output).unwrap();
        assert!((50..60).contains(&(100 * compressed / block.len())), "{compressed}");
    }

    #[test]
    fn a_shuffle_is_a_permutation_without_runs() {
        for count in [1, 2, 1000, 4096, 50_000] {
            let mut order: Vec<u64> = (0..count).map(|at| Shuffle::new(count).at(at)).collect();
            let rises = order.windows(2).filter(|pair| pair[0] < pair[1]).count() as u64;
            assert!(rises.abs_diff(count / 2) <= 1 + count / 20, "{rises} rises in {count}");
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }

    #[test]
    fn ranks_follow_zipfs_law() {
        let (zipf, mut random) = (Zipf::new(100_000), Random::new(1));
        let weight = |ranks: u32| (1..=ranks).map(|rank| f64::from(rank).powf(-0.99)).sum::<f64>();
        for top in [1, 100, 10_000] {
            let hits = (0..100_000).filter(|_| zipf.rank(&mut random) < u64::from(top)).count();
            assert!((hits as f64 / 1e5 - weight(top) / weight(100_000)).abs() < 0.01, "top {top}");
        }
    }
}
