//! Convolution of images with channels first, by way of channels last.
//!
//! A few images at a time are transposed into scratch memory, convolved, and transposed back while they
//! are still in the cache. Threads take whole images if the batch divides evenly, and otherwise share
//! each step.

use doppio_gemm::transpose::transpose;
use doppio_gemm::{Bias, Epilogue, MIN_TASK_PRODUCTS, Target};
use doppio_simd::cache::{LINE_FLOATS, l2_floats};
use doppio_simd::{Simd, dispatch};
use doppio_threads::{free_threads, parallel_chunks, pieces, with_scratch};

use super::batch::divides_evenly;
use super::direct::Zeros;
use super::filter::Filter;
use super::nhwc;
use super::shape::{Conv2d, volume};

/// [`conv2d_nhwc`](super::conv2d_nhwc) for a dense input, output and residual in NCHW order.
pub fn conv2d_nchw(conv: &Conv2d, x: &[f32], filter: Filter, y: &mut [f32], epilogue: &Epilogue) {
    let in_len = conv.image_len();
    let out_len = volume(&conv.output()).saturating_mul(conv.out_channels);
    assert_eq!(x.len(), conv.batch.saturating_mul(in_len), "wrong length for the input");
    assert_eq!(y.len(), conv.batch.saturating_mul(out_len), "wrong length for the output");
    if y.is_empty() {
        return;
    }
    // Images go in batches that fit the cache, or that repay fetching a filter that does not.
    let (Filter::Packed(weights, _) | Filter::Winograd(_, weights)) = filter;
    let block_images = (l2_floats() / 2).max(weights.len()) / (in_len + out_len);
    let threads = free_threads();
    let min_images = if divides_evenly(conv.batch, threads) {
        let products = out_len.saturating_mul(conv.filter().group_matrix()[0].max(1));
        MIN_TASK_PRODUCTS.div_ceil(products).max(block_images.min(conv.batch / threads))
    } else {
        conv.batch
    };
    parallel_chunks(y, out_len, min_images, |first, y| {
        for images in pieces(first..first + y.len() / out_len, block_images, 1) {
            let x = &x[images.start * in_len..images.end * in_len];
            let y = &mut y[(images.start - first) * out_len..(images.end - first) * out_len];
            let residual = epilogue.residual.map(|residual| &residual[images.start * out_len..]);
            convolve(
                &Conv2d { batch: images.len(), ..*conv },
                x,
                filter,
                y,
                &Epilogue { residual, ..*epilogue },
            );
        }
    });
}

fn convolve(conv: &Conv2d, x: &[f32], filter: Filter, y: &mut [f32], epilogue: &Epilogue) {
    let pixels = volume(&conv.output());
    let channels = conv.out_channels;
    with_scratch(x.len().next_multiple_of(LINE_FLOATS) + y.len(), |scratch: &mut [f32]| {
        let (x_nhwc, y_nhwc) = scratch.split_at_mut(x.len().next_multiple_of(LINE_FLOATS));
        let x_nhwc = &mut x_nhwc[..x.len()];
        let image_len = conv.image_len().max(1);
        for (from, to) in x.chunks(image_len).zip(x_nhwc.chunks_mut(image_len)) {
            transpose(from, conv.in_channels, volume(&conv.input), to);
        }
        let to_channels_first = |y_nhwc: &[f32], y: &mut [f32]| {
            for (from, to) in y_nhwc.chunks(pixels * channels).zip(y.chunks_mut(pixels * channels))
            {
                transpose(from, pixels, channels, to);
            }
        };
        if !epilogue.accumulate && epilogue.residual.is_none() {
            nhwc::convolve(conv, x_nhwc, filter, Zeros::Multiply, y_nhwc, channels, epilogue);
            return to_channels_first(y_nhwc, y);
        }
        // The terms that are in NCHW order, and the steps that follow them, wait for that order.
        let Epilogue { alpha, bias, .. } = *epilogue;
        nhwc::convolve(
            conv,
            x_nhwc,
            filter,
            Zeros::Multiply,
            y_nhwc,
            channels,
            &Epilogue { alpha, bias, ..Epilogue::ASSIGN },
        );
        with_scratch(y.len(), |sums| {
            to_channels_first(y_nhwc, sums);
            let rest = Epilogue { alpha: 1.0, bias: Bias::None, ..*epilogue };
            dispatch!(|s| store_all(s, sums, y, &rest));
        });
    });
}

#[inline(always)]
fn store_all<S: Simd>(s: S, sums: &[f32], y: &mut [f32], epilogue: &Epilogue) {
    let target = Target::new(y, [1, sums.len()], 0, epilogue);
    for (index, sums) in sums.chunks(S::LANES).enumerate() {
        // SAFETY: the target was measured for all the sums, and `y` is borrowed mutably.
        unsafe { target.store(s, 0, index * S::LANES, s.load_partial(sums), sums.len()) };
    }
}
