//! The codecs of frames: LZ4, and zstd with or without a dictionary.

#[cfg_attr(not(feature = "zstd"), path = "absent.rs")]
mod zstd;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use self::zstd::Dictionary;
use self::zstd::Encoder;
use crate::encoding::buffer::Buffer;
use crate::error::{Error, Result};
use crate::files::Env;
use crate::files::stored_file::StoredFile;
use crate::options::{Compression, Config};

/// The name of the format feature, and of the cargo feature.
pub(crate) const ZSTD_FEATURE: &str = "zstd";
/// No stored byte expands to more than this, which bounds what a false length can allocate. LZ4 cannot,
/// and what zstd would shrink further is left to LZ4.
pub(super) const RATIO_MAX: usize = 255;
/// Compressing takes a buffer of the input's size. So what is over this part of the cache is stored plain.
const COMPRESSED_CACHE_DIVISOR: usize = 8;

/// A table's dictionary is trained on its first blocks, and tried on the next few. On Debian's package
/// index, four times the samples and the size would save only 2% more.
const TRAINING_BLOCKS: usize = 64;
const TRIAL_BLOCKS: usize = 8;
const DICTIONARY_BYTES: std::ops::RangeInclusive<usize> = 256..=8 << 10;
/// A larger block holds its own dictionary's worth of repetition.
const SAMPLE_BYTES_MAX: usize = 16 << 10;
/// What zstd's trainer allocates, whatever the samples. The cache must be large enough to lend it.
const TRAINING_BYTES: usize = 12 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Plain = 0,
    Lz4 = 1,
    Zstd = 2,
    ZstdWithDictionary = 3,
}

impl Codec {
    #[inline]
    pub fn of(byte: u8) -> Option<Self> {
        [Self::Plain, Self::Lz4, Self::Zstd, Self::ZstdWithDictionary]
            .get(usize::from(byte))
            .copied()
    }
}

/// Refuses a file that uses zstd if this build cannot read it. Otherwise later manifests list the feature.
pub(super) fn note_zstd(file: &StoredFile) -> Result<()> {
    let uses_zstd = &file.env().config.uses_zstd;
    if !cfg!(feature = "zstd") {
        return Err(Error::lacks_cargo_feature(&file.path(), ZSTD_FEATURE));
    } else if !uses_zstd.load(Relaxed) {
        uses_zstd.store(true, Relaxed);
    }
    Ok(())
}

/// Fills `out`, which has the plain length, from the payload of the frame at `offset`.
#[inline]
pub(super) fn decompress(
    (file, offset): (&StoredFile, u64),
    codec: Codec,
    payload: &[u8],
    dictionary: Option<&Dictionary>,
    out: &mut [u8],
) -> Result<()> {
    let len = match codec {
        Codec::Plain => {
            out.copy_from_slice(payload);
            return Ok(());
        }
        Codec::Lz4 => lz4_flex::block::decompress_into(payload, out).ok(),
        Codec::Zstd | Codec::ZstdWithDictionary => {
            note_zstd(file)?;
            zstd::decompress(
                payload,
                dictionary.filter(|_| codec == Codec::ZstdWithDictionary),
                out,
            )
        }
    };
    if len == Some(out.len()) {
        Ok(())
    } else {
        Err(file.damaged(offset, "a block does not decompress"))
    }
}

/// Compresses the frames of one file.
#[derive(Debug, Default)]
pub(super) struct Compressor {
    scratch: Buffer,
    zstd: Option<Encoder>,
    has_dictionary: bool,
    /// Blocks to train on. Their number stays once they have been used.
    samples: Vec<Vec<u8>>,
    sample_count: usize,
}

impl Compressor {
    /// Leaves `plain` as it is if less than an eighth is saved, too little to pay for reads.
    #[inline]
    pub fn compress<'a>(
        &'a mut self,
        plain: &'a [u8],
        wanted: Compression,
        config: &Config,
    ) -> (Codec, &'a [u8]) {
        if wanted == Compression::None
            || plain.len() > config.cache_bytes / COMPRESSED_CACHE_DIVISOR
        {
            return (Codec::Plain, plain);
        }
        let room = lz4_flex::block::get_maximum_output_size(plain.len());
        if self.scratch.len() < room {
            self.scratch = vec![0; room].into();
        }
        let zstd = wanted.is_zstd().then(|| self.compress_zstd(plain, config)).flatten();
        let lz4 =
            || Some((Codec::Lz4, lz4_flex::block::compress_into(plain, &mut self.scratch).ok()?));
        match zstd.or_else(lz4) {
            Some((codec, len)) if len < plain.len() - plain.len() / 8 => {
                (codec, &self.scratch[..len])
            }
            _ => (Codec::Plain, plain),
        }
    }

    fn compress_zstd(&mut self, plain: &[u8], config: &Config) -> Option<(Codec, usize)> {
        if self.zstd.is_none() {
            self.zstd = Encoder::new(config.storage().zstd_level, &[]);
        }
        let len = self.zstd.as_mut()?.compress(plain, &mut self.scratch)?;
        let codec = if self.has_dictionary { Codec::ZstdWithDictionary } else { Codec::Zstd };
        (plain.len() / RATIO_MAX <= len).then_some((codec, len))
    }

    /// Takes a block that has just been compressed with zstd. Gives a dictionary, once at most, if one is
    /// worth having: it must be stored, as later frames use it.
    pub fn learn(&mut self, block: &[u8], env: &Env) -> Option<Vec<u8>> {
        let has_room = env.config.cache_bytes >= 2 * TRAINING_BYTES;
        if self.sample_count == TRAINING_BLOCKS + TRIAL_BLOCKS
            || block.len() > SAMPLE_BYTES_MAX
            || !has_room
        {
            return None;
        }
        self.samples.push(block.to_vec());
        self.sample_count += 1;
        if self.sample_count < TRAINING_BLOCKS + TRIAL_BLOCKS {
            return None;
        }
        let (samples, _memory) =
            (std::mem::take(&mut self.samples), env.cache.lend(TRAINING_BYTES));
        let (training, trial) = samples.split_at(TRAINING_BLOCKS);
        let bytes = training.iter().map(Vec::len).sum::<usize>() / 32;
        let dictionary =
            zstd::train(training, bytes.clamp(*DICTIONARY_BYTES.start(), *DICTIONARY_BYTES.end()))?;
        let (mut trained, mut out) = (
            Encoder::new(env.config.storage().zstd_level, &dictionary)?,
            vec![0; 2 * SAMPLE_BYTES_MAX],
        );
        let mut size = |encoder: &mut Encoder| -> Option<usize> {
            trial.iter().map(|block| encoder.compress(block, &mut out)).sum()
        };
        let (without, with) = (size(self.zstd.as_mut()?)?, size(&mut trained)?);
        (with < without - without / 32).then(|| {
            (self.zstd, self.has_dictionary) = (Some(trained), true);
            dictionary
        })
    }
}
