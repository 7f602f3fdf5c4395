//! Runs the Rust examples of the README and the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/architecture.md")]
struct Architecture;

#[cfg(doctest)]
#[doc = include_str!("../../docs/durability.md")]
struct Durability;

#[cfg(doctest)]
#[doc = include_str!("../../docs/format.md")]
struct Format;

#[cfg(doctest)]
#[doc = include_str!("../../docs/options.md")]
struct Options;

#[cfg(doctest)]
#[doc = include_str!("../../docs/shutdown.md")]
struct Shutdown;
