//! The activations that a recurrent layer may name for its gates.

use crate::prelude::*;
use crate::support::formulas::{elu, hard_sigmoid, leaky, sigmoid, softplus, softsign};

/// The parameters are `alpha`, and then `beta`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activation {
    Relu,
    Tanh,
    Sigmoid,
    Affine(f64, f64),
    LeakyRelu(f64),
    ThresholdedRelu(f64),
    ScaledTanh(f64, f64),
    HardSigmoid(f64, f64),
    Elu(f64),
    Softsign,
    Softplus,
}

impl Activation {
    /// As many as there are `defaults`. Each takes the next parameters only if it has any.
    pub(super) fn list(node: &Node, defaults: &[Self]) -> Result<Vec<Self>> {
        let names: Vec<String> = node.attr_or("activations", Vec::new())?;
        if names.is_empty() {
            return Ok(defaults.to_vec());
        }
        let count = defaults.len();
        ensure!(names.len() >= count, "attribute `activations`: expected {count}, found {names:?}");
        let mut alphas = node.attr_or("activation_alpha", Vec::<f32>::new())?.into_iter();
        let mut betas = node.attr_or("activation_beta", Vec::<f32>::new())?.into_iter();
        let mut alpha = |default| alphas.next().map_or(default, f64::from);
        let mut beta = |default| betas.next().map_or(default, f64::from);
        let named = |name: &String| {
            Ok(match name.to_lowercase().as_str() {
                "relu" => Self::Relu,
                "tanh" => Self::Tanh,
                "sigmoid" => Self::Sigmoid,
                "affine" => Self::Affine(alpha(1.0), beta(0.0)),
                "leakyrelu" => Self::LeakyRelu(alpha(0.01)),
                "thresholdedrelu" => Self::ThresholdedRelu(alpha(1.0)),
                "scaledtanh" => Self::ScaledTanh(alpha(1.0), beta(1.0)),
                "hardsigmoid" => Self::HardSigmoid(alpha(0.2), beta(0.5)),
                "elu" => Self::Elu(alpha(1.0)),
                "softsign" => Self::Softsign,
                "softplus" => Self::Softplus,
                _ => bail!("attribute `activations`: there is no {name:?}"),
            })
        };
        names[..count].iter().map(named).collect()
    }

    pub(super) fn of(self, x: f64) -> f64 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::ThresholdedRelu(alpha) if x <= alpha => 0.0,
            Self::Relu | Self::ThresholdedRelu(_) => x,
            Self::LeakyRelu(alpha) => leaky(x, alpha),
            Self::Elu(alpha) => elu(x, alpha),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => sigmoid(x),
            Self::Affine(alpha, beta) => alpha * x + beta,
            Self::ScaledTanh(alpha, beta) => alpha * (beta * x).tanh(),
            Self::HardSigmoid(alpha, beta) => hard_sigmoid(x, alpha, beta),
            Self::Softsign => softsign(x),
            Self::Softplus => softplus(x),
        }
    }
}
