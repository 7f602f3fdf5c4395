//! zstd, as frames use it. Their trailer has the length and the checksum, so zstd's header has neither.

use std::cell::RefCell;
use std::fmt;

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, DDict};

use crate::cache::{Cache, Charge};

/// Bounds an encoder's memory at about 5 MiB, whatever the level and the size of a large value.
const WINDOW_LOG_MAX: u32 = 18;

pub(super) struct Encoder(CCtx<'static>);

impl Encoder {
    /// `dictionary` is empty for none.
    pub fn new(level: i32, dictionary: &[u8]) -> Option<Self> {
        let mut context = CCtx::try_create()?;
        for parameter in [
            CParameter::CompressionLevel(level),
            CParameter::WindowLog(WINDOW_LOG_MAX),
            CParameter::ContentSizeFlag(false),
            CParameter::DictIdFlag(false),
        ] {
            context.set_parameter(parameter).ok()?;
        }
        context.load_dictionary(dictionary).ok().map(|_| Self(context))
    }

    pub fn compress(&mut self, plain: &[u8], out: &mut [u8]) -> Option<usize> {
        self.0.compress2(out, plain).ok()
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").finish_non_exhaustive()
    }
}

/// A dictionary, ready for decompressing. It counts against the cache.
pub(crate) struct Dictionary {
    tables: DDict<'static>,
    _charge: Charge,
}

impl Dictionary {
    /// `None` for any other bytes, such as a block's.
    pub fn decode(bytes: &[u8], cache: &Cache) -> Option<Self> {
        zstd_safe::get_dict_id_from_dict(bytes)?;
        let tables = DDict::try_create(bytes)?;
        Some(Self { _charge: cache.charge(tables.sizeof()), tables })
    }
}

impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dictionary").finish_non_exhaustive()
    }
}

pub(super) fn train(samples: &[Vec<u8>], bytes: usize) -> Option<Vec<u8>> {
    zstd::dict::from_samples(samples, bytes).ok()
}

pub(super) fn decompress(
    payload: &[u8],
    dictionary: Option<&Dictionary>,
    out: &mut [u8],
) -> Option<usize> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    CONTEXT.with_borrow_mut(|context| match dictionary {
        Some(dictionary) => context.decompress_using_ddict(out, payload, &dictionary.tables).ok(),
        None => context.decompress(out, payload).ok(),
    })
}
