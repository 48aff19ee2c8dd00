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

mod arity;
mod array;
mod copy;
mod derived;
mod device;
mod dtype;
mod offsets;
mod shape;
mod storage;
mod tensor;

pub use arity::Arity;
pub use derived::Derived;
pub use device::{Device, DeviceAllocator, DeviceBuffer, Memory, MemoryMut, NeedsHost};
pub use dtype::{ByteString, DType, Element, Scalar, TypeMismatch};
pub use half::f16;
pub use ndarray;
pub use offsets::check_sequence_starts;
pub use shape::{Shape, element_count, resolve_axis};
pub use storage::{max_tensor_bytes, release_free_memory, set_max_tensor_bytes};
pub use tensor::Tensor;
