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
#![forbid(unsafe_code)]

mod argument;
mod atomic_file;
mod builders;
mod definition;
mod limits;
mod schema;
mod sniff;
mod tensor;
mod text;
mod wire;

#[rustfmt::skip]
mod generated {
    pub(crate) mod caffe2;
    mod schemas;
}

pub use argument::{FromArgument, IntoArgument};
pub use atomic_file::{AtomicFile, write_atomically};
pub use definition::{Definition, Format, read_file};
pub use generated::caffe2::*;
pub use prost::Message;
pub use sniff::{decode_text, foreign_format};
