//! LevelDB's calls on ebbdb's public API. `front/` has the C++ classes over them, and `front/bridge.h` declares what
//! the two halves give each other.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "it is called from C++")]

// Imports point down this list.
mod crowd;
mod cursor;
mod directory;
mod property;
mod reads;
mod writes;

mod database;

mod memory;
mod settings;

mod comparator;
mod driver;

mod failure;

mod front;
