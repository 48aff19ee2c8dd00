//! Zeroing elements at random.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::gradient::Backward;
use doppio_net::gradient::Role::{Output, OutputGrad};
use doppio_net::{OpContext, Operator, register_operator};
use doppio_signatures::elementwise::keys;
use rand::RngExt;

use super::function_or_copy;
use crate::FunctionOp;
use crate::fill::generator;

const IS_TEST: [(&str, &str); 1] =
    [("is_test", "Passes the input on unchanged, with no mask. `Dropout` requires it.")];

register_operator! {
    /// `x → y, [mask]`: zeroes elements at random, and divides the others by `1 - ratio`.
    Dropout = |cx| dropout(cx, cx.required_arg("is_test")?),
        outputs: 1..=2, in_place: [(0, 0)], args: keys::DROPOUT, args: IS_TEST, gradient: gradient;
    /// `dy, [mask] → dx` of `Dropout`.
    DropoutGrad = |cx| dropout(cx, cx.arg_or("is_test", false)?),
        inputs: 1..=2, pure: true, in_place: [(0, 0)], args: keys::DROPOUT, args: IS_TEST;
}

fn dropout(cx: &OpContext, is_test: bool) -> Result<impl Operator + use<>> {
    if is_test {
        return Ok(function_or_copy(None));
    }
    let has_mask = cx.inputs().len() + cx.outputs().len() == 3;
    ensure!(has_mask, "expected a blob for the mask, as `is_test` is false");
    let keys = FuncConfig::new()
        .with("ratio", cx.arg_or("ratio", 0.5f32)?)?
        .with("seed", generator(cx).random::<i64>())?;
    Ok(function_or_copy(Some(FunctionOp::with_config(cx, cx.def().r#type(), &keys)?)))
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let is_test = backward.forward().get_arg("is_test")?.unwrap_or(false);
    backward.call_by_roles(
        "DropoutGrad",
        if is_test { &[OutputGrad(0)] } else { &[OutputGrad(0), Output(1)] },
        &[0],
    )
}
