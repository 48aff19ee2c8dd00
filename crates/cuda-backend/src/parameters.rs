//! The structures that kernels take. Each mirrors the one of the same name in the kernels' sources.

use anyhow::Result;
use doppio_signatures::convolution::{self, Geometry, Order};
use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::DType;

use crate::array::Array;
use crate::generated::enums::{Method, Number, Reducer};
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

/// The size of an element, for a kernel that only moves it.
pub(crate) fn movable_size(dtype: DType) -> Result<usize> {
    match dtype.size() {
        size @ (1 | 2 | 4 | 8) => Ok(size),
        _ => Err(NeedsHost::because(format_args!("CUDA does not move {dtype}"))),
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

    /// Whether it mostly goes from one element to the next.
    pub(crate) fn is_contiguous(&self) -> bool {
        self.axes[0].stride == 1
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

/// Groups of `size` elements. `kept` finds the first of each, and `members` the rest.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    /// How many there are, which kernels learn from their own count.
    pub(crate) count: usize,
    pub(crate) kept: Walk,
    pub(crate) members: Walk,
    pub(crate) size: usize,
    /// How many threads or warps share each.
    pub(crate) parts: usize,
}

impl Parameter for Groups {
    fn pack(&self, into: &mut Packed) {
        [self.kept, self.members].pack(into);
        [self.size, self.parts].pack(into);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub(crate) groups: Groups,
    /// If present, how many members of each group count.
    pub(crate) lengths: Array,
    pub(crate) number: Number,
    pub(crate) reducer: Reducer,
    pub(crate) mean: bool,
    /// Whether a maximum of no elements is 0.
    pub(crate) ragged: bool,
}

impl Parameter for Reduction {
    fn pack(&self, into: &mut Packed) {
        self.groups.pack(into);
        self.lengths.pack(into);
        self.number.pack(into);
        self.reducer.pack(into);
        [self.mean, self.ragged].pack(into);
    }
}

/// Which keys the queries of attention see.
#[derive(Clone, Copy)]
pub(crate) struct Visibility {
    pub(crate) heads: usize,
    pub(crate) queries: usize,
    /// How many keys before and after its own position a query sees; all if negative.
    pub(crate) window: [i64; 2],
    pub(crate) offsets: Array,
    pub(crate) lengths: Array,
    /// No query sees a key from this one on.
    pub(crate) end: usize,
    pub(crate) mask: Array,
    /// Finds the mask's row for each sample, head and query.
    pub(crate) mask_rows: Walk,
    pub(crate) mask_step: usize,
    pub(crate) mask_has_flags: bool,
}

impl Parameter for Visibility {
    fn pack(&self, into: &mut Packed) {
        [self.heads, self.queries].pack(into);
        self.window.pack(into);
        [self.offsets, self.lengths].pack(into);
        self.end.pack(into);
        self.mask.pack(into);
        self.mask_rows.pack(into);
        self.mask_step.pack(into);
        self.mask_has_flags.pack(into);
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
