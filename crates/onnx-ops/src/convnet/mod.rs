//! The layers of convolutional nets, on images of `[batch, channels, spatial axes...]`.
//!
//! With `float32` and up to three spatial axes, nearly all of them are calls of tuned functions.
//! Routines in `f64` cover the rest of what the standard allows.

mod causal;
pub(crate) mod conv;
mod normalization;
mod pool;
mod resize;
mod sampling;
mod transposed;
pub(crate) mod window;
