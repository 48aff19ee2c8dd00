//! Filters of one pixel on NCHW images, where each group of an image is a matrix as it lies.

use std::ops::Range;

use doppio_gemm::{Bias, Epilogue, Matrix, gemm};
use doppio_threads::with_scratch;

use super::images::{copy_every, for_each_image};
use crate::channels::fill_channels;
use crate::conv::batch::image_parts;
use crate::conv::{Conv2d, Layout, volume};

/// Whether the planes are long enough to fill the vectors, and to repay reading the filter for each image.
pub(crate) fn suits(conv: &Conv2d) -> bool {
    conv.window.kernel == [1, 1]
        && conv.window.pads == [0; 4]
        && conv.in_channels > conv.groups
        && volume(&conv.output()) >= 128
}

pub(super) fn convolve(
    conv: &Conv2d,
    x: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    y: &mut [f32],
    epilogue: &Epilogue,
) {
    let [inputs, outputs] = group_channels(conv);
    let pixels = volume(&conv.output());
    for_each_image(conv, x, y, &|x, y| {
        with_tapped_pixels(conv, x, |x| {
            for (group, y) in y.chunks_exact_mut(outputs * pixels).enumerate() {
                let filter = Matrix::new(&filter[group * outputs * inputs..], outputs, inputs);
                let x = Matrix::new(&x[group * inputs * pixels..], inputs, pixels);
                let bias = bias.map_or(Bias::None, |bias| Bias::Rows(&bias[group * outputs..]));
                gemm(filter, x, y, pixels, &Epilogue { bias, ..*epilogue });
            }
        });
    });
}

/// `filter` is the raw one, transposed.
pub(super) fn input_gradient(
    conv: &Conv2d,
    dy: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    dx: &mut [f32],
) {
    let [inputs, outputs] = group_channels(conv);
    let pixels = volume(&conv.output());
    let multiply = |dy: &[f32], tapped: &mut [f32]| {
        for (group, tapped) in tapped.chunks_exact_mut(inputs * pixels).enumerate() {
            let filter = &filter[group * outputs..];
            let filter = Matrix::strided(filter, inputs, outputs, conv.out_channels, 1);
            let dy = Matrix::new(&dy[group * outputs * pixels..], outputs, pixels);
            let bias = bias.map_or(Bias::None, |bias| Bias::Rows(&bias[group * inputs..]));
            gemm(filter, dy, tapped, pixels, &Epilogue { bias, ..Epilogue::ASSIGN });
        }
    };
    for_each_image(conv, dy, dx, &|dy, dx| {
        if conv.output() == conv.input {
            return multiply(dy, dx);
        }
        with_scratch(conv.in_channels * pixels, |tapped| {
            multiply(dy, tapped);
            fill_channels(Layout::Nchw, volume(&conv.input), bias, dx);
            for (line, start) in tapped.chunks_exact(conv.output()[1]).zip(tapped_lines(conv)) {
                for (index, &value) in line.iter().enumerate() {
                    dx[start + index * conv.window.stride[1]] = value;
                }
            }
        });
    });
}

/// Adds the products of `pixels`, counted through the batch, to the gradient of the filter.
pub(crate) fn add_filter_gradient(
    conv: &Conv2d,
    [tapped, dy]: [&[f32]; 2],
    pixels: Range<usize>,
    dw: &mut [f32],
) {
    let [inputs, outputs] = group_channels(conv);
    let plane = volume(&conv.output());
    for (image, part) in image_parts(pixels, plane) {
        for (group, dw) in (image * conv.groups..).zip(dw.chunks_exact_mut(outputs * inputs)) {
            let [dy, x] = [(dy, outputs), (tapped, inputs)].map(|(images, channels)| {
                let first = &images[group * channels * plane + part.start..];
                Matrix::strided(first, channels, part.len(), plane, 1)
            });
            gemm(dy, x.t(), dw, inputs, &Epilogue::ADD);
        }
    }
}

/// Calls `work` with the planes of `x`, less the pixels that the stride passes over.
pub(crate) fn with_tapped_pixels(conv: &Conv2d, x: &[f32], work: impl FnOnce(&[f32])) {
    if conv.output() == conv.input {
        return work(x);
    }
    with_scratch(x.len() / volume(&conv.input) * volume(&conv.output()), |tapped: &mut [f32]| {
        for (line, start) in tapped.chunks_exact_mut(conv.output()[1]).zip(tapped_lines(conv)) {
            copy_every(conv.window.stride[1], &x[start..], line);
        }
        work(tapped);
    });
}

/// Where each line that the filter reads starts, plane after plane without end.
fn tapped_lines(conv: &Conv2d) -> impl Iterator<Item = usize> {
    let [height, width] = conv.input;
    let stride = conv.window.stride[0];
    (0..).flat_map(move |plane| {
        (0..height).step_by(stride).map(move |y| (plane * height + y) * width)
    })
}

/// The inputs and outputs of one group.
fn group_channels(conv: &Conv2d) -> [usize; 2] {
    [conv.in_channels / conv.groups, conv.out_channels / conv.groups]
}
