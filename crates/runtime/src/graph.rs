//! Pictures of nets and plans.
//!
//! ```
//! use doppio::graph::Graph;
//! use doppio::prelude::*;
//!
//! let net = NetDef::new("net").with_op(OperatorDef::new("Relu", ["x"], ["y"]));
//! assert!(Graph::of_net(&net).to_svg()?.contains(">Relu<"));
//! # anyhow::Ok(())
//! ```

#[doc(inline)]
pub use doppio_drawing::Graph;
