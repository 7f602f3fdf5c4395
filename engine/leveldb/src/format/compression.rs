//! The byte behind a block that says how it is compressed.

use std::io::Read;

use miniz_oxide::inflate::{decompress_to_vec_with_limit, decompress_to_vec_zlib_with_limit};

use super::Malformed;

const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;
/// Zstandard in LevelDB, and zlib in Minecraft Bedrock. Their first bytes tell them apart.
const ZSTD_OR_ZLIB: u8 = 2;
const RAW_DEFLATE: u8 = 4;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// Room for the largest pair that ebbdb takes. A fuzzer gets less, so that it can reach the limit.
const BLOCK_BYTES_MAX: usize =
    if cfg!(fuzzing) { 16 << 10 } else { ebbdb::MAX_VALUE_SIZE + (64 << 20) };
/// Snappy cannot expand a byte to more than this, which bounds what a false length can allocate.
const SNAPPY_RATIO_MAX: usize = 32;

pub(super) fn decompress(kind: u8, packed: &[u8]) -> Result<Vec<u8>, Malformed> {
    let plain = match kind {
        PLAIN => Some(packed.to_vec()),
        SNAPPY => snap::raw::decompress_len(packed)
            .ok()
            .filter(|len| len / SNAPPY_RATIO_MAX <= packed.len())
            .and_then(|_| snap::raw::Decoder::new().decompress_vec(packed).ok()),
        ZSTD_OR_ZLIB if packed.starts_with(&ZSTD_MAGIC) => unzstd(packed),
        ZSTD_OR_ZLIB => decompress_to_vec_zlib_with_limit(packed, BLOCK_BYTES_MAX).ok(),
        RAW_DEFLATE => decompress_to_vec_with_limit(packed, BLOCK_BYTES_MAX).ok(),
        _ => return Err(Malformed("a block has an unknown kind of compression")),
    };
    plain.ok_or(Malformed("a block does not decompress"))
}

fn unzstd(packed: &[u8]) -> Option<Vec<u8>> {
    let (decoder, mut plain) = (ruzstd::decoding::StreamingDecoder::new(packed).ok()?, Vec::new());
    let len = decoder.take(BLOCK_BYTES_MAX as u64).read_to_end(&mut plain).ok()?;
    (len < BLOCK_BYTES_MAX).then_some(plain)
}

/// With Snappy, which every build of LevelDB that compresses can read, if that saves an eighth.
pub(super) fn compress(plain: Vec<u8>) -> (u8, Vec<u8>) {
    match snap::raw::Encoder::new().compress_vec(&plain) {
        Ok(packed) if packed.len() < plain.len() - plain.len() / 8 => (SNAPPY, packed),
        _ => (PLAIN, plain),
    }
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::{compress_to_vec, compress_to_vec_zlib};
    use ruzstd::encoding::CompressionLevel::Fastest;

    use super::*;

    #[test]
    fn every_kind_decompresses_and_is_refused_when_cut_short() {
        let plain = b"a block that says the same again, ".repeat(50);
        for (kind, packed) in [
            compress(plain.clone()),
            (2, ruzstd::encoding::compress_to_vec(&plain[..], Fastest)),
            (2, compress_to_vec_zlib(&plain, 6)),
            (4, compress_to_vec(&plain, 6)),
        ] {
            assert_eq!(decompress(kind, &packed).as_ref(), Ok(&plain));
            assert!(decompress(kind, &packed[..packed.len() / 2]).is_err());
        }
        assert!(decompress(3, &plain).is_err());
        assert!(decompress(SNAPPY, b"\xFF\xFF\xFF\xFF\x0F").is_err());
    }

    #[test]
    fn zstd_cannot_grow_past_the_limit_between_two_checks_of_it() {
        let frame = |window: u8, kind: u32, block: &[u8]| {
            let (first, header) = (b"\x40\0\0abcdefgh", (block.len() as u32) << 3 | kind << 1 | 1);
            [&ZSTD_MAGIC[..], &[0, window], first, &header.to_le_bytes()[..3], block].concat()
        };
        let (window_1_mib, window_1_tib) = (10 << 3, 30 << 3);
        let len = |frame: Vec<u8>| decompress(ZSTD_OR_ZLIB, &frame).ok().map(|plain| plain.len());

        // The decoder keeps a whole window back before it gives a byte.
        assert_eq!(len(frame(window_1_mib, 0, b"ij")), Some(10));
        assert_eq!(len(frame(window_1_tib, 0, b"ij")), None);

        // It also decodes a whole block. Each two bytes here are a match of 65,539.
        let matches =
            |count| [vec![0, count, 0x54, 0, 0, 52], vec![0; 2 * count as usize], vec![1]];
        assert_eq!(len(frame(window_1_mib, 2, &matches(1).concat())), Some(8 + 65_539));
        assert_eq!(len(frame(window_1_mib, 2, &matches(100).concat())), None);
    }
}
