//! Rare operators, each in one file of `operators`: its signature, a plain function that runs on
//! any CPU, its place among Caffe2's operators, its gradient and its test cases.
//!
//! An operator and its gradient are only described here, as data. `doppio-ops` makes operators of
//! those descriptions, so a program that wants only the functions links no net.
//!
//! This crate is internal, and may change in any release.
#![forbid(unsafe_code)]

pub mod arguments;
#[cfg(feature = "testing")]
mod cases;
mod class_maps;
mod declaration;
pub mod formulas;
mod keys;
pub mod layout;
mod loss;
mod operators;
mod plain;
mod pointwise;
mod update;
mod windows;

pub use declaration::{Declaration, declarations};
