//! Control flow, counting and checks.

mod atomic;
mod branch;
mod checks;
mod counter;
mod iteration;
mod print;
mod scope;
#[cfg(test)]
mod tests;
