//! Products that skip the zeros of the left operand, such as a rectifier leaves in activations and
//! their gradients.
//!
//! This is Gustavson's row-by-row algorithm, with a bit mask in place of a list of indices. One row
//! of `C` stays in registers, and each element of `A` that is not zero adds a row of `B`. That takes
//! a load for every multiply-add, so it needs a block of `B` in the first-level cache.
//!
//! Zero times an infinity or NaN is NaN, so a zero is skipped only where `B` is finite. Unless that
//! is known, the first row of `A` that meets a block multiplies its zeros too. Its sums are then
//! finite only if the whole block is, and until some row's are, the others skip nothing either.

mod blocks;
mod masks;
mod product;
#[cfg(test)]
mod tests;

pub use blocks::{Source, nc};
pub use masks::KC;
pub use product::{for_parts, gemm_in_place, has_enough_zeros, multiply_part, suits_shape};
pub(crate) use product::{multiply, suits};
