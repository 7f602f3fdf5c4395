//! The slow targets, which run a whole database. They reach what the engine does with bytes that
//! decode but contradict its other files.

pub mod database;
mod exercise;
pub mod import;
