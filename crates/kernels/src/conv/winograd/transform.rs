//! The two-dimensional transforms of tiles `N` pixels wide, a vector of channels at a time.
//!
//! Transformed data is one matrix, a plane, for each of the `N * N` points.

use std::ops::Range;

use doppio_gemm::{Target, tile_shape};
use doppio_simd::cache::{LINE_FLOATS, odd_lines};
use doppio_simd::{Floats, Simd};

use super::points;
use crate::conv::shape::Conv2d;

/// Matrices of one shape, `plane_stride` apart, with a row for each tile of a block.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    pub(super) start: *mut f32,
    pub(super) plane_stride: usize,
    /// A whole number of vectors.
    pub(super) row_stride: usize,
    pub(super) first_tile: usize,
}

// SAFETY: every access is unsafe, and has to show that no other task writes its part.
unsafe impl Sync for Planes {}

impl Planes {
    /// The layout for these tiles, before it has memory.
    pub(super) fn unplaced(tiles: &Range<usize>, channels: usize) -> Self {
        let row_stride = channels.next_multiple_of(tile_shape().lanes);
        let plane_stride = odd_lines(tiles.len() * row_stride);
        Self { start: std::ptr::null_mut(), plane_stride, row_stride, first_tile: tiles.start }
    }

    pub(super) fn plane(&self, point: usize) -> *mut f32 {
        self.start.wrapping_add(point * self.plane_stride)
    }

    #[inline(always)]
    fn row(&self, tile: usize) -> *mut f32 {
        self.start.wrapping_add((tile - self.first_tile) * self.row_stride)
    }
}

/// How tiles, counted image by image and line by line, cover the output.
pub(super) struct Tiling {
    pub(super) output: [usize; 2],
    pub(super) tiles: [usize; 2],
}

impl Tiling {
    /// The image of a tile, and its first output pixel.
    #[inline(always)]
    fn locate<const N: usize>(&self, tile: usize) -> (usize, usize, usize) {
        let line = tile / self.tiles[1];
        let x = tile % self.tiles[1];
        (line / self.tiles[0], line % self.tiles[0] * (N - 2), x * (N - 2))
    }
}

/// Transforms `len` elements, a whole number of vectors, of each of nine taps.
///
/// # Safety
/// The taps at `from`, `tap_stride` apart, are readable, and the planes at `to` writable.
#[inline(always)]
pub(super) unsafe fn filter<S: Simd, const N: usize>(
    s: S,
    from: *const f32,
    tap_stride: usize,
    len: usize,
    to: *mut f32,
    plane_stride: usize,
) {
    for index in (0..len).step_by(S::LANES) {
        // SAFETY: the caller vouches for `len` elements of each tap and plane.
        unsafe {
            let mut columns = [[s.zero(); N]; 3];
            for (x, column) in columns.iter_mut().enumerate() {
                let top = from.add(x * tap_stride + index);
                *column = points::filter(
                    s,
                    [s.read(top), s.read(top.add(3 * tap_stride)), s.read(top.add(6 * tap_stride))],
                );
            }
            let [left, middle, right] = columns;
            for y in 0..N {
                for (x, value) in
                    points::filter::<S, N>(s, [left[y], middle[y], right[y]]).iter().enumerate()
                {
                    value.write(to.add((y * N + x) * plane_stride + index));
                }
            }
        }
    }
}

/// Transforms the input of `tiles` into their rows of `planes`.
///
/// # Safety
/// `x` was measured for `conv`, `zeros` is a pixel of zeros, and those rows are this call's alone.
#[inline(always)]
pub(super) unsafe fn input<S: Simd, const N: usize>(
    s: S,
    conv: &Conv2d,
    tiling: &Tiling,
    [x, zeros]: [&[f32]; 2],
    tiles: Range<usize>,
    planes: &Planes,
) {
    let Conv2d { input: [height, width], in_channels: channels, window, .. } = *conv;
    for tile in tiles {
        let (image, top, left) = tiling.locate::<N>(tile);
        let mut columns = [[zeros.as_ptr(); N]; N];
        for (dx, column) in columns.iter_mut().enumerate() {
            let pixel_x = (left + dx).wrapping_sub(window.pads[1]);
            for (dy, pixel) in column.iter_mut().enumerate() {
                let pixel_y = (top + dy).wrapping_sub(window.pads[0]);
                if pixel_y < height && pixel_x < width {
                    *pixel = x
                        .as_ptr()
                        .wrapping_add(((image * height + pixel_y) * width + pixel_x) * channels);
                }
            }
        }
        let row = planes.row(tile);
        let whole = channels / S::LANES * S::LANES;
        // SAFETY: every pixel has `channels` elements, and the row has room for whole vectors.
        unsafe {
            for channel in (0..whole).step_by(S::LANES) {
                input_vector(s, &columns, channel, S::LANES, row, planes.plane_stride);
            }
            if whole < channels {
                input_vector(s, &columns, whole, channels - whole, row, planes.plane_stride);
            }
        }
    }
}

#[inline(always)]
unsafe fn input_vector<S: Simd, const N: usize>(
    s: S,
    columns: &[[*const f32; N]; N],
    channel: usize,
    count: usize,
    row: *mut f32,
    plane_stride: usize,
) {
    let mut lines = [[s.zero(); N]; N];
    for (x, column) in columns.iter().enumerate() {
        let mut pixels = [s.zero(); N];
        for (value, pixel) in pixels.iter_mut().zip(column) {
            // SAFETY: the caller vouches for `count` channels of each pixel.
            *value = unsafe { s.read_up_to(pixel.add(channel), count) };
        }
        for (line, value) in lines.iter_mut().zip(points::input(s, pixels)) {
            line[x] = value;
        }
    }
    let mut to = row.wrapping_add(channel);
    for line in lines {
        for value in points::input(s, line) {
            // SAFETY: the caller vouches for a vector in each plane.
            unsafe { value.write(to) };
            to = to.wrapping_add(plane_stride);
        }
    }
}

/// Transforms the rows of `tiles` back, and stores their pixels.
///
/// # Safety
/// The rows are readable, `target` covers the output, and those pixels are this call's alone.
#[inline(always)]
pub(super) unsafe fn output<S: Simd, const N: usize>(
    s: S,
    channels: usize,
    tiling: &Tiling,
    planes: &Planes,
    tiles: Range<usize>,
    target: &Target,
) {
    let [height, width] = tiling.output;
    for tile in tiles {
        let (image, top, left) = tiling.locate::<N>(tile);
        let row = planes.row(tile);
        let lines_kept = (height - top).min(N - 2);
        let columns_kept = (width - left).min(N - 2);
        for channel in (0..channels).step_by(S::LANES) {
            let mut from = row.wrapping_add(channel);
            let mut columns = [[s.zero(); N]; 4];
            for y in 0..N {
                let mut line = [s.zero(); N];
                for value in &mut line {
                    // SAFETY: a row holds whole vectors.
                    *value = unsafe { s.read(from) };
                    from = from.wrapping_add(planes.plane_stride);
                }
                for (column, value) in columns.iter_mut().zip(points::output(s, line)) {
                    column[y] = value;
                }
            }
            let mut lines = [[s.zero(); 4]; 4];
            for (x, &column) in columns[..N - 2].iter().enumerate() {
                for (line, value) in lines.iter_mut().zip(points::output(s, column)) {
                    line[x] = value;
                }
            }
            let count = S::LANES.min(channels - channel);
            for (y, &[a, b, c, d]) in lines[..lines_kept].iter().enumerate() {
                let pixel = (image * height + top + y) * width + left;
                if channel % LINE_FLOATS == 0 {
                    // The same line of the next tile.
                    target.prefetch(pixel + N - 2, channel, [N - 2, 1]);
                }
                // SAFETY: only pixels and channels of the output are stored.
                unsafe {
                    if count < S::LANES || columns_kept < N - 2 {
                        for (x, &value) in lines[y][..columns_kept].iter().enumerate() {
                            target.store(s, pixel + x, channel, value, count);
                        }
                    } else if N == 4 {
                        target.store_tile(s, pixel, channel, [[a], [b]]);
                    } else {
                        target.store_tile(s, pixel, channel, [[a], [b], [c], [d]]);
                    }
                }
            }
        }
    }
}
