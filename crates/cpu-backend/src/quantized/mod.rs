//! Arithmetic on bytes that stand for real numbers.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod products;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::conv::Conv2d;
use doppio_kernels::pool::Pool2d;
use doppio_kernels::quantized::{self as kernels, Bytes, Encoding, Target};
use doppio_kernels::threads::parallel_chunks;
use doppio_kernels::with_scratch;
use doppio_portable::formulas::sigmoid;
use doppio_signatures::detection::RoiAlign;
use doppio_signatures::pooling::Pool;
use doppio_signatures::quantized::{Operation, Quantized};
use smallvec::SmallVec;

use crate::convolution::folding::flat;
use crate::detection::sampling::Sampler;
use crate::pooling;

register_function!(Quantized, Cpu, calc);

/// The inputs that follow `encodings`.
struct Operands<'a> {
    encodings: &'a BufferArg<'a>,
    inputs: &'a [BufferArg<'a>],
}

impl<'a> Operands<'a> {
    /// That of an input or, one past them, of the output.
    fn encoding(&self, index: usize) -> Result<Encoding> {
        let [scale, zero] = self.encodings.data::<f32>()?.as_chunks().0[index];
        if scale > 0.0 && scale.is_finite() && f32::from(zero as u8) == zero {
            return Ok(Encoding { scale, zero_point: zero as u8 });
        }
        Err(self.encodings.error(anyhow!(
            "expected a positive scale and a zero point of 0 to 255, found {scale} and {zero}"
        )))
    }

    /// That of the filter, or else those of its channels.
    fn filter_encodings(&self) -> Result<SmallVec<[Encoding; 64]>> {
        let channels = self.inputs.len() + 1..self.encodings.shape()[0];
        let rows = if channels.is_empty() { 1..2 } else { channels };
        rows.map(|row| self.encoding(row)).collect()
    }

    fn bytes(&self, index: usize) -> Result<Bytes<'a>> {
        Ok(Bytes { data: self.inputs[index].data()?, encoding: self.encoding(index)? })
    }
}

fn calc(function: &Quantized, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let operands = Operands { encodings: &inputs[0], inputs: &inputs[1..] };
    if matches!(function.operation, Operation::Dequantize) {
        kernels::dequantize(operands.bytes(0)?, outputs[0].data_mut()?);
        return Ok(());
    }
    let (x, y) = (&inputs[1], outputs[0].data_mut::<u8>()?);
    let encoding = operands.encoding(operands.inputs.len())?;
    let target = Target { encoding, relu: function.relu };
    match &function.operation {
        Operation::Quantize | Operation::Dequantize => kernels::quantize(x.data()?, target, y),
        Operation::Conv { keys, transposed } => {
            products::convolve(keys, *transposed, &operands, target, y)?;
        }
        Operation::FullyConnected { axes } => products::connect(*axes, &operands, target, y)?,
        Operation::Sum => {
            let terms = (0..operands.inputs.len()).map(|index| operands.bytes(index));
            kernels::sum(&terms.collect::<Result<SmallVec<[_; 8]>>>()?, target, y);
        }
        Operation::LeakyRelu(alpha) => {
            kernels::map(operands.bytes(0)?, &|x| if x < 0.0 { alpha * x } else { x }, encoding, y);
        }
        Operation::Sigmoid => kernels::map(operands.bytes(0)?, &sigmoid, encoding, y),
        Operation::Tanh => kernels::map(operands.bytes(0)?, &f32::tanh, encoding, y),
        Operation::Softmax { axis } => {
            let columns = x.shape()[x.axis(*axis)?..].iter().product();
            kernels::softmax(operands.bytes(0)?, columns, encoding, y);
        }
        Operation::Pool(Pool { window, reduction }) => {
            let Conv2d { batch, input, in_channels, window, .. } = flat(&window.slide(x)?);
            let reduction = pooling::reduction(*reduction);
            let shape = Pool2d { batch, input, channels: in_channels, window };
            kernels::pool(&shape, reduction, operands.bytes(0)?, target, y);
        }
        Operation::RoiAlign(align) => roi_align(align, &operands, target, y)?,
    }
    Ok(())
}

/// Weights are whole 255ths, as they were when Caffe2's models were calibrated.
fn roi_align(align: &RoiAlign, operands: &Operands, target: Target, y: &mut [u8]) -> Result<()> {
    let (x, maps) = (operands.bytes(0)?, align.grid.maps(&operands.inputs[0])?);
    let sampler = Sampler::new(align, maps, &operands.inputs[1])?;
    let (channels, pixels) = (maps.channels, maps.height * maps.width);
    let len = y.len() / sampler.len().max(1);
    let in_255ths = |weight: f32| (weight * 255.0).round_ties_even() / 255.0;
    parallel_chunks(y, len, 1, |first, y| {
        with_scratch(len, |means: &mut [f32]| {
            for (index, y) in (first..).zip(y.chunks_mut(len)) {
                sampler.with_bins(index, in_255ths, |bins| {
                    for (taps, means) in bins.iter().zip(means.chunks_mut(channels)) {
                        means.fill(x.encoding.decode(0) * (taps.len() / 4) as f32 / bins.samples);
                        for tap in taps {
                            let bytes = &x.data[(bins.image * pixels + tap.pixel) * channels..];
                            let factor = tap.weight * x.encoding.scale;
                            for (mean, &byte) in means.iter_mut().zip(bytes) {
                                *mean += factor * f32::from(byte);
                            }
                        }
                    }
                });
                kernels::quantize(means, target, y);
            }
        });
    });
    Ok(())
}
