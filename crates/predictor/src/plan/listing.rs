//! A graph as a definition, for the tools that print and draw nets.

use std::collections::HashMap;

use doppio_graph::{BlockId, Graph, NodeId, Op, ValueId};
use doppio_proto::{NetDef, OperatorDef};

use crate::names::Names;

pub(super) fn list(graph: &Graph) -> NetDef {
    Lister { graph, taken: Names::default(), names: HashMap::new() }.net(Graph::ROOT)
}

struct Lister<'a> {
    graph: &'a Graph,
    taken: Names,
    names: HashMap<ValueId, String>,
}

impl Lister<'_> {
    fn names(&mut self, values: &[ValueId]) -> Vec<String> {
        let name = |&value: &ValueId| {
            let fresh = || self.taken.fresh(&self.graph[value].name);
            self.names.entry(value).or_insert_with(fresh).clone()
        };
        values.iter().map(name).collect()
    }

    fn net(&mut self, block: BlockId) -> NetDef {
        let graph = self.graph;
        let mut net = NetDef::default();
        net.external_input = self.names(graph.parameters(block));
        net.external_output = self.names(graph.results(block));
        net.op = graph.nodes(block).map(|node| self.op(node)).collect();
        net
    }

    fn op(&mut self, id: NodeId) -> OperatorDef {
        let node = &self.graph[id];
        let inputs = self.names(&node.inputs);
        let mut def = OperatorDef::new(node.op.name(), inputs, self.names(&node.outputs));
        def.name = Some(node.label.clone());
        match node.op {
            Op::Function(ref call) => call
                .config()
                .iter()
                .fold(def, |def, (key, value)| def.with_arg(key, value.to_string().as_str())),
            Op::If { then, otherwise } => {
                def.with_arg("then_net", self.net(then)).with_arg("else_net", self.net(otherwise))
            }
            Op::While { test, body } => {
                def.with_arg("cond_net", self.net(test)).with_arg("loop_net", self.net(body))
            }
            _ => def,
        }
    }
}
