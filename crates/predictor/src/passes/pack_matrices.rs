//! Replaces the fixed right operand of each matrix product with the form that the kernels read.
//!
//! The operand may also be an input with a default, or follow from one by steps such as a
//! transposition. Those steps and the packing are then that input's [`preparations`], which run once
//! at load, and again only in a run that replaces the default.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{any, call, call_with_more, constant};
use doppio_graph::{Graph, NewNode, NodeId, Op, ValueId, rewrite};
use doppio_signatures::linear::{FullyConnected, MatMul, WeightForm};
use doppio_signatures::movement::Rearrange;
use doppio_symbolic::Fact;
use doppio_tensor::DType;
use doppio_threads::{min_task_rows, parallel_ranges};

use super::Defaults;

/// A narrower matrix is read faster where it lies, at least by a few rows, and packing would pad it.
const MIN_COLUMNS: usize = 16;

/// A smaller matrix stays in the cache, where widening it would only cost time.
const MIN_NARROWED: usize = 1 << 16;

/// The most steps between an input and the packing that it is prepared by.
const MAX_STEPS: usize = 8;

/// Has a layer read a constant matrix in place of its transpose, since packing reads either order.
///
/// A language model's last layer is often its table of embeddings, transposed: its largest weight.
pub(super) fn skip_transpositions(graph: &mut Graph) -> Result<()> {
    let [x, weight, bias] = &[any(), constant(), any()];
    let transposed = &call("Transpose", [weight]);
    let layer = &call("FCTransposed", [x, transposed, bias]);
    rewrite(graph, layer, |graph, found| {
        let swaps_axes = matches!(
            found.node(graph, transposed).op.signature(),
            Some(Rearrange::Transpose(axes)) if axes.is_empty() || axes[..] == [1, 0]
        );
        let is_matrix = graph[found[weight]].fact.rank() == Some(2);
        let form = weight_form(&found.node(graph, layer).op);
        let Some(form) = form.filter(|form| swaps_axes && is_matrix && form.axis == 1) else {
            return Ok(None);
        };
        let config = FuncConfig::new().with("axis", form.x_axis)?;
        NewNode::call("FC", config, [found[x], found[weight], found[bias]]).map(Some)
    })
}

/// Adds a `PackMatrix` for each such operand, which the folding of constants then runs.
pub(super) fn pack(graph: &mut Graph, defaults: &Defaults) -> Result<()> {
    let operands = [any(), any()];
    let [x, weight] = &operands;
    let dense = call_with_more("FC", &operands) | call_with_more("FCTransposed", &operands);
    let product = &(dense | call("MatMul", &operands));
    let mut packed = HashMap::new();
    rewrite(graph, product, |graph, found| {
        let node = found.node(graph, product);
        let weight = found[weight];
        let Some(form) = weight_form(&node.op) else { return Ok(None) };
        let anchor = if graph.is_constant(weight) {
            is_worth_packing(&graph[weight].fact, form).then(|| graph.start(Graph::ROOT))
        } else {
            let is_worth = usual_fact(graph, weight, defaults)
                .is_some_and(|fact| is_worth_packing(&fact, form));
            (is_worth && node.block == Graph::ROOT).then(|| found.root())
        };
        let Some(anchor) = anchor else { return Ok(None) };

        let bias = node.inputs.get(2).copied();
        let [matrix, size] = match packed.entry((weight, form.axis, form.transposed)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(add_packing(graph, anchor, weight, form)?),
        };
        let config =
            FuncConfig::new().with("axis", form.x_axis)?.with("flatten", bias.is_none())?;
        let inputs = Vec::from_iter([found[x], matrix, size].into_iter().chain(bias));
        NewNode::call("PackedMatMul", config, inputs).map(Some)
    })
}

fn weight_form(op: &Op) -> Option<WeightForm> {
    let dense = op.signature::<FullyConnected>().map(FullyConnected::weight_form);
    dense.or_else(|| op.signature::<MatMul>()?.weight_form())
}

fn is_worth_packing(weight: &Fact, form: WeightForm) -> bool {
    let size = weight.shape().and_then(|shape| form.size(&shape).ok());
    weight.dtype == Some(DType::F32)
        && size.is_some_and(|[depth, width]| depth > 0 && width >= MIN_COLUMNS)
}

fn add_packing(
    graph: &mut Graph,
    anchor: NodeId,
    weight: ValueId,
    form: WeightForm,
) -> Result<[ValueId; 2]> {
    let config = FuncConfig::new().with("axis", form.axis)?.with("transposed", form.transposed)?;
    let values = graph.tensor(weight).and_then(|tensor| tensor.data::<f32>().ok());
    let is_narrow = values.is_some_and(|values| values.len() >= MIN_NARROWED && is_exact(values));
    let config = if is_narrow { config.with("bfloat16", true)? } else { config };
    let names = ["packed", "size"].map(|part| format!("{}/{part}", graph[weight].name));
    let node = graph.insert(anchor, NewNode::call("PackMatrix", config, [weight])?, &names);
    Ok([0, 1].map(|output| graph[node].outputs[output]))
}

/// Whether bfloat16, the upper half of a `float32`, holds every one of these exactly.
fn is_exact(values: &[f32]) -> bool {
    let lower_halves =
        |chunk: &[f32]| chunk.iter().fold(0, |bits, value| bits | value.to_bits() as u16);
    let is_exact = AtomicBool::new(true);
    parallel_ranges(values.len(), min_task_rows(1), |range| {
        let has_none = values[range].chunks(1024).all(|chunk| lower_halves(chunk) == 0);
        is_exact.fetch_and(has_none, Relaxed);
    });
    is_exact.into_inner()
}

/// What `value` is when the input that it follows from has its default.
fn usual_fact(graph: &Graph, value: ValueId, defaults: &Defaults) -> Option<Fact> {
    let (input, steps) = steps_from_input(graph, value)?;
    let mut fact = defaults.get(&input)?.clone();
    for node in steps.into_iter().rev().map(|step| &graph[step]) {
        fact = node.op.facts(&[&fact], node.outputs.len()).into_iter().next()?;
    }
    Some(fact)
}

/// The value that `value` follows from by pure steps of one input each, and those steps, last first.
fn steps_from_input(graph: &Graph, mut value: ValueId) -> Option<(ValueId, Vec<NodeId>)> {
    let mut steps = Vec::new();
    while let Some(node) = graph.producer(value) {
        let [input] = graph[node].inputs[..] else { return None };
        if !graph[node].op.is_pure() || graph[node].outputs[0] != value || steps.len() == MAX_STEPS
        {
            return None;
        }
        steps.push(node);
        value = input;
    }
    Some((value, steps))
}

/// For each input with a default, the nodes that pack it, in an order in which they can run.
#[cfg_attr(not(feature = "caffe2"), expect(dead_code))]
pub(crate) fn preparations(graph: &Graph, defaults: &Defaults) -> BTreeMap<ValueId, Vec<NodeId>> {
    let mut preparations = BTreeMap::<_, Vec<_>>::new();
    let mut listed = HashSet::new();
    for node in graph.nodes(Graph::ROOT).filter(|&node| graph[node].op.name() == "PackMatrix") {
        let source = steps_from_input(graph, graph[node].inputs[0]);
        if let Some((input, steps)) = source.filter(|(input, _)| defaults.contains_key(input)) {
            let new = steps.into_iter().rev().chain([node]).filter(|&step| listed.insert(step));
            preparations.entry(input).or_default().extend(new);
        }
    }
    preparations
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn the_weights_of_every_product_are_packed() {
        let mut model = Model::new(&[3, 2, 4]);
        model.dense("x", "y", [17, 4]).set_arg("axis", 2);
        let weight = model.weight(&[34, 19]);
        model.op("FCTransposed", ["y", &weight, "bias"], "y");
        model.named_weight("bias", &[19]);
        let weight = model.weight(&[33, 19]);
        model.op("MatMul", ["y", &weight], "y").set_arg("trans_b", 1);
        let weight = model.weight(&[16, 33]);
        model.op("Transpose", [&*weight], "transposed");
        model.op("MatMul", ["y", "transposed"], "y");
        model.op("Relu", ["y"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["PackedMatMul"; 4]);
    }
}
