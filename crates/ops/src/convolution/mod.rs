//! Convolutions.

mod conv;
mod packed;
