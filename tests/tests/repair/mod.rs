//! `verify`, `repair` and `inspect`.

mod interruptions;
mod lost_manifest;
mod salvage;
mod specimen;
