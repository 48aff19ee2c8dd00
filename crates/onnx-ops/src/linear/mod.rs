//! Linear algebra.

mod determinant;
mod einsum;
mod grouped;
mod product;
