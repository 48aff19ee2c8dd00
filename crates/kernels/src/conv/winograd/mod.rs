//! Winograd's convolution for 3x3 filters, which trades multiplications for additions.
//!
//! Tiles of the input are transformed, multiplied with the transformed filter in one matrix product
//! for each point, and transformed back. `docs/kernels.md` states the rounding error.

mod points;
mod transform;

use std::ops::Range;

use transform::{Planes, Tiling};

use super::filter::FilterShape;
use super::shape::{Conv2d, volume};
use crate::cache::{LINE_FLOATS, l2_floats};
use crate::gemm::schedule::{MIN_TASK_PRODUCTS, multiply_packed, piece};
use crate::gemm::tile::{Left, TILE_ROWS, Widths};
use crate::gemm::{Target, packed_len};
use crate::scratch::with_scratch;
use crate::simd::dispatch;
use crate::threads::{SharedMut, free_threads, parallel_for, parallel_ranges};

/// The size of an output tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Winograd {
    /// 2x2 outputs from 16 products, in place of 36.
    F2,
    /// 4x4 outputs from 36 products, in place of 144.
    F4,
}

/// Calls a transform with the tile width of a [`Winograd`] as its constant.
macro_rules! transform {
    ($winograd:expr, $name:ident($($argument:expr),*)) => {
        match $winograd {
            Winograd::F2 => dispatch!(|s| transform::$name::<_, 4>(s, $($argument),*)),
            Winograd::F4 => dispatch!(|s| transform::$name::<_, 6>(s, $($argument),*)),
        }
    };
}

/// Transforming one element at one point takes as long as this many multiply-adds of a product.
const TRANSFORM_COST: usize = 10;
/// Fetching a weight that the cache does not hold takes as long as using it this many times.
const FETCH_COST: usize = 16;
/// A transformed filter longer than this is worth its memory only where many tiles use it.
const LARGE_FILTER: usize = 1 << 21;

impl Conv2d {
    /// The Winograd form that is faster than the packed filter for this shape, if any.
    pub fn winograd(&self) -> Option<Winograd> {
        let (inputs, outputs) = (self.in_channels, self.out_channels);
        if !self.admits_winograd() || inputs < 8 || outputs < 8 {
            return None;
        }
        let [height, width] = self.output();
        let cost = |winograd: Winograd| {
            let tiles = volume(&winograd.tiling(self).tiles).saturating_mul(self.batch);
            let filter_len = winograd.filter_len(&self.filter());
            if filter_len > LARGE_FILTER && tiles < 2 * FETCH_COST {
                return usize::MAX;
            }
            let tiles = if filter_len > l2_floats() { tiles.max(FETCH_COST) } else { tiles };
            let per_tile = volume(&[inputs + TRANSFORM_COST, outputs + TRANSFORM_COST]);
            volume(&[winograd.points(), tiles.saturating_add(FETCH_COST / 4), per_tile])
        };
        let direct = volume(&[self.batch, height, width, 9, inputs, outputs]);
        [Winograd::F2, Winograd::F4]
            .into_iter()
            .min_by_key(|&form| cost(form))
            .filter(|&form| cost(form) < direct / 8 * 7)
    }

    pub(super) fn admits_winograd(&self) -> bool {
        let window = &self.window;
        self.groups == 1
            && window.kernel == [3, 3]
            && window.stride == [1, 1]
            && window.dilation == [1, 1]
    }
}

impl Winograd {
    /// The length of the transformed filter.
    pub fn filter_len(self, shape: &FilterShape) -> usize {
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
        }
        let (plane_len, panel_len) =
            (packed.len() / 9, shape.in_channels * Widths::current().panel);
        let planes = SharedMut(transformed.as_mut_ptr());
        parallel_ranges(plane_len.div_ceil(panel_len), 4096_usize.div_ceil(panel_len), |panels| {
            for start in panels.map(|panel| panel * panel_len) {
                let (taps, len) = (packed[9 * start..].as_ptr(), panel_len.min(plane_len - start));
                // SAFETY: a panel holds nine taps of `len` elements, and has its own part of each plane.
                unsafe {
                    transform!(self, filter(taps, len, len, planes.get().add(start), plane_len))
                };
            }
        });
    }

    fn side(self) -> usize {
        match self {
            Self::F2 => 2,
            Self::F4 => 4,
        }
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
        let tiling = self.tiling(conv);
        let tiles = conv.batch * tiling.tiles[0] * tiling.tiles[1];
        // Using each weight often matters more than a block that fits the cache.
        let fitting = l2_floats() / 2 / (self.points() * (conv.in_channels + conv.out_channels));
        let least_strips = if filter.len() > 2 * l2_floats() { 11 } else { 6 };
        let blocks = tiles.div_ceil(TILE_ROWS).div_ceil((fitting / TILE_ROWS).max(least_strips));
        let threads = free_threads();
        let job = Job { winograd: self, conv, tiling, x, filter, target };
        // SAFETY: each block has its own tiles.
        let block = |blocks, index| unsafe {
            job.convolve_block(piece(&(0..tiles), TILE_ROWS, blocks, index))
        };
        if blocks >= threads {
            let blocks = blocks.next_multiple_of(threads).min(tiles.div_ceil(TILE_ROWS));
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
    unsafe fn convolve_block(&self, tiles: Range<usize>) {
        let Self { winograd, conv, ref tiling, x, filter, target } = *self;
        let (points, lanes) = (winograd.points(), Widths::current().lanes);
        let channels = [conv.in_channels, conv.out_channels];
        let row_steps = channels.map(|count| count.next_multiple_of(lanes));
        // An odd number of cache lines spreads the planes over the sets of the cache.
        let plane_steps =
            row_steps.map(|step| ((tiles.len() * step).div_ceil(LINE_FLOATS) | 1) * LINE_FLOATS);
        with_scratch(
            points * (plane_steps[0] + plane_steps[1]) + channels[0],
            |scratch: &mut [f32]| {
                let (inputs, rest) = scratch.split_at_mut(points * plane_steps[0]);
                let (products, zeros) = rest.split_at_mut(points * plane_steps[1]);
                zeros.fill(0.0);
                let planes = |data: &mut [f32], side: usize| Planes {
                    start: data.as_mut_ptr(),
                    plane_step: plane_steps[side],
                    row_step: row_steps[side],
                    first_tile: tiles.start,
                };
                let (inputs, products, zeros) = (&planes(inputs, 0), &planes(products, 1), &*zeros);
                let min_tiles = channels
                    .map(|count| MIN_TASK_PRODUCTS.div_ceil(points * count * TRANSFORM_COST));
                let of_block =
                    |part: Range<usize>| tiles.start + part.start..tiles.start + part.end;

                // SAFETY: each task has its own rows of the planes.
                parallel_ranges(tiles.len(), min_tiles[0], |part| unsafe {
                    transform!(
                        winograd,
                        input(conv, tiling, [x, zeros], of_block(part.clone()), inputs)
                    );
                });
                let matrix_len = filter.len() / points;
                parallel_ranges(
                    points,
                    MIN_TASK_PRODUCTS.div_ceil(tiles.len() * matrix_len),
                    |points| {
                        for point in points {
                            // SAFETY: each task has its own planes, and the filter has a matrix for each.
                            unsafe {
                                let left = Left::matrix(
                                    inputs.start.add(point * inputs.plane_step),
                                    inputs.row_step,
                                    channels[0],
                                );
                                let target = Target::plain(
                                    products.start.add(point * products.plane_step),
                                    products.row_step,
                                );
                                multiply_packed(
                                    left,
                                    &filter[point * matrix_len..],
                                    0..tiles.len(),
                                    0..products.row_step,
                                    &target,
                                );
                            }
                        }
                    },
                );
                // SAFETY: each task has its own tiles of the output.
                parallel_ranges(tiles.len(), min_tiles[1], |part| unsafe {
                    transform!(
                        winograd,
                        output(channels[1], tiling, products, of_block(part.clone()), target)
                    );
                });
            },
        );
    }
}
