//! Sums of a table's rows, by segment.

mod lookup;
mod quantize;

pub use lookup::{Lookup, LookupGradient, Pooling, Storage};
pub use quantize::{DequantizeRows, QuantizeRows, RowFormat};
