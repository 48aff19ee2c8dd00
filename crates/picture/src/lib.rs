//! What every reader of JPEG and PNG files shares: checking a file, turning the picture upright, and
//! making it gray.
//!
//! This crate is internal to doppio, and may change in any release.
#![forbid(unsafe_code)]

mod decode;
mod gray;

pub use decode::{check_whole, decode_upright};
pub use gray::{brightness, gray};
