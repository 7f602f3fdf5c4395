//! How a run stores its data: encryption, compression, filters and the options of keyspaces.
//!
//! A seed draws the same numbers in every build. One without a cargo feature goes on without it.

use ebbdb::{Compression, KeyspaceOptions, Options};
use fastrand::Rng;

use super::Dice;
use super::callbacks::{Hostile, OwnOperator};
use super::client::NAMES;

const COMPRESSIONS: [Compression; 3] = [
    Compression::None,
    Compression::Lz4,
    #[cfg(feature = "zstd")]
    Compression::Zstd,
    #[cfg(not(feature = "zstd"))]
    Compression::Lz4,
];

/// What must stay the same from one open to the next.
#[derive(Debug)]
pub(super) struct Storage {
    is_encrypted: bool,
    own_operator: Option<&'static str>,
}

impl Storage {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            is_encrypted: rng.one_in(3),
            own_operator: Some(rng.pick(&NAMES)).filter(|_| rng.one_in(3)),
        }
    }

    #[cfg_attr(not(all(feature = "encryption", feature = "zstd")), allow(unused_variables))]
    pub fn configure(&self, mut options: Options, callbacks: &Hostile, rng: &mut Rng) -> Options {
        // Either key opens the database, so every other open changes it.
        let (keys, on_all_levels) =
            (Some(rng.pick(&[[1u8, 2], [2, 1]])).filter(|_| self.is_encrypted), rng.bool());
        #[cfg(feature = "encryption")]
        if let Some([current, previous]) = keys {
            options = options.encryption_key([current; 32]).previous_encryption_key([previous; 32]);
        }
        #[cfg(feature = "zstd")]
        {
            options = options.zstd_on_all_levels(on_all_levels);
        }
        options = options.compression(rng.pick(&COMPRESSIONS));
        if rng.one_in(5) {
            options = options.compaction_filter(callbacks.clone());
        }
        for name in NAMES {
            let mut own = match rng.u32(..12) {
                0 => Some(KeyspaceOptions::default().compaction_filter(callbacks.clone())),
                1 => Some(KeyspaceOptions::default().compression(rng.pick(&COMPRESSIONS))),
                2 => Some(KeyspaceOptions::default().large_value_size(rng.pick(&[32, 8192]))),
                _ => None,
            };
            if self.own_operator == Some(name) {
                own = Some(own.unwrap_or_default().merge_operator(OwnOperator(callbacks.clone())));
            }
            options = own.into_iter().fold(options, |options, own| options.keyspace(name, own));
        }
        options
    }
}
