//! Functions that rescale channels or rows.

mod affine;
mod batch;
#[cfg(any(test, feature = "testing"))]
mod cases;
mod group;
mod layer;
mod response;
mod rms;
mod rows;

use doppio_kernels::normalization::Channels;
use doppio_signatures::normalization::Planes;

/// The channels of one sample.
fn sample(planes: Planes) -> Channels {
    Channels { outer: planes.outer, count: planes.channels, inner: planes.inner }
}

/// The channels of all samples together.
fn whole_batch(planes: Planes) -> Channels {
    Channels { outer: planes.samples * planes.outer, ..sample(planes) }
}

/// Turns variances into the reciprocals of their standard deviations.
fn invert_variances(values: &mut [f32], epsilon: f32) {
    values.iter_mut().for_each(|value| *value = (*value + epsilon).sqrt().recip());
}
