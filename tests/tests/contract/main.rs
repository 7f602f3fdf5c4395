//! What ebbdb promises, one module per topic.

mod batches;
mod blocking;
mod cancellation;
mod close;
mod closed_handles;
mod consistency;
mod damage;
mod directory;
mod dropping;
mod durability;
mod engine_death;
mod errors;
mod executor;
mod failed_writes;
mod formats;
mod leveldb_bugs;
mod limits;
mod manual;
mod model;
mod options;
mod reading;
mod stats;
mod traces;
mod worker_threads;
