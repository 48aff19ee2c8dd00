//! Winograd's convolution for 3x3 filters, as in Lavin and Gray's "Fast Algorithms for Convolutional
//! Neural Networks". It trades multiplications for additions.
//!
//! Overlapping tiles of the input are transformed, which evaluates them as polynomials at a few points.
//! At each point, the sum over the input channels is one matrix product with the transformed filter.
//! The products are then transformed back into tiles of the output. A block of tiles goes through all
//! three steps while it is in the cache. `docs/kernels.md` states the rounding error.
//!
//! `line` does the same for filters of one line.

mod line;
mod points;
mod transform;

use std::ops::Range;

use doppio_gemm::{Lhs, MIN_TASK_PRODUCTS, Target, multiply_packed, packed_len, tile_shape};
use doppio_simd::cache::l2_floats;
use doppio_simd::{dispatch, is_xeon};
use doppio_threads::{SharedMut, free_threads, parallel_for, parallel_ranges, piece, with_scratch};
use transform::{Planes, Tiling};

use super::shape::{Conv2d, FilterShape, volume};

/// The size of an output tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Winograd {
    /// 2x2 outputs from 16 products, in place of 36.
    F2,
    /// 4x4 outputs from 36 products, in place of 144.
    F4,
    /// 6 or 4 outputs of a filter of one line from 8 products, or from 8 for every four taps.
    Line,
}

/// Calls a transform with the tile width of a square [`Winograd`] as its constant.
macro_rules! transform {
    ($winograd:expr, $name:ident($($argument:expr),*)) => {
        match $winograd {
            Winograd::F2 => dispatch!(|s| transform::$name::<_, 4>(s, $($argument),*)),
            _ => dispatch!(|s| transform::$name::<_, 6>(s, $($argument),*)),
        }
    };
}

/// Transforming one element at one point takes as long as this many multiply-adds of a product.
const TRANSFORM_COST: usize = 10;
/// Fetching a weight that the cache does not hold takes as long as using it this many times, or
/// twice that on a Xeon.
const FETCH_COST: usize = 16;
/// A transformed filter longer than this is worth its memory only where many tiles use it.
const LARGE_FILTER: usize = 1 << 21;

impl Conv2d {
    /// The Winograd form that is faster than the packed filter for this shape, if any.
    pub fn winograd(&self) -> Option<Winograd> {
        let inputs = self.in_channels;
        let outputs = self.out_channels;
        if inputs < 8 || outputs < 8 {
            return None;
        } else if !Winograd::F4.admits(self) {
            return (line::admits(self) && line::pays(self)).then_some(Winograd::Line);
        }
        let [height, width] = self.output();
        let cost = |winograd: Winograd| {
            let tiles = volume(&winograd.tiling(self).tiles).saturating_mul(self.batch);
            let filter_len = winograd.filter_len(&self.filter());
            if filter_len > LARGE_FILTER && tiles < 2 * FETCH_COST {
                return usize::MAX;
            }
            let fetch_cost = if is_xeon() { 2 * FETCH_COST } else { FETCH_COST };
            let tiles = if filter_len > l2_floats() { tiles.max(fetch_cost) } else { tiles };
            let per_tile = volume(&[inputs + TRANSFORM_COST, outputs + TRANSFORM_COST]);
            volume(&[winograd.points(), tiles.saturating_add(FETCH_COST / 4), per_tile])
        };
        let direct = volume(&[self.batch, height, width, 9, inputs, outputs]);
        [Winograd::F2, Winograd::F4]
            .into_iter()
            .min_by_key(|&form| cost(form))
            .filter(|&form| cost(form) < direct / 8 * 7)
    }
}

impl Winograd {
    pub(super) fn admits(self, conv: &Conv2d) -> bool {
        if self == Self::Line {
            return line::admits(conv);
        }
        let window = &conv.window;
        conv.groups == 1
            && window.kernel == [3, 3]
            && window.stride == [1, 1]
            && window.dilation == [1, 1]
    }

    /// The length of the transformed filter.
    pub fn filter_len(self, shape: &FilterShape) -> usize {
        if self == Self::Line {
            return line::filter_len(shape);
        }
        assert!(
            shape.kernel == [3, 3] && shape.groups == 1,
            "Winograd needs one group of 3x3 filters"
        );
        packed_len(shape.in_channels, shape.out_channels).saturating_mul(self.points())
    }

    /// Transforms a packed filter into [`Self::filter_len`] elements.
    pub fn transform_filter(self, shape: &FilterShape, packed: &[f32], transformed: &mut [f32]) {
        assert_eq!(packed.len(), shape.packed_len(), "wrong length for a packed filter");
        assert_eq!(
            transformed.len(),
            self.filter_len(shape),
            "wrong length for a transformed filter"
        );
        if packed.is_empty() {
            return;
        } else if self == Self::Line {
            return line::transform_filter(shape, packed, transformed);
        }
        let plane_len = packed.len() / 9;
        let panel_len = shape.in_channels * tile_shape().nr;
        let planes = SharedMut(transformed.as_mut_ptr());
        parallel_ranges(plane_len.div_ceil(panel_len), 4096_usize.div_ceil(panel_len), |panels| {
            for start in panels.map(|panel| panel * panel_len) {
                let taps = packed[9 * start..].as_ptr();
                let len = panel_len.min(plane_len - start);
                // SAFETY: a panel holds nine taps of `len` elements, and has its own part of each plane.
                unsafe {
                    transform!(self, filter(taps, len, len, planes.get().add(start), plane_len))
                };
            }
        });
    }

    fn side(self) -> usize {
        if self == Self::F2 { 2 } else { 4 }
    }

    fn points(self) -> usize {
        (self.side() + 2).pow(2)
    }

    fn tiling(self, conv: &Conv2d) -> Tiling {
        let output = conv.output();
        Tiling { output, tiles: output.map(|size| size.div_ceil(self.side())) }
    }

    /// # Safety
    /// The convolution admits Winograd and is not empty, `x`, `filter` and `target` were measured for
    /// it, and `target` is this call's alone.
    pub(super) unsafe fn convolve(self, conv: &Conv2d, x: &[f32], filter: &[f32], target: &Target) {
        if self == Self::Line {
            // SAFETY: the contract is the same.
            return unsafe { line::convolve(conv, x, filter, target) };
        }
        let tiling = self.tiling(conv);
        let tiles = conv.batch * tiling.tiles[0] * tiling.tiles[1];
        // Using each weight often matters more than a block that fits the cache.
        let tiles_that_fit =
            l2_floats() / 2 / (self.points() * (conv.in_channels + conv.out_channels));
        let mr = tile_shape().mr;
        let min_strips = if filter.len() > 2 * l2_floats() { 11 } else { 6 };
        let blocks = tiles.div_ceil(mr).div_ceil((tiles_that_fit / mr).max(min_strips));
        let threads = free_threads();
        let job = Job { winograd: self, conv, tiling, x, filter, target };
        // SAFETY: each block has its own tiles.
        let block =
            |blocks, index| unsafe { job.convolve_block(piece(&(0..tiles), mr, blocks, index)) };
        if blocks >= threads {
            let blocks = blocks.next_multiple_of(threads).min(tiles.div_ceil(mr));
            parallel_for(blocks, |index| block(blocks, index));
        } else {
            // The threads share each step of a block.
            (0..blocks).for_each(|index| block(blocks, index));
        }
    }
}

struct Job<'a> {
    winograd: Winograd,
    conv: &'a Conv2d,
    tiling: Tiling,
    x: &'a [f32],
    filter: &'a [f32],
    target: &'a Target,
}

impl Job<'_> {
    /// # Safety
    /// No other thread has these tiles.
    unsafe fn convolve_block(&self, tiles: Range<usize>) {
        let Self { winograd, conv, ref tiling, x, target, .. } = *self;
        let points = winograd.points();
        let mut inputs = Planes::unplaced(&tiles, conv.in_channels);
        let mut products = Planes::unplaced(&tiles, conv.out_channels);
        let inputs_len = points * inputs.plane_stride;
        let products_len = points * products.plane_stride;
        let min_tiles =
            |channels: usize| MIN_TASK_PRODUCTS.div_ceil(points * channels * TRANSFORM_COST);
        let of_block = |part: Range<usize>| tiles.start + part.start..tiles.start + part.end;
        with_scratch(inputs_len + products_len + conv.in_channels, |scratch: &mut [f32]| {
            let (planes, zeros) = scratch.split_at_mut(inputs_len + products_len);
            zeros.fill(0.0);
            let zeros = &*zeros;
            inputs.start = planes.as_mut_ptr();
            products.start = inputs.start.wrapping_add(inputs_len);

            // SAFETY: each task has its own rows of the planes.
            parallel_ranges(tiles.len(), min_tiles(conv.in_channels), |part| unsafe {
                transform!(winograd, input(conv, tiling, [x, zeros], of_block(part), &inputs));
            });
            // SAFETY: the scratch memory holds all the planes.
            unsafe { self.multiply_planes(&inputs, &products, tiles.len()) };
            let channels = conv.out_channels;
            // SAFETY: each task has its own tiles of the output.
            parallel_ranges(tiles.len(), min_tiles(channels), |part| unsafe {
                transform!(winograd, output(channels, tiling, &products, of_block(part), target));
            });
        });
    }

    /// Multiplies each plane of `inputs` with the filter's matrix for its point.
    ///
    /// # Safety
    /// Both sets of planes have `m` rows, and are this call's alone.
    unsafe fn multiply_planes(&self, inputs: &Planes, products: &Planes, m: usize) {
        let points = self.winograd.points();
        let k = self.conv.in_channels;
        let n = products.row_stride;
        let matrix_len = self.filter.len() / points;
        parallel_ranges(points, MIN_TASK_PRODUCTS.div_ceil(m * matrix_len), |points| {
            for point in points {
                let lhs = Lhs::matrix(inputs.plane(point), inputs.row_stride, k);
                let target = Target::plain(products.plane(point), products.row_stride);
                // SAFETY: each task has its own planes, and the filter has a matrix for each.
                unsafe {
                    multiply_packed(lhs, &self.filter[point * matrix_len..], 0..m, 0..n, &target)
                };
            }
        });
    }
}
