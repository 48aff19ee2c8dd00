//! Computes each vector of sizes once. Exporters spell out the same shape anew for every use.
//!
//! This is value numbering: two short integer tensors are equal if their facts have the same formulas.

use std::collections::BTreeMap;

use anyhow::Result;
use doppio_graph::{Graph, ValueId};
use doppio_symbolic::Dim;

pub(super) fn share(graph: &mut Graph) -> Result<()> {
    let mut known = BTreeMap::<Vec<Dim>, Vec<ValueId>>::new();
    for id in graph.all_nodes() {
        graph.infer_node(id);
        let node = &graph[id];
        let [value] = node.outputs[..] else { continue };
        let fact = &graph[value].fact;
        let is_followed = |elements: &Vec<Dim>| {
            node.op.is_pure() && fact.shape().is_some() && elements.iter().all(Dim::is_known)
        };
        let Some(elements) = fact.elements.clone().filter(is_followed) else { continue };
        let earlier = known.entry(elements).or_default();
        let serves =
            |&other: &ValueId| graph.block_of(other) == node.block && graph[other].fact == *fact;
        match earlier.iter().copied().find(serves) {
            Some(twin) => graph.replace_uses(value, twin),
            None => earlier.push(value),
        }
    }
    Ok(())
}
