//! Functions that treat each element on its own.

mod binary;
mod broadcast;
mod cast;
mod clip_by_scaling;
mod dropout;
mod fused;
pub mod keys;
mod nary;
mod unary;

pub use binary::{Binary, BinaryGradient, BinaryOp, Compare, Comparison, SumReduceLike};
pub use broadcast::{Broadcast, Layout};
pub use cast::Cast;
pub use clip_by_scaling::ClipTensorByScaling;
use doppio_tensor::DType;

pub use dropout::{Dropout, DropoutGrad};
pub use fused::{HardSwish, RotateHalves, SwiGlu};
pub use nary::{Nary, NaryGradient, NaryOp};
pub use unary::{Unary, UnaryGradient, infer_unary_gradient};

const FLOAT: &[DType] = &[DType::F32];
const FLOATS: &[DType] = &[DType::F32, DType::F64];
const NUMBERS: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];
