//! Serves ONNX models with doppio's [`Predictor`].
//!
//! ```no_run
//! use doppio_onnx::{DType, Model, Tensor};
//!
//! let predictor = Model::open("resnet50.onnx")?.into_predictor()?;
//! let scores = predictor.run(&[&Tensor::zeros(DType::F32, &[1, 3, 224, 224])?])?;
//! # anyhow::Ok(())
//! ```
//!
//! It links the standard's operators and the CPU back end, and none of Caffe2's operators,
//! databases or queues. Any crate can add an operator with [`register_operator!`].
//! In a net, the operator `ONNXModel` runs a model.
//!
//! A value that is no tensor goes through the blobs of a [`Session`]. A sequence is a `Vec<Tensor>`
//! or a `Vec<Map>`, and an optional is its value or else an empty blob.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod model;
mod operator;
mod outline;

use doppio_cpu_backend as _;
#[doc(inline)]
pub use doppio_graph::{KvCache, Map, Port, Size, ValueType};
#[doc(inline)]
pub use doppio_onnx_import::{
    Attribute, FromAttribute, Metadata, Node, OperatorOptions, Value, Values, operators,
    register_operator,
};
#[doc(inline)]
pub use doppio_onnx_ops::set_seed;
#[doc(no_inline)]
pub use doppio_predictor::{
    CancelToken, Cancelled, InvalidInput, OverMemoryLimit, Predictor, PredictorOptions, Session,
    TimedOut, Wait,
};
#[doc(no_inline)]
pub use doppio_tensor::{DType, Tensor};
pub use model::Model;

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use doppio_onnx_import::{NEWEST_OPSET, dtype_code, first_version, proto};
}
