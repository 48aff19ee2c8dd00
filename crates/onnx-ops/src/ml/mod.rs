//! The domain `ai.onnx.ml`: classical models, as scikit-learn, XGBoost and LightGBM export them.
//!
//! An input has a row for each sample and a column for each feature. A vector is one sample.

mod encoders;
mod features;
mod linear;
mod maps;
mod scores;
mod svm;
mod trees;

use crate::prelude::*;
use crate::support::numbers::floats;

const DOMAIN: &str = "ai.onnx.ml";

/// The counts of samples and of features.
fn table_shape(x: &Tensor) -> Result<[usize; 2]> {
    match *x.shape() {
        [features] => Ok([1, features]),
        [samples, features] => Ok([samples, features]),
        _ => bail!("expected a row of features for each sample, found {x}"),
    }
}

/// A result with a row for each sample of `x`.
fn table_fact(x: &Fact, dtype: impl Into<Option<DType>>, columns: impl Into<Dim>) -> Fact {
    Fact::new(dtype, [samples(x), columns.into()])
}

fn samples(x: &Fact) -> Dim {
    match x.ranked() {
        Some([_]) => 1usize.into(),
        Some([samples, _]) => samples.clone(),
        _ => Dim::UNKNOWN,
    }
}

/// The numbers in a list, or in the tensor that stands in for it where they need 64 bits.
fn numbers_attr(node: &Node, name: &str) -> Result<Vec<f64>> {
    match node.find_attr::<Tensor>(&format!("{name}_as_tensor"))? {
        Some(tensor) => floats(&tensor),
        None => Ok(node.attr_or(name, Vec::<f32>::new())?.into_iter().map(f64::from).collect()),
    }
}
