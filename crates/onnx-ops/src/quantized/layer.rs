//! A product or a convolution of bytes with constant weights, and the scaling and rounding after it.

use doppio_function_registry::BufferArg;
use doppio_kernels::conv::{Conv2d, Window};
use doppio_kernels::integer::{self, Addend, Destination, FilterForm, Rounding, Scaling, Word};
use doppio_signatures::convolution::ConvKeys;

use super::bytes::Codes;
use crate::prelude::*;
use crate::support::buffers::{bytes, bytes_mut, resized};
use crate::support::sizes::{replaced, with_size};

/// Where the weights of a layer lie in their tensor.
#[derive(Clone, Copy, Debug)]
pub(super) enum WeightOrder {
    /// Output channels, input channels, and any taps.
    OutputsFirst,
    /// A matrix with a column for each output.
    OutputsLast,
}

/// `weights[, zero points] → packed`. There may be a zero point for each output channel.
#[derive(Debug)]
pub(super) struct PackQuantized {
    pub(super) form: FilterForm,
    pub(super) order: WeightOrder,
}

impl Routine for PackQuantized {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(DType::I32)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let shape = self.form.shape;
        let weights = Codes::new(inputs, &[shape.out_channels])?;
        let taps = shape.kernel[0] * shape.kernel[1];
        let [output_stride, input_stride] = match self.order {
            WeightOrder::OutputsFirst => [weights.bytes.len() / shape.out_channels, taps],
            WeightOrder::OutputsLast => [1, shape.out_channels],
        };
        let read = |channel: usize, tap: usize, to: &mut [i16]| {
            let center = weights.centering(channel);
            let codes = &weights.bytes[channel * output_stride + tap..];
            (0..).zip(to).for_each(|(input, to)| *to = center(codes[input * input_stride]));
        };
        self.form.pack(&read, outputs[0].tensor_mut().resized(&[self.form.packed_len()])?);
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { packs: true, ..Properties::default() }
    }
}

/// Codes of one byte with a fixed scale.
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    pub(super) dtype: DType,
    pub(super) scale: f32,
    pub(super) rounding: Rounding,
}

/// What a layer gives.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finish {
    Floats,
    Codes(Encoding),
    /// Its own codes are added to others.
    Sum {
        own: Encoding,
        other: Encoding,
        sum: Encoding,
    },
}

/// `x, zero point, packed, scales, bias[, other codes] → y`, with the channels last.
///
/// The zero point and the bias may be left out. A bias of integers is added before the scaling.
#[derive(Clone, Debug)]
pub(super) struct QuantizedLayer {
    pub(super) form: FilterForm,
    /// A convolution's keys, and the shape of its filter in NHWC. A product has none.
    pub(super) window: Option<(ConvKeys, Shape)>,
    pub(super) finish: Finish,
}

impl QuantizedLayer {
    fn dtype(&self) -> DType {
        match self.finish {
            Finish::Floats => DType::F32,
            Finish::Codes(encoding) | Finish::Sum { sum: encoding, .. } => encoding.dtype,
        }
    }

    /// The convolution that it amounts to for `x`, and the shape of the result.
    fn place(&self, x: &Tensor) -> Result<(Conv2d, Shape)> {
        let shape = self.form.shape;
        let (batch, input, window, y_shape) = if let Some((keys, filter)) = &self.window {
            let filter = BufferArg::shape_only(x.dtype(), filter)?.named("the filter");
            let geometry = keys.geometry(&BufferArg::from(x), &filter)?;
            let [_, height, width] = geometry.axes;
            let window = Window {
                kernel: shape.kernel,
                stride: [height.stride, width.stride],
                dilation: [height.dilation, width.dilation],
                pads: [height.pads[0], width.pads[0], height.pads[1], width.pads[1]],
            };
            (geometry.batch, [height.input, width.input], window, geometry.output_shape())
        } else {
            let depth = shape.in_channels;
            ensure!(x.shape().last() == Some(&depth), "expected rows of {depth} codes, found {x}");
            let window = Window { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pads: [0; 4] };
            (1, [x.len() / depth, 1], window, replaced(x.shape(), x.rank() - 1, shape.out_channels))
        };
        let in_channels = shape.in_channels;
        let out_channels = shape.out_channels;
        Ok((
            Conv2d { batch, input, in_channels, out_channels, groups: shape.groups, window },
            y_shape,
        ))
    }

    fn scaling<'a>(&self, inputs: Inputs<'a>) -> Result<Scaling<'a>> {
        let by_channel = |terms: &'a Tensor| {
            let channels = self.form.shape.out_channels;
            ensure!(
                [1, channels].contains(&terms.len()),
                "{terms} does not suit {channels} channels"
            );
            Ok(terms)
        };
        let scales = by_channel(inputs.tensor(3)?).and_then(Tensor::data).context("the scale")?;
        let factor = match self.finish {
            Finish::Floats => 1.0,
            Finish::Codes(own) | Finish::Sum { own, .. } => own.scale.recip(),
        };
        let mut scaling = Scaling { integer_biases: &[0], scales, biases: &[0.0], factor };
        match inputs.optional(4)?.map(by_channel).transpose().context("the bias")? {
            Some(bias) if bias.dtype() == DType::I32 => scaling.integer_biases = bias.data()?,
            Some(bias) => scaling.biases = bias.data().context("the bias")?,
            None => {}
        }
        Ok(scaling)
    }

    fn destination<'a>(&self, inputs: Inputs<'a>, y: &'a mut Tensor) -> Result<Destination<'a>> {
        Ok(match self.finish {
            Finish::Floats => Destination::Floats(y.data_mut()?),
            Finish::Codes(own) => Destination::Codes(bytes_mut(y)?, own.rounding, None),
            Finish::Sum { own, other, sum } => {
                let codes = inputs.tensor(5)?;
                codes.expect_shape(y.shape()).context("the codes that are added")?;
                let addend = Addend {
                    codes: bytes(codes)?,
                    is_signed: other.dtype == DType::I8,
                    zero_point: other.rounding.zero_point,
                    factors: [own.scale / sum.scale, other.scale / sum.scale],
                    rounding: sum.rounding,
                };
                Destination::Codes(bytes_mut(y)?, own.rounding, Some(addend))
            }
        })
    }
}

impl Routine for QuantizedLayer {
    fn name(&self) -> &'static str {
        if self.window.is_some() { "QuantizedConv" } else { "QuantizedMatMul" }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let channels = Dim::from(self.form.shape.out_channels);
        let fact = match &self.window {
            Some((keys, filter)) => keys.window.fact(inputs[0], Some(filter.len()), Some(channels)),
            None => Some(with_size(inputs[0], -1, |_| channels.clone())),
        };
        vec![fact.unwrap_or_default().retyped(self.dtype())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        x.expect_dtype(&[DType::U8, DType::I8])?;
        let mut zero_point = 0;
        if let Some(given) = inputs.optional(1)? {
            given.expect_dtype(&[x.dtype()]).and(given.expect_len(1)).context("the zero point")?;
            zero_point = bytes(given)?[0];
        }
        let (conv, shape) = self.place(x)?;
        let codes =
            integer::Codes { bytes: bytes(x)?, is_signed: x.dtype() == DType::I8, zero_point };
        let filter: (Word, &[i32]) = (self.form.word, inputs.tensor(2)?.data()?);
        let y = self.destination(inputs, resized(&mut outputs[0], self.dtype(), &shape)?)?;
        integer::convolve(&conv, codes, filter, self.scaling(inputs)?, y);
        Ok(())
    }
}
