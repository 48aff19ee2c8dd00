//! Turns any convolution into a two-dimensional one.
//!
//! Each output slice of a volume becomes an image, whose channels are those of all the input slices
//! under the filter. The same copy drops leading pixels that no window reads.

use anyhow::Result;
use doppio_kernels::conv::{Conv2d, Window};
use doppio_signatures::convolution::{Axis, Geometry, Order};
use doppio_tensor::Tensor;

/// The folded operands of a convolution. Most convolutions leave them empty.
#[derive(Default)]
pub(super) struct Folded {
    pub(super) input: Tensor,
    pub(super) filter: Tensor,
    pub(super) output: Tensor,
}

/// Whether the operands can go to the kernels as they are.
pub(super) fn is_flat(geometry: &Geometry) -> bool {
    geometry.axes[0] == Axis::UNIT && geometry.axes.iter().all(|axis| axis.skip == 0)
}

/// The convolution of the folded operands.
pub(crate) fn flat(geometry: &Geometry) -> Conv2d {
    let [depth, height, width] = geometry.axes;
    Conv2d {
        batch: geometry.batch.saturating_mul(depth.output),
        input: [height.input - height.skip, width.input - width.skip],
        in_channels: geometry.in_channels.saturating_mul(depth.kernel),
        out_channels: geometry.out_channels,
        groups: geometry.groups,
        window: Window {
            kernel: [height.kernel, width.kernel],
            stride: [height.stride, width.stride],
            dilation: [height.dilation, width.dilation],
            pads: [height.pads[0], width.pads[0], height.pads[1], width.pads[1]],
        },
    }
}

/// Room for the folded input.
pub(super) fn input_room<'a>(geometry: &Geometry, room: &'a mut Tensor) -> Result<&'a mut [f32]> {
    let Conv2d { batch, input: [height, width], in_channels, .. } = flat(geometry);
    room.resized(&[batch, in_channels, height, width])
}

pub(super) fn fold_input<'a>(
    geometry: &Geometry,
    x: &'a [f32],
    room: &'a mut Tensor,
) -> Result<&'a [f32]> {
    if is_flat(geometry) {
        return Ok(x);
    }
    let folded = input_room(geometry, room)?;
    folded.fill(0.0);
    if !folded.is_empty() {
        for_each_run(geometry, |from, to, len| {
            folded[to..][..len].copy_from_slice(&x[from..][..len])
        });
    }
    Ok(folded)
}

/// Calls `visit` with the offsets, in the input and the folded input, and the length of each run.
pub(super) fn for_each_run(geometry: &Geometry, mut visit: impl FnMut(usize, usize, usize)) {
    let Geometry { order, batch, in_channels: channels, groups, axes, .. } = *geometry;
    let ([depth, height, width], [lines, columns]) = (axes, flat(geometry).input);
    let group_channels = channels / groups;
    for (slice, tap) in pairs(batch * depth.output, depth.kernel) {
        let (image, position) = (slice / depth.output, slice % depth.output);
        let padded = position * depth.stride + tap * depth.dilation + depth.skip;
        let Some(z) = padded.checked_sub(depth.pads[0]).filter(|&z| z < depth.input) else {
            continue;
        };
        let line_start = |slab: usize, line: usize| {
            ((slab * depth.input + z) * height.input + height.skip + line) * width.input
                + width.skip
        };
        if order == Order::Nchw {
            for (channel, line) in pairs(channels, lines) {
                let plane = (slice * channels + channel) * depth.kernel + tap;
                let from = line_start(image * channels + channel, line);
                visit(from, (plane * lines + line) * columns, columns);
            }
        } else {
            for (line, run) in pairs(lines, columns * groups) {
                let from = line_start(image, line) * channels + run * group_channels;
                let to = ((slice * lines + line) * columns * groups + run) * depth.kernel + tap;
                visit(from, to * group_channels, group_channels);
            }
        }
    }
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| (first, second)))
}

/// How a filter or an output folds: matrices of `rows` by `columns` blocks are transposed.
#[derive(Clone, Copy)]
pub(super) struct Swap {
    rows: usize,
    columns: usize,
    block: usize,
}

impl Swap {
    const NONE: Self = Self { rows: 1, columns: 1, block: 1 };

    pub(super) fn of_filter(geometry: &Geometry) -> Self {
        let ([depth, height, width], block) =
            (geometry.axes, geometry.in_channels / geometry.groups);
        match geometry.order {
            Order::Nchw => Self::NONE,
            Order::Nhwc => {
                Self { rows: depth.kernel, columns: height.kernel * width.kernel, block }
            }
        }
    }

    pub(super) fn of_output(geometry: &Geometry) -> Self {
        let ([depth, height, width], rows) = (geometry.axes, geometry.out_channels);
        match geometry.order {
            Order::Nchw => {
                Self { rows, columns: depth.output, block: height.output * width.output }
            }
            Order::Nhwc => Self::NONE,
        }
    }

    /// The folded form of `data`.
    pub(super) fn read<'a>(self, data: &'a [f32], room: &'a mut Tensor) -> Result<&'a [f32]> {
        if self.moves_nothing(data) {
            return Ok(data);
        }
        let folded = room.resized(&[data.len()])?;
        self.copy(data, folded);
        Ok(folded)
    }

    /// Fills `data` from the folded form that `fill` writes.
    pub(super) fn write(
        self,
        data: &mut [f32],
        room: &mut Tensor,
        fill: impl FnOnce(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        if self.moves_nothing(data) {
            return fill(data);
        }
        let folded = room.resized(&[data.len()])?;
        fill(folded)?;
        Self { rows: self.columns, columns: self.rows, ..self }.copy(folded, data);
        Ok(())
    }

    fn moves_nothing(self, data: &[f32]) -> bool {
        self.rows == 1 || self.columns == 1 || data.is_empty()
    }

    fn copy(self, from: &[f32], to: &mut [f32]) {
        let Self { rows, columns, block } = self;
        let len = rows * columns * block;
        for (from, to) in from.chunks_exact(len).zip(to.chunks_exact_mut(len)) {
            for ((row, column), from) in pairs(rows, columns).zip(from.chunks_exact(block)) {
                to[(column * rows + row) * block..][..block].copy_from_slice(from);
            }
        }
    }
}
