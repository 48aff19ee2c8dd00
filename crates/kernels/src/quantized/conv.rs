//! Convolution of bytes, and the choice of a method for it.

use doppio_gemm::int8::EXACT_K;

use super::call::Call;
use super::encoding::{Bytes, Encoding, Target};
use super::scaling::with_scaling;
use super::{depthwise, im2col, transposed};
use crate::conv::Conv2d;

/// A convolution of bytes, with a filter `[out_channels, height, width, in_channels / groups]`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The sizes.
    pub conv: Conv2d,
    /// Whether it goes from the output of `conv` to the input.
    pub transposed: bool,
}

impl Convolution {
    fn is_depthwise(&self) -> bool {
        let Conv2d { in_channels, out_channels, groups, window, .. } = self.conv;
        [in_channels, out_channels] == [groups; 2] && window.kernel[0] * window.kernel[1] <= EXACT_K
    }

    /// The elements that [`pack`](Self::pack) fills.
    pub fn packed_len(&self) -> usize {
        let conv = &self.conv;
        if self.transposed {
            transposed::packed_len(conv)
        } else if self.is_depthwise() {
            depthwise::packed_len(conv)
        } else {
            im2col::packed_len(conv)
        }
    }

    /// Prepares a filter. The result depends on its shape, `groups` and `transposed`, not on the
    /// images. It has one encoding or, unless it is transposed, one for each output channel.
    pub fn pack(&self, filter: &[u8], encodings: &[Encoding], packed: &mut [i32]) {
        let conv = &self.conv;
        let run = filter.len() / encodings.len();
        let weight =
            |index: usize| i16::from(filter[index]) - i16::from(encodings[index / run].zero_point);
        if self.transposed {
            transposed::pack(conv, weight, packed);
        } else if self.is_depthwise() {
            depthwise::pack(conv, weight, packed);
        } else {
            im2col::pack(conv, weight, packed);
        }
    }

    /// Convolves `x` with a packed filter that has these encodings, and adds `bias(channel)`
    /// steps of the product of the two scales.
    pub fn run(
        &self,
        x: Bytes,
        (packed, encodings): (&[i32], &[Encoding]),
        bias: &dyn Fn(usize) -> i32,
        target: Target,
        y: &mut [u8],
    ) {
        if y.is_empty() {
            return;
        }
        let conv = &self.conv;
        let factors =
            encodings.iter().map(|filter| x.encoding.scale * filter.scale / target.encoding.scale);
        let mut sides = [conv.in_channels, conv.out_channels];
        sides.rotate_left(self.transposed.into());
        let k = conv.window.kernel[0] * conv.window.kernel[1] * (sides[0] / conv.groups);
        with_scaling([sides[1], k], bias, factors, target, |scaling| {
            let call = Call { conv, output: conv.output(), x, packed, scaling };
            if self.transposed {
                transposed::run(&call, y);
            } else if self.is_depthwise() {
                depthwise::run(&call, y);
            } else {
                im2col::run(&call, y);
            }
        });
    }
}
