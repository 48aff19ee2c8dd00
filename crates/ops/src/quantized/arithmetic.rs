//! The `Int8*` operators that compute.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::{Io, OpContext, Operator};
use doppio_signatures::quantized::Operation;
use doppio_tensor::{Device, Tensor};
use smallvec::{SmallVec, smallvec};

use super::operand::{self, ENCODING_ARGS, Requested};
use super::tensor::Encoding;
use crate::{config_from_args, register_function_operator};

register_function_operator! {
    /// Rounds floats to a quantized tensor.
    Int8Quantize, inputs: 1, args: ENCODING_ARGS,
        create: |cx| Ok(Arithmetic { takes_floats: true, ..Arithmetic::new(cx)? });
    /// The floats that a quantized tensor stands for.
    Int8Dequantize, inputs: 1,
        create: |cx| Ok(Arithmetic { gives_floats: true, ..Arithmetic::defaulting(cx, None)? });
    /// `x, filter, bias? → y`: `Conv` of NHWC images; with `Relu`, negative results are zero.
    ///
    /// An `int32` bias counts steps of the product of the two scales. It may also be plain floats.
    Int8Conv | Int8ConvRelu, inputs: 2..=3, args: ENCODING_ARGS, create: Arithmetic::new;
    /// `x, filter, bias? → y`: `ConvTranspose` of NHWC images, with a bias like that of `Int8Conv`.
    Int8ConvTranspose, inputs: 2..=3, args: ENCODING_ARGS, create: Arithmetic::new;
    /// `x, w, bias? → y`: `FC`, with a bias like that of `Int8Conv`; with `Relu`, negative results
    /// are zero.
    Int8FC | Int8FCRelu, inputs: 2..=3, args: ENCODING_ARGS, create: Arithmetic::new;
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

/// Hands a function the integers of its inputs, after a table of their encodings.
struct Arithmetic {
    function: BoundFunction,
    requested: Requested,
    /// None for the first input's.
    default: Option<Encoding>,
    takes_floats: bool,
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
            takes_floats: false,
            gives_floats: false,
            encodings: Tensor::default(),
        })
    }
}

impl Operator for Arithmetic {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let (x, first) =
            if self.takes_floats { operand::any(io, 0)? } else { operand::quantized(io, 0)? };
        let count = io.input_count();
        let output = self.requested.or(self.default.unwrap_or(first));
        let table = self.encodings.resized(&[count + 1, 2])?.as_chunks_mut().0;
        table[0] = first.row();
        table[count] = output.row();
        let mut arguments: SmallVec<[BufferArg; 8]> = smallvec![x];
        for (index, entry) in table[..count].iter_mut().enumerate().skip(1) {
            let (argument, encoding) = operand::any(io, index)?;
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
