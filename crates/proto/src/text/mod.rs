//! Protobuf's text format, translated to and from the binary one.
//!
//! The translation is a single pass with no tree in between, so a text file of weights costs
//! little more than its size in memory.

mod legacy;
mod parser;
mod printer;
mod scanner;

pub(crate) use parser::parse;
pub(crate) use printer::print;
