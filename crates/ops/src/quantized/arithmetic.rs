//! The `Int8*` operators that compute.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_signatures::convolution::{ConvKeys, ConvTranspose, Window};
use doppio_signatures::detection::{Grid, RoiAlign};
use doppio_signatures::pooling::Pool;
use doppio_signatures::quantized::Operation;
use doppio_tensor::{Device, Tensor};
use smallvec::{SmallVec, smallvec};

use super::operand::{self, ENCODING_ARGS, Requested};
use super::tensor::Encoding;
use crate::config_from_args;

macro_rules! arithmetic {
    ($($(#[doc = $doc:literal])+ $($name:ident)|+ = $create:expr $(, $key:ident : $value:expr)*;)+) => {
        register_operator! {$(
            $(#[doc = $doc])+
            $($name)|+ = $create, pure: true, args: ENCODING_ARGS $(, $key: $value)*;
        )+}
    };
}

arithmetic! {
    /// Rounds floats to a quantized tensor.
    Int8Quantize = |cx| Ok(Arithmetic { takes_floats: true, ..Arithmetic::new(cx)? });
    /// `x, filter, bias? → y`: `Conv` of NHWC images; with `Relu`, negative results are zero.
    ///
    /// An `int32` bias counts steps of the product of the two scales. It may also be plain floats.
    Int8Conv | Int8ConvRelu = Arithmetic::new, inputs: 2..=3, args: Window::KEYS, args: ConvKeys::KEYS;
    /// `x, filter, bias? → y`: `ConvTranspose` of NHWC images, with a bias like that of `Int8Conv`.
    Int8ConvTranspose = Arithmetic::new, inputs: 2..=3, args: Window::KEYS, args: ConvKeys::KEYS,
        args: [ConvTranspose::ADJ_KEY];
    /// `x, w, bias? → y`: `FC`, with a bias like that of `Int8Conv`; with `Relu`, negative results
    /// are zero.
    Int8FC | Int8FCRelu = Arithmetic::new, inputs: 2..=3, args: Operation::FC_KEYS;
    /// Adds tensors of one shape; with `Relu`, negative results are zero.
    Int8Sum | Int8SumRelu = Arithmetic::new, inputs: 1..;
    /// `Int8Sum` of two tensors.
    Int8Add = |cx| Arithmetic::named(cx, "Int8Sum"), inputs: 2;
    /// `Int8SumRelu` of two tensors.
    Int8AddRelu = |cx| Arithmetic::named(cx, "Int8SumRelu"), inputs: 2;
    /// `Relu`. The output's encoding defaults to the input's.
    Int8Relu = |cx| Arithmetic::defaulting(cx, None);
    /// `LeakyRelu`.
    Int8LeakyRelu = Arithmetic::new, args: [Operation::ALPHA_KEY];
    /// `Sigmoid`. The output defaults to steps of 1/256 from 0.
    Int8Sigmoid = |cx| Arithmetic::defaulting(cx, Some(PROBABILITY));
    /// `Tanh`. The output defaults to steps of 1/127, with zero at 128.
    Int8Tanh = |cx| Arithmetic::defaulting(cx, Some(Encoding { scale: 1.0 / 127.0, zero_point: 128 }));
    /// `Softmax`. The output defaults to steps of 1/256 from 0.
    Int8Softmax = |cx| Arithmetic::defaulting(cx, Some(PROBABILITY)), args: [Operation::FC_KEYS[0]];
    /// `MaxPool` of NHWC images; with `Relu`, negative results are zero. The output's encoding
    /// defaults to the input's.
    Int8MaxPool | Int8MaxPoolRelu = |cx| Arithmetic::defaulting(cx, None), args: Window::KEYS,
        args: [Pool::GLOBAL_KEY];
    /// `AveragePool` of NHWC images; with `Relu`, negative results are zero. With the engine
    /// `DNNLOWP`, `count_include_pad` defaults to 0.
    Int8AveragePool | Int8AveragePoolRelu = Arithmetic::new, args: Window::KEYS,
        args: [Pool::GLOBAL_KEY, Operation::COUNT_KEY];
    /// `x, rois → y`: `RoIAlign` of NHWC images. The regions are plain floats.
    Int8RoIAlign = Arithmetic::new, inputs: 2, args: &Grid::KEYS[..3], args: RoiAlign::KEYS;
}

register_operator! {
    /// The floats that a quantized tensor stands for.
    Int8Dequantize = |cx| Ok(Arithmetic { gives_floats: true, ..Arithmetic::defaulting(cx, None)? }), pure: true;
}

const PROBABILITY: Encoding = Encoding { scale: 1.0 / 256.0, zero_point: 0 };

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
        let (count, output) = (io.input_count(), self.requested.or(self.default.unwrap_or(first)));
        let table = self.encodings.resized(&[count + 1, 2])?.as_chunks_mut().0;
        (table[0], table[count]) = (first.row(), output.row());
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
