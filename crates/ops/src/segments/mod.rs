//! Segments of a tensor's rows, which are given by their lengths or by an id for each row.

mod convert;
mod count;
mod gradient;
mod rearrange;
mod reduce;
#[cfg(test)]
mod tests;
