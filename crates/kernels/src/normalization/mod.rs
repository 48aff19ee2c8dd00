//! Statistics of channels, and the maps that normalise them. Every function panics if shapes and
//! slices disagree.

mod channels;
mod groups;
mod response;
mod rows;
#[cfg(test)]
mod tests;

pub use channels::{Centred, Channels};
pub use groups::{Groups, Statistics};
pub use response::Response;
pub use rows::RowNorm;
