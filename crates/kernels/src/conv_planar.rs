//! Convolution that keeps channels first, with vectors that run along the lines of an image.
//!
//! It suits the layers whose products are too small to repay a change of layout: those with very
//! few input channels, and those with a filter of one pixel.

use std::ops::Range;

use crate::cache::l2_floats;
use crate::conv::{Conv2d, Layout, volume};
use crate::conv_backward::fill_channels;
use crate::gemm::schedule::{MIN_TASK_PRODUCTS, pieces};
use crate::gemm::{Bias, Epilogue, Matrix, gemm};
use crate::scratch::with_scratch;
use crate::simd::{Floats, Simd, dispatch};
use crate::threads::{free_threads, parallel_chunks};

/// Whether [`convolve`] is faster than [`conv2d_nchw`](crate::conv::conv2d_nchw).
pub fn suits(conv: &Conv2d) -> bool {
    suits_gradient(conv) && (is_pointwise(conv) || patch_len(conv) <= 64)
}

/// Whether [`input_gradient`] is faster than going by way of channels last.
pub(crate) fn suits_gradient(conv: &Conv2d) -> bool {
    let [height, width] = conv.output();
    let pays = if is_pointwise(conv) {
        height.saturating_mul(width) >= 128
    } else {
        // The patches of a single line must not dwarf the image.
        conv.in_channels < 4 && width >= 8 && patch_len(conv) <= 1024
    };
    pays && conv.groups == 1 && conv.window.stride[1] == 1 && conv.in_channels > 0
}

/// Convolves NCHW images with a raw NCHW filter. The epilogue may have a bias by channel and limits.
///
/// Panics if shapes and slices disagree, or there are groups or a stride along the width.
pub fn convolve(conv: &Conv2d, x: &[f32], filter: &[f32], y: &mut [f32], epilogue: &Epilogue) {
    assert!(conv.groups == 1 && conv.window.stride[1] == 1 && epilogue.residual.is_none());
    let (depth, width, pixels) = (patch_len(conv), conv.output()[1], volume(&conv.output()));
    let filter = Matrix::new(filter, conv.out_channels, depth);
    let bias = if let Bias::Columns(bias) = epilogue.bias { Bias::Rows(bias) } else { Bias::None };
    let epilogue = &Epilogue { bias, ..*epilogue };
    for_each_image(conv, x, y, &|x, y| {
        if is_pointwise(conv) {
            return gemm(filter, Matrix::new(x, depth, pixels), y, pixels, epilogue);
        }
        for_each_band(conv, &mut |lines, patches| {
            if conv.window.pads != [0; 4] {
                patches.fill(0.0);
            }
            dispatch!(|s| gather(s, conv, lines.clone(), x, patches));
            let patches = Matrix::new(patches, depth, lines.len() * width);
            gemm(filter, patches, &mut y[lines.start * width..], pixels, epilogue);
        });
    });
}

/// Writes the gradient of the input, plus a bias. `filter` is the raw one, transposed.
pub(crate) fn input_gradient(
    conv: &Conv2d,
    dy: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    dx: &mut [f32],
) {
    let (channels, width, pixels) = (conv.out_channels, conv.output()[1], volume(&conv.output()));
    let filter = Matrix::new(filter, patch_len(conv), channels);
    for_each_image(conv, dy, dx, &|dy, dx| {
        if is_pointwise(conv) {
            let epilogue =
                Epilogue { bias: bias.map_or(Bias::None, Bias::Rows), ..Epilogue::ASSIGN };
            return gemm(filter, Matrix::new(dy, channels, pixels), dx, pixels, &epilogue);
        }
        fill_channels(Layout::Nchw, volume(&conv.input), bias, dx);
        for_each_band(conv, &mut |lines, patches| {
            let len = lines.len() * width;
            let dy = Matrix::strided(&dy[lines.start * width..], channels, len, pixels, 1);
            gemm(filter, dy, patches, len, &Epilogue::ASSIGN);
            dispatch!(|s| scatter(s, conv, lines.clone(), patches, dx));
        });
    });
}

fn is_pointwise(conv: &Conv2d) -> bool {
    conv.window.kernel == [1, 1] && conv.window.stride == [1, 1] && conv.window.pads == [0; 4]
}

fn patch_len(conv: &Conv2d) -> usize {
    volume(&conv.window.kernel).saturating_mul(conv.in_channels)
}

type ImageTask<'a> = dyn Fn(&[f32], &mut [f32]) + Sync + 'a;

fn for_each_image(conv: &Conv2d, from: &[f32], to: &mut [f32], task: &ImageTask) {
    if to.is_empty() {
        return;
    }
    let (from_len, to_len) = (from.len() / conv.batch, to.len() / conv.batch);
    let products = volume(&[volume(&conv.output()), conv.out_channels, patch_len(conv)]);
    // With too few images, the threads share each product instead.
    let threads = free_threads();
    let is_even = conv.batch.is_multiple_of(threads) || conv.batch >= 4 * threads;
    let min_images = if is_even { MIN_TASK_PRODUCTS / products.max(1) } else { conv.batch };
    parallel_chunks(to, to_len, min_images, |first, to| {
        for (image, to) in (first..).zip(to.chunks_mut(to_len)) {
            task(&from[image * from_len..][..from_len], to);
        }
    });
}

/// Calls `task` with bands of output lines, and room for their patches: a row for each channel and
/// tap, and a column for each pixel.
fn for_each_band(conv: &Conv2d, task: &mut dyn FnMut(Range<usize>, &mut [f32])) {
    let [height, width] = conv.output();
    let line_len = width * patch_len(conv);
    for lines in pieces(0..height, l2_floats() / 4 / line_len, 1) {
        with_scratch(lines.len() * line_len, |patches| task(lines, patches));
    }
}

/// Calls `visit` with the offsets, in the image and the patches, and the length of each run.
#[inline(always)]
fn for_each_run(conv: &Conv2d, lines: Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
    let Conv2d { input: [height, width], ref window, .. } = *conv;
    let (out_width, [rows, columns]) = (conv.output()[1], window.kernel);
    for patch_row in 0..patch_len(conv) {
        let (channel, row, column) =
            (patch_row / columns / rows, patch_row / columns % rows, patch_row % columns);
        let first_at =
            |edge: usize| edge.saturating_sub(column * window.dilation[1]).min(out_width);
        let inside = first_at(window.pads[1])..first_at(window.pads[1] + width);
        for (index, line) in lines.clone().enumerate() {
            let y = window.pixel(0, line, row);
            if y < height && !inside.is_empty() {
                let image = (channel * height + y) * width + window.pixel(1, inside.start, column);
                let patches = (patch_row * lines.len() + index) * out_width + inside.start;
                visit(image, patches, inside.len());
            }
        }
    }
}

#[inline(always)]
fn gather<S: Simd>(s: S, conv: &Conv2d, lines: Range<usize>, x: &[f32], patches: &mut [f32]) {
    for_each_run(
        conv,
        lines,
        #[inline(always)]
        |from, to, len| {
            let (from, to) = (&x[from..][..len], &mut patches[to..][..len]);
            for (from, to) in from.chunks(S::LANES).zip(to.chunks_mut(S::LANES)) {
                s.load_partial(from).store_partial(to);
            }
        },
    );
}

#[inline(always)]
fn scatter<S: Simd>(s: S, conv: &Conv2d, lines: Range<usize>, patches: &[f32], dx: &mut [f32]) {
    for_each_run(
        conv,
        lines,
        #[inline(always)]
        |to, from, len| {
            let (from, to) = (&patches[from..][..len], &mut dx[to..][..len]);
            for (from, to) in from.chunks(S::LANES).zip(to.chunks_mut(S::LANES)) {
                (s.load_partial(from) + s.load_partial(to)).store_partial(to);
            }
        },
    );
}
