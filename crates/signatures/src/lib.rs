//! The signatures of doppio's own functions, one module a family.
//!
//! This crate is internal: only doppio's back ends and operators use it, and it may change in any
//! release. Every back end names it, so linking a back end registers these signatures.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the registrations document the functions")]

pub mod attention;
pub mod convolution;
pub mod detection;
pub mod elementwise;
pub mod embedding;
pub mod floats;
pub mod linear;
pub mod loss;
pub mod movement;
pub mod normalization;
pub mod optimizer;
pub mod paddle;
pub mod pooling;
pub mod quantized;
pub mod recurrent;
pub mod reduction;
