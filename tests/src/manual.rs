//! Runs the Rust examples of the README and the manual as doctests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        $(#[$condition])?
        #[doc = include_str!($path)]
        struct $name;
    )*};
}

pages! {
    Readme: "../../README.md",
    Architecture: "../../docs/architecture.md",
    BackupRestore: "../../docs/backup-restore.md",
    Backups: "../../docs/backups.md",
    Blocking: "../../docs/blocking.md",
    Bulk: "../../docs/bulk.md",
    Changes: "../../docs/changes.md",
    #[cfg(feature = "zstd")]
    Compression: "../../docs/compression.md",
    Durability: "../../docs/durability.md",
    #[cfg(feature = "encryption")]
    Encryption: "../../docs/encryption.md",
    Expiry: "../../docs/expiry.md",
    Filters: "../../docs/filters.md",
    Format: "../../docs/format.md",
    Health: "../../docs/health.md",
    Keyspaces: "../../docs/keyspaces.md",
    #[cfg(feature = "metrics")]
    Metrics: "../../docs/metrics.md",
    Options: "../../docs/options.md",
    Recovery: "../../docs/recovery.md",
    Shutdown: "../../docs/shutdown.md",
    Testing: "../../docs/testing.md",
    Transactions: "../../docs/transactions.md",
    Typed: "../../docs/typed.md",
    Watch: "../../docs/watch.md",
}
