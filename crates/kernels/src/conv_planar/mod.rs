//! Convolution with vectors that run along the lines of an image.
//!
//! It suits the layers whose products are too small to repay a change of layout: those with very few
//! input channels, and those with a filter of one pixel. The first take im2col, as in Chellapilla, Puri
//! and Simard's "High Performance Convolutional Neural Networks for Document Processing": the patches
//! under the filter are copied into the columns of a matrix, a band of lines at a time, and the filter
//! multiplies that. The gradient of the input takes the same way back, which is col2im.

mod images;
pub(crate) mod pointwise;

use std::ops::Range;

use doppio_gemm::{Bias, Epilogue, Matrix, extent, gemm};
use doppio_simd::cache::l2_floats;
use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{pieces, with_scratch};

use self::images::{copy_every, for_each_image, patch_len};
use crate::channels::fill_channels;
use crate::conv::{Conv2d, Layout, volume};

/// The patches of at least one whole line exist at a time, so lines must not be too long.
const MAX_WIDTH: usize = 1 << 14;

/// Whether [`convolve`] is faster than [`conv2d_nchw`](crate::conv::conv2d_nchw).
pub fn suits(conv: &Conv2d) -> bool {
    pointwise::suits(conv) || (has_thin_patches(conv) && patch_len(conv) <= 64)
}

/// Whether [`input_gradient`] is faster than adding patches with channels last, for a window of
/// several pixels. For one pixel, [`pointwise::suits`] says.
pub(crate) fn suits_gradient(conv: &Conv2d) -> bool {
    conv.window.kernel != [1, 1] && has_thin_patches(conv) && patch_len(conv) <= 1024
}

/// Whether a line of the window, with all its channels, fills only a vector or two.
fn has_thin_patches(conv: &Conv2d) -> bool {
    let line_len = conv.window.kernel[1].saturating_mul(conv.in_channels);
    conv.groups == 1 && (1..20).contains(&line_len) && (8..=MAX_WIDTH).contains(&conv.output()[1])
}

/// Convolves NCHW images with a raw NCHW filter. The epilogue may have a bias by channel and limits.
///
/// Panics if shapes and slices disagree, or the convolution does not [suit](suits).
pub fn convolve(conv: &Conv2d, x: &[f32], filter: &[f32], y: &mut [f32], epilogue: &Epilogue) {
    assert!(suits(conv) && epilogue.residual.is_none());
    let bias = if let Bias::Columns(bias) = epilogue.bias { Some(bias) } else { None };
    if pointwise::suits(conv) {
        return pointwise::convolve(conv, x, filter, bias, y, epilogue);
    }
    let k = patch_len(conv);
    let width = conv.output()[1];
    let pixels = volume(&conv.output());
    let filter = Matrix::new(filter, conv.out_channels, k);
    let epilogue = &Epilogue { bias: bias.map_or(Bias::None, Bias::Rows), ..*epilogue };
    for_each_image(conv, x, y, &|x, y| {
        for_each_band(conv, &mut |lines, patches| {
            if conv.window.pads != [0; 4] {
                patches.fill(0.0);
            }
            dispatch!(|s| im2col(s, conv, lines.clone(), x, patches));
            let patches = Matrix::new(patches, k, lines.len() * width);
            gemm(filter, patches, &mut y[lines.start * width..], pixels, epilogue);
        });
    });
}

/// Writes the gradient of the input, plus a bias. `filter` is the raw one, transposed.
pub(crate) fn input_gradient(
    conv: &Conv2d,
    layout: Layout,
    dy: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    dx: &mut [f32],
) {
    if conv.window.kernel == [1, 1] {
        return pointwise::input_gradient(conv, dy, filter, bias, dx);
    }
    let channels = conv.out_channels;
    let width = conv.output()[1];
    let pixels = volume(&conv.output());
    let filter = Matrix::new(filter, patch_len(conv), channels);
    for_each_image(conv, dy, dx, &|dy, dx| {
        fill_channels(layout, volume(&conv.input), bias, dx);
        for_each_band(conv, &mut |lines, patches| {
            let len = lines.len() * width;
            let [channel_stride, pixel_stride] = strides(layout, channels, pixels);
            let dy = &dy[lines.start * width * pixel_stride..];
            let dy = Matrix::strided(dy, channels, len, channel_stride, pixel_stride);
            gemm(filter, dy, patches, len, &Epilogue::ASSIGN);
            dispatch!(|s| col2im(s, conv, layout, lines.clone(), patches, dx));
        });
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

/// The distances between the channels, and between the pixels, of an image.
fn strides(layout: Layout, channels: usize, pixels: usize) -> [usize; 2] {
    if layout == Layout::Nchw { [pixels, 1] } else { [1, channels] }
}

/// Calls `visit` with each run of the patches that lies in the image, where it starts in the image,
/// and the stride between its elements there.
#[inline(always)]
fn for_each_run(
    conv: &Conv2d,
    layout: Layout,
    lines: Range<usize>,
    mut visit: impl FnMut(Range<usize>, usize, usize),
) {
    let Conv2d { input: [height, width], in_channels, ref window, .. } = *conv;
    let out_width = conv.output()[1];
    let [rows, columns] = window.kernel;
    let [channel_stride, pixel_stride] = strides(layout, in_channels, height * width);
    for patch_row in 0..patch_len(conv) {
        let (channel, tap) = match layout {
            Layout::Nchw => (patch_row / (rows * columns), patch_row % (rows * columns)),
            Layout::Nhwc => (patch_row % in_channels, patch_row / in_channels),
        };
        let row = tap / columns;
        let column = tap % columns;
        let inside = window.positions_inside(width, column..column + 1);
        let inside = inside.start..inside.end.min(out_width);
        for (index, line) in lines.clone().enumerate() {
            let y = window.pixel(0, line, row);
            if y < height && !inside.is_empty() {
                let pixel = y * width + window.pixel(1, inside.start, column);
                let origin = (patch_row * lines.len() + index) * out_width;
                visit(
                    origin + inside.start..origin + inside.end,
                    channel * channel_stride + pixel * pixel_stride,
                    window.stride[1].saturating_mul(pixel_stride),
                );
            }
        }
    }
}

#[inline(always)]
fn im2col<S: Simd>(s: S, conv: &Conv2d, lines: Range<usize>, x: &[f32], patches: &mut [f32]) {
    for_each_run(
        conv,
        Layout::Nchw,
        lines,
        #[inline(always)]
        |run, start, stride| {
            let from = &x[start..][..extent([run.len(), 1], [stride, 1])];
            let to = &mut patches[run];
            if stride == 1 { copy_or_add(s, from, to, false) } else { copy_every(stride, from, to) }
        },
    );
}

#[inline(always)]
fn col2im<S: Simd>(
    s: S,
    conv: &Conv2d,
    layout: Layout,
    lines: Range<usize>,
    patches: &[f32],
    dx: &mut [f32],
) {
    for_each_run(
        conv,
        layout,
        lines,
        #[inline(always)]
        |run, start, stride| {
            let to = &mut dx[start..][..extent([run.len(), 1], [stride, 1])];
            let from = &patches[run];
            if stride == 1 {
                return copy_or_add(s, from, to, true);
            }
            if stride == 2 {
                // Adding to both of a pair lets the compiler use whole vectors.
                let (pairs, last) = to.as_chunks_mut();
                for (pair, term) in pairs.iter_mut().zip(from) {
                    *pair = [pair[0] + term, pair[1] + 0.0];
                }
                return last[0] += from[from.len() - 1];
            }
            for (index, term) in from.iter().enumerate() {
                // SAFETY: the slice was cut to cover every element of the run.
                *unsafe { to.get_unchecked_mut(index * stride) } += term;
            }
        },
    );
}

/// Copies or adds a run, which is too short to repay a call.
#[inline(always)]
fn copy_or_add<S: Simd>(s: S, from: &[f32], to: &mut [f32], add: bool) {
    let whole = from.len() / S::LANES * S::LANES;
    let (from, from_rest) = from.split_at(whole);
    let (to, to_rest) = to.split_at_mut(whole);
    // Adding zero to a copy also keeps the loop from becoming a call to `memcpy`.
    for (from, to) in from.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
        (s.load(from) + if add { s.load(to) } else { s.zero() }).store(to);
    }
    if !from_rest.is_empty() {
        let old = if add { s.load_partial(to_rest) } else { s.zero() };
        (s.load_partial(from_rest) + old).store_partial(to_rest);
    }
}
