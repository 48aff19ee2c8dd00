//! Functions that treat each element on its own.

mod binary;
mod binary_gradient;
#[cfg(any(test, feature = "testing"))]
mod cases;
mod cast;
mod clip_by_scaling;
mod compare;
mod dropout;
mod fused;
pub(crate) mod loops;
mod nary;
mod number;
mod unary;
