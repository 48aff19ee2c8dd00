//! Holds a predictor's results, and the facts that it goes by, against a run in a workspace.

use anyhow::{Context, Result, ensure};
use doppio::net::find_operator;
use doppio::predictor::__private::symbolic::{Dim, Dims, Fact, Symbol, TensorId};
use doppio::predictor::__private::{Effort, Shapes};
use doppio::prelude::*;

use super::call::Call;

/// Whether rounding is all that another order of the arithmetic can change.
pub(super) fn is_tame(tensor: &Tensor) -> bool {
    let values = tensor.data::<f32>().unwrap_or_default();
    tensor.len() < 2000 && values.iter().all(|value| value.abs() < 100.0)
}

pub(super) fn compare(found: &Tensor, expected: &Tensor) -> Result<()> {
    let is_alike = found.dtype() == expected.dtype() && found.shape() == expected.shape();
    ensure!(is_alike, "expected {expected}, found {found}");
    let Ok(values) = expected.data::<f32>() else {
        let is_equal =
            found == expected || found.bytes().is_some() && found.bytes() == expected.bytes();
        ensure!(is_equal, "expected {expected:?}, found {found:?}");
        return Ok(());
    };
    let scale = values.iter().fold(1.0, |max, value| value.abs().max(max));
    for (found, expected) in found.data::<f32>()?.iter().zip(values) {
        ensure!((found - expected).abs() <= 1e-3 * scale, "expected {expected}, found {found}");
    }
    Ok(())
}

/// Checks what the shape rules say about each blob that `nets` left in `workspace`. They are told
/// of the first input its shape, its rank or nothing, and of the others as much or everything.
pub(super) fn check_facts(
    nets: &[&NetDef],
    inputs: &[(&str, Tensor)],
    workspace: &Workspace,
) -> Result<()> {
    let exact: fn(&Tensor) -> Fact = Fact::of;
    let ranked: fn(&Tensor) -> Fact = |x| Fact::new(x.dtype(), vec![Dim::UNKNOWN; x.rank()]);
    let unknown: fn(&Tensor) -> Fact = |_| Fact::default();
    for [first, others] in
        [[exact; 2], [ranked, exact], [ranked; 2], [unknown, exact], [unknown; 2]]
    {
        let mut shapes = Shapes::default();
        let declare = |(position, (name, tensor)): (usize, &(&str, Tensor))| {
            TensorId::from(
                shapes.declare(name, if position == 0 { first(tensor) } else { others(tensor) }),
            )
        };
        let ids = Vec::from_iter(inputs.iter().enumerate().map(declare));
        nets.iter().for_each(|&net| shapes.append(net.clone()));
        let input = |id| Some(&inputs[ids.iter().position(|&known| known == id)?].1);
        for (name, blob) in shapes.infer(Effort::RulesOnly) {
            let Ok(tensor) = workspace.fetch(&name) else { continue };
            ensure!(holds(&blob.fact, &tensor, &input), "`{name}` is {tensor}, not {}", blob.text);
        }
    }
    Ok(())
}

fn holds<'a>(
    fact: &Fact,
    tensor: &Tensor,
    input: &impl Fn(TensorId) -> Option<&'a Tensor>,
) -> bool {
    let size_of = |Symbol { tensor, axis }| Some(*input(tensor)?.shape().get(axis)? as i64);
    let agree = |dims: &[Dim], sizes: &[i64]| {
        let agrees =
            |(dim, &size): (&Dim, &i64)| dim.evaluate(&size_of).is_none_or(|said| said == size);
        dims.len() == sizes.len() && dims.iter().zip(sizes).all(agrees)
    };
    let has_shape = match &fact.dims {
        Dims::Unknown => true,
        Dims::Of(id) => input(*id).is_none_or(|input| input.shape() == tensor.shape()),
        Dims::Ranked(dims) => {
            agree(dims, &Vec::from_iter(tensor.shape().iter().map(|&size| size as i64)))
        }
    };
    let has_elements = fact.elements.as_ref().is_none_or(|elements| {
        Fact::of(tensor).numbers().is_some_and(|numbers| agree(elements, &numbers))
    });
    has_shape && has_elements && fact.dtype.is_none_or(|dtype| dtype == tensor.dtype())
}

/// Checks a call on tensors that has just succeeded in `workspace`. A pure one is also served from
/// a branch, with all inputs but the first as the model's weights.
pub(super) fn check_call(call: &Call, workspace: &Workspace) -> Result<()> {
    let mut inputs: Vec<(&str, Tensor)> = Vec::new();
    for (name, value) in call.op.input.iter().zip(&call.inputs) {
        if value.maker.is_some() || inputs.iter().any(|(known, _)| known == name) {
            return Ok(());
        }
        let Ok(tensor) = value.tensor() else { return Ok(()) };
        inputs.push((name, tensor));
    }
    let net = NetDef::default().with_op(call.op.clone());
    check_facts(&[&net], &inputs, workspace).context("facts")?;

    let fetch = |name: &String| workspace.fetch(name);
    let Ok(expected) = call.op.output.iter().map(fetch).collect::<Result<Vec<_>>>() else {
        return Ok(());
    };
    let tensors = inputs.iter().map(|(_, tensor)| tensor).chain(&expected);
    if !find_operator(call.op.r#type())?.is_pure() || !tensors.into_iter().all(is_tame) {
        return Ok(());
    }
    let parent = Workspace::new();
    inputs.iter().skip(1).for_each(|(name, tensor)| parent.feed(name, tensor.clone()));
    let branch = OperatorDef::new("If", ["flag"], OperatorDef::NO_BLOBS).with_arg("then_net", net);
    let predict = NetDef::default().with_op(branch).with_outputs(&call.op.output);
    let predictor = PredictorOptions::new().parent(&parent).load(NetDef::default(), predict)?;
    let flag = Tensor::scalar(true);
    let first = inputs.first().map(|(name, tensor)| (*name, tensor));
    let found = predictor.run_named(&Vec::from_iter(first.into_iter().chain([("flag", &flag)])))?;
    found.iter().zip(&expected).try_for_each(|(found, expected)| compare(found, expected))
}
