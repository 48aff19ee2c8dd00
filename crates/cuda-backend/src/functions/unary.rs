//! Functions of one tensor, and their gradients.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::elementwise::{HardSwish, Unary, UnaryGradient};
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::DType;

use crate::call::Call;
use crate::generated::enums::{Number, Unary as Op};
use crate::generated::kernels;

register_function!(Unary, Cuda, unary, in_place: true, only: [
    "Abs", "Ceil", "Clip", "Cube", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "LeakyRelu",
    "Log", "Log1p", "Negative", "PowScalar", "Reciprocal", "Relu", "ReluN", "Rsqrt", "Scale", "Selu",
    "Sigmoid", "Sign", "Softplus", "Softsign", "Sqr", "Sqrt", "Swish", "Tanh",
]);
register_function!(UnaryGradient, Cuda, unary_gradient, in_place: true, only: [
    "AbsGradient", "ClipGradient", "EluGradient", "ErfGradient", "GeluGradient",
    "HardSigmoidGradient", "LeakyReluGradient", "Log1pGradient", "ReciprocalGradient",
    "ReluGradient", "ReluNGradient", "RsqrtGradient", "SeluGradient", "SigmoidGradient",
    "SoftplusGradient", "SoftsignGradient", "SwishGradient", "TanhGradient",
]);
register_function!(HardSwish, Cuda, hard_swish, in_place: true);

/// The kernel's operation and its two constants.
fn operation(unary: Unary) -> Result<(Op, [f32; 2])> {
    let plain = |op| (op, [0.0; 2]);
    Ok(match unary {
        Unary::Abs => plain(Op::Abs),
        Unary::Ceil => plain(Op::Ceil),
        Unary::Clip { min, max } => (Op::Clip, [min, max]),
        Unary::Cube => plain(Op::Cube),
        Unary::Elu { alpha } => (Op::Selu, [alpha, 1.0]),
        Unary::Erf => plain(Op::Erf),
        Unary::Exp => plain(Op::Exp),
        Unary::Floor => plain(Op::Floor),
        Unary::Gelu { fast } => plain(if fast { Op::FastGelu } else { Op::Gelu }),
        Unary::HardSigmoid { alpha, beta } => (Op::HardSigmoid, [alpha, beta]),
        Unary::LeakyRelu { alpha } => (Op::LeakyRelu, [alpha, 0.0]),
        Unary::Log => plain(Op::Log),
        Unary::Log1p => plain(Op::Log1p),
        Unary::Negative => (Op::Scale, [-1.0, 0.0]),
        Unary::Pow { exponent } => (Op::Pow, [exponent, 0.0]),
        Unary::Reciprocal => plain(Op::Reciprocal),
        Unary::Relu => (Op::Clip, [0.0, f32::INFINITY]),
        Unary::Rsqrt => plain(Op::Rsqrt),
        Unary::Scale { scale } => (Op::Scale, [scale, 0.0]),
        Unary::Selu { alpha, scale } => (Op::Selu, [alpha, scale]),
        Unary::Sigmoid => plain(Op::Sigmoid),
        Unary::Sign => plain(Op::Sign),
        Unary::Softplus => plain(Op::Softplus),
        Unary::Softsign => plain(Op::Softsign),
        Unary::Sqr => plain(Op::Sqr),
        Unary::Sqrt => plain(Op::Sqrt),
        Unary::Swish => plain(Op::Swish),
        Unary::Tanh => plain(Op::Tanh),
        other => return Err(NeedsHost::because(format_args!("CUDA has no {other:?}"))),
    })
}

fn unary(&unary: &Unary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let (op, [a, b]) = operation(unary)?;
    let ([x], [y]) = gpu.arrays();
    let len = inputs[0].len();
    match inputs[0].dtype() {
        DType::F32 => kernels::unary(&gpu, len, op, a, b, x, y),
        dtype => kernels::unary_of_any_type(&gpu, len, Number::of(dtype)?, op, a.into(), x, y),
    }
}

fn hard_swish(how: &HardSwish, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x], [y]) = gpu.arrays();
    kernels::unary(&gpu, y.len(), Op::HardSwish, how.scale, how.shift, x, y)
}

fn unary_gradient(
    how: &UnaryGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let (op, [a, b]) = operation(how.of)?;
    let forward = gpu.inputs[how.forward];
    let dy = gpu.inputs[how.dy];
    let dx = gpu.outputs[0];
    kernels::unary_gradient(&gpu, dx.len(), op, a, b, forward, dy, dx)
}
