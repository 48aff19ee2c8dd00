//! Reads ONNX files, and imports them into doppio's graph.
//!
//! Reading gives a [`ModelDef`], whose tensors are decoded and whose nodes are in order. Importing
//! first surveys its operators, so that one error can list all that are missing. It then hands each
//! node to its [registered](register_operator) operator, which adds what computes it to the graph.
//!
//! This crate is internal to doppio, and may change in any release. It knows no particular operator.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

mod attribute;
mod builder;
mod definition;
mod import;
mod node;
mod read;
mod registry;
mod survey;

/// The messages of the file format.
#[rustfmt::skip]
#[allow(missing_docs)]
#[path = "generated/onnx.rs"]
pub mod proto;

pub use attribute::{Attribute, FromAttribute};
pub use definition::{GraphDef, Metadata, ModelDef, NodeDef};
pub use doppio_graph::ValueId as Value;
pub use import::Initializers;
#[doc(hidden)]
pub use inventory;
pub use node::Node;
pub use read::types::{bit_width, dtype_code, dtype_of_code};
pub use registry::{
    NEWEST_OPSET, OperatorEntry, OperatorOptions, Values, first_version, operators,
};
