//! Work that goes through many records. It is done in small commits, so its memory is bounded, and each
//! leaves a state from which it can go on after a crash.

mod build;
mod check;
mod migrate;
mod prepare;
mod sample;
mod sweep;

use std::ops::Bound::Excluded;

use ebbdb::{Bytes, Iter};

pub(crate) use self::build::{rebuild, rebuild_in_background};
pub(crate) use self::check::verify;
pub use self::check::{IndexReport, Verification};
pub(crate) use self::prepare::{open, prepare};
pub(crate) use self::sweep::{delete_range, note_sweep};
use crate::error::Result;
use crate::layout::{self, Bounds};

/// One commit takes so many pairs, or ends with the one that reaches so many bytes.
const CHUNK_PAIRS: usize = 256;
const CHUNK_BYTES: usize = 1 << 20;

/// The next pairs of `scan`. Empty after the last.
pub(crate) async fn chunk(scan: &mut Iter) -> Result<Vec<(Bytes, Bytes)>> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    while pairs.len() < CHUNK_PAIRS
        && bytes < CHUNK_BYTES
        && let Some((key, value)) = scan.try_next().await?
    {
        bytes += key.len() + value.len();
        pairs.push((key, value));
    }
    Ok(pairs)
}

fn records_after(key: Option<Vec<u8>>) -> Bounds {
    let (start, end) = layout::all_under(&[]);
    (key.map_or(start, Excluded), end)
}
