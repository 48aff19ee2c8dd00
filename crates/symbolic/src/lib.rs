//! What is known about a tensor before there is one: its type, and a shape whose dimensions may be
//! expressions in the sizes of other tensors.
//!
//! This crate is internal to doppio, and may change in any release.
//!
//! ```
//! use doppio_symbolic::{Dim, Symbol, TensorId};
//!
//! let height = Dim::from(Symbol { tensor: TensorId(0), axis: 2 });
//! let halved = |size: &Dim| (size + 1).floor_div(2);
//! assert_eq!(halved(&halved(&height)), (&height + 3).floor_div(4));
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod dim;
mod fact;

pub use dim::{Dim, Symbol, TensorId};
pub use fact::{Dims, Fact, MAX_RANK};
