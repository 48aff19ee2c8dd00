//! Convolution of images with channels last, and the choice of a method for it.

use doppio_gemm::{Bias, Epilogue, Matrix, Target, gemm_packed, store_zeros};

use super::depthwise;
use super::direct::{self, Zeros};
use super::filter::Filter;
use super::shape::{Conv2d, volume};

/// Convolves the dense NHWC images `x`, and stores the result through `epilogue`.
///
/// The pixels of `y` lie `y_stride` apart, so `y` may be some channels of a wider image. To the
/// epilogue, pixels are rows and channels are columns; it may not have a bias by row.
pub fn conv2d_nhwc(
    conv: &Conv2d,
    x: &[f32],
    filter: Filter,
    y: &mut [f32],
    y_stride: usize,
    epilogue: &Epilogue,
) {
    let is_one_product =
        conv.groups == 1 && conv.window.is_pointwise() && !matches!(epilogue.bias, Bias::Rows(_));
    match filter {
        // A product may skip the zeros that a rectifier left.
        Filter::Packed(packed, finiteness) if is_one_product => {
            let pixels = volume(&conv.input).saturating_mul(conv.batch);
            assert_eq!(
                x.len(),
                pixels.saturating_mul(conv.in_channels),
                "wrong length for the input"
            );
            let x = Matrix::new(x, pixels, conv.in_channels);
            gemm_packed(x, packed, finiteness, conv.out_channels, y, y_stride, epilogue);
        }
        Filter::Packed(_, finiteness) => {
            convolve(conv, x, filter, Zeros::for_images(conv, x, finiteness), y, y_stride, epilogue)
        }
        Filter::Winograd(..) => convolve(conv, x, filter, Zeros::Multiply, y, y_stride, epilogue),
    }
}

/// [`conv2d_nhwc`] by methods that give an image the same bits, whatever else is in its batch, unless
/// zeros are skipped.
pub(super) fn convolve(
    conv: &Conv2d,
    x: &[f32],
    filter: Filter,
    zeros: Zeros,
    y: &mut [f32],
    y_stride: usize,
    epilogue: &Epilogue,
) {
    let shape = [volume(&conv.output()).saturating_mul(conv.batch), conv.out_channels];
    assert_eq!(x.len(), conv.batch.saturating_mul(conv.image_len()), "wrong length for the input");
    assert!(!matches!(epilogue.bias, Bias::Rows(_)), "a convolution's bias is by channel");
    match filter {
        Filter::Packed(packed, _) => assert_eq!(packed.len(), conv.filter().packed_len()),
        Filter::Winograd(form, transformed) => {
            assert!(form.admits(conv), "this form of Winograd does not suit the window");
            assert_eq!(transformed.len(), form.filter_len(&conv.filter()));
        }
    }
    let target = Target::new(y, shape, y_stride, epilogue);
    // SAFETY: everything was measured for this convolution, and `y` is borrowed mutably.
    unsafe {
        match filter {
            _ if x.is_empty() || shape.contains(&0) => store_zeros(shape, &target),
            Filter::Packed(packed, _) if conv.filter().runs_along_channels() => {
                depthwise::convolve(conv, x, packed, &target)
            }
            Filter::Packed(packed, _) => direct::convolve(conv, x, packed, zeros, &target),
            Filter::Winograd(form, transformed) => form.convolve(conv, x, transformed, &target),
        }
    }
}
