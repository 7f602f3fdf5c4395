//! Helpers for testing ebbdb through its public API. They panic when something is wrong.

mod clock;
pub mod cost;
mod data;
mod errors;
mod files;
mod fixture;
mod load;
mod manual;
pub mod model;
pub mod operations;
mod order;
mod run;
mod scan;
pub mod simulator;
mod spy;
mod store;
mod tally;
mod trace;
pub mod typed;
mod wait;

pub use clock::*;
pub use data::*;
pub use errors::*;
pub use files::*;
pub use fixture::*;
pub use load::*;
pub use order::*;
pub use run::*;
pub use scan::*;
pub use spy::*;
pub use store::*;
pub use tally::*;
pub use trace::*;
pub use wait::*;

/// The flags for Cargo with which a seed replays as it does in this build.
pub const FEATURE_FLAGS: &str = match (cfg!(feature = "encryption"), cfg!(feature = "zstd")) {
    (true, true) => " --all-features",
    (true, false) => " --features encryption",
    (false, true) => " --features zstd",
    (false, false) => "",
};

/// Asserts that a result is an error of the given pattern. The `Ok` type need not be `Debug`.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result.err() {
            Some(error) => assert!(
                matches!(&error, $pattern $(if $guard)?),
                "expected {}, got {error:?}",
                stringify!($pattern $(if $guard)?)
            ),
            None => panic!("expected {}, got Ok", stringify!($pattern $(if $guard)?)),
        }
    };
}
