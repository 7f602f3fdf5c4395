//! Helpers for testing ebbdb through its public API. They panic when something is wrong.

mod data;
mod errors;
mod files;
mod load;
mod manual;
pub mod model;
mod order;
mod run;
mod scan;
pub mod simulator;
mod store;
mod trace;
mod wait;
mod watched;

pub use data::*;
pub use errors::*;
pub use files::*;
pub use load::*;
pub use order::*;
pub use run::*;
pub use scan::*;
pub use store::*;
pub use trace::*;
pub use wait::*;
pub use watched::*;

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
