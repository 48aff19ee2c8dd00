//! Control flow, counting and checks.

mod assign;
mod atomic;
mod branch;
mod checks;
mod counter;
mod iteration;
mod print;
mod scope;
#[cfg(test)]
mod tests;

pub use assign::{can_copy, copy_value};
pub(crate) use atomic::Mutex;
