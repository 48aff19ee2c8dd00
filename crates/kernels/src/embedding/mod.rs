//! Looking up rows of a table and summing them by segment. Every function panics if an index is
//! out of range, or shapes and slices disagree.

mod lookup;
mod packed;
mod quantize;
mod table;
#[cfg(test)]
mod tests;

pub use lookup::Lookup;
pub use packed::Packed;
pub use quantize::{Fit, dequantize_rows, quantize_rows};
pub(crate) use table::prefetch_row;
pub use table::{Indices, RowFormat, Table};
