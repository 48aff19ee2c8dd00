//! Discrete Fourier transforms.
//!
//! A signal's last axis has one element for real numbers, and two for complex ones. All are
//! transformed as complex numbers of 64 bits.

use rustfft::num_complex::Complex64;
use rustfft::{FftDirection, FftPlanner};

use super::{points, required_points};
use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::any_sizes;

register_operator! {
    DFT = dft, inputs: 1..=3;
    STFT = stft, inputs: 2..=4;
}

fn complex_numbers(x: &Tensor) -> Result<Vec<Complex64>> {
    let Some(&parts @ (1 | 2)) = x.shape().last().filter(|_| x.rank() >= 2) else {
        bail!("expected a signal whose last size is 1 or 2, found {x}")
    };
    let number = |parts: &[f64]| Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0));
    collect(floats(x)?.chunks_exact(parts).map(number))
}

/// Transforms each run of `len` numbers.
fn transform(lines: &mut [Complex64], len: usize, direction: FftDirection) {
    if lines.is_empty() {
        return;
    }
    let fft = FftPlanner::new().plan_fft(len, direction);
    let mut scratch = vec![Complex64::default(); fft.get_inplace_scratch_len()];
    for line in lines.chunks_exact_mut(len) {
        cancellation_point(len * ELEMENT_WORK);
        fft.process_with_scratch(line, &mut scratch);
    }
}

fn dft(node: &mut Node) -> Result<Value> {
    node.apply(Dft {
        default_axis: if node.version() < 20 { node.attr_or("axis", 1)? } else { -2 },
        is_inverse: node.attr_or("inverse", false)?,
        is_onesided: node.attr_or("onesided", false)?,
    })
}

/// `x, len?, axis? → y`
#[derive(Debug)]
struct Dft {
    default_axis: i64,
    is_inverse: bool,
    /// The spectrum is that of a real signal, without its redundant half.
    is_onesided: bool,
}

impl Routine for Dft {
    fn name(&self) -> &'static str {
        "DFT"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![any_sizes(inputs[0])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let numbers = complex_numbers(x)?;
        let last = x.rank() - 1;
        let axis = resolve_axis(inputs.integer(2)?.unwrap_or(self.default_axis), x.rank())?;
        ensure!(axis < last, "the last axis holds the parts of a number, not a signal");
        let given = x.shape()[axis];
        let gives_reals = self.is_onesided && self.is_inverse;
        let whole = if gives_reals { 2 * given.saturating_sub(1) } else { given };
        let len = points(inputs, 1, "the length")?.unwrap_or(whole);
        ensure!(len > 0, "expected a length of at least 1");
        let half = len / 2 + 1;
        let kept = if self.is_onesided && !self.is_inverse { half } else { len };
        let parts = if gives_reals { 1 } else { 2 };

        let mut shape = Shape::from_slice(x.shape());
        shape[axis] = kept;
        shape[last] = parts;
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        if y.is_empty() {
            return Ok(());
        }
        let stride: usize = shape[axis + 1..last].iter().product();
        let position = |line: usize, size: usize, index: usize| {
            (line / stride * size + index) * stride + line % stride
        };
        let mut lines = zeros::<Complex64>(y.len() / (kept * parts) * len)?;
        for (line, points) in lines.chunks_exact_mut(len).enumerate() {
            cancellation_point(len * ELEMENT_WORK);
            for index in 0..given.min(if gives_reals { half } else { len }) {
                let number = numbers[position(line, given, index)];
                if gives_reals && index > 0 {
                    points[len - index] = number.conj();
                }
                points[index] = number;
            }
        }
        let direction = if self.is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        transform(&mut lines, len, direction);
        let divisor = if self.is_inverse { len as f64 } else { 1.0 };
        let mut values = zeros::<f64>(y.len())?;
        for (line, points) in lines.chunks_exact(len).enumerate() {
            cancellation_point(len * ELEMENT_WORK);
            for (index, point) in points[..kept].iter().enumerate() {
                let both = [point.re / divisor, point.im / divisor];
                values[position(line, kept, index) * parts..][..parts]
                    .copy_from_slice(&both[..parts]);
            }
        }
        store_floats(&values, y)
    }
}

fn stft(node: &mut Node) -> Result<Value> {
    node.apply(Stft { is_onesided: node.attr_or("onesided", true)? })
}

/// `signal, step, window?, len? → [batch, frames, bins, 2]`
#[derive(Debug)]
struct Stft {
    is_onesided: bool,
}

impl Routine for Stft {
    fn name(&self) -> &'static str {
        "STFT"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let batch = inputs[0].leading(1).map_or(Dim::UNKNOWN, |dims| dims[0].clone());
        vec![Fact::new(inputs[0].dtype, [batch, Dim::UNKNOWN, Dim::UNKNOWN, 2usize.into()])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let (batch, samples, numbers) = match *x.shape() {
            // PyTorch exports a real signal without the last axis.
            [batch, samples] => {
                (batch, samples, collect(floats(x)?.into_iter().map(Complex64::from))?)
            }
            [batch, samples, _] => (batch, samples, complex_numbers(x)?),
            _ => bail!("expected a batch of signals, found {x}"),
        };
        let step = required_points(inputs, 1, "the step")?;
        ensure!(step > 0, "expected a step of at least 1");
        let window = inputs.optional(2)?.map(floats).transpose()?;
        let len = points(inputs, 3, "the frame's length")?.or(window.as_ref().map(Vec::len));
        let len = len.unwrap_or(samples);
        ensure!((1..=samples).contains(&len), "a frame of {len} does not fit {samples} samples");
        let window = window.map_or_else(|| collect((0..len).map(|_| 1.0)), Ok)?;
        ensure!(window.len() == len, "a window of {} is no frame of {len}", window.len());

        let frames = (samples - len) / step + 1;
        let bins = if self.is_onesided { len / 2 + 1 } else { len };
        let y = resized(&mut outputs[0], x.dtype(), &[batch, frames, bins, 2])?;
        let mut lines = zeros::<Complex64>(batch * frames * len)?;
        for (line, points) in lines.chunks_exact_mut(len).enumerate() {
            cancellation_point(len * ELEMENT_WORK);
            let frame = &numbers[line / frames * samples + line % frames * step..];
            for ((point, sample), weight) in points.iter_mut().zip(frame).zip(&window) {
                *point = sample * weight;
            }
        }
        transform(&mut lines, len, FftDirection::Forward);
        let kept = lines.chunks_exact(len).flat_map(|points| &points[..bins]);
        let mut values = zeros::<f64>(y.len())?;
        for (parts, point) in values.chunks_exact_mut(2).zip(kept) {
            parts.copy_from_slice(&[point.re, point.im]);
        }
        store_floats(&values, y)
    }
}
