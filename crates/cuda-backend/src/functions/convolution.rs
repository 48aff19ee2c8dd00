//! Convolution. cuDNN takes what it can. Otherwise one group is unfolded into columns for cuBLAS,
//! and several are computed directly.
//!
//! Unfolding (im2col) copies the elements under each position of the window into one column of a
//! matrix, which makes the convolution and both of its gradients matrix products. A batch is
//! unfolded in parts, to bound the scratch memory.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::convolution::{
    BlockExpand, BlockExpandGrad, Conv, ConvGradFilter, ConvGradInput, ConvGradient, ConvTranspose,
    Geometry,
};
use doppio_tensor::{DType, element_count};

use super::elementwise::{NO_LIMITS, add_bias};
use super::movement::copy_strided;
use crate::array::Array;
use crate::blas::Gemm;
use crate::call::Call;
use crate::dnn::{self, Pass};
use crate::generated::enums::Number;
use crate::generated::kernels;
use crate::parameters::{Groups, Walk, Window};

register_function!(Conv, Cuda, conv);
register_function!(ConvTranspose, Cuda, conv_transpose);
register_function!(ConvGradient, Cuda, conv_gradient);
register_function!(ConvGradInput, Cuda, conv_grad_input);
register_function!(ConvGradFilter, Cuda, conv_grad_filter);
register_function!(BlockExpand, Cuda, block_expand);
register_function!(BlockExpandGrad, Cuda, block_expand_grad);

/// As many images are unfolded at once as fit in this many floats.
const COLUMN_FLOATS: usize = 1 << 24;

fn conv(how: &Conv, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let window = Window::from(how.keys.geometry(&inputs[0], &inputs[1])?);
    let ([x, filter, bias], [y]) = gpu.arrays();
    window.forward(&gpu, x, filter, y)?;
    let limits = if how.relu { [0.0, f32::INFINITY] } else { NO_LIMITS };
    add_bias(&gpu, bias, window.inner(window.out_pixels), limits, y)
}

fn conv_transpose(
    how: &ConvTranspose,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let window = Window::from(how.0.transposed_geometry(&inputs[0], &inputs[1])?);
    let ([x, filter, bias], [y]) = gpu.arrays();
    window.input_gradient(&gpu, x, filter, y)?;
    add_bias(&gpu, bias, window.inner(window.in_pixels), NO_LIMITS, y)
}

fn conv_gradient(
    how: &ConvGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let window = Window::from(how.geometry(inputs)?);
    let ([x, filter, dy], [dfilter, dbias]) = gpu.arrays();
    let dx = how.input_gradient(outputs.len()).map_or(Array::NONE, |output| gpu.outputs[output]);
    let pixels = if how.transposed {
        window.filter_gradient(&gpu, dy, x, dfilter)?;
        window.forward(&gpu, dy, filter, dx)?;
        window.in_pixels
    } else {
        window.filter_gradient(&gpu, x, dy, dfilter)?;
        window.input_gradient(&gpu, dy, filter, dx)?;
        window.out_pixels
    };
    if !how.has_bias {
        return Ok(());
    }
    let outer = window.geometry.batch * if window.channels_last { pixels } else { 1 };
    Groups::channels([outer, dbias.len(), window.inner(pixels)])?.sum(&gpu, Number::F32, dy, dbias)
}

fn conv_grad_input(
    how: &ConvGradInput,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([dy, filter], [dx]) = gpu.arrays();
    Window::from(how.geometry(inputs, Some(outputs[0].shape()))?)
        .input_gradient(&gpu, dy, filter, dx)
}

fn conv_grad_filter(
    how: &ConvGradFilter,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([dy, x], [dfilter]) = gpu.arrays();
    Window::from(how.geometry(inputs, outputs[0].shape())?).filter_gradient(&gpu, x, dy, dfilter)
}

fn block_expand(how: &BlockExpand, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let window = Window::from(how.0.slide(&inputs[0])?);
    let ([x], [blocks]) = gpu.arrays();
    kernels::unfold(&gpu, blocks.len(), &window, x, window.block_strides(), blocks)
}

fn block_expand_grad(
    how: &BlockExpandGrad,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let window = Window::from(how.0.slide(&outputs[0])?);
    let ([blocks], [dx]) = gpu.arrays();
    kernels::fold(&gpu, dx.len(), &window, blocks, window.block_strides(), dx)
}

/// Some images of a batch, their results, and room for their columns.
struct Part {
    samples: usize,
    x: Array,
    y: Array,
    columns: Array,
}

impl Window {
    /// How many elements in a row share a channel.
    fn inner(&self, pixels: usize) -> usize {
        if self.channels_last { 1 } else { pixels }
    }

    /// The elements under one window.
    fn depth(&self) -> usize {
        self.geometry.in_channels * self.taps
    }

    /// The strides of samples, channels, taps and pixels in columns that suit the filter's order.
    fn column_strides(&self) -> [usize; 4] {
        let depth = self.depth();
        let pixels = self.out_pixels;
        if self.channels_last {
            [depth * pixels, 1, self.geometry.in_channels, depth]
        } else {
            [depth * pixels, self.taps * pixels, pixels, 1]
        }
    }

    fn block_strides(&self) -> [usize; 4] {
        [self.depth().saturating_mul(self.out_pixels), self.taps, 1, self.depth()]
    }

    /// Whether images are their own columns.
    fn is_pointwise(&self) -> bool {
        self.geometry
            .axes
            .iter()
            .all(|axis| (axis.kernel, axis.stride, axis.pads, axis.skip) == (1, 1, [0; 2], 0))
    }

    fn for_each_part(
        &self,
        gpu: &Call,
        x: Array,
        y: Array,
        needs_columns: bool,
        mut visit: impl FnMut(Part) -> Result<()>,
    ) -> Result<()> {
        let batch = self.geometry.batch;
        if !needs_columns {
            return visit(Part { samples: batch, x, y, columns: x });
        }
        let each = element_count(&[self.depth(), self.out_pixels])?;
        let most = (COLUMN_FLOATS / each).clamp(1, batch);
        let room = gpu.scratch_floats(most * each)?;
        (0..batch).step_by(most).try_for_each(|first| {
            let samples = most.min(batch - first);
            let [x, y] = [x, y]
                .map(|all| all.floats(all.len() / batch * first, all.len() / batch * samples));
            visit(Part { samples, x, y, columns: room.floats(0, samples * each) })
        })
    }

    fn unfold(&self, gpu: &Call, part: &Part) -> Result<()> {
        let len = if self.is_pointwise() { 0 } else { part.columns.len() };
        kernels::unfold(gpu, len, self, part.x, self.column_strides(), part.columns)
    }

    fn forward(&self, gpu: &Call, x: Array, filter: Array, y: Array) -> Result<()> {
        if dnn::convolve(gpu, Pass::Forward, &self.geometry, [x, filter, y])? {
            return Ok(());
        }
        let Geometry { out_channels: filters, groups, .. } = self.geometry;
        if groups > 1 || [x, y].iter().any(|images| images.len() == 0) {
            return kernels::convolve(gpu, y.len(), self, x, filter, y);
        }
        let depth = self.depth();
        let pixels = self.out_pixels;
        self.for_each_part(gpu, x, y, !self.is_pointwise(), |part| {
            self.unfold(gpu, &part)?;
            if self.channels_last {
                Gemm::new([part.samples * pixels, depth, filters], [false, true]).run(
                    gpu,
                    part.columns,
                    filter,
                    part.y,
                )
            } else {
                let gemm = Gemm::new([filters, depth, pixels], [false; 2]);
                gemm.stacked(part.samples, [false, true]).run(gpu, filter, part.columns, part.y)
            }
        })
    }

    fn input_gradient(&self, gpu: &Call, dy: Array, filter: Array, dx: Array) -> Result<()> {
        if dnn::convolve(gpu, Pass::InputGradient, &self.geometry, [dx, filter, dy])? {
            return Ok(());
        }
        let Geometry { out_channels: filters, groups, .. } = self.geometry;
        if groups > 1 || [dx, dy].iter().any(|images| images.len() == 0) {
            return kernels::convolve_input_gradient(gpu, dx.len(), self, dy, filter, dx);
        }
        let depth = self.depth();
        let pixels = self.out_pixels;
        self.for_each_part(
            gpu,
            dx,
            dy,
            !self.is_pointwise(),
            |Part { samples, x: dx, y: dy, columns }| {
                if self.channels_last {
                    Gemm::new([samples * pixels, filters, depth], [false; 2])
                        .run(gpu, dy, filter, columns)?;
                } else {
                    let gemm = Gemm::new([depth, filters, pixels], [true, false]);
                    gemm.stacked(samples, [false, true]).run(gpu, filter, dy, columns)?;
                }
                let len = if self.is_pointwise() { 0 } else { dx.len() };
                kernels::fold(gpu, len, self, columns, self.column_strides(), dx)
            },
        )
    }

    fn filter_gradient(&self, gpu: &Call, x: Array, dy: Array, dfilter: Array) -> Result<()> {
        if dnn::convolve(gpu, Pass::FilterGradient, &self.geometry, [x, dfilter, dy])? {
            return Ok(());
        }
        let Geometry { batch, out_channels: filters, groups, .. } = self.geometry;
        if groups > 1 || [x, dy].iter().any(|images| images.len() == 0) {
            return kernels::convolve_filter_gradient(
                gpu,
                dfilter.len(),
                self,
                batch,
                x,
                dy,
                dfilter,
            );
        }
        let depth = self.depth();
        let pixels = self.out_pixels;
        // One product takes all the pixels of many samples as its depth, so channels must be last.
        let needs_columns = !(self.is_pointwise() && self.channels_last);
        let strides = if self.channels_last { self.column_strides() } else { self.block_strides() };
        let mut room = None;
        let mut started = false;
        self.for_each_part(gpu, x, dy, needs_columns, |Part { samples, x, y: mut dy, columns }| {
            if needs_columns {
                kernels::unfold(gpu, columns.len(), self, x, strides, columns)?;
            }
            if !self.channels_last {
                // No part is larger than the first.
                let moved = room.map_or_else(|| gpu.scratch_floats(dy.len()), Ok)?;
                let by_pixel =
                    Walk::over(0, [(samples, filters * pixels), (pixels, 1), (filters, pixels)])?;
                copy_strided(gpu, DType::F32, dy.len(), (dy, by_pixel), (moved, Walk::DENSE))?;
                room = Some(moved);
                dy = moved;
            }
            let gemm = Gemm::new([filters, samples * pixels, depth], [true, false]);
            gemm.accumulating(std::mem::replace(&mut started, true)).run(gpu, dy, columns, dfilter)
        })
    }
}
