//! The engine's tests through its public API. They are one program, so that they are compiled and linked once.

mod contract;
mod faults;
mod repair;
mod services;
mod simulation;
mod sweeps;
mod system;
mod typed;
