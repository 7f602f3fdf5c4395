//! The log store and the state machine, through openraft's traits, and the example as processes.

#[path = "../../examples/cluster/client.rs"]
mod client;
mod cluster;
mod fixture;
mod log;
mod machine;
mod power_loss;
mod suites;
mod support;
#[path = "../../examples/cluster/wire.rs"]
mod wire;
