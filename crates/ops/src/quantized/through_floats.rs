//! The `Int8*` operators that decode their inputs, compute in floats and round the result.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_signatures::elementwise::keys::BROADCAST;
use doppio_signatures::linear::BatchMatMul;
use doppio_signatures::normalization::{BatchNorm, ChannelAxis, GroupNorm};
use doppio_tensor::{Device, Tensor, with_dtype};
use smallvec::SmallVec;

use super::operand::{self, ENCODING_ARGS, Requested};
use super::tensor::{Encoding, QuantizedTensor};
use crate::config_from_args;

register_operator! {
    /// `Mul` of quantized or plain tensors, with a quantized result.
    Int8Mul = ThroughFloats::new, inputs: 2, pure: true, args: ENCODING_ARGS, args: BROADCAST;
    /// `BatchMatMul` of quantized or plain tensors, with a quantized result.
    Int8BatchMatMul = ThroughFloats::new, inputs: 2, pure: true, args: ENCODING_ARGS,
        args: BatchMatMul::KEYS;
    /// `ElementwiseLinear` of quantized or plain tensors, with a quantized result.
    Int8ElementwiseLinear = ThroughFloats::new, inputs: 3, pure: true, args: ENCODING_ARGS,
        args: [ChannelAxis::AXIS];
    /// `GroupNorm` of quantized or plain tensors, with a quantized result.
    Int8GroupNorm = ThroughFloats::new, inputs: 3, pure: true, args: ENCODING_ARGS,
        args: GroupNorm::KEYS, args: [GroupNorm::GROUP];
    /// `SpatialBN` with `is_test`, of quantized or plain tensors, with a quantized result; with
    /// `Relu`, negative results are zero.
    Int8SpatialBN | Int8SpatialBNRelu = ThroughFloats::new, inputs: 5, pure: true,
        args: ENCODING_ARGS, args: BatchNorm::KEYS;
}

struct ThroughFloats {
    function: BoundFunction,
    quantize: BoundFunction,
    relu: bool,
    encoding: Encoding,
    /// The first input of `quantize`.
    encodings: Tensor,
    decoded: Vec<Tensor>,
    result: Tensor,
}

impl ThroughFloats {
    fn new(cx: &OpContext) -> Result<Self> {
        let name = cx.def().r#type();
        let mut config = config_from_args(cx.def())?;
        let namesake = name.trim_start_matches("Int8").trim_end_matches("Relu");
        if !config.contains("is_test") {
            config.set("is_test", true)?;
        }
        let encoding = Requested::calibrated(cx)?.or(Encoding::default());
        Ok(Self {
            function: BoundFunction::new(namesake, Device::Cpu, &config)?,
            quantize: BoundFunction::new("Int8Quantize", Device::Cpu, &FuncConfig::new())?,
            relu: name.ends_with("Relu"),
            encoding,
            encodings: Tensor::from_slice(&[2, 2], [encoding.row(); 2].as_flattened())?,
            decoded: vec![Tensor::default(); cx.inputs().len()],
            result: Tensor::default(),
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
        self.function.calc_into(&arguments, &mut [&mut self.result])?;
        io.count_flops(|| self.function.latest_flops(&arguments));
        if self.relu {
            self.result.data_mut::<f32>()?.iter_mut().for_each(|value| *value = value.max(0.0));
        }
        let arguments = [&self.encodings, &self.result].map(BufferArg::from);
        operand::write(io, self.encoding, |y| self.quantize.calc_into(&arguments, &mut [y]))
    }
}
