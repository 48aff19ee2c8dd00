//! Turns a graph into operators that a net can run.
//!
//! Each value gets the blob of its [`Homes`] entry. Where a block's result is not made in the blob
//! that its control node gives it in, an `Assign` at the end of the block copies it there.

use std::collections::HashMap;

use doppio_graph::{BlockId, Graph, NodeId, Op, Source, ValueId};
use doppio_proto::{NetDef, OperatorDef};

use super::operator::to_def;
use crate::memory::Homes;
use crate::names::Names;

pub(crate) struct Exporter<'a> {
    graph: &'a Graph,
    homes: &'a Homes,
    names: Names,
    blobs: HashMap<ValueId, String>,
}

impl<'a> Exporter<'a> {
    /// The graph's inputs keep their names. No other value gets one of those, nor of `reserved`.
    pub(crate) fn new(
        graph: &'a Graph,
        homes: &'a Homes,
        reserved: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let inputs = graph.parameters(Graph::ROOT);
        let blobs: HashMap<_, _> =
            inputs.iter().map(|&input| (input, graph[input].name.clone())).collect();
        let names = reserved.into_iter().cloned().chain(blobs.values().cloned()).collect();
        Self { graph, homes, names, blobs }
    }

    /// The name of the blob that holds a value.
    pub(crate) fn blob(&mut self, value: ValueId) -> String {
        let home = self.homes.of(value);
        self.blobs.entry(home).or_insert_with(|| self.names.fresh(&self.graph[home].name)).clone()
    }

    pub(crate) fn blobs(&mut self, values: &[ValueId]) -> Vec<String> {
        values.iter().map(|&value| self.blob(value)).collect()
    }

    /// The operators that run these nodes.
    pub(crate) fn ops(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<OperatorDef> {
        let mut ops = Vec::new();
        for id in nodes {
            let node = &self.graph[id];
            let inputs = self.blobs(node.operands());
            let outputs = self.blobs(&node.outputs);
            let mut def = match node.op {
                Op::If { then, otherwise } => OperatorDef::new("If", inputs, &outputs)
                    .with_arg("then_net", self.net(then, &outputs))
                    .with_arg("else_net", self.net(otherwise, &outputs)),
                Op::While { test, body } => {
                    ops.extend(assignments(inputs, &outputs));
                    let condition = [self.names.fresh("condition")];
                    OperatorDef::new("While", &condition, &outputs)
                        .with_arg("cond_net", self.net(test, &[&outputs[..], &condition].concat()))
                        .with_arg("loop_net", self.net(body, &outputs))
                }
                _ => to_def(node, inputs, outputs, || self.names.fresh("unused")),
            };
            def.name = Some(node.label.clone()).filter(|label| !label.is_empty());
            ops.push(def);
        }
        ops
    }

    /// The net that runs a block and leaves its results in `targets`.
    fn net(&mut self, block: BlockId, targets: &[String]) -> NetDef {
        let graph = self.graph;
        let mut ops = self.ops(graph.nodes(block));
        let mut sources = self.blobs(graph.results(block));
        // A loop may give one variable the old value of another, which an assignment is about to
        // replace. Those values are set aside first.
        for ((source, target), &result) in sources.iter_mut().zip(targets).zip(graph.results(block))
        {
            let is_old_variable =
                matches!(graph[result].source, Source::Parameter(of) if of == block);
            if is_old_variable && source != target {
                let aside = self.names.fresh(source);
                ops.push(OperatorDef::new("Assign", [&*source], [&aside]));
                *source = aside;
            }
        }
        ops.extend(assignments(sources, targets));
        NetDef::default().with_ops(ops)
    }
}

fn assignments(sources: Vec<String>, targets: &[String]) -> impl Iterator<Item = OperatorDef> {
    let pairs = sources.into_iter().zip(targets).filter(|(source, target)| source != *target);
    pairs.map(|(source, target)| OperatorDef::new("Assign", [source], [target]))
}
