//! Pooling regions of interest into grids of one size.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::calls;
use doppio_proto::OperatorDef;

use crate::{FunctionCall, config_from_args, register_function_operator};

register_function_operator! {
    RoIAlign | RoIAlignRotated, gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    RoIPool, call: pool, gradient: calls([Input(0), Input(1), Output(1), OutputGrad(0)], [0]),
        args: [("is_test", "Whether there is no `argmax`. Default: 0.")];
    RoIPoolF = RoIPool, outputs: 2,
        gradient: calls([Input(0), Input(1), Output(1), OutputGrad(0)], [0]);
    RoIAlignGradient | RoIAlignRotatedGradient | RoIPoolGradient;
    RoIPoolFGradient = RoIPoolGradient;
}

fn pool(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    ensure!(
        def.get_arg("is_test")?.unwrap_or(false) == (def.output.len() == 1),
        "expected one output with `is_test` and two without it"
    );
    Ok(Some(("RoIPool", config_from_args(def)?)))
}
