//! Functions that compute into buffers, looked up by name and device.
//!
//! A [`Signature`] is what a function means on every device: its keys, the shapes that it takes
//! and gives, and its cost. A back end registers a [`Function`] that computes a signature on one
//! device. A caller binds the two by name with [`BoundFunction::new`].
//!
//! ```
//! use anyhow::Result;
//! use doppio_function_registry::{
//!     BoundFunction, BufferArg, BufferMut, FuncConfig, Mode, OutputSpecs, Signature,
//!     register_function, register_signature,
//! };
//! use doppio_tensor::{DType, Device};
//!
//! struct Times(f32);
//!
//! impl Signature for Times {
//!     fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
//!         inputs[0].expect_dtype(&[DType::F32])?;
//!         outputs.set_like(0, &inputs[0]);
//!         Ok(())
//!     }
//! }
//!
//! fn times(&Times(factor): &Times, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
//!     for (y, x) in outputs[0].data_mut::<f32>()?.iter_mut().zip(inputs[0].data::<f32>()?) {
//!         *y = factor * x;
//!     }
//!     Ok(())
//! }
//!
//! register_signature! {
//!     /// Multiplies by `factor`.
//!     Times = |config| Ok(Times(config.get("factor")?)), inputs: 1, outputs: 1;
//! }
//! register_function!(Times, Cpu, times);
//!
//! let config = FuncConfig::new().with("factor", 2.0)?;
//! let mut function = BoundFunction::new("Times", Device::Cpu, &config)?;
//! let mut y = [10.0f32, 20.0];
//! function.calc(
//!     &[BufferArg::dense(&[2], &[1.0f32, 2.0])?],
//!     &mut [BufferMut::dense(&[2], &mut y)?.with_mode(Mode::Add)],
//! )?;
//! assert_eq!(y, [12.0, 24.0]);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod adapt;
mod bound;
mod buffer;
mod call;
mod config;
mod function;
mod outputs;
mod registry;
mod signature;
mod sparse;
mod spec;
#[cfg(feature = "testing")]
pub mod testing;

pub use bound::BoundFunction;
pub use buffer::{BufferArg, BufferMut, Mode};
pub use config::{ConfigValue, FromConfig, FuncConfig};
pub use function::{DeviceKind, Function, FunctionOptions};
pub use outputs::OutputSpecs;
pub use registry::{FunctionSchema, find_function, functions};
pub use signature::{Signature, SignatureOptions};
pub use sparse::{SparseFormat, SparsePattern};
pub use spec::{ArgSpec, Structure};

/// For this crate's macros and doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::call::Call;
    pub use crate::registry::{FunctionEntry, SignatureEntry};
    pub use crate::signature::Properties;
    #[cfg(feature = "testing")]
    pub use crate::testing::{
        case::Example,
        formula::{as_f64, converted, reference},
        gradient::check_slopes,
        registry::{CasesEntry, examples},
    };
}
