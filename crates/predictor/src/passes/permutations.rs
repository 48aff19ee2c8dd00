//! Joins transpositions that follow each other, and removes steps that turn out to change nothing.

use anyhow::Result;
use doppio_graph::pattern::{Function, any, call};
use doppio_graph::{Graph, NodeId, Op, ValueId, rewrite};

use super::parts::{made_by, permutation, scalar, transpose};

pub(super) fn simplify(graph: &mut Graph) -> Result<()> {
    unflatten(graph)?;
    for id in graph.all_nodes() {
        let Some(&output) = graph[id].outputs.first() else { continue };
        let mut id = id;
        if let Some((middle, outer)) = permutation(graph, output)
            && let Some((x, inner)) = permutation(graph, middle)
            && inner.len() == outer.len()
        {
            let both = Vec::from_iter(outer.iter().map(|&axis| inner[axis]));
            let joined = graph.replace(id, transpose(x, &both)?);
            id = graph.producer(joined).expect("it was just made");
        }
        if let Some(x) = unchanged_input(graph, id) {
            graph.replace_uses(graph[id].outputs[0], x);
            graph.remove(id);
        }
    }
    Ok(())
}

/// PyTorch transposes a stack of matrices by flattening the stack, and then restoring it.
fn unflatten(graph: &mut Graph) -> Result<()> {
    let x = &any();
    let reshape = |x| call(Function::Routine("Reshape"), [x, any()]);
    let flat = &reshape(x.clone());
    let swapped = &call("Transpose", [flat]);
    let restored = &reshape(swapped.clone());
    rewrite(graph, restored, |graph, found| {
        let [before, flat, after] =
            [x, flat, restored].map(|part| graph[found[part]].fact.ranked());
        let (Some(before @ [.., rows, columns]), Some([_, flat @ ..])) = (before, flat) else {
            return Ok(None);
        };
        let mut axes = Vec::from_iter(0..before.len());
        axes[before.len() - 2..].reverse();
        let is_transposition = permutation(graph, found[swapped])
            .is_some_and(|(_, axes)| axes == [0, 2, 1])
            && flat.iter().eq([rows, columns])
            && after.is_some_and(|after| after.iter().eq(axes.iter().map(|&axis| &before[axis])));
        is_transposition.then(|| transpose(found[x], &axes)).transpose()
    })
}

/// The input that a node's only output equals, if there is one.
fn unchanged_input(graph: &Graph, id: NodeId) -> Option<ValueId> {
    let node = &graph[id];
    let [output] = node.outputs[..] else { return None };
    let keeps_shape = |&x: &ValueId| graph[x].fact.has_shape_of(&graph[output].fact);
    if let Some((x, axes)) = permutation(graph, output) {
        axes.is_sorted().then_some(x)
    } else if let Op::Routine(routine) = &node.op {
        node.inputs.first().copied().filter(|x| routine.properties().view && keeps_shape(x))
    } else {
        let [a, b] = made_by(graph, output, "Mul")?.inputs[..] else { return None };
        let is_one = |factor| scalar(graph, factor) == Some(1.0);
        let x = if is_one(b) { Some(a) } else { is_one(a).then_some(b) };
        x.filter(keeps_shape)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn two_transpositions_are_one_or_none() {
        for (second, expected) in [([1, 2, 0], &["Transpose", "Tanh"][..]), ([2, 0, 1], &["Tanh"])]
        {
            let mut model = Model::new(&[2, 3, 4]);
            model.op("Transpose", ["x"], "y").set_arg("axes", [1, 2, 0]);
            model.op("Transpose", ["y"], "y").set_arg("axes", second);
            model.op("Tanh", ["y"], "y");
            assert_eq!(model.optimized_types(&["y"]), expected);
        }
    }
}
