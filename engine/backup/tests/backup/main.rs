//! Backups and restores through the public API, on a store that fails, stalls and pages.

mod backups;
mod continuous;
mod damage;
#[cfg(unix)]
mod example;
mod fixture;
mod hostile;
mod locations;
mod pruning;
mod restores;
#[cfg(feature = "s3")]
mod s3;
mod support;
