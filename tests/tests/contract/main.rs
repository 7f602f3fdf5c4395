//! What ebbdb promises, one module per topic.

mod batches;
mod cancellation;
mod close;
mod closed_handles;
mod consistency;
mod damage;
mod directory;
mod dropping;
mod durability;
mod engine_death;
mod executor;
mod failed_writes;
mod leveldb_bugs;
mod limits;
mod model;
mod options;
mod reading;
mod stats;
mod traces;
mod worker_threads;
