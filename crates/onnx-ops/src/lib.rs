//! ONNX's operators, one module a family. Naming this crate registers them.
//!
//! An operator calls the function that Caffe2's operator calls, where the two mean the same, or
//! expands into other operators. What is left is a [`Routine`](doppio_graph::Routine) beside its
//! registration.
//!
//! This crate is internal to doppio, and may change in any release.

#![forbid(unsafe_code)]

mod activation;
mod arithmetic;
mod attention;
mod bitwise;
mod cast;
mod comparison;
mod constant;
mod control;
mod convnet;
mod cumulative;
mod dropout;
mod generate;
mod geometry;
mod linear;
mod loss;
mod ml;
mod movement;
mod normalization;
mod optimizers;
mod optional;
#[cfg(feature = "images")]
mod picture;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod search;
mod select;
mod sequence;
mod shape;
mod signal;
mod softmax;
mod sorting;
mod support;
mod text;
mod unary;
mod view;

pub use quantized::fuse_quantized;
pub use random::set_seed;

/// What nearly every family needs.
mod prelude {
    pub(crate) use anyhow::{Context, Result, bail, ensure};
    pub(crate) use doppio_blob::Blob;
    pub(crate) use doppio_function_registry::__private::Properties;
    pub(crate) use doppio_function_registry::FuncConfig;
    pub(crate) use doppio_graph::{Access, Inputs, Routine};
    pub(crate) use doppio_onnx_import::{Node, Value, register_operator};
    pub(crate) use doppio_symbolic::{Dim, Fact};
    pub(crate) use doppio_tensor::{ByteString, DType, Shape, Tensor, resolve_axis};
    pub(crate) use doppio_threads::cancellation_point;

    pub(crate) use crate::support::buffers::ELEMENT_WORK;
    pub(crate) use crate::support::checks::Checks as _;
}
