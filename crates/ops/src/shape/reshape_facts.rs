//! The results of the operators that read and change shapes, where sizes may be symbols.

use anyhow::Result;
use doppio_proto::OperatorDef;
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{DType, resolve_axis};

use super::reshape::{resolve_shape, sorted_dims};
use crate::meaning::{Meaning, register_meaning};

register_meaning! {
    Reshape = reshape;
    Flatten = flatten;
    FlattenToVec = |_| Ok(Meaning::view(|inputs| Some(reshaped(inputs[0], vec![len(inputs[0])]))));
    ExpandDims = expand_dims;
    Squeeze = squeeze;
    MergeDim = |_| Ok(Meaning::view(|inputs| merge_dim(inputs[0])));
    PrependDim = prepend_dim;
    ResizeLike = |_| Ok(Meaning::view(|inputs| Some(inputs[1].retyped(inputs[0].dtype))));
    Shape = shape;
    Size = |_| Ok(Meaning::shaped(|inputs| {
        Some(Fact::new(DType::I64, [0usize; 0]).with_elements([len(inputs[0])]))
    }));
}

fn len(x: &Fact) -> Dim {
    x.ranked().map_or(Dim::UNKNOWN, Dim::product)
}

fn reshaped(x: &Fact, dims: Vec<Dim>) -> Fact {
    let fact = Fact::new(x.dtype, dims);
    match &x.elements {
        Some(elements) => fact.with_elements(elements.iter().cloned()),
        None => fact,
    }
}

fn reshape(def: &OperatorDef) -> Result<Meaning> {
    let fixed: Option<Vec<i64>> = def.get_arg("shape")?;
    Ok(Meaning::view(move |inputs| {
        let x = inputs[0];
        let wanted = match &fixed {
            Some(sizes) => sizes.iter().map(|&size| Dim::from(size)).collect(),
            None => inputs.get(1)?.elements.clone()?,
        };
        let numbers = wanted.iter().map(Dim::number).collect::<Option<Vec<_>>>();
        if let Some((old, wanted)) = x.shape().zip(numbers) {
            let new = resolve_shape(&old, &wanted).ok()?;
            return Some(reshaped(x, new.into_iter().map(Dim::from).collect()));
        }
        // What 0 and -1 come to depends on whether `x` is empty, and a symbol may turn out to be 0.
        let is_literal = |dim: &Dim| dim.number().is_some_and(|size| size > 0);
        let dims =
            wanted.iter().map(|dim| if is_literal(dim) { dim.clone() } else { Dim::UNKNOWN });
        let mut dims = Vec::from_iter(dims);
        let mut open = (0..wanted.len()).filter(|&axis| !is_literal(&wanted[axis]));
        if let (Some(axis), None) = (open.next(), open.next()) {
            dims[axis] =
                len(x).exact_div(&Dim::product(wanted.iter().filter(|dim| is_literal(dim))));
        }
        Some(reshaped(x, dims))
    }))
}

fn flatten(def: &OperatorDef) -> Result<Meaning> {
    let axis = def.get_arg("axis")?.unwrap_or(1i64);
    Ok(Meaning::view(move |inputs| {
        let rows = inputs[0].before_axis(axis)?;
        let columns =
            inputs[0].ranked().map_or(Dim::UNKNOWN, |dims| Dim::product(&dims[rows.len()..]));
        Some(reshaped(inputs[0], vec![Dim::product(&rows), columns]))
    }))
}

fn expand_dims(def: &OperatorDef) -> Result<Meaning> {
    let axes = sorted_dims(def)?;
    Ok(Meaning::view(move |inputs| {
        let mut dims = inputs[0].ranked()?.to_vec();
        for &axis in &axes {
            (axis <= dims.len()).then(|| dims.insert(axis, 1usize.into()))?;
        }
        Some(reshaped(inputs[0], dims))
    }))
}

fn squeeze(def: &OperatorDef) -> Result<Meaning> {
    let axes = sorted_dims(def)?;
    Ok(Meaning::view(move |inputs| {
        let mut dims = inputs[0].ranked()?.to_vec();
        for &axis in axes.iter().rev() {
            dims.get(axis)?.number().is_none_or(|size| size == 1).then(|| dims.remove(axis))?;
        }
        Some(reshaped(inputs[0], dims))
    }))
}

fn merge_dim(x: &Fact) -> Option<Fact> {
    let (merged, rest) = x.ranked()?.split_at_checked(2)?;
    Some(reshaped(x, [&[Dim::product(merged)], rest].concat()))
}

fn prepend_dim(def: &OperatorDef) -> Result<Meaning> {
    let outer: usize = def.get_arg("dim_size")?.unwrap_or(0);
    Ok(Meaning::view(move |inputs| {
        let (rows, rest) = inputs[0].ranked()?.split_first()?;
        let divides = outer > 0 && rows.number().is_none_or(|rows| rows % outer as i64 == 0);
        let leading = divides.then(|| [outer.into(), rows.floor_div(outer as i64)])?;
        Some(reshaped(inputs[0], [&leading, rest].concat()))
    }))
}

fn shape(def: &OperatorDef) -> Result<Meaning> {
    let axes: Vec<i64> = def.get_arg("axes")?.unwrap_or_default();
    Ok(Meaning::shaped(move |inputs| {
        let Some(dims) = inputs[0].ranked() else {
            return Some(Fact::new(DType::I64, [Dim::UNKNOWN]));
        };
        let pick = |&axis: &i64| Some(dims[resolve_axis(axis, dims.len()).ok()?].clone());
        let picked = axes.iter().map(pick).collect::<Option<Vec<_>>>()?;
        let sizes = if axes.is_empty() { dims.to_vec() } else { picked };
        Some(Fact::new(DType::I64, [sizes.len()]).with_elements(sizes))
    }))
}
