//! The `Int8*` operators that decode their inputs, compute in floats and round the result.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_signatures::elementwise::keys::BROADCAST;
use doppio_signatures::linear::BatchMatMul;
use doppio_signatures::normalization::{BatchNorm, ChannelAxis, GroupNorm};
use doppio_signatures::recurrent::Unit;
use doppio_tensor::{Device, Tensor, with_dtype};
use smallvec::SmallVec;

use super::operand::{Choice, ENCODING_ARGS, Quantizer};
use super::tensor::QuantizedTensor;
use crate::config_from_args;

register_operator! {
    /// `Mul` of quantized or plain tensors, with a quantized result.
    Int8Mul = ThroughFloats::new, inputs: 2, pure: true, args: ENCODING_ARGS, args: [Choice::ARG], args: BROADCAST;
    /// `BatchMatMul` of quantized or plain tensors, with a quantized result.
    Int8BatchMatMul = ThroughFloats::new, inputs: 2, pure: true, args: ENCODING_ARGS, args: [Choice::ARG],
        args: BatchMatMul::KEYS;
    /// `ElementwiseLinear` of quantized or plain tensors, with a quantized result.
    Int8ElementwiseLinear = ThroughFloats::new, inputs: 3, pure: true, args: ENCODING_ARGS, args: [Choice::ARG],
        args: [ChannelAxis::AXIS];
    /// `GroupNorm` of quantized or plain tensors, with a quantized result.
    Int8GroupNorm = ThroughFloats::new, inputs: 3, pure: true, args: ENCODING_ARGS, args: [Choice::ARG],
        args: GroupNorm::KEYS, args: [GroupNorm::GROUP];
    /// `SpatialBN` with `is_test`, of quantized or plain tensors, with a quantized result; with
    /// `Relu`, negative results are zero.
    Int8SpatialBN | Int8SpatialBNRelu = ThroughFloats::new, inputs: 5, pure: true,
        args: ENCODING_ARGS, args: [Choice::ARG], args: BatchNorm::KEYS;
    /// `LSTMUnit` of quantized or plain tensors, with quantized results.
    Int8LSTMUnit = ThroughFloats::new, inputs: 4..=5, outputs: 2, pure: true, args: ENCODING_ARGS,
        args: [Choice::ARG, ("Y2_scale, Y2_zero_point", "The encoding of the second output.")],
        args: Unit::KEYS, args: Unit::FORGET_BIAS;
}

struct ThroughFloats {
    function: BoundFunction,
    quantizer: Quantizer,
    relu: bool,
    choices: Vec<Choice>,
    decoded: Vec<Tensor>,
    results: Vec<Tensor>,
}

impl ThroughFloats {
    fn new(cx: &OpContext) -> Result<Self> {
        let name = cx.def().r#type();
        let mut config = config_from_args(cx.def())?;
        let namesake = name.trim_start_matches("Int8").trim_end_matches("Relu");
        if !config.contains("is_test") {
            config.set("is_test", true)?;
        }
        let names = &["Y", "Y2"][..cx.outputs().len()];
        Ok(Self {
            function: BoundFunction::new(namesake, Device::Cpu, &config)?,
            quantizer: Quantizer::new()?,
            relu: name.ends_with("Relu"),
            choices: names.iter().map(|name| Choice::new(cx, name)).collect::<Result<_>>()?,
            decoded: vec![Tensor::default(); cx.inputs().len()],
            results: vec![Tensor::default(); names.len()],
        })
    }
}

fn decode(QuantizedTensor { data, encoding }: &QuantizedTensor, to: &mut Tensor) -> Result<()> {
    let [scale, zero_point] = encoding.row();
    with_dtype!(data.dtype(), T in [u8, i32] => {
        for (real, &level) in to.resized::<f32>(data.shape())?.iter_mut().zip(data.data::<T>()?) {
            *real = (level as f32 - zero_point) * scale;
        }
        Ok(())
    })
}

impl Operator for ThroughFloats {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let mut arguments = SmallVec::<[BufferArg; 5]>::new();
        for (index, decoded) in self.decoded.iter_mut().enumerate() {
            let floats = match io.input_blob(index)?.downcast_ref() {
                Some(quantized) => decode(quantized, decoded).map(|()| &*decoded)?,
                None => io.input(index)?.tensor(),
            };
            arguments.push(BufferArg::from(floats).named(io.input_name(index)));
        }
        self.function
            .calc_into(&arguments, &mut SmallVec::<[_; 2]>::from_iter(&mut self.results))?;
        io.count_flops(|| self.function.latest_flops(&arguments));
        for (index, (result, &choice)) in self.results.iter_mut().zip(&self.choices).enumerate() {
            if self.relu {
                result.data_mut::<f32>()?.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            self.quantizer.write(BufferArg::from(&*result), choice, io.output_blob(index))?;
        }
        Ok(())
    }
}
