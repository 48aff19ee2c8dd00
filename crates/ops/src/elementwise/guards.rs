//! Operators that watch over values and gradients.

use anyhow::{Result, anyhow};
use doppio_net::gradient::{Backward, none};
use doppio_net::{Io, register_operator};
use doppio_tensor::with_dtype;

use super::pass_on;
use super::unary::linear;
use crate::host::readable;
use crate::meaning::{Meaning, register_meaning};
use crate::register_function_operator;

register_operator! {
    /// `x, ... → x`: fails if `x` holds NaN or an infinity. Other inputs are ignored.
    NanCheck = |_| Ok(|io: &mut Io| enforce_finite(io).and_then(|()| pass_on(io))),
        inputs: 1.., in_place: [(0, 0)], gradient: linear;
    /// `x →`: fails if `x` holds NaN or an infinity.
    EnforceFinite = |_| Ok(enforce_finite), outputs: 0, gradient: none;
    /// `x → x`: lets no gradient through.
    StopGradient = |_| Ok(pass_on), pure: true, in_place: [(0, 0)], gradient: none;
    /// `x →`: does nothing, but gives `x` a gradient of zeros.
    ZeroGradient = |_| Ok(|_: &mut Io| Ok(())), outputs: 0, gradient: zeros;
}

register_meaning! {
    StopGradient = |_| Ok(Meaning::Identity);
    NanCheck = |_| Ok(Meaning::shaped(|inputs| Some(inputs[0].clone())));
}

register_function_operator! {
    ClipTensorByScaling;
}

fn enforce_finite(io: &mut Io) -> Result<()> {
    let x = io.peek(0)?;
    let host = readable(&x)?;
    let checked: Result<()> = with_dtype!(x.dtype(), T in [f32, f64] => {
        let values = host.data::<T>()?;
        match values.iter().position(|value| !value.is_finite()) {
            Some(i) => Err(anyhow!("expected finite numbers, found {} at index {i}", values[i])),
            None => Ok(()),
        }
    });
    checked.map_err(|cause| x.error(cause))
}

fn zeros(backward: &mut Backward) -> Result<()> {
    let dx = backward.input_grad(0);
    backward.call_without_args("ConstantFill", &[backward.input(0)], &[dx]).set_arg("value", 0.0);
    Ok(())
}
