//! Convolutions and fully connected layers, whose packed weights stay with their tensor.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use doppio_kernels::conv::{Conv2d, Window};
use doppio_kernels::quantized::{Convolution, Target};
use doppio_signatures::convolution::ConvKeys;
use doppio_signatures::quantized::{conv_geometry, product_sizes};
use doppio_tensor::__private::Derived;
use doppio_tensor::{DType, Tensor};

use super::Operands;
use crate::convolution::folding::flat;

/// A type of this family's own, so that its keys meet no other's.
#[derive(Default)]
struct Packed(Tensor);

pub(super) fn convolve(
    keys: &ConvKeys,
    transposed: bool,
    operands: &Operands,
    target: Target,
    y: &mut [u8],
) -> Result<()> {
    let conv = flat(&conv_geometry(keys, transposed, operands.inputs)?);
    run(Convolution { conv, transposed }, operands, target, y)
}

pub(super) fn connect(
    axes: [i64; 2],
    operands: &Operands,
    target: Target,
    y: &mut [u8],
) -> Result<()> {
    let [batch, out_channels, in_channels] = product_sizes(axes, operands.inputs)?;
    let window = Window { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pads: [0; 4] };
    let conv = Conv2d { batch, input: [1; 2], in_channels, out_channels, groups: 1, window };
    run(Convolution { conv, transposed: false }, operands, target, y)
}

fn run(convolution: Convolution, operands: &Operands, target: Target, y: &mut [u8]) -> Result<()> {
    let x = operands.bytes(0)?;
    let filter = operands.inputs[1].data::<u8>()?;
    let encodings = operands.filter_encodings()?;
    let Convolution { conv, transposed } = convolution;
    // With the filter's own shape, these decide its packed form.
    let mut key = DefaultHasher::new();
    (conv.groups, conv.out_channels, transposed).hash(&mut key);
    encodings.iter().for_each(|encoding| encoding.zero_point.hash(&mut key));
    let len = convolution.packed_len();
    let unkept = Derived::default();
    let packed =
        operands.inputs[1].derived().unwrap_or(&unkept).get(key.finish(), |Packed(packed)| {
            match packed.resized(&[len]) {
                Ok(elements) => convolution.pack(filter, &encodings, elements),
                Err(_) => *packed = Tensor::default(),
            }
        });
    ensure!(packed.0.len() == len, "out of memory for a packed filter of {len} elements");

    let packed = (packed.0.data()?, &encodings[..]);
    match operands.inputs.get(2) {
        None => convolution.run(x, packed, &|_| 0, target, y),
        Some(bias) if bias.dtype() == DType::F32 => {
            let bias = bias.data::<f32>()?;
            let steps = |channel: usize| {
                let step = x.encoding.scale * encodings.get(channel).unwrap_or(&encodings[0]).scale;
                (bias[channel] / step).round() as i32
            };
            convolution.run(x, packed, &steps, target, y);
        }
        Some(bias) => {
            let bias = bias.data::<i32>()?;
            convolution.run(x, packed, &|channel| bias[channel], target, y);
        }
    }
    Ok(())
}
