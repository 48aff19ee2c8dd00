//! Removes the nodes, constants and loop variables that no output depends on.
//!
//! It marks from the outputs and the side effects, and sweeps the rest. Marking, unlike counting
//! users, also finds a loop variable that feeds only itself.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use doppio_graph::{BlockId, Graph, NodeId, Op, ValueId};

pub(super) fn remove(graph: &mut Graph) -> Result<()> {
    let Marks { nodes, values, .. } = Marks::of(graph);
    for node in graph.all_nodes().into_iter().rev() {
        if !graph.contains(node) {
            continue;
        }
        if !nodes.contains(&node) {
            graph.remove(node);
        } else if graph[node].op.blocks().next().is_some() {
            let outputs = graph[node].outputs.iter();
            graph
                .retain_outputs(node, &Vec::from_iter(outputs.map(|value| values.contains(value))));
        }
    }
    graph.remove_unused_constants();
    Ok(())
}

#[derive(Default)]
struct Marks {
    nodes: HashSet<NodeId>,
    values: HashSet<ValueId>,
    pending: Vec<ValueId>,
    /// The control node that runs each block.
    owners: HashMap<BlockId, NodeId>,
    /// For the outputs of control nodes and the parameters of their blocks: the node and position.
    variables: HashMap<ValueId, (NodeId, usize)>,
}

impl Marks {
    fn of(graph: &Graph) -> Self {
        let mut marks = Self { pending: graph.results(Graph::ROOT).to_vec(), ..Self::default() };
        // Backwards, so that a control node comes before the nodes in it.
        for id in graph.all_nodes().into_iter().rev() {
            let node = &graph[id];
            for block in node.op.blocks() {
                marks.owners.insert(block, id);
                for values in [&node.outputs[..], graph.parameters(block)] {
                    let positions = values.iter().enumerate();
                    marks.variables.extend(positions.map(|(at, &value)| (value, (id, at))));
                }
            }
            // An operator without outputs is there for its checks.
            let has_effect = !node.op.is_pure() || node.outputs.is_empty();
            if has_effect && node.op.blocks().next().is_none() {
                marks.mark_node(graph, id);
            }
        }
        while let Some(value) = marks.pending.pop() {
            marks.mark_value(graph, value);
        }
        marks
    }

    fn mark_value(&mut self, graph: &Graph, value: ValueId) {
        if !self.values.insert(value) {
            return;
        }
        if let Some(&(id, position)) = self.variables.get(&value) {
            let node = &graph[id];
            self.pending.push(node.outputs[position]);
            self.pending.extend(node.op.blocks().map(|block| graph.results(block)[position]));
            if let Op::While { .. } = node.op {
                self.pending.push(node.inputs[position]);
            }
        }
        if let Some(node) = graph.producer(value) {
            self.mark_node(graph, node);
        }
    }

    fn mark_node(&mut self, graph: &Graph, id: NodeId) {
        if !self.nodes.insert(id) {
            return;
        }
        match graph[id].op {
            // Its variables are marked one by one, so only its condition is needed in any case.
            Op::While { test, .. } => self.pending.extend(graph.results(test).last()),
            _ => self.pending.extend(&graph[id].inputs),
        }
        if let Some(&owner) = self.owners.get(&graph[id].block) {
            self.mark_node(graph, owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn only_what_an_output_needs_is_kept() {
        let mut model = Model::new(&[4]);
        model.op("Exp", ["x"], "unused");
        model.op("Tanh", ["unused"], "y");
        model.op("Sigmoid", ["x"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["Sigmoid"]);
    }

    #[test]
    fn a_variable_that_feeds_only_itself_leaves_its_loop() {
        let mut model = Model::new(&[4]);
        model.op("Exp", ["x"], "unused");
        model.repeat(3, |model| {
            model.op("Tanh", ["unused"], "unused");
            model.op("Sigmoid", ["x"], "x");
        });
        let types = model.optimized_types(&["x"]);
        let count = |wanted: &str| types.iter().filter(|name| *name == wanted).count();
        assert_eq!(["Exp", "Tanh", "Sigmoid"].map(count), [0, 0, 1], "{types:?}");
    }
}
