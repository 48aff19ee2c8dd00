//! Operators that reduce a tensor over some of its axes.

mod accumulate;
mod reduce;
mod summarize;
#[cfg(test)]
mod tests;
