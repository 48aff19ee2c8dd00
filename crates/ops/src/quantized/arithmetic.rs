//! The `Int8*` operators that compute.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::{Io, OpContext, Operator};
use doppio_signatures::quantized::Operation;
use doppio_tensor::__private::{Revision, TensorInternals};
use doppio_tensor::{Device, Tensor};
use smallvec::{SmallVec, smallvec};

use super::operand::{self, Choice, ENCODING_ARGS, Quantizer, Requested};
use super::tensor::Encoding;
use super::weights::{RULE_ARGS, Rule, Weights};
use crate::function_op::argument;
use crate::{config_from_args, register_function_operator};

register_function_operator! {
    /// `x, encoding? → y`: rounds floats to a quantized tensor. `encoding` comes from
    /// `Int8GenQuantParams`, and replaces the arguments.
    Int8Quantize, inputs: 1..=2, args: ENCODING_ARGS, args: [Choice::ARG], create: quantize;
    /// The floats that a quantized tensor stands for.
    Int8Dequantize | Int8DequantizeRowWise = Int8Dequantize, inputs: 1, create: |cx| {
        let arithmetic = Arithmetic::bind(cx, "Int8Dequantize", Requested::for_bytes(cx)?, None)?;
        Ok(Arithmetic { gives_floats: true, ..arithmetic })
    };
    /// `x, filter, bias? → y`: `Conv` of NHWC images; with `Relu`, negative results are zero.
    ///
    /// An `int32` bias counts steps of the product of the two scales. It may also be plain floats.
    /// The filter may come from `Int8ConvPackWeight`, or be floats, which are quantized as there.
    Int8Conv | Int8ConvRelu, inputs: 2..=3, args: ENCODING_ARGS, args: RULE_ARGS,
        create: Arithmetic::weighted;
    /// `x, filter, bias? → y`: `ConvTranspose` of NHWC images, with a bias like that of `Int8Conv`.
    Int8ConvTranspose, inputs: 2..=3, args: ENCODING_ARGS, create: Arithmetic::new;
    /// `x, w, bias?, encoding? → y`: `FC`, with weights and a bias like those of `Int8Conv`, and an
    /// encoding like that of `Int8Quantize`; with `Relu`, negative results are zero.
    Int8FC | Int8FCRelu, inputs: 2..=4, args: ENCODING_ARGS, args: RULE_ARGS,
        create: Arithmetic::weighted;
    /// Adds tensors of one shape; with `Relu`, negative results are zero.
    Int8Sum | Int8SumRelu, inputs: 1.., args: ENCODING_ARGS, create: Arithmetic::new;
    /// `Int8Sum` of two tensors.
    Int8Add = Int8Sum, inputs: 2, args: ENCODING_ARGS,
        create: |cx| Arithmetic::named(cx, "Int8Sum");
    /// `Int8SumRelu` of two tensors.
    Int8AddRelu = Int8SumRelu, inputs: 2, args: ENCODING_ARGS,
        create: |cx| Arithmetic::named(cx, "Int8SumRelu");
    /// `Relu`. The output's encoding defaults to the input's.
    Int8Relu, inputs: 1, args: ENCODING_ARGS, create: |cx| Arithmetic::defaulting(cx, None);
    /// `LeakyRelu`.
    Int8LeakyRelu, inputs: 1, args: ENCODING_ARGS, create: Arithmetic::new;
    /// `Sigmoid` or `Softmax`. The output defaults to steps of 1/256 from 0.
    Int8Sigmoid | Int8Softmax, inputs: 1, args: ENCODING_ARGS,
        create: |cx| Arithmetic::defaulting(cx, Some(PROBABILITY));
    /// `Tanh`. The output defaults to steps of 1/127, with zero at 128.
    Int8Tanh, inputs: 1, args: ENCODING_ARGS,
        create: |cx| Arithmetic::defaulting(cx, Some(SIGNED_UNIT));
    /// `MaxPool` of NHWC images; with `Relu`, negative results are zero. The output's encoding
    /// defaults to the input's.
    Int8MaxPool | Int8MaxPoolRelu, inputs: 1, args: ENCODING_ARGS,
        create: |cx| Arithmetic::defaulting(cx, None);
    /// `AveragePool` of NHWC images; with `Relu`, negative results are zero. With the engine
    /// `DNNLOWP`, `count_include_pad` defaults to 0.
    Int8AveragePool | Int8AveragePoolRelu, inputs: 1, args: ENCODING_ARGS, create: Arithmetic::new;
    /// `x, rois → y`: `RoIAlign` of NHWC images. The regions are plain floats.
    Int8RoIAlign, inputs: 2, args: ENCODING_ARGS, create: Arithmetic::new;
}

const PROBABILITY: Encoding = Encoding { scale: 1.0 / 256.0, zero_point: 0 };
const SIGNED_UNIT: Encoding = Encoding { scale: 1.0 / 127.0, zero_point: 128 };

/// The input of `Int8FC` that gives the output's encoding.
const ENCODING_INPUT: usize = 3;

fn quantize(cx: &OpContext) -> Result<impl Operator + use<>> {
    let choice = Choice::new(cx, "Y")?;
    let mut quantizer = Quantizer::new()?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let choice = if io.input_count() > 1 { Choice::Fixed(*io.input_value(1)?) } else { choice };
        io.count_flops(|| x.len() as u64);
        quantizer.write(argument(x), choice, io.output_blob(0))
    })
}

/// The second input of a layer, whose floats are quantized again only when they change.
struct WeightsInput {
    rule: Rule,
    quantized: Weights,
    revision: Option<Revision>,
}

impl WeightsInput {
    /// The weights, unless they are an ordinary quantized tensor.
    fn get<'a, 'b: 'a>(&'a mut self, io: &Io<'b>) -> Result<Option<&'a Weights>> {
        let blob = io.input_blob(1)?;
        let Some(floats) = blob.downcast_ref::<Tensor>() else { return Ok(blob.downcast_ref()) };
        if self.revision != Some(floats.revision()) {
            self.quantized = self.rule.quantize(io.input(1)?)?;
            self.revision = Some(floats.revision());
        }
        Ok(Some(&self.quantized))
    }
}

/// Hands a function the integers of its inputs, after a table of their encodings.
struct Arithmetic {
    function: BoundFunction,
    requested: Requested,
    /// None for the first input's.
    default: Option<Encoding>,
    weights: Option<WeightsInput>,
    gives_floats: bool,
    encodings: Tensor,
}

impl Arithmetic {
    fn new(cx: &OpContext) -> Result<Self> {
        Self::named(cx, cx.def().r#type())
    }

    fn named(cx: &OpContext, name: &str) -> Result<Self> {
        Self::bind(cx, name, Requested::calibrated(cx)?, Some(Encoding::default()))
    }

    fn weighted(cx: &OpContext) -> Result<Self> {
        let arithmetic = match cx.inputs().len() > ENCODING_INPUT {
            true => Self::defaulting(cx, None)?,
            false => Self::new(cx)?,
        };
        let rule = Rule::new(cx)?;
        let weights = WeightsInput { rule, quantized: Weights::default(), revision: None };
        Ok(Self { weights: Some(weights), ..arithmetic })
    }

    fn defaulting(cx: &OpContext, default: Option<Encoding>) -> Result<Self> {
        Self::bind(cx, cx.def().r#type(), Requested::for_bytes(cx)?, default)
    }

    fn bind(
        cx: &OpContext,
        name: &str,
        requested: Requested,
        default: Option<Encoding>,
    ) -> Result<Self> {
        let mut config = config_from_args(cx.def())?;
        if operand::is_dnnlowp(cx) && !config.contains(Operation::COUNT_KEY.0) {
            config.set(Operation::COUNT_KEY.0, false)?;
        }
        Ok(Self {
            function: BoundFunction::new(name, Device::Cpu, &config)?,
            requested,
            default,
            weights: None,
            gives_floats: false,
            encodings: Tensor::default(),
        })
    }
}

impl Operator for Arithmetic {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let (x, first) = operand::quantized(io, 0)?;
        let (count, output) = if self.weights.is_some() && io.input_count() > ENCODING_INPUT {
            (ENCODING_INPUT, *io.input_value(ENCODING_INPUT)?)
        } else {
            (io.input_count(), self.requested.or(self.default.unwrap_or(first)))
        };
        let weights = self.weights.as_mut().map_or(Ok(None), |weights| weights.get(io))?;
        let channels = weights.map(|weights| &weights.encodings[..]).filter(|each| each.len() > 1);
        let channels = channels.unwrap_or_default();
        let table = self.encodings.resized(&[count + 1 + channels.len(), 2])?.as_chunks_mut().0;
        table[0] = first.row();
        table[count] = output.row();
        table[count + 1..].iter_mut().zip(channels).for_each(|(row, own)| *row = own.row());
        let mut arguments: SmallVec<[BufferArg; 8]> = smallvec![x];
        for (index, entry) in table[..count].iter_mut().enumerate().skip(1) {
            let (argument, encoding) = match weights.filter(|_| index == 1) {
                Some(Weights { data, encodings }) => {
                    (BufferArg::from(data).named(io.input_name(1)), encodings[0])
                }
                None => operand::any(io, index)?,
            };
            *entry = encoding.row();
            arguments.push(argument);
        }
        arguments.insert(0, BufferArg::from(&self.encodings));
        if self.gives_floats {
            self.function.calc_into(&arguments, &mut [io.output(0)])?;
        } else {
            operand::write(io, output, |y| self.function.calc_into(&arguments, &mut [y]))?;
        }
        io.count_flops(|| self.function.latest_flops(&arguments));
        Ok(())
    }
}
