//! Pooling in up to three dimensions and either layout, with its gradient.
//!
//! The general method has its vectors along the channels. So with channels first, a block of planes is
//! transposed into the channels of one image, pooled, and transposed back. Global pooling and the 2x2
//! maximum work on the planes as they lie. Every function panics if shapes and slices disagree.

mod channels_last;
mod planes;
mod shape;
#[cfg(test)]
mod tests;

pub use shape::{Axis, Pool3d};

use doppio_gemm::transpose::transpose;
use doppio_simd::cache::l2_floats;
use doppio_simd::dispatch;
use doppio_threads::{parallel_chunks, with_scratch};

use crate::conv::{Layout, Window, volume};
use crate::pool::{Pool2d, Reduction, pool2d_nhwc};

const MIN_TASK_ELEMENTS: usize = 1 << 14;

impl Pool3d {
    /// Pools `x` into `y`.
    pub fn forward(&self, x: &[f32], y: &mut [f32]) {
        let [inputs, outputs] = self.checked_pixels(x, y);
        if y.is_empty() {
            return;
        }
        if self.layout == Layout::Nhwc {
            return self.forward_channels_last(x, y);
        }
        parallel_chunks(y, outputs, MIN_TASK_ELEMENTS.div_ceil(inputs.max(1)), |first, y| {
            let x = &x[first * inputs..][..y.len() / outputs * inputs];
            if self.is_global() {
                return dispatch!(|s| planes::reduce(s, self.reduction, x, y));
            }
            if let Some(max_2x2) = self.as_max_2x2() {
                return with_scratch(max_2x2.scratch_len(), |scratch| {
                    dispatch!(|s| max_2x2.forward(s, x, y, scratch));
                });
            }
            let block_planes = self.planes_per_block();
            for (index, y) in y.chunks_mut(block_planes * outputs).enumerate() {
                let block = self.block_of(y.len() / outputs);
                let x = &x[index * block_planes * inputs..][..block.channels * inputs];
                with_scratch(x.len() + y.len(), |scratch| {
                    let (x_nhwc, y_nhwc) = scratch.split_at_mut(x.len());
                    transpose(x, block.channels, inputs, x_nhwc);
                    block.forward_channels_last(x_nhwc, y_nhwc);
                    transpose(y_nhwc, outputs, block.channels, y);
                });
            }
        });
    }

    /// Writes the gradient of `x`. All pixels that tie for a maximum get its whole gradient.
    /// NaN equals nothing, so a window that holds one passes no gradient.
    pub fn backward(&self, x: &[f32], y: &[f32], dy: &[f32], dx: &mut [f32]) {
        let [inputs, outputs] = self.checked_pixels(x, y);
        assert!(dx.len() == x.len() && dy.len() == y.len(), "wrong length for a gradient");
        if dx.is_empty() || dy.is_empty() {
            return dx.fill(0.0);
        }
        // A unit is an image with channels last, and a plane with channels first.
        let width = if self.layout == Layout::Nhwc { self.channels } else { 1 };
        let in_len = inputs * width;
        let out_len = outputs * width;
        parallel_chunks(dx, in_len, MIN_TASK_ELEMENTS.div_ceil(in_len), |first, dx| {
            let x = &x[first * in_len..][..dx.len()];
            let [y, dy] = [y, dy].map(|all| &all[first * out_len..][..dx.len() / in_len * out_len]);
            if self.layout == Layout::Nhwc {
                dispatch!(|s| channels_last::backward(s, self, [x, y, dy], dx));
            } else if self.is_global() {
                dispatch!(|_s| planes::reduce_gradient(self.reduction, [x, y, dy], dx));
            } else if let Some(max_2x2) = self.as_max_2x2() {
                with_scratch(max_2x2.scratch_len(), |scratch| {
                    dispatch!(|s| max_2x2.backward(s, [x, y, dy], dx, scratch));
                });
            } else {
                self.backward_transposed([x, y, dy], [inputs, outputs], dx);
            }
        });
    }

    fn forward_channels_last(&self, x: &[f32], y: &mut [f32]) {
        if let Some(pool) = self.as_2d() {
            return pool2d_nhwc(&pool, self.reduction, x, y, self.channels);
        }
        let in_len = x.len() / self.batch;
        let out_len = y.len() / self.batch;
        parallel_chunks(y, out_len, MIN_TASK_ELEMENTS.div_ceil(in_len.max(1)), |first, y| {
            dispatch!(|s| channels_last::forward(s, self, &x[first * in_len..], y));
        });
    }

    fn backward_transposed(
        &self,
        [x, y, dy]: [&[f32]; 3],
        [inputs, outputs]: [usize; 2],
        dx: &mut [f32],
    ) {
        let block_planes = self.planes_per_block();
        for (index, dx) in dx.chunks_mut(block_planes * inputs).enumerate() {
            let first = index * block_planes;
            let planes = dx.len() / inputs;
            with_scratch(2 * planes * (inputs + outputs), |scratch: &mut [f32]| {
                let (x_nhwc, rest) = scratch.split_at_mut(dx.len());
                let (dx_nhwc, rest) = rest.split_at_mut(dx.len());
                let (y_nhwc, dy_nhwc) = rest.split_at_mut(planes * outputs);
                if self.reduction == Reduction::Max {
                    transpose(&x[first * inputs..], planes, inputs, x_nhwc);
                    transpose(&y[first * outputs..], planes, outputs, y_nhwc);
                }
                transpose(&dy[first * outputs..], planes, outputs, dy_nhwc);
                let block = self.block_of(planes);
                dispatch!(|s| channels_last::backward(
                    s,
                    &block,
                    [x_nhwc, y_nhwc, dy_nhwc],
                    dx_nhwc
                ));
                transpose(dx_nhwc, inputs, planes, dx);
            });
        }
    }

    /// The pixels of an input image and of an output image.
    fn pixels(&self) -> [usize; 2] {
        [self.axes.map(|axis| axis.input), self.axes.map(|axis| axis.output)].map(|s| volume(&s))
    }

    fn checked_pixels(&self, x: &[f32], y: &[f32]) -> [usize; 2] {
        let lens = self.pixels().map(|pixels| volume(&[self.batch, self.channels, pixels]));
        assert_eq!([x.len(), y.len()], lens, "wrong lengths for the input and output");
        self.pixels()
    }

    /// How many planes to turn into the channels of one image, so that it stays in the cache.
    fn planes_per_block(&self) -> usize {
        (l2_floats() / 4 / self.pixels()[0].max(1) / 8).clamp(1, 8) * 8
    }

    fn block_of(&self, planes: usize) -> Self {
        Self { layout: Layout::Nhwc, batch: 1, channels: planes, ..*self }
    }

    fn is_global(&self) -> bool {
        self.axes.iter().all(Axis::is_global)
    }

    fn is_flat(&self) -> bool {
        self.axes[0].input == 1 && self.axes[0].is_global()
    }

    fn as_max_2x2(&self) -> Option<planes::Max2x2> {
        let halves = |axis: &Axis| {
            (axis.kernel, axis.stride, axis.start, axis.output) == (2, 2, 0, axis.input / 2)
        };
        (self.reduction == Reduction::Max && self.is_flat() && self.axes[1..].iter().all(halves))
            .then_some(planes::Max2x2 { height: self.axes[1].input, width: self.axes[2].input })
    }

    fn as_2d(&self) -> Option<Pool2d> {
        let axes = [self.axes[1], self.axes[2]];
        let [top, left] = axes.map(|axis| axis.start.unsigned_abs());
        let [bottom, right] = axes.map(|axis| {
            let covered = (axis.output - 1) * axis.stride + axis.kernel;
            covered.saturating_sub(axis.input + axis.start.unsigned_abs())
        });
        let window = Window {
            kernel: axes.map(|axis| axis.kernel),
            stride: axes.map(|axis| axis.stride),
            dilation: [1, 1],
            pads: [top, left, bottom, right],
        };
        let input = axes.map(|axis| axis.input);
        let agrees = axes.iter().all(|axis| axis.start <= 0)
            && window.output(input) == axes.map(|axis| axis.output);
        (self.is_flat() && agrees).then_some(Pool2d {
            batch: self.batch,
            input,
            channels: self.channels,
            window,
        })
    }
}
