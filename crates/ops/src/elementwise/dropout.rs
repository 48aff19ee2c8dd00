//! Zeroing elements at random.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::gradient::Backward;
use doppio_net::gradient::Role::{Output, OutputGrad};
use doppio_net::{Io, OpContext, Operator};
use doppio_proto::OperatorDef;
use rand::RngExt;

use super::pass_on;
use crate::fill::generator;
use crate::meaning::{Meaning, register_meaning};
use crate::{FunctionCall, FunctionOp, register_function_operator};

const IS_TEST: [(&str, &str); 1] =
    [("is_test", "Passes the input on unchanged, with no mask. `Dropout` requires it.")];

register_function_operator! {
    /// `x → y, [mask]`: zeroes elements at random, and divides the others by `1 - ratio`.
    Dropout, outputs: 1..=2, args: IS_TEST, supplies: ["seed"], create: dropout, gradient: gradient;
    /// `dy, [mask] → dx` of `Dropout`.
    DropoutGrad, inputs: 1..=2, args: IS_TEST, call: dropout_grad, otherwise: |_| Ok(pass_on);
}

register_meaning! {
    Dropout = |def| Ok(match def.get_arg("is_test")? {
        Some(true) => Meaning::Identity,
        _ => Meaning::shaped(|inputs| Some(inputs[0].like())),
    });
}

/// The seed comes from the operator's device option, which may be its net's.
fn dropout(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut function = None;
    if !cx.required_arg::<bool>("is_test")? {
        let keys = training_keys(cx.def())?.with("seed", generator(cx).random::<i64>())?;
        function = Some(FunctionOp::with_config(cx, "Dropout", &keys)?);
    }
    Ok(move |io: &mut Io| match &mut function {
        Some(function) => function.run(io),
        None => pass_on(io),
    })
}

fn dropout_grad(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    if def.get_arg("is_test")?.unwrap_or(false) {
        return Ok(None);
    }
    Ok(Some(("DropoutGrad", training_keys(def)?)))
}

fn training_keys(def: &OperatorDef) -> Result<FuncConfig> {
    let has_mask = def.input.len() + def.output.len() == 3;
    ensure!(has_mask, "expected a blob for the mask, as `is_test` is false");
    FuncConfig::new().with("ratio", def.get_arg("ratio")?.unwrap_or(0.5f32))
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let is_test = backward.forward().get_arg("is_test")?.unwrap_or(false);
    backward.call_by_roles(
        "DropoutGrad",
        if is_test { &[OutputGrad(0)] } else { &[OutputGrad(0), Output(1)] },
        &[0],
    )
}
