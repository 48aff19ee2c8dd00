//! One module for each operator.

mod acos;
mod asin;
mod atan;
mod cbrt;
mod channel_stats;
mod cos;
mod cosh;
mod group_spatial_softmax;
mod is_nan;
mod make_two_class;
mod mish;
mod modulo;
mod not;
mod ps_roi_pool;
mod replace_nan;
mod select_smooth_l1_loss;
mod sigmoid_cross_entropy_loss;
mod sigmoid_focal_loss;
mod sin;
mod sinh;
mod smooth_l1_loss;
mod softmax_focal_loss;
mod spatial_narrow_as;
mod spatial_softmax_with_loss;
mod tan;
mod upsample_nearest_gradient;

/// What an operator's file needs.
mod prelude {
    pub(super) use anyhow::{Result, ensure};
    pub(super) use doppio_function_registry::{
        BufferArg, BufferMut, FuncConfig, OutputSpecs, Signature, register_function,
        register_signature,
    };
    pub(super) use doppio_symbolic::Fact;
    pub(super) use doppio_tensor::DType;

    #[cfg(feature = "testing")]
    pub(super) use crate::cases;
    pub(super) use crate::declaration::declare_operator;
    pub(super) use crate::pointwise::{DY_X, DY_Y, Pointwise, PointwiseGradient, X_DY, X_Y_DY};
}
