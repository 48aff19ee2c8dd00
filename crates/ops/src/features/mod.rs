//! The sparse features of ranking models: lists of ids, with or without values, for each example.
//!
//! They only move elements, so most take any type and none has a function.

mod dense;
mod id_lists;
mod merge;
mod partition;
mod ranges;
#[cfg(test)]
mod tests;
