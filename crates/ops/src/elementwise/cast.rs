//! Changing the type of elements.

use anyhow::{Context, Result};
use doppio_function_registry::FuncConfig;
use doppio_net::gradient::Backward;
use doppio_net::gradient::Role::OutputGrad;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::Argument;
use doppio_signatures::elementwise::keys;
use doppio_tensor::{ByteString, DType, with_dtype};

use super::function_operators;
use crate::FunctionOp;
use crate::fill::dtype_arg;

register_operator! {
    /// `x → y`: converts numbers to another type. Floats become integers by rounding towards 0.
    Cast = cast, pure: true, gradient: cast_back,
        args: [
            ("to", "The type of the result, by Caffe2's name or number. Default: `FLOAT`."),
            ("from_type", "The type of `x`, which only the gradient needs."),
        ];
}

function_operators! { []
    /// `x → y`: rounds `float32` to `float16`.
    FloatToHalf, args: keys::HALF,
        gradient: |backward| backward.call_by_roles("HalfToFloat", &[OutputGrad(0)], &[0]);
    /// `x → y`: widens `float16` to `float32`.
    HalfToFloat, gradient: |backward| backward.call_by_roles("FloatToHalf", &[OutputGrad(0)], &[0]);
}

fn cast(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut function = match dtype_arg(cx.def(), "to")?.unwrap_or(DType::F32) {
        DType::String => None,
        to => Some(FunctionOp::with_config(cx, "Cast", &FuncConfig::new().with("to", to.name())?)?),
    };
    Ok(move |io: &mut Io| match &mut function {
        Some(function) => function.run(io),
        None => to_strings(io),
    })
}

/// Writes numbers as C does: floats with six decimals, and flags as 0 or 1.
fn to_strings(io: &mut Io) -> Result<()> {
    let x = io.input(0)?;
    let strings = io.output(0).resized::<ByteString>(x.shape())?.iter_mut();
    if x.dtype().is_float() {
        return with_dtype!(x.dtype(), T in [f32, f64] => {
            let text = |x| format!("{x:.6}").to_lowercase();
            strings.zip(x.data::<T>()?).for_each(|(y, x)| *y = text(x).into());
            Ok(())
        });
    }
    with_dtype!(x.dtype(), T in [i8, i16, i32, i64, u8, u16, bool] => {
        strings.zip(x.data::<T>()?).for_each(|(y, &x)| *y = i128::from(x).to_string().into());
        Ok(())
    })
}

fn cast_back(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let renamed = |old, new: &str| Some(Argument::new(new, forward.find_arg(old)?.clone()));
    let to = renamed("from_type", "to").context("argument `from_type` is missing")?;
    let (dy, dx) = (backward.output_grad(0)?, backward.input_grad(0));
    backward.call_without_args("Cast", &[dy], &[dx]).arg =
        [to].into_iter().chain(renamed("to", "from_type")).collect();
    Ok(())
}
