//! Products of matrices, and comparisons of their rows.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod distance;
mod packed;
mod product;
