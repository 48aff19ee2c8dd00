//! Copies between NHWC images and rows of the matrix of patches: im2col and col2im.
//!
//! Pixels and lines are numbered through the whole batch.

use std::ops::Range;

use doppio_gemm::extent;
use doppio_simd::{Floats, Simd, dispatch};

use super::sizes::Sizes;

/// Neighbouring taps of neighbouring output pixels, all of which read the image.
pub(super) struct Strip {
    /// The output pixels, all in one line.
    pub(super) outputs: Range<usize>,
    /// The input pixel under the first tap of the first of them.
    pub(super) input: usize,
    pub(super) taps: Range<usize>,
}

/// Covers every tap of `pixels` that reads one of the input `lines`. The taps of a pixel come in
/// order, `joined` at a time or, at a border, fewer.
#[inline(always)]
pub(super) fn for_each_strip(
    sizes: &Sizes,
    pixels: Range<usize>,
    lines: Range<usize>,
    joined: usize,
    mut visit: impl FnMut(Strip),
) {
    let window = &sizes.conv.window;
    let [height, width] = sizes.conv.input;
    let [out_height, out_width] = sizes.output;
    for out_line in pixels.start / out_width..pixels.end.div_ceil(out_width) {
        let image = out_line / out_height;
        let y = out_line % out_height;
        let origin = out_line * out_width;
        let start = pixels.start.saturating_sub(origin);
        let end = out_width.min(pixels.end - origin);
        for row in window.taps_inside(0, y, height) {
            let line = image * height + window.pixel(0, y, row);
            if !lines.contains(&line) {
                continue;
            }
            for first_tap in (0..window.kernel[1]).step_by(joined) {
                let inside = window.positions_inside(width, first_tap..first_tap + joined);
                let mut position = start;
                while position < end {
                    let (next, taps) = if inside.contains(&position) {
                        (end.min(inside.end), first_tap..first_tap + joined)
                    } else if joined > 1 {
                        (position + 1, window.taps_inside(1, position, width))
                    } else {
                        (if position < inside.start { inside.start } else { end }, 0..0)
                    };
                    if !taps.is_empty() {
                        let first_in_row = row * window.kernel[1];
                        visit(Strip {
                            outputs: origin + position..origin + next,
                            input: line * width + window.pixel(1, position, taps.start),
                            taps: first_in_row + taps.start..first_in_row + taps.end,
                        });
                    }
                    position = next;
                }
            }
        }
    }
}

/// Some rows of one group's matrix of patches.
pub(super) struct Patches<'a> {
    pub(super) sizes: &'a Sizes,
    pub(super) group: usize,
    pub(super) pixels: Range<usize>,
    /// From [`Sizes::stride`].
    pub(super) stride: usize,
}

/// Runs of one length that lie evenly apart, both in the images and in the patches.
struct Runs {
    count: usize,
    len: usize,
    image: Range<usize>,
    image_stride: usize,
    patches: usize,
}

impl Patches<'_> {
    /// Fills the rows from `images`. Columns past a patch become zero or stay as they are.
    pub(super) fn gather(&self, images: &[f32], patches: &mut [f32]) {
        if self.sizes.conv.window.pads != [0; 4] {
            patches[..self.pixels.len() * self.stride].fill(0.0);
        }
        dispatch!(|s| self.gather_with(s, images, patches));
    }

    /// Adds the rows to `images`, which hold just the input `lines`.
    pub(super) fn scatter(&self, patches: &[f32], lines: Range<usize>, images: &mut [f32]) {
        dispatch!(|s| self.scatter_with(s, patches, lines.clone(), images));
    }

    #[inline(always)]
    fn for_each_runs(&self, lines: Range<usize>, mut visit: impl FnMut(Runs)) {
        let Sizes { conv, group_inputs, .. } = self.sizes;
        let adjacent = conv.groups == 1 && conv.window.dilation[1] == 1;
        let image_stride = conv.window.stride[1].saturating_mul(conv.in_channels);
        let first_input = lines.start * conv.input[1];
        for_each_strip(
            self.sizes,
            self.pixels.clone(),
            lines,
            if adjacent { conv.window.kernel[1] } else { 1 },
            #[inline(always)]
            |Strip { outputs, input, taps }| {
                let count = outputs.len();
                let len = taps.len() * group_inputs;
                let start = (input - first_input) * conv.in_channels + self.group * group_inputs;
                let image = start..start + extent([count, len], [image_stride, 1]);
                let row = outputs.start - self.pixels.start;
                let patches = row * self.stride + taps.start * group_inputs;
                visit(Runs { count, len, image, image_stride, patches });
            },
        );
    }

    #[inline(always)]
    fn gather_with<S: Simd>(&self, s: S, images: &[f32], patches: &mut [f32]) {
        self.for_each_runs(
            0..usize::MAX,
            #[inline(always)]
            |runs| {
                let whole = runs.len / S::LANES * S::LANES;
                let rest = runs.len % S::LANES;
                let written = [runs.count, runs.len.next_multiple_of(S::LANES)];
                let to = patches[runs.patches..][..extent(written, [self.stride, 1])].as_mut_ptr();
                let from = images[runs.image].as_ptr();
                for run in 0..runs.count {
                    // SAFETY: both slices were cut to cover all the runs. The zeros that fill up
                    // the last vector land on later taps, which are copied afterwards.
                    unsafe {
                        let from = from.add(run * runs.image_stride);
                        let to = to.add(run * self.stride);
                        for index in (0..whole).step_by(S::LANES) {
                            // Adding zero keeps the loop from becoming a slower call to `memcpy`.
                            (s.read(from.add(index)) + s.zero()).write(to.add(index));
                        }
                        if rest > 0 {
                            s.read_partial(from.add(whole), rest).write(to.add(whole));
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn scatter_with<S: Simd>(
        &self,
        s: S,
        patches: &[f32],
        lines: Range<usize>,
        images: &mut [f32],
    ) {
        self.for_each_runs(
            lines,
            #[inline(always)]
            |runs| {
                let whole = runs.len / S::LANES * S::LANES;
                let rest = runs.len % S::LANES;
                let read = extent([runs.count, runs.len], [self.stride, 1]);
                let from = patches[runs.patches..][..read].as_ptr();
                let to = images[runs.image].as_mut_ptr();
                for run in 0..runs.count {
                    // SAFETY: both slices were cut to cover all the runs.
                    unsafe {
                        let from = from.add(run * self.stride);
                        let to = to.add(run * runs.image_stride);
                        for index in (0..whole).step_by(S::LANES) {
                            (s.read(from.add(index)) + s.read(to.add(index))).write(to.add(index));
                        }
                        if rest > 0 {
                            let from = from.add(whole);
                            let to = to.add(whole);
                            (s.read_partial(from, rest) + s.read_partial(to, rest))
                                .write_partial(to, rest);
                        }
                    }
                }
            },
        );
    }
}
