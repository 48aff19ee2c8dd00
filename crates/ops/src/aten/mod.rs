//! The calls of PyTorch's tensor library that its exporter leaves in a model when ONNX has no
//! operator for them.
//!
//! A call is named by the argument `operator`. Its tensors are the inputs, and its other parameters
//! are arguments with PyTorch's names. These are plain loops on the host, and have no gradients.

mod arithmetic;
mod elements;
mod indexing;
mod layers;
mod masking;
mod ordering;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{Arity, Tensor};

use crate::config_from_args;

register_operator! {
    /// A call of PyTorch's tensor library, with its tensors as inputs and its other parameters as
    /// arguments. Trailing outputs may be left out.
    ///
    /// The calls are `_unique`, `_unique2`, `_weight_norm`, `add`, `argmax`, `argmin`, `conv_tbc`,
    /// `cosine_similarity`, `cumprod`, `cumsum`, `div`, `embedding_bag`, `flip`, `gather`,
    /// `group_norm`, `index`, `index_add`, `index_copy`, `index_fill`, `index_put`, `index_select`,
    /// `layer_norm`, `masked_fill`, `masked_select`, `max`, `min`, `mul`, `pow`, `roll`, `scatter`,
    /// `scatter_add`, `sort`, `sub`, `sum`, `transpose`, `tril`, `triu`, `type_as` and `unfold`.
    ATen = create, inputs: 1.., outputs: 1..=4, pure: true, args: [
        ("operator", "The name of the call."),
        ("dim", "The axis, for a call that takes one. Other parameters keep their names too."),
    ];
}

type Compute = fn(&[Input], &FuncConfig) -> Result<Vec<Tensor>>;

/// Each call's name, how many tensors it takes, its other parameters and its code.
const CALLS: &[(&str, RangeInclusive<usize>, &str, Compute)] = &[
    ("_unique", 1..=1, "sorted return_inverse", ordering::unique),
    ("_unique2", 1..=1, "sorted return_inverse return_counts", ordering::unique),
    ("_weight_norm", 2..=2, "dim", layers::weight_norm),
    ("add", 1..=2, "other alpha", arithmetic::add),
    ("argmax", 1..=1, "dim keepdim", ordering::argmax),
    ("argmin", 1..=1, "dim keepdim", ordering::argmin),
    ("conv_tbc", 3..=3, "pad", layers::conv_tbc),
    ("cosine_similarity", 2..=2, "dim eps", layers::cosine_similarity),
    ("cumprod", 1..=1, "dim", arithmetic::cumprod),
    ("cumsum", 1..=1, "dim", arithmetic::cumsum),
    ("div", 1..=2, "other", arithmetic::div),
    ("embedding_bag", 3..=4, layers::BAG_PARAMETERS, layers::embedding_bag),
    ("flip", 1..=1, "dims", masking::flip),
    ("gather", 2..=2, "dim sparse_grad", indexing::gather),
    ("group_norm", 3..=3, "num_groups eps cudnn_enabled", layers::group_norm),
    ("index", 2..=usize::MAX, "", indexing::index),
    ("index_add", 3..=3, "dim", indexing::index_add),
    ("index_copy", 3..=3, "dim", indexing::index_assign),
    ("index_fill", 2..=3, "dim value", indexing::index_assign),
    ("index_put", 3..=usize::MAX, "accumulate", indexing::index_put),
    ("index_select", 2..=2, "dim", indexing::index_select),
    ("layer_norm", 3..=3, "normalized_shape eps cudnn_enable", layers::layer_norm),
    ("masked_fill", 2..=3, "value", masking::masked_fill),
    ("masked_select", 2..=2, "", masking::masked_select),
    ("max", 1..=2, "dim keepdim", ordering::max),
    ("min", 1..=2, "dim keepdim", ordering::min),
    ("mul", 1..=2, "other", arithmetic::mul),
    ("pow", 1..=2, "exponent", arithmetic::pow),
    ("roll", 1..=1, "shifts dims", masking::roll),
    ("scatter", 2..=3, "dim value", indexing::scatter),
    ("scatter_add", 3..=3, "dim", indexing::scatter_add),
    ("sort", 1..=1, "dim descending stable", ordering::sort),
    ("sub", 1..=2, "other alpha", arithmetic::sub),
    ("sum", 1..=1, "dim keepdim", arithmetic::sum),
    ("transpose", 1..=1, "dim0 dim1", indexing::transpose),
    ("tril", 1..=1, "diagonal", masking::tril),
    ("triu", 1..=1, "diagonal", masking::triu),
    ("type_as", 2..=2, "", arithmetic::type_as),
    ("unfold", 1..=1, "dimension size step", indexing::unfold),
];

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let keys = config_from_args(cx.def())?;
    let wanted: String = keys.get("operator")?;
    let Some((name, inputs, parameters, compute)) = CALLS.iter().find(|call| call.0 == wanted)
    else {
        let known = Vec::from_iter(CALLS.iter().map(|call| call.0)).join(", ");
        bail!("ATen's `{wanted}` is not supported; these calls are: {known}");
    };
    Arity::from(inputs.clone()).check(cx.def().input.len(), "inputs").context(*name)?;
    // An unknown parameter may select another overload, with another meaning.
    for (key, _) in keys.without(&["operator", "overload_name", "type"]).iter() {
        let is_known = parameters.split_whitespace().any(|known| known == key);
        ensure!(is_known, "ATen's `{name}` is not supported with the argument `{key}`");
    }
    Ok(move |io: &mut Io| {
        let inputs = (0..io.input_count()).map(|index| io.input(index));
        let results = compute(&inputs.collect::<Result<Vec<_>>>()?, &keys).context(*name)?;
        Arity::from(1..=results.len()).check(io.output_count(), "outputs").context(*name)?;
        io.all_outputs().zip(results).for_each(|(output, result)| *output = result);
        Ok(())
    })
}
