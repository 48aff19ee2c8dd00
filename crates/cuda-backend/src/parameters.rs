//! The structures that kernels take. Each mirrors the one of the same name in the kernels' sources.

use anyhow::Result;
use doppio_signatures::convolution::{self, Geometry, Order};
use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::DType;

use crate::array::Array;
use crate::generated::enums::{Method, Number};
use crate::pack::{Packed, Parameter};

/// The sizes `[outer, channels, inner]` of an array.
pub(crate) type Channels = [usize; 3];
/// The strides of samples, channels, taps and pixels in unfolded images.
pub(crate) type Columns = [usize; 4];
/// The stride from one line of a matrix to the next, and the stride along a line.
pub(crate) type Lines = [usize; 2];

impl Number {
    pub(crate) fn of(dtype: DType) -> Result<Self> {
        match dtype {
            DType::F32 => Ok(Self::F32),
            DType::F64 => Ok(Self::F64),
            DType::I32 => Ok(Self::I32),
            DType::I64 => Ok(Self::I64),
            _ => Err(NeedsHost::because(format_args!("CUDA does no arithmetic on {dtype}"))),
        }
    }
}

/// Integers of `size` bytes each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Indices {
    pub(crate) array: Array,
    pub(crate) size: usize,
}

impl Parameter for Indices {
    fn pack(&self, into: &mut Packed) {
        self.array.pack(into);
        self.size.pack(into);
    }
}

/// Nested loops over an array, innermost first.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    start: usize,
    rank: usize,
    axes: [Axis; Self::MAX_RANK],
}

impl Walk {
    const MAX_RANK: usize = 6;
    /// Each element in turn.
    pub(crate) const DENSE: Self = Self::every(1);

    /// Elements that lie `stride` apart. A kernel needs no length for the outermost loop.
    pub(crate) const fn every(stride: usize) -> Self {
        Self { start: 0, rank: 1, axes: [Axis { len: 1, stride }; _] }
    }

    pub(crate) fn new(loops: &Strided) -> Result<Self> {
        let rank = loops.axes.len();
        if rank > Self::MAX_RANK {
            return Err(NeedsHost::because(format_args!(
                "CUDA walks at most {} axes, not {rank}",
                Self::MAX_RANK
            )));
        }
        let mut walk = Self { start: loops.start, rank: rank.max(1), ..Self::DENSE };
        walk.axes.iter_mut().zip(loops.axes.iter().rev()).for_each(|(own, axis)| *own = *axis);
        Ok(walk)
    }

    /// From (length, stride) pairs, outermost first.
    pub(crate) fn over(
        start: usize,
        axes: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let axes = axes.into_iter().map(|(len, stride)| Axis { len, stride });
        Self::new(&Strided { start, ..axes.collect() })
    }
}

impl Parameter for Walk {
    fn pack(&self, into: &mut Packed) {
        [self.start, self.rank].pack(into);
        [self.axes.map(|axis| axis.len), self.axes.map(|axis| axis.stride)].pack(into);
    }
}

/// Where a window lies on images.
pub(crate) struct Window {
    pub(crate) geometry: Geometry,
    pub(crate) channels_last: bool,
    pub(crate) in_pixels: usize,
    pub(crate) out_pixels: usize,
    pub(crate) taps: usize,
}

impl From<Geometry> for Window {
    fn from(geometry: Geometry) -> Self {
        let count = |size: fn(&convolution::Axis) -> usize| {
            geometry.axes.iter().map(size).fold(1, usize::saturating_mul)
        };
        Self {
            geometry,
            channels_last: geometry.order == Order::Nhwc,
            in_pixels: count(|axis| axis.input),
            out_pixels: count(|axis| axis.output),
            taps: count(|axis| axis.kernel),
        }
    }
}

impl Parameter for Window {
    fn pack(&self, into: &mut Packed) {
        let Geometry { in_channels, out_channels, groups, axes, .. } = self.geometry;
        let last = usize::from(self.channels_last);
        [in_channels, self.in_pixels, last].pack(into);
        [out_channels, self.out_pixels, last].pack(into);
        [in_channels / groups.max(1), self.taps, last].pack(into);
        groups.pack(into);
        for convolution::Axis { input, output, kernel, stride, dilation, pads, skip } in axes {
            [input, output, kernel, stride, dilation].pack(into);
            (skip as i64 - pads[0] as i64).pack(into);
        }
    }
}

/// How an optimizer updates a parameter.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) method: Method,
    /// Nesterov's look ahead, or Adam's division by the root of the second moment.
    pub(crate) variant: bool,
    /// The shares of the first and the second moment that are kept.
    pub(crate) keep: [f32; 2],
    pub(crate) epsilon: f32,
    /// Adagrad's weight decay, or Adam's correction.
    pub(crate) factor: f32,
}

impl Parameter for Rule {
    fn pack(&self, into: &mut Packed) {
        self.method.pack(into);
        self.variant.pack(into);
        self.keep.pack(into);
        [self.epsilon, self.factor].pack(into);
    }
}
