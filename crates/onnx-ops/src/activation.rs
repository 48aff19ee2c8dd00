//! Activations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use doppio_kernels::elementwise as kernels;

use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::elementwise::{Pairwise, Pointwise, Vectorized};
use crate::support::formulas::{self, elu, leaky, sigmoid, softplus, softsign};
use crate::support::numbers::{float_attr, is_integer};

register_operator! {
    Relu = relu, widens_halves: true;
    Sigmoid = |node| plain(node, "Sigmoid", sigmoid), widens_halves: true;
    Tanh = |node| plain(node, "Tanh", f64::tanh), widens_halves: true;
    Softplus = |node| plain(node, "Softplus", softplus), widens_halves: true;
    Softsign = |node| plain(node, "Softsign", softsign), widens_halves: true;
    LeakyRelu = |node| with_alpha(node, "LeakyRelu", 0.01, leaky), widens_halves: true;
    Elu = |node| with_alpha(node, "Elu", 1.0, elu), widens_halves: true;
    ThresholdedRelu = |node| with_alpha(node, "ThresholdedRelu", 1.0, threshold), widens_halves: true;
    PRelu = |node| node.apply(PRELU), inputs: 2, since: 7, widens_halves: true;
    Selu = selu, widens_halves: true;
    Celu = celu, widens_halves: true;
    Shrink = shrink, widens_halves: true;
    HardSigmoid = hard_sigmoid, widens_halves: true;
    HardSwish = hard_swish, widens_halves: true;
    Mish = mish, widens_halves: true;
    Swish = |node| swish(node, 1.0), widens_halves: true;
    Gelu = |node| gelu(node, node.input(0)?, is_approximate(node)?), widens_halves: true;
    SwiGLU = |node| gated(node, |node| swish(node, 1.0)), inputs: 2, widens_halves: true;
    GeGLU = |node| gated(node, |node| gelu(node, node.input(0)?, is_approximate(node)?)),
        inputs: 2, widens_halves: true;

    Gelu = |node| biased_gelu(node, false), domain: "com.microsoft", widens_halves: true;
    BiasGelu = |node| biased_gelu(node, false), domain: "com.microsoft", inputs: 2, widens_halves: true;
    FastGelu = |node| biased_gelu(node, true), domain: "com.microsoft", inputs: 1..=2, widens_halves: true;
    QuickGelu = |node| swish(node, 1.702), domain: "com.microsoft", widens_halves: true;
}

const PRELU: Vectorized = Vectorized {
    formula: Pairwise {
        name: "PRelu",
        floats: leaky,
        integers: |x, slope| Some(if x < 0 { x.wrapping_mul(slope) } else { x }),
        output: None,
    },
    kernel: kernels::prelu,
    sizes: |_, _| Dim::UNKNOWN,
};

fn threshold(x: f64, alpha: f64) -> f64 {
    if x > alpha { x } else { 0.0 }
}

fn plain(node: &mut Node, function: &'static str, formula: fn(f64) -> f64) -> Result<Value> {
    Pointwise::new(function, formula).or_function(node, FuncConfig::new())
}

fn with_alpha(
    node: &mut Node,
    function: &'static str,
    default: f32,
    formula: fn(f64, f64) -> f64,
) -> Result<Value> {
    let alpha = float_attr(node, "alpha", default)?;
    Pointwise::new(function, move |x| formula(x, alpha))
        .or_function(node, FuncConfig::new().with("alpha", alpha)?)
}

fn relu(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    if !is_integer(node.dtype(x)?) {
        return plain(node, "Relu", |x| if x < 0.0 { 0.0 } else { x });
    }
    let zero = node.number(0.0, x)?;
    node.op("Max", &[x, zero])
}

fn selu(node: &mut Node) -> Result<Value> {
    let alpha = float_attr(node, "alpha", 1.673_263_2)?;
    let gamma = float_attr(node, "gamma", 1.050_701)?;
    let formula = Pointwise::new("Selu", move |x| gamma * elu(x, alpha));
    // The function takes no other factors.
    if gamma > 1.0 {
        formula.or_function(node, FuncConfig::new().with("alpha", alpha)?.with("scale", gamma)?)
    } else {
        node.apply(formula)
    }
}

fn celu(node: &mut Node) -> Result<Value> {
    let alpha = float_attr(node, "alpha", 1.0)?;
    node.apply(Pointwise::new(
        "Celu",
        move |x| if x < 0.0 { alpha * (x / alpha).exp_m1() } else { x },
    ))
}

fn shrink(node: &mut Node) -> Result<Value> {
    let bias = float_attr(node, "bias", 0.0)?;
    let limit = float_attr(node, "lambd", 0.5)?;
    node.apply(Pointwise::new("Shrink", move |x| match x {
        _ if x < -limit => x + bias,
        _ if x > limit => x - bias,
        _ => 0.0,
    }))
}

fn hard_sigmoid(node: &mut Node) -> Result<Value> {
    let alpha = float_attr(node, "alpha", 0.2)?;
    let beta = float_attr(node, "beta", 0.5)?;
    ramp(node, alpha, beta)
}

/// `alpha x + beta`, limited to `[0, 1]`.
fn ramp(node: &mut Node, alpha: f64, beta: f64) -> Result<Value> {
    Pointwise::new("HardSigmoid", move |x| formulas::hard_sigmoid(x, alpha, beta))
        .or_function(node, FuncConfig::new().with("alpha", alpha)?.with("beta", beta)?)
}

fn hard_swish(node: &mut Node) -> Result<Value> {
    let gate = ramp(node, 1.0 / 6.0, 0.5)?;
    node.op("Mul", &[node.input(0)?, gate])
}

/// `x tanh(softplus(x))`.
fn mish(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let softplus = node.op("Softplus", &[x])?;
    let gate = node.op("Tanh", &[softplus])?;
    node.op("Mul", &[x, gate])
}

/// `x sigmoid(alpha x)`. For an `alpha` of 1, a pass makes that one function.
fn swish(node: &mut Node, default_alpha: f32) -> Result<Value> {
    let x = node.input(0)?;
    let scaled = match float_attr(node, "alpha", default_alpha)? {
        1.0 => x,
        alpha => {
            let alpha = node.number(alpha, x)?;
            node.op("Mul", &[x, alpha])?
        }
    };
    let gate = node.op("Sigmoid", &[scaled])?;
    node.op("Mul", &[x, gate])
}

fn is_approximate(node: &Node) -> Result<bool> {
    choice(node, "approximate", &[("none", false), ("tanh", true)])
}

fn gelu(node: &mut Node, x: Value, approximate: bool) -> Result<Value> {
    if node.dtype(x)? == DType::F32 {
        return node.call("Gelu", FuncConfig::new().with("fast_gelu", approximate)?, &[x]);
    }
    let formula = move |x: f64| match approximate {
        true => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()),
        false => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
    };
    Ok(node.run(Pointwise::new("Gelu", formula), &[x]))
}

/// The GELU of the sum of the inputs.
fn biased_gelu(node: &mut Node, approximate: bool) -> Result<Value> {
    let sum = node.op("Sum", &node.inputs()?)?;
    gelu(node, sum, approximate)
}

/// An activation of the first input, times the second.
fn gated(node: &mut Node, activation: fn(&mut Node) -> Result<Value>) -> Result<Value> {
    let gate = activation(node)?;
    node.op("Mul", &[gate, node.input(1)?])
}
