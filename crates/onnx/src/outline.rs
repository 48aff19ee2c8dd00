//! A model's nodes as a definition, for the tools that print and draw nets.

use doppio_graph::Port;
use doppio_onnx_import::{Attribute, GraphDef, NodeDef};
use doppio_proto::{NetDef, OperatorDef};

/// The operators of a subgraph are a net in the argument that has the attribute's name. A
/// `Constant` is left out, so that it shows as an initializer does.
pub(crate) fn outline(name: &str, graph: &GraphDef) -> NetDef {
    let names = |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| port.name.clone()));
    let mut net = NetDef::new(name);
    net.external_input = names(&graph.inputs);
    net.external_input.extend(graph.initializers.keys().cloned());
    net.external_output = names(&graph.outputs);
    let computing = graph.nodes.iter().filter(|node| node.operator_name() != "Constant");
    net.op = computing.map(operator).collect();
    net
}

fn operator(node: &NodeDef) -> OperatorDef {
    let given = |names: &[String]| Vec::from_iter(names.iter().filter(|n| !n.is_empty()).cloned());
    let mut def = OperatorDef::new(node.operator_name(), given(&node.inputs), given(&node.outputs));
    for (name, attribute) in &node.attributes {
        if let Attribute::Graph(graph) = attribute {
            def.set_arg(name, outline(name, graph));
        }
    }
    def
}
