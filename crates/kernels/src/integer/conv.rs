//! Convolution of bytes with their channels last, as an implicit matrix product.
//!
//! The product reads the image where it lies if its bytes already are the words that it needs.
//! Otherwise a band of lines at a time is padded, and made into words, in the cache.

use std::ops::Range;

use doppio_gemm::int8::tile_shape;
use doppio_gemm::rescaled::{self, Columns, Destination, Rescaler, Word};
use doppio_gemm::{Lhs, Packing, for_parts};
use doppio_simd::{Ints, Simd, dispatch};
use doppio_threads::with_scratch;

use super::filter::FilterForm;
use crate::conv::batch::image_parts;
use crate::conv::implicit::{for_each_band, with_runs};
use crate::conv::{Conv2d, volume};

/// The channels of a picture. A count that the compiler knows becomes shuffles.
const COLORS: usize = 3;

/// Dense NHWC images.
#[derive(Clone, Copy, Debug)]
pub struct Codes<'a> {
    /// Their elements.
    pub bytes: &'a [u8],
    /// Whether those are `i8`.
    pub is_signed: bool,
    /// The byte that stands for zero, and for the padding.
    pub zero_point: u8,
}

impl Codes<'_> {
    /// Flipping its top bit makes a signed byte an unsigned one that is greater by 128.
    fn flip(&self) -> u8 {
        if self.is_signed { 0x80 } else { 0 }
    }
}

/// A sum stands for `((sum + integer_bias) * scale + bias) * factor`. Each slice has an element for
/// each output channel, or one for all.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the formula says what they are")]
pub struct Scaling<'a> {
    pub integer_biases: &'a [i32],
    pub scales: &'a [f32],
    pub biases: &'a [f32],
    pub factor: f32,
}

/// Convolves `x` with a packed filter. The padding must be small enough to copy.
pub fn convolve(
    conv: &Conv2d,
    x: Codes,
    (word, packed): (Word, &[i32]),
    scaling: Scaling,
    y: Destination,
) {
    assert_eq!(x.bytes.len(), conv.batch.saturating_mul(conv.image_len()), "wrong input length");
    let conv = &conv.as_column();
    let form = FilterForm { shape: conv.filter(), word };
    let (sums, filter) = form.split(packed);
    let channels = conv.out_channels;
    let pixels = volume(&conv.output());
    let shape = [conv.batch.saturating_mul(pixels), channels];
    with_scratch(3 * (channels + Columns::SPARE), |terms| {
        let rescaler = Rescaler::new(column_terms(form, sums, x, scaling, terms), y, shape);
        if shape.contains(&0) {
            return;
        }
        let job = Job::new(conv, form, x, filter);
        let task = |rows: Range<usize>, columns: Range<usize>| {
            for (image, part) in image_parts(rows, pixels) {
                let to = &rescaler.at(image * pixels, 0);
                // SAFETY: all was measured above, and the parts are disjoint whole panels.
                unsafe { job.convolve(image, part, columns.clone(), to) };
            }
        };
        let matrices = form.padded_columns()[0];
        let n = channels / matrices;
        for_parts([shape[0], n], filter.len() / n, Packing::Done, &task);
    });
}

/// Folds the images' zero point and the common factor into the terms of each channel.
fn column_terms<'a>(
    form: FilterForm,
    sums: &[i32],
    x: Codes,
    scaling: Scaling,
    terms: &'a mut [f32],
) -> Columns<'a> {
    let origin = if form.shape.is_depthwise() { 0 } else { form.word.origin() };
    let zero_point = i32::from(x.zero_point ^ x.flip()) - origin;
    let len = terms.len() / 3;
    let (offsets, rest) = terms.split_at_mut(len);
    let (scales, biases) = rest.split_at_mut(len);
    let offsets: &mut [i32] = bytemuck::cast_slice_mut(offsets);
    spread(scaling.integer_biases, offsets, |bias| bias);
    spread(scaling.scales, scales, |scale| scale * scaling.factor);
    spread(scaling.biases, biases, |bias| bias * scaling.factor);
    let [matrices, padded] = form.padded_columns();
    let groups = offsets.chunks_mut(form.shape.out_channels / matrices).zip(sums.chunks(padded));
    for (offsets, sums) in groups {
        for (offset, sum) in offsets.iter_mut().zip(sums) {
            *offset = offset.wrapping_sub(sum.wrapping_mul(zero_point));
        }
    }
    Columns { offsets, scales, biases }
}

fn spread<T: Copy + Default>(values: &[T], to: &mut [T], map: impl Fn(T) -> T) {
    let (channels, spare) = to.split_at_mut(to.len() - Columns::SPARE);
    spare.fill(T::default());
    if let [single] = *values {
        return channels.fill(map(single));
    }
    assert_eq!(values.len(), channels.len(), "wrong length for a channel's term");
    channels.iter_mut().zip(values).for_each(|(to, &value)| *to = map(value));
}

struct Job<'a> {
    conv: &'a Conv2d,
    output: [usize; 2],
    x: Codes<'a>,
    filter: &'a [i32],
    /// The form of the image's words. Each group of a pixel's channels starts a word.
    word: Word,
    groups: usize,
    group_words: usize,
}

impl<'a> Job<'a> {
    fn new(conv: &'a Conv2d, form: FilterForm, x: Codes<'a>, filter: &'a [i32]) -> Self {
        let [groups, padded] = form.padded_columns();
        let (word, group_words) = match form.shape.is_depthwise() {
            true => (Word::Quad, padded / Word::Quad.codes()),
            false => (form.word, form.group_words()),
        };
        Self { conv, output: conv.output(), x, filter, word, groups, group_words }
    }

    fn pixel_words(&self) -> usize {
        self.groups * self.group_words
    }

    fn fills_words(&self) -> bool {
        self.pixel_words() * self.word.codes() == self.conv.in_channels
    }

    /// # Safety
    /// No other thread has these columns of these pixels of the image, for which `to` is placed.
    unsafe fn convolve(
        &self,
        image: usize,
        pixels: Range<usize>,
        columns: Range<usize>,
        to: &Rescaler,
    ) {
        let Conv2d { input, window, .. } = *self.conv;
        let image = &self.x.bytes[image * self.conv.image_len()..][..self.conv.image_len()];
        let is_words = self.word == Word::Quad && !self.x.is_signed && self.fills_words();
        if is_words && window.pads == [0; 4] {
            // SAFETY: without padding, every window lies in the image.
            return unsafe { self.multiply(image.as_ptr().cast(), input[1], pixels, columns, to) };
        }
        let padding = self.word.repeat(self.x.zero_point ^ self.x.flip());
        for_each_band(self.conv, self.pixel_words(), pixels, |band, room| {
            dispatch!(|_s| band.fill(
                image,
                padding,
                room,
                #[inline(always)]
                |codes, words| self.make_words(codes, words)
            ));
            let to = &to.at(band.first_pixel, 0);
            // SAFETY: the band holds every window of its pixels.
            unsafe { self.multiply(room.as_ptr(), band.width, band.pixels, columns.clone(), to) };
        });
    }

    /// Fills `words` from the first pixels of a line of the image.
    #[inline(always)]
    fn make_words(&self, codes: &[u8], words: &mut [i32]) {
        let in_channels = self.conv.in_channels;
        let flip = self.x.flip();
        if self.fills_words() {
            self.word.copy_codes(codes, flip, words);
        } else if (self.word, in_channels, self.groups) == (Word::Quad, COLORS, 1)
            && self.group_words == 1
        {
            let flips = i32::from_ne_bytes([flip; 4]);
            for (word, &[red, green, blue]) in words.iter_mut().zip(codes.as_chunks::<COLORS>().0) {
                *word = i32::from_ne_bytes([red, green, blue, 0]) ^ flips;
            }
        } else {
            // What is left in the rest of a group's last word meets weights of zero.
            let groups = codes.chunks_exact(in_channels / self.groups);
            for (codes, words) in groups.zip(words.chunks_exact_mut(self.group_words)) {
                self.word.copy_codes(codes, flip, words);
            }
        }
    }

    /// # Safety
    /// The image of words at `source`, which is `width` wide, holds the windows of all these pixels.
    unsafe fn multiply(
        &self,
        source: *const i32,
        width: usize,
        pixels: Range<usize>,
        columns: Range<usize>,
        to: &Rescaler,
    ) {
        let Conv2d { out_channels, groups, window, .. } = *self.conv;
        let pixel_words = self.pixel_words();
        with_runs(&window, groups, width, pixel_words, |runs, run_taps| {
            let line_stride = window.stride[0].wrapping_mul(width * pixel_words);
            let (row_stride, line_rows) = match self.output[1] {
                1 => (line_stride, usize::MAX),
                line_rows => (window.stride[1].wrapping_mul(pixel_words), line_rows),
            };
            let run_len = run_taps * self.group_words;
            let lhs = Lhs { start: source, row_stride, line_rows, line_stride, runs, run_len };
            if self.conv.filter().is_depthwise() {
                // SAFETY: the contract is the same.
                return dispatch!(|s| unsafe {
                    self.multiply_depthwise(s, lhs, pixels, columns, to)
                });
            }
            for (group, filter) in self.filter.chunks_exact(self.filter.len() / groups).enumerate()
            {
                let lhs = Lhs { start: source.wrapping_add(group * self.group_words), ..lhs };
                let to = &to.at(0, group * (out_channels / groups));
                // SAFETY: the runs of a row are its window, which the caller vouches for.
                unsafe {
                    rescaled::multiply(self.word, lhs, filter, pixels.clone(), columns.clone(), to)
                };
            }
        });
    }

    /// # Safety
    /// Each run of `lhs` is one tap, and holds as many channels as the filter has with its padding.
    #[inline(always)]
    unsafe fn multiply_depthwise<S: Simd>(
        &self,
        s: S,
        lhs: Lhs<i32>,
        pixels: Range<usize>,
        channels: Range<usize>,
        to: &Rescaler,
    ) {
        /// Pixels that share each weight.
        const STRIP: usize = 4;
        let padded = self.filter.len() / lhs.runs.len();
        let nr = tile_shape().nr;
        for first in pixels.clone().step_by(STRIP) {
            let windows: [*const u8; STRIP] = std::array::from_fn(|index| {
                let pixel = (first + index).min(pixels.end - 1);
                let line = pixel / lhs.line_rows * lhs.line_stride;
                lhs.start.wrapping_add(line + pixel % lhs.line_rows * lhs.row_stride).cast()
            });
            for channel in channels.clone().step_by(nr) {
                let mut sums = [[s.splat_i32(0); 2]; STRIP];
                for (run, weights) in lhs.runs.iter().zip(self.filter.chunks_exact(padded)) {
                    #[expect(
                        clippy::needless_range_loop,
                        reason = "constant indices keep the sums in registers"
                    )]
                    for half in 0..2 {
                        let channel = channel + half * S::LANES;
                        let weights = s.load_i32(&weights[channel..]);
                        for pixel in 0..STRIP {
                            let codes =
                                windows[pixel].wrapping_add(run * size_of::<i32>() + channel);
                            // SAFETY: the caller vouches for the tap.
                            let codes = unsafe { std::slice::from_raw_parts(codes, S::LANES) };
                            sums[pixel][half] =
                                sums[pixel][half] + s.load_u8(codes).dot_pairs(weights);
                        }
                    }
                }
                let sums = &{ sums }[..STRIP.min(pixels.end - first)];
                // SAFETY: these are the caller's pixels and channels.
                unsafe { to.store(s, [first, channel], sums, nr.min(channels.end - channel)) };
            }
        }
    }
}
