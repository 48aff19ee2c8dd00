//! Quantized tensors that are spelled out in an argument.

use anyhow::Result;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::FromArgument;
use doppio_tensor::{Element, Tensor};

use super::operand::{self, ENCODING_ARGS, Requested};
use super::tensor::{Encoding, QuantizedTensor};

const SHAPE_ARG: (&str, &str) = ("shape", "The dimensions.");

register_operator! {
    /// A quantized `uint8` tensor, such as a filter.
    Int8GivenTensorFill = fill::<u8>, inputs: 0, pure: true, args: ENCODING_ARGS,
        args: [("values", "A string of the elements, in row-major order."), SHAPE_ARG];
    /// A quantized `int32` tensor, such as a bias.
    Int8GivenIntTensorFill = fill::<i32>, inputs: 0, pure: true, args: ENCODING_ARGS,
        args: [("values", "The elements, in row-major order."), SHAPE_ARG];
}

fn fill<T: Element>(cx: &OpContext) -> Result<impl Operator + use<T>>
where
    Vec<T>: FromArgument,
{
    let shape = cx.arg_or::<Vec<usize>>("shape", Vec::new())?;
    let data = Tensor::from_slice(&shape, &cx.arg_or::<Vec<T>>("values", Vec::new())?)?;
    let Encoding { scale, zero_point } = Requested::new(cx)?.or(Encoding::default());
    let given = QuantizedTensor::new(data, scale, zero_point)?;
    Ok(move |io: &mut Io| operand::write(io, given.encoding, |y| y.copy_from(&given.data)))
}
