//! Caffe2's definitions of operators, nets, plans and stored tensors.
//!
//! ```
//! use doppio_proto::{NetDef, OperatorDef};
//!
//! let clip = OperatorDef::new("Clip", ["x"], ["y"]).with_arg("max", 6.0);
//! let net = NetDef::new("relu6").with_op(clip).with_inputs(["x"]).with_outputs(["y"]);
//! assert_eq!(net.op[0].get_arg::<f32>("max")?, Some(6.0));
//! # anyhow::Ok(())
//! ```
//!
//! The messages have Caffe2's names and public fields, and may gain more. So start one with `new`
//! or `default`, and go on with its `with_` methods or by assigning to fields. [`Definition`] reads
//! and writes them. That they implement the traits of `prost` is not a promise.
#![forbid(unsafe_code)]

mod argument;
mod builders;
mod decode;
mod definition;
mod limits;
mod schema;
mod sniff;
mod tensor;
mod text;
mod whole_file;
mod wire;

#[rustfmt::skip]
mod generated {
    pub(crate) mod caffe2;
    mod schemas;
}

pub use argument::{FromArgument, IntoArgument};
pub use definition::{Definition, Format};
pub use generated::caffe2::*;
pub use limits::{MAX_FILE_BYTES, MAX_MESSAGE_DEPTH, MAX_MESSAGES};

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::definition::unknown_fields;
    pub use crate::sniff::decode_text;
    pub use crate::whole_file::{read_file, read_within_limit};
}
