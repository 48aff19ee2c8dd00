//! Nets, executors and plans, on operators made for the purpose.

mod nets;
mod operators;
mod parallel;
mod plans;
mod support;
mod waits;
