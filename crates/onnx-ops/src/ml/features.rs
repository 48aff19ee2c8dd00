//! Preparing numeric features.

use super::{DOMAIN, table_fact, table_shape};
use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::lists::vector;
use crate::support::numbers::is_integer;
use crate::support::rearrange::reshape;

register_operator! {
    Scaler = scaler, domain: DOMAIN;
    Binarizer = binarizer, domain: DOMAIN;
    Imputer = imputer, domain: DOMAIN;
    Normalizer = normalizer, domain: DOMAIN;
    FeatureVectorizer = feature_vectorizer, domain: DOMAIN, inputs: 1..;
    ArrayFeatureExtractor = array_feature_extractor, domain: DOMAIN, inputs: 2;
}

fn scaler(node: &mut Node) -> Result<Value> {
    let mut x = node.input(0)?;
    let dtype = if node.dtype(x)? == DType::F64 { DType::F64 } else { DType::F32 };
    x = node.cast(x, dtype)?;
    for (operator, name) in [("Sub", "offset"), ("Mul", "scale")] {
        if let Some(numbers) = node.find_attr::<Vec<f32>>(name)? {
            let numbers = node.constant(vector(&numbers)?);
            let numbers = node.cast(numbers, dtype)?;
            x = node.op(operator, &[x, numbers])?;
        }
    }
    node.cast(x, DType::F32)
}

fn binarizer(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.dtype(x)?;
    let x = if is_integer(dtype) { node.cast(x, DType::F64)? } else { x };
    let threshold = node.number(node.attr_or("threshold", 0.0f32)?.into(), x)?;
    let is_above = node.op("Greater", &[x, threshold])?;
    node.cast(is_above, dtype)
}

fn imputer(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.dtype(x)?;
    let (imputed, replaced) = if is_integer(dtype) {
        let replaced = node.attr_or("replaced_value_int64", 0i64)?;
        (vector(&node.attr::<Vec<i64>>("imputed_value_int64s")?)?, Some(Tensor::scalar(replaced)))
    } else {
        let replaced = node.attr_or("replaced_value_float", 0.0f32)?;
        let replaced = (!replaced.is_nan()).then(|| Tensor::scalar(replaced));
        (vector(&node.attr::<Vec<f32>>("imputed_value_floats")?)?, replaced)
    };
    let is_missing = match replaced {
        Some(replaced) => {
            let replaced = node.constant(replaced);
            let replaced = node.cast(replaced, dtype)?;
            node.op("Equal", &[x, replaced])?
        }
        None => node.op("IsNaN", &[x])?,
    };
    let imputed = node.constant(imputed);
    let imputed = node.cast(imputed, dtype)?;
    node.op("Where", &[is_missing, imputed, x])
}

fn normalizer(node: &mut Node) -> Result<Value> {
    let norms = [("MAX", Normalizer::Max), ("L1", Normalizer::L1), ("L2", Normalizer::L2)];
    let x = node.cast(node.input(0)?, DType::F32)?;
    Ok(node.run(choice(node, "norm", &norms)?, &[x]))
}

/// Divides each sample by this, unless it is zero.
#[derive(Clone, Copy, Debug)]
enum Normalizer {
    Max,
    L1,
    L2,
}

impl Routine for Normalizer {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [_, features] = table_shape(x)?;
        let y = outputs[0].tensor_mut();
        y.copy_from(x)?;
        for sample in y.data_mut::<f32>()?.chunks_exact_mut(features.max(1)) {
            let values = sample.iter().map(|&value| f64::from(value));
            let divisor = match self {
                Self::Max => values.fold(f64::NEG_INFINITY, f64::max),
                Self::L1 => values.map(f64::abs).sum(),
                Self::L2 => values.map(|value| value * value).sum::<f64>().sqrt(),
            };
            if divisor != 0.0 {
                sample.iter_mut().for_each(|value| *value = (f64::from(*value) / divisor) as f32);
            }
        }
        Ok(())
    }
}

fn feature_vectorizer(node: &mut Node) -> Result<Value> {
    let widths: Vec<usize> = node.attr("inputdimensions")?;
    let inputs = node.inputs()?;
    ensure!(widths.len() == inputs.len(), "expected a size in `inputdimensions` for each input");
    let mut parts = Vec::new();
    for (input, width) in inputs.into_iter().zip(widths) {
        let input = node.cast(input, DType::F32)?;
        parts.push(node.run(FitWidth(width), &[input]));
    }
    node.op_with("Concat", &parts, &[("axis", 1i64.into())])
}

/// Cuts each sample to so many features, or fills it up with zeros.
#[derive(Debug)]
struct FitWidth(usize);

impl Routine for FitWidth {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![table_fact(inputs[0], DType::F32, self.0)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let &Self(width) = self;
        let x = inputs.tensor(0)?;
        let [samples, features] = table_shape(x)?;
        let y = outputs[0].tensor_mut().resized::<f32>(&[samples, width])?;
        y.fill(0.0);
        let kept = features.min(width);
        let rows = y.chunks_exact_mut(width.max(1));
        for (row, sample) in rows.zip(x.data()?.chunks_exact(features.max(1))) {
            row[..kept].copy_from_slice(&sample[..kept]);
        }
        Ok(())
    }
}

fn array_feature_extractor(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let indices = reshape(node, node.input(1)?, &[-1])?;
    let chosen = node.op_with("Gather", &[x, indices], &[("axis", (-1i64).into())])?;
    if node.rank(x).is_some_and(|rank| rank > 1) {
        return Ok(chosen);
    }
    Ok(node.run(VectorAsRow, &[chosen]))
}

/// Makes a vector the only row of a matrix, and leaves any other tensor as it is.
#[derive(Debug)]
struct VectorAsRow;

impl Routine for VectorAsRow {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match inputs[0].ranked() {
            Some([len]) => table_fact(inputs[0], inputs[0].dtype, len.clone()),
            Some(_) => inputs[0].like(),
            None => Fact::of_type(inputs[0].dtype),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let y = outputs[0].tensor_mut();
        y.copy_from(x)?;
        if x.rank() == 1 { y.reshape(&[1, x.len()]) } else { Ok(()) }
    }
}
