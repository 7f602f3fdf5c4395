//! Real processes, threads, limits and disks.
#![cfg(target_os = "linux")]

mod descriptors;
mod history;
mod kills;
mod linearizability;
mod no_room;
mod process;
mod runtime_drop;
mod two_processes;
