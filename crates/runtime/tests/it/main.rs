//! The parts together, through the facade.

mod allocations;
mod bad_input;
mod large_nets;
mod training;
