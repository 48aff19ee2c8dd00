//! One module for each operator.

mod acos;
mod asin;
mod atan;
mod cbrt;
mod cos;
mod cosh;
mod is_nan;
mod make_two_class;
mod mish;
mod modulo;
mod not;
mod replace_nan;
mod sin;
mod sinh;
mod tan;

/// What an operator's file needs.
mod prelude {
    pub(super) use anyhow::{Result, ensure};
    pub(super) use doppio_function_registry::{
        BufferArg, BufferMut, FuncConfig, OutputSpecs, Signature, register_function,
        register_signature,
    };
    pub(super) use doppio_tensor::DType;

    #[cfg(feature = "testing")]
    pub(super) use crate::cases;
    pub(super) use crate::declaration::declare_operator;
    pub(super) use crate::pointwise::{DY_X, DY_Y, Pointwise, PointwiseGradient, X_DY, X_Y_DY};
}
