//! Activations.

use crate::prelude::*;
use crate::support::elementwise::Pointwise;

register_operator! {
    Relu = |node| plain(node, "Relu", |x| if x < 0.0 { 0.0 } else { x }), widens_halves: true;
    Sigmoid = |node| plain(node, "Sigmoid", |x| 1.0 / (1.0 + (-x).exp())), widens_halves: true;
    Tanh = |node| plain(node, "Tanh", f64::tanh), widens_halves: true;
    Softplus = |node| plain(node, "Softplus", |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        widens_halves: true;
    LeakyRelu = leaky_relu, widens_halves: true;
    Mish = mish, widens_halves: true;
}

fn plain(node: &mut Node, function: &'static str, formula: fn(f64) -> f64) -> Result<Value> {
    Pointwise::new(function, formula).or_function(node, FuncConfig::new())
}

fn leaky_relu(node: &mut Node) -> Result<Value> {
    let alpha = f64::from(node.attr_or("alpha", 0.01f32)?);
    Pointwise::new("LeakyRelu", move |x| if x < 0.0 { alpha * x } else { x })
        .or_function(node, FuncConfig::new().with("alpha", alpha)?)
}

/// `x tanh(softplus(x))`.
fn mish(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let softplus = node.op("Softplus", &[x])?;
    let gate = node.op("Tanh", &[softplus])?;
    node.op("Mul", &[x, gate])
}
