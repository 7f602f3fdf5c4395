//! Stands in for zstd in a build without the feature, which refuses such files before it gets here.

use crate::cache::Cache;

#[derive(Debug)]
pub(super) enum Encoder {}

impl Encoder {
    pub fn new(_: i32, _: &[u8]) -> Option<Self> {
        None
    }

    pub fn compress(&mut self, _: &[u8], _: &mut [u8]) -> Option<usize> {
        match *self {}
    }
}

#[derive(Debug)]
pub(crate) enum Dictionary {}

impl Dictionary {
    pub fn decode(_: &[u8], _: &Cache) -> Option<Self> {
        None
    }
}

pub(super) fn train(_: &[Vec<u8>], _: usize) -> Option<Vec<u8>> {
    None
}

pub(super) fn decompress(_: &[u8], _: Option<&Dictionary>, _: &mut [u8]) -> Option<usize> {
    None
}
