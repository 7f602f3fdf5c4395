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

#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/backups.md")]
struct Backups;

#[cfg(doctest)]
#[doc = include_str!("../../docs/bulk.md")]
struct Bulk;

#[cfg(doctest)]
#[doc = include_str!("../../docs/expiry.md")]
struct Expiry;

#[cfg(doctest)]
#[doc = include_str!("../../docs/keyspaces.md")]
struct Keyspaces;

#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../../docs/metrics.md")]
struct Metrics;

#[cfg(doctest)]
#[doc = include_str!("../../docs/transactions.md")]
struct Transactions;

#[cfg(doctest)]
#[doc = include_str!("../../docs/watch.md")]
struct Watch;

#[cfg(doctest)]
#[doc = include_str!("../../docs/recovery.md")]
struct Recovery;
