//! Changing the type of elements.

use anyhow::{Context, Result};
use doppio_function_registry::FuncConfig;
use doppio_net::Io;
use doppio_net::gradient::Backward;
use doppio_net::gradient::Role::OutputGrad;
use doppio_proto::{Argument, OperatorDef};
use doppio_tensor::{ByteString, DType, with_dtype};

use crate::fill::dtype_arg;
use crate::{FunctionCall, register_function_operator};

register_function_operator! {
    Cast, call: cast, otherwise: |_| Ok(to_strings), gradient: cast_back,
        args: [
            ("to", "The type of the result, by Caffe2's name or number. Default: `FLOAT`."),
            ("from_type", "The type of `x`, which only the gradient needs."),
        ];
    FloatToHalf, gradient: |backward| backward.call_by_roles("HalfToFloat", &[OutputGrad(0)], &[0]);
    HalfToFloat, gradient: |backward| backward.call_by_roles("FloatToHalf", &[OutputGrad(0)], &[0]);
}

fn cast(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    match dtype_arg(def, "to")?.unwrap_or(DType::F32) {
        DType::String => Ok(None),
        to => Ok(Some(("Cast", FuncConfig::new().with("to", to.name())?))),
    }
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
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
    backward.call_without_args("Cast", &[dy], &[dx]).arg =
        [to].into_iter().chain(renamed("to", "from_type")).collect();
    Ok(())
}
