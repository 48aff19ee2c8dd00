//! Linear models, which are one matrix product.

use super::DOMAIN;
use super::scores::{SingleScore, Transform, classify};
use crate::prelude::*;
use crate::support::lists::{strings_or_integers, vector};

register_operator! {
    LinearRegressor = regressor, domain: DOMAIN;
    LinearClassifier = classifier, domain: DOMAIN;
}

fn regressor(node: &mut Node) -> Result<Value> {
    let scores = scores(node, node.attr_or("targets", 1)?)?;
    Ok(Transform::of(node)?.after(node, scores))
}

fn classifier(node: &mut Node) -> Result<[Value; 2]> {
    let labels = strings_or_integers(node, "classlabels_strings", "classlabels_ints")?;
    let intercepts: Vec<f32> = node.attr_or("intercepts", Vec::new())?;
    let scores = scores(node, if intercepts.is_empty() { labels.len() } else { intercepts.len() })?;
    classify(node, scores, labels, SingleScore::Margin)
}

fn scores(node: &mut Node, targets: usize) -> Result<Value> {
    let coefficients: Vec<f32> = node.attr("coefficients")?;
    let count = coefficients.len();
    ensure!(
        count > 0 && count.is_multiple_of(targets),
        "{count} coefficients do not divide among {targets} targets"
    );
    let mut intercepts: Vec<f32> = node.attr_or("intercepts", Vec::new())?;
    if intercepts.is_empty() {
        intercepts.resize(targets, 0.0);
    }
    ensure!(intercepts.len() == targets, "{} intercepts for {targets} targets", intercepts.len());

    let x = node.cast(node.input(0)?, DType::F32)?;
    let rows = node.op_with("Flatten", &[x], &[("axis", (-1i64).into())])?;
    let weight = node.constant(Tensor::from_slice(&[targets, count / targets], &coefficients)?);
    let bias = node.constant(vector(&intercepts)?);
    node.call("FC", FuncConfig::new(), &[rows, weight, bias])
}
