//! Typed, shaped, aligned tensors.
//!
//! ```
//! use doppio_tensor::{DType, Tensor};
//!
//! let mut tensor = Tensor::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
//! assert_eq!(tensor.view::<f32>()?.sum(), 10.0);
//!
//! // Shrinking keeps the memory, so a loop that reuses a tensor stops allocating.
//! let capacity = tensor.capacity_bytes();
//! tensor.resize(DType::I32, &[3])?;
//! assert_eq!(tensor.capacity_bytes(), capacity);
//! # anyhow::Ok(())
//! ```
#![deny(unsafe_code)]

mod array;
mod budget;
mod checks;
mod copy;
mod derived;
mod device;
mod dtype;
mod internals;
mod limit;
mod offsets;
mod recording;
mod shape;
mod shared;
mod storage;
mod tensor;

pub use budget::OverMemoryLimit;
pub use device::Device;
#[doc(inline)]
pub use doppio_arity::Arity;
pub use dtype::{ByteString, DType, Element, Scalar, TypeMismatch};
pub use half::{bf16, f16};
pub use limit::{Limit, MAX_TENSOR_BYTES};
pub use ndarray;
pub use shape::{Shape, element_count, resolve_axis};
pub use tensor::Tensor;

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::__argument_checks as argument_checks;
    pub use crate::budget::{allocated_bytes, check_budget, with_budget};
    pub use crate::derived::Derived;
    pub use crate::device::{DeviceAllocator, DeviceBuffer, DeviceView, NeedsHost};
    pub use crate::dtype::bytes_of;
    pub use crate::internals::{Memory, MemoryMut, Revision, TensorInternals};
    pub use crate::offsets::check_sequence_starts;
    pub use crate::recording::{DeviceRecorder, Recording, record};
}
