//! One module for each operator.

mod acos;
mod adam_variants;
mod asin;
mod atan;
mod bernoulli_jsd;
mod box_cox;
mod buckets;
mod cbrt;
mod channel_stats;
mod class_metrics;
mod cos;
mod cosh;
mod dot_product_with_padding;
mod ftrl;
mod glu;
mod group_spatial_softmax;
mod histogram;
mod im2col;
mod index_hash;
mod integral_image;
mod is_nan;
mod lambda_rank;
mod locally_connected;
mod lp_pool;
mod make_two_class;
mod margin_criteria;
mod matrix_max;
mod mish;
mod modulo;
mod moments;
mod ngram;
mod normalize_l1;
mod not;
mod pair_wise_loss;
mod percentile;
mod piecewise_linear;
mod ps_roi_pool;
mod rate_adaption;
mod regularizers;
mod replace_nan;
mod rms_norm;
mod row_scaling;
mod row_wise_counter;
mod scale_blobs;
mod scaled_rows;
mod select_smooth_l1_loss;
mod sigmoid_cross_entropy_loss;
mod sigmoid_focal_loss;
mod sin;
mod sinh;
mod sinusoid_encoding;
mod smooth_l1_loss;
mod softmax_focal_loss;
mod space_batch;
mod spatial_narrow_as;
mod spatial_softmax_with_loss;
mod storm;
mod tan;
mod tensor_train;
mod tensor_train_lookup;
mod upsample_nearest_gradient;
mod weighted_sigmoid_cross_entropy;
mod wngrad;
mod yellow_fin;

/// What an operator's file needs.
mod prelude {
    pub(super) use anyhow::{Context, Result, anyhow, bail, ensure};
    pub(super) use doppio_arity::Role::{Input, Output, OutputGrad};
    pub(super) use doppio_function_registry::{
        BufferArg, BufferMut, FuncConfig, OutputSpecs, Signature, register_function,
        register_signature,
    };
    pub(super) use doppio_signatures::floats::{
        INDEX_TYPES, as_matrix, expect_elements, expect_floats, expect_vectors, rows_and_width,
        vector_len,
    };
    pub(super) use doppio_symbolic::Fact;
    pub(super) use doppio_tensor::{DType, Shape};

    pub(super) use crate::arguments::{
        as_view, as_view_mut, floats, floats_mut, integers, number, positions, segments, start_from,
    };
    #[cfg(feature = "testing")]
    pub(super) use crate::cases;
    pub(super) use crate::declaration::declare_operator;
    pub(super) use crate::formulas::dot;
    pub(super) use crate::plain::{Plain, each_float_to};
    pub(super) use crate::pointwise::{DY_X, DY_Y, Pointwise, PointwiseGradient, X_DY, X_Y_DY};
}
