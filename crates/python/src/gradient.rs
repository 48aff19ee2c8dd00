//! Backward passes. Lists of operators cross as serialized nets.

use std::collections::BTreeMap;

use doppio::net::__private::differentiate;
use doppio::net::gradient::{BackwardPass, Gradient};
use doppio::prelude::*;
use pyo3::prelude::*;

use crate::error::Result;

/// A [`Gradient`]: a blob's name, or those of the indices and the values.
#[derive(FromPyObject, IntoPyObject)]
pub(crate) enum Names {
    Dense(String),
    Sparse(String, String),
}

impl From<Names> for Gradient {
    fn from(names: Names) -> Self {
        match names {
            Names::Dense(name) => Self::Dense(name),
            Names::Sparse(indices, values) => Self::Sparse { indices, values },
        }
    }
}

impl From<Gradient> for Names {
    fn from(gradient: Gradient) -> Self {
        match gradient {
            Gradient::Dense(name) => Self::Dense(name),
            Gradient::Sparse { indices, values } => Self::Sparse(indices, values),
        }
    }
}

fn convert<A, B: From<A>>(gradients: Vec<Option<A>>) -> Vec<Option<B>> {
    gradients.into_iter().map(|gradient| gradient.map(B::from)).collect()
}

fn pack(op: Vec<OperatorDef>) -> Vec<u8> {
    NetDef::default().with_ops(op).to_binary()
}

/// The backward operators of one operator and its inputs' gradients, from the registry.
#[pyfunction]
pub(crate) fn operator_gradient(
    operator: &[u8],
    output_gradients: Vec<Option<Names>>,
) -> Result<(Vec<u8>, Vec<Option<Names>>)> {
    let operator = OperatorDef::from_binary(operator)?;
    let (ops, input_gradients) = differentiate(&operator, &convert(output_gradients))?;
    Ok((pack(ops), convert(input_gradients)))
}

/// The backward operators, each blob's gradient, and why the other blobs' gradients are lost.
type Pass = (Vec<u8>, BTreeMap<String, Names>, BTreeMap<String, String>);

/// Differentiates a net. `maker` is like `operator_gradient`.
#[pyfunction]
pub(crate) fn backward_pass(
    net: &[u8],
    targets: Vec<(String, Option<Names>)>,
    maker: &Bound<PyAny>,
) -> Result<Pass> {
    let (blobs, gradients): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
    let targets: Vec<_> = blobs.iter().map(String::as_str).zip(convert(gradients)).collect();
    let pass =
        BackwardPass::with_maker(&NetDef::from_binary(net)?.op, &targets, |op, gradients| {
            let made = maker.call1((op.to_binary(), convert::<_, Names>(gradients.to_vec())))?;
            let (ops, input_gradients): (Vec<u8>, Vec<Option<Names>>) = made.extract()?;
            Ok((NetDef::from_binary(&ops)?.op, convert(input_gradients)))
        })?;
    let gradients = pass.gradients().map(|(blob, gradient)| (blob.into(), gradient.clone().into()));
    let lost = pass.lost().map(|(blob, message)| (blob.into(), message.into()));
    Ok((pack(pass.ops().to_vec()), gradients.collect(), lost.collect()))
}
